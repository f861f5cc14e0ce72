"""The likelihood of a population's parameters, with the random effects integrated out.

Its gradient is by differences, with the nodes following the modes, so it agrees with its value at
any order. Its information is roughly that of the model linearised about the modes. With F, B and H
the joint density's information in the parameters, across, and in z, it is

    Σ F - B' H⁻¹ B + ¼ tr(H⁻¹ ∂H H⁻¹ ∂H)

The last term is the half of a spread's information that the modes do not carry.
"""

import numpy as np

from core.arrays import Array, Indices, Matrix, Vector
from core.forms.effects.joint import Joint, Modes, inverse_root
from core.forms.effects.quadrature import LAPLACE, Cubature, integrals
from core.numerics.optimiser.scoring import Box, Quadratic
from core.schema.links import parents_of

# The step of a difference: in standard errors, at most as a share of a spread, and where there is
# no information as a share of the value.
_STEP, _OF_SPREAD, _OF_VALUE = 3e-4, 1e-3, 1e-5
# The rows, one for each experiment and θ, whose modes are sought at once.
_BATCH = 4096


class Marginal:
    """`free` are the entries of θ that it is a function of. `spreads` marks those of them that are
    positive and describe the effects. `soft` marks in θ those and the spreads of the noises."""

    def __init__(self, joint: Joint, free: Indices | None = None) -> None:
        self.joint, p = joint, joint.parameters
        self.free: Indices = np.flatnonzero(p.free & ~p.effects) if free is None else free
        self._moving: Indices = np.flatnonzero(np.isin(joint.entries, self.free).any(axis=0))
        self._entries = joint.entries[:, self._moving]
        self.spreads = (parents_of(p, p.effects) & (p.lower == 0))[self.free]
        self.soft = np.isin(np.arange(p.size), joint.entries[:, joint.form.model.spreads()])
        self.soft[self.free[self.spreads]] = True

    def box(self, theta: Vector) -> Box:
        """Return the bounds of the free entries, where the others are as in θ."""
        p, free = self.joint.parameters, self.free
        walls = p.starting_from(theta).enclosure(free)
        return Box(p.lower[free], p.upper[free], self.soft[free], walls=walls)

    def thetas(self, theta: Vector, points: Matrix) -> Matrix:
        """Return θ with each row of `points` for its free entries."""
        thetas = np.tile(theta, (len(points), 1))
        thetas[:, self.free] = points
        return thetas

    def values(self, thetas: Matrix, rule: Cubature, near: Modes | None = None) -> Vector:
        """Return the log-likelihood at each row, or -inf. The modes may be known to be `near`."""
        joint, found = self.joint, [np.empty(0)]
        for first in range(0, len(thetas), count := max(_BATCH // joint.count, 1)):
            part = thetas[first : first + count]
            if near is None:
                modes = joint.modes(part, rule.peaks, rough=rule == LAPLACE)
            else:
                rows = part[:, joint.entries[near.who]]
                rows[:, :, joint.effects] = near.rows[:, joint.effects]
                modes = joint.modes_from(np.tile(near.who, len(part)), np.concatenate(rows))
                modes = modes._replace(peaks=near.peaks)
            found.append(integrals(joint, modes, rule)[0].reshape(len(part), -1).sum(axis=1))
        return np.concatenate(found)

    def quadratic(self, theta: Vector, rule: Cubature) -> Quadratic:
        joint, size = self.joint, len(self.free)
        every, count, moving = joint.modes(theta[None], rule.peaks), joint.count, self._moving
        values, modes = integrals(joint, every, rule)[0], every.highest
        if not (np.isfinite(values.sum() + modes.there.values.sum()) and size):
            return Quadratic(float(values.sum()), np.full(size, np.nan), np.eye(size))
        F = modes.there.informations[:, moving[:, None], moving]
        root = inverse_root(H := joint.information(modes))[0]
        B = root @ modes.there.informations[:, joint.effects[:, None], moving]
        informations = F - B.transpose(0, 2, 1) @ B
        steps = self._steps(theta, self._summed(informations).diagonal())[self._entries].T
        rows = np.tile(every.rows, (len(moving), 1, 1))
        rows[np.arange(len(moving)), :, moving] += steps.repeat(rule.peaks, axis=1)
        moved = joint.following(every, np.concatenate(rows))
        slopes = (integrals(joint, moved, rule)[0].reshape(-1, count) - values) / steps
        changes = root @ (joint.information(moved.highest).reshape(-1, *H.shape) - H) @ root
        changes /= steps[:, :, None, None]
        informations += np.einsum("jiab,kiab->ijk", changes, changes) / 4
        gradient = np.bincount(self._entries.ravel(), slopes.T.ravel(), len(theta))[self.free]
        return Quadratic(float(values.sum()), gradient.astype(float), self._summed(informations))

    def _summed(self, informations: Array) -> Matrix:
        """Return the information in the free entries, from each experiment's in its own."""
        size = len(self.free)
        place = np.full(self.joint.parameters.size, size)
        place[self.free] = np.arange(size)
        at = place[self._entries]
        pairs = (at[:, :, None] * (size + 1) + at[:, None]).ravel()
        total = np.bincount(pairs, informations.ravel(), (size + 1) ** 2)
        return total.reshape(size + 1, -1)[:size, :size].astype(float)

    def _steps(self, theta: Vector, information: Vector) -> Vector:
        """Return one for each entry of θ, towards the side that has the more room."""
        p, steps = self.joint.parameters, _OF_VALUE * np.where(theta == 0, 1.0, np.abs(theta))
        steps[self.free] = np.where(information > 0, _STEP * information**-0.5, steps[self.free])
        below, above = theta - p.lower, p.upper - theta
        steps = np.where(self.soft & (below > 0), np.minimum(steps, _OF_SPREAD * below), steps)
        return np.where(above >= below, np.minimum(steps, above), -np.minimum(steps, below))
