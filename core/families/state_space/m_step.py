"""EM's M-step, with fixed and bounded entries (the paper's §3.3).

It is written in the gradients of the log-likelihood, which Fisher's identity makes those of the
expected one: Σ E[ω z'] = Π ∂Γ and Σ E[ω ω'] = N Π + 2 Π ∂Π Π. So Π need not be invertible.
"""

from typing import NamedTuple

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.families.state_space.layout import Layout
from core.numerics.compiled import kernel
from core.numerics.kalman.algebra import add, cross, invert_lower, product, transpose
from core.numerics.kalman.smoother import inverse_root
from core.numerics.signals import semidefinite_factor, solve_normal
from core.schema.theta import is_semidefinite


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
        self._places = np.ascontiguousarray(np.where(moving, places, -1)[:, self._columns])
        self._held = self._places < 0
        self._lower, self._upper = parameters.lower, parameters.upper
        self._bounded = np.isfinite(self._lower[places[moving]]).any()
        self._bounded |= np.isfinite(self._upper[places[moving]]).any()
        self._restricted = bool(self._bounded or self._held.any())
        self._noise_free = free[layout.noise]
        lower = self._lower[layout.noise]
        self._noise_bounded = np.isfinite(lower).sum() > len(lower) or lower.diagonal().any()
        self._noise_bounded |= np.isfinite(self._upper[layout.noise]).any()
        self._inputs = np.flatnonzero(free[layout.u0])
        fixed = np.nan_to_num(parameters.given[layout.noise]) * ~self._noise_free
        self._in_blocks = _in_blocks(self._noise_free, fixed)

    def __call__(self, theta: Vector, statistics: Statistics) -> tuple[Vector, float]:
        """Return the next θ, and about what it gains."""
        layout, new, rows = self._layout, theta.copy(), self._layout.data.rows
        noise = theta[layout.noise]
        change, inverse = _regression(noise, statistics.by_gamma, statistics.moments, self._columns)
        if self._restricted:
            change = self._restrict(theta, noise, change, inverse)
        sample, gain = _moved(new, self._places, self._columns, change, noise, *statistics, rows)
        new[layout.noise] = self._covariance(noise, sample)
        if len(self._inputs):
            total = (
                noise @ statistics.by_gamma[:, -1] - change @ statistics.moments[self._columns, -1]
            )
            self._input_levels(new, total / rows)
        return new, gain

    def _restrict(self, theta: Vector, noise: Matrix, best: Matrix, inverse: Matrix) -> Matrix:
        """Return Γ's change with its fixed entries, and any that would cross a bound, held."""
        held, reached = self._held, np.zeros(best.shape)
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


@kernel
def _regression(
    noise: Matrix, by_gamma: Matrix, moments: Matrix, columns: Indices
) -> tuple[Matrix, Matrix]:
    """Return the best change of these columns of Γ, and the inverse of their moments."""
    size, count = len(noise), len(columns)
    own, slopes = np.empty((count, count)), np.empty((size, count))
    for j in range(count):
        for i in range(count):
            own[i, j] = moments[columns[i], columns[j]]
        for i in range(size):
            slopes[i, j] = by_gamma[i, columns[j]]
    root, half = invert_lower(semidefinite_factor(own, 1e-12)), np.empty((size, count))
    cross(own, root, root)
    product(half, noise, slopes)
    product(slopes, half, own)
    return slopes, own


@kernel
def _moved(
    theta: Vector, places: Indices, columns: Indices, change: Matrix,
    noise: Matrix, by_gamma: Matrix, by_noise: Matrix, moments: Matrix, rows: int,
) -> tuple[Matrix, float]:  # fmt: skip
    """Add `change` to θ. Return the mean of E[ω ω'] about the new Γ, and about its gain."""
    size, gain = len(noise), 0.0
    whole, turned = np.zeros(by_gamma.shape), np.empty((len(moments), size))
    for i in range(size):
        for j in range(len(columns)):
            if places[i, j] >= 0:
                theta[places[i, j]] += change[i, j]
                whole[i, columns[j]] = change[i, j]
                gain += 0.5 * change[i, j] * by_gamma[i, columns[j]]
    # Half of Σ E[ω ω'] - N Π is Π ∂Π Π + (½ ΔΓ moments - Π ∂Γ) ΔΓ'.
    left, crossed = np.empty(whole.shape), np.empty(whole.shape)
    half, term, sample = np.empty((size, size)), np.empty((size, size)), np.empty((size, size))
    product(left, whole, moments)
    product(crossed, noise, by_gamma)
    add(left, -2.0, crossed)
    transpose(turned, whole)
    product(term, noise, by_noise)
    product(half, term, noise)
    product(term, left, turned)
    add(half, 0.5, term)
    for i in range(size):
        for j in range(size):
            sample[i, j] = noise[i, j] + (half[i, j] + half[j, i]) / rows
    return sample, max(gain, 0.0)


@kernel
def move_start(
    theta: Vector,
    places: Indices,
    free: Mask,
    precision: Matrix,
    slope: Vector,
    moments: Matrix,
    gain: float,
) -> None:
    """Take a damped Newton step in an initial state, which EM's own step would barely move.

    While Γ is still moving, what the first rows say of a faint state is the model's own error. So
    a move of the state's own size is charged the M-step's `gain` for each row.
    """
    damped = np.zeros(precision.shape)
    for i in range(len(places)):
        for j in range(len(places)):
            if free[places[i]] and free[places[j]]:
                damped[i, j] = precision[i, j]
        damped[i, i] += free[places[i]] * gain / (moments[i, i] + 1e-300)
    step = solve_normal(damped, slope, 1e-12)
    for i in range(len(places)):
        theta[places[i]] += step[i]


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
