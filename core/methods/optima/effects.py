"""The landscapes of a model with random effects, which Laplace's approximation integrates out."""

from dataclasses import replace

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.forms.effects.joint import Joint
from core.forms.effects.marginal import Marginal
from core.forms.effects.quadrature import LAPLACE
from core.forms.nonlinear.form import Nonlinear
from core.methods.optima.landscape import Landscape, LogPrior
from core.numerics.optimiser.scoring import Quadratic, Scoring

# Over twice as many experiments as this are searched on so many, evenly spaced.
_FEW = 24
# A value takes about so many passes over the data, and so many nanoseconds besides.
_PASSES, _OVERHEAD = 40, 3e5


class _Population(Landscape):
    def __init__(self, joint: Joint, theta: Vector, free: Indices, prior: LogPrior | None) -> None:
        self._marginal, self._theta, self._prior = Marginal(joint, free), theta, prior
        box = self._marginal.box(theta)
        box = box if prior is None else replace(box, soft=np.ones_like(box.soft))
        self.objective, self.walls = Scoring(self._quadratic, box), box.walls
        self.rows, self.cost = joint.form.data.rows, _OVERHEAD + _PASSES * joint.subjects.cost

    def values(self, points: Matrix) -> Vector:
        values = self._marginal.values(self._marginal.thetas(self._theta, points), LAPLACE)
        if self._prior is not None:
            values += self._prior.values(np.ascontiguousarray(points))
        if self.walls is not None:
            values[~self.walls.admits(points)] = -np.inf
        return np.where(np.isfinite(values), values, -np.inf)

    def _quadratic(self, x: Vector) -> Quadratic:
        found = self._marginal.quadratic(self._marginal.thetas(self._theta, x[None])[0], LAPLACE)
        return found if self._prior is None else self._prior.added_to(found, x)


def spreads(joint: Joint, free: Indices) -> Indices:
    """Return the places among the `free` entries of those that only widen noises or effects."""
    return np.flatnonzero(Marginal(joint, free).soft[free])


def levels(joint: Joint, theta: Vector, free: Indices, prior: LogPrior | None) -> list[Landscape]:
    """Return those over some `free` entries of θ, the fewest experiments first."""
    joints, form, p = [joint], joint.form, joint.parameters
    differs = (joint.entries != joint.entries[0]).any(axis=0) & ~joint.own.effects
    if joint.count > 2 * _FEW and not differs.any():
        some = tuple(form.data.experiments[i * joint.count // _FEW] for i in range(_FEW))
        joints.insert(0, Joint(Nonlinear(form.model, replace(form.data, experiments=some)), p))
    return [_Population(one, theta, free, prior) for one in joints]
