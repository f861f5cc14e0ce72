"""EM's M-step, with fixed and bounded entries (the paper's §3.3).

It is written in the gradients of the log-likelihood, which Fisher's identity makes those of the
expected one: Σ E[ω z'] = Π ∂Γ and Σ E[ω ω'] = N Π + 2 Π ∂Π Π. So Π need not be invertible.
"""

from typing import NamedTuple

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.families.state_space.layout import Layout
from core.forms.linear_gaussian.algebra import invert_lower
from core.forms.linear_gaussian.smoother import inverse_root
from core.parameters import is_semidefinite
from core.signals import semidefinite_factor, solve_normal


class Statistics(NamedTuple):
    """The gradients in [Γ, [0; y₀]] and in Π, and Σ E[z z'] with a constant as the last z."""

    by_gamma: Matrix
    by_noise: Matrix
    moments: Matrix


class MStep:
    """Conditional maximisations in turn: Γ with y₀, then Π, then u₀."""

    def __init__(self, layout: Layout, free: Mask) -> None:
        n, parameters = layout.n, layout.parameters
        self.free, self._layout = free, layout
        constant = np.full((n + layout.p, 1), -1)
        constant[n : n + len(layout.y0), 0] = layout.y0
        places = np.hstack([layout.gamma, constant])
        moving = (places >= 0) & free[places]
        self._columns = np.flatnonzero(moving.any(axis=0))
        self._square = np.ix_(self._columns, self._columns)
        self._places, self._held = places[:, self._columns], ~moving[:, self._columns]
        self._moving = self._places[~self._held]
        self._lower, self._upper = parameters.lower, parameters.upper
        self._bounded = np.isfinite(self._lower[self._moving]).any()
        self._bounded |= np.isfinite(self._upper[self._moving]).any()
        self._noise_free = free[layout.noise]
        lower = self._lower[layout.noise]
        self._noise_bounded = np.isfinite(lower).sum() > len(lower) or lower.diagonal().any()
        self._noise_bounded |= np.isfinite(self._upper[layout.noise]).any()
        self._inputs = np.flatnonzero(free[layout.u0])
        fixed = np.nan_to_num(parameters.given[layout.noise]) * ~self._noise_free
        self._in_blocks = _in_blocks(self._noise_free, fixed)

    def __call__(self, theta: Vector, statistics: Statistics) -> Vector:
        layout, new, rows = self._layout, theta.copy(), self._layout.data.rows
        noise, moments = theta[layout.noise], statistics.moments[self._square]
        cross = noise.dot(statistics.by_gamma.take(self._columns, axis=1))
        change = self._regress(theta, noise, cross, moments)
        new[self._moving] += change[~self._held]
        # Half of Σ E[ω ω'] - N Π, with ω taken about the new Γ.
        half = noise.dot(statistics.by_noise).dot(noise)
        half += (0.5 * change.dot(moments) - cross).dot(change.T)
        new[layout.noise] = self._covariance(noise, noise + (half + half.T) / rows)
        if len(self._inputs):
            total = (
                noise @ statistics.by_gamma[:, -1] - change @ statistics.moments[self._columns, -1]
            )
            self._input_levels(new, total / rows)
        return new

    def _regress(self, theta: Vector, noise: Matrix, cross: Matrix, moments: Matrix) -> Matrix:
        """Return Γ's change. An entry that would cross a bound is held there."""
        root = invert_lower(semidefinite_factor(moments, 1e-12)).T
        inverse = root.dot(root.T)
        best, held, reached = cross.dot(inverse), self._held, np.zeros(cross.shape)
        while True:
            change = _constrained(best, noise, inverse, held, reached)
            if not self._bounded:
                return change
            room = (
                bound[self._places] - theta[self._places] for bound in (self._lower, self._upper)
            )
            reached, met = _to_first_bound(
                reached, change, np.where(held, change, change.clip(*room))
            )
            if not met.any():
                return change
            held = held | met

    def _covariance(self, noise: Matrix, sample: Matrix) -> Matrix:
        """Return Π's next value. It goes only as far as the first bound, and stays on it."""
        places, free = self._layout.noise, self._noise_free
        new = np.where(free, sample, noise) if self._in_blocks else _fit(noise, sample, free)
        if not self._noise_bounded:
            return new
        lower, upper = self._lower[places], self._upper[places]
        while (pressed := free & (new != noise) & (new.clip(lower, upper) == noise)).any():
            free = free & ~pressed
            new = _fit(noise, sample, free)
        return _to_first_bound(noise, new, new.clip(lower, upper))[0]

    def _input_levels(self, theta: Vector, mean: Vector) -> None:
        """Move u₀ so that the noise has as little `mean` as it can."""
        layout = self._layout
        whiten = inverse_root(theta[layout.noise])[0].T
        H = whiten @ theta[layout.gamma[:, layout.modulated + self._inputs]]
        theta[layout.u0[self._inputs]] -= solve_normal(H.T @ H, H.T @ whiten @ mean, 1e-12)


def _to_first_bound(old: Matrix, new: Matrix, clipped: Matrix) -> tuple[Matrix, Mask]:
    """Go from `old` towards `new` until a bound is met, and return the entries that meet one."""
    crossed, shares = clipped != new, np.ones(new.shape)
    shares[crossed] = (clipped - old)[crossed] / (new - old)[crossed]
    met = crossed & (shares == shares.min())
    return np.where(met, clipped, new + (shares.min() - 1) * (new - old)), met


def _constrained(best: Matrix, left: Matrix, right: Matrix, held: Mask, wanted: Matrix) -> Matrix:
    """Return the matrix nearest `best`, under the covariance left ⊗ right, with `held` entries."""
    i, j = held.nonzero()
    if not len(i):
        return best
    gram = left[i[:, None], i] * right[j[:, None], j]
    multipliers = np.zeros(best.shape)
    multipliers[i, j] = solve_normal(gram, (best - wanted)[i, j], 1e-12)
    return np.where(held, wanted, best - left @ multipliers @ right)


def _components(linked: Mask) -> list[Indices]:
    reach = linked | np.eye(len(linked), dtype=bool)
    for _ in range(len(linked).bit_length()):
        reach = reach @ reach
    return [np.flatnonzero(row) for i, row in enumerate(reach) if row.argmax() == i]


def _in_blocks(free: Mask, fixed: Matrix) -> bool:
    """Whether Π falls into independent blocks, each wholly free or wholly fixed."""
    parts = (free[np.ix_(block, block)] for block in _components(free | (fixed != 0)))
    return all(part.all() or not part.any() for part in parts)


def _fit(noise: Matrix, sample: Matrix, free: Mask) -> Matrix:
    """Return `noise` with its free entries changed to make the sample covariance more likely."""
    if free.all() or not free.any():
        return np.where(free, sample, noise)
    new, whole, blocks = noise.copy(), free.all(axis=1), _components(free | (noise != 0))
    if len(blocks) > 1:
        for block in (np.ix_(block, block) for block in blocks):
            new[block] = _fit(noise[block], sample[block], free[block])
    elif whole.any():
        # Variables with no constraint keep their regression on the others.
        rest = np.ix_(~whole, ~whole)
        inner, root = _fit(noise[rest], sample[rest], free[rest]), inverse_root(sample[rest])[0]
        spread = sample[:, ~whole] @ root @ root.T
        new = sample + spread @ (inner - sample[rest]) @ spread.T
        new = (new + new.T) / 2
        new[rest] = inner
    else:
        # No closed form: one step of Fisher's scoring.
        change = _constrained(sample - noise, noise, noise, ~free, np.zeros(noise.shape))
        new = _towards(noise, noise + (change + change.T) / 2)
    return new


def _towards(old: Matrix, new: Matrix) -> Matrix:
    """Return a semidefinite matrix as far along the way as halving finds one."""
    for _ in range(30):
        if is_semidefinite(new):
            return new
        new = old + (new - old) / 2
    return old
