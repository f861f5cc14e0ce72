"""The No-U-Turn sampler (Hoffman and Gelman, 2014), with multinomial choice along the trajectory
(Betancourt, 2017).

Momenta are whitened by a preconditioner, which warm-up fits to the spread of both the draws and
their gradients: for a Gaussian that is exact after as many draws as there are coordinates.

With hidden values a posterior often has a funnel, where one parameter is far less certain than the
preconditioner allows for. Trajectories cross it only as a slow random walk, so that a chain seldom
goes there and then stays long. Long Metropolis steps in single parameters cross it at once.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.forms.density import GRADIENT, POINT, SLOPE, VALUE, evaluate, indices, vector
from core.methods.mcmc import sampler as s
from core.methods.mcmc.kernels import LIKELIHOOD, LOWER, PLACE
from core.methods.mcmc.preconditioner import Preconditioner
from core.methods.mcmc.sampler import STEP_NANOSECONDS, Sampler, SamplerState, Stretch, tune
from core.methods.mcmc.target import Target
from core.numerics.compiled import inline, kernel
from core.numerics.kalman.algebra import assign
from core.numerics.random import fill_normal, key_from, split, uniform
from core.state import State

MAX_DEPTH = 10
# An error in the energy above this is a divergence.
_DIVERGENCE = 1000.0
# The rows of the work array. An end of the trajectory is three: x, the force and the momentum.
_CHOSEN, _CANDIDATE, _ENDS, _TOTAL, _LAST, _MARKS = 0, 2, 4, 10, 11, 12
_WORK = _MARKS + 3 * (MAX_DEPTH + 1)
# The columns of `Nuts.statistics`.
_ENERGY, _DIVERGING, _STEPS, _ACCEPTANCE, _STEP_SIZE = range(5)
# A long step is of between these many standard deviations.
_SHORTEST, _LONGEST = 3.0, 30.0


@kernel
def _force(density: int, root: Matrix, scales: Vector, x: Vector, force: Vector) -> float:
    """Return the log density at x, and set `force` to its whitened gradient."""
    point, slope, dense = vector(density, POINT), vector(density, SLOPE), len(root)
    for j in range(len(x)):
        point[j] = x[j]
    value = evaluate(density, GRADIENT, 0)
    for k in range(dense):
        force[k] = 0.0
    for j in range(dense):
        rate = slope[j]
        for k in range(dense):
            force[k] += root[j, k] * rate
    rest, rates = force[dense:], slope[dense:]
    for j in range(len(scales)):
        rest[j] = scales[j] * rates[j]
    return value


@kernel
def _leapfrog(
    density: int, root: Matrix, scales: Vector, step: float, work: Matrix, end: int
) -> tuple[float, float]:
    """Move one end, add its momentum to the total, and return log density and kinetic energy."""
    x, force, p, total, dense = work[end], work[end + 1], work[end + 2], work[_TOTAL], len(root)
    for j in range(len(x)):
        p[j] += 0.5 * step * force[j]
    for j in range(dense):
        move = 0.0
        for k in range(dense):
            move += root[j, k] * p[k]
        x[j] += step * move
    rest, speeds = x[dense:], p[dense:]
    for j in range(len(scales)):
        rest[j] += step * scales[j] * speeds[j]
    value, energy = _force(density, root, scales, x, force), 0.0
    for j in range(len(x)):
        p[j] += 0.5 * step * force[j]
        total[j] += p[j]
        energy += 0.5 * p[j] * p[j]
    return value, energy


@kernel
def _mark(work: Matrix, at: int, first: int) -> None:
    """Begin a subtree: keep its first momentum, the one before it, and the sum before it."""
    for j in range(work.shape[1]):
        work[at, j], work[at + 1, j] = work[first, j], work[_LAST, j]
        work[at + 2, j] = work[_TOTAL, j] - work[first, j]
        work[_LAST, j] = work[first, j]


@kernel
def _turned(work: Matrix, left: int) -> bool:
    """Whether two subtrees together have turned back, or either with the nearest leaf of the other.

    The first begins at the mark `left`, and the second at the next mark.
    """
    a = b = c = d = e = f = 0.0
    for j in range(work.shape[1]):
        start, before_seam, seam, end = (
            work[left, j],
            work[left + 4, j],
            work[left + 3, j],
            work[_LAST, j],
        )
        first, second = work[left + 5, j] - work[left + 2, j], work[_TOTAL, j] - work[left + 5, j]
        a, b = a + (first + second) * start, b + (first + second) * end
        c, d = c + (first + seam) * start, d + (first + seam) * seam
        e, f = e + (second + before_seam) * before_seam, f + (second + before_seam) * end
    return min(a, b, c, d, e, f) <= 0


@kernel
def _transition(
    density: int, key: int, root: Matrix, scales: Vector, work: Matrix, tally: Vector
) -> tuple[float, float]:
    """Replace the chosen point by one of a new trajectory. Return the mean acceptance along it, and
    its energy."""
    size, start = work.shape[1], tally[s.LOG_DENSITY]
    chosen, drawn = work[_CHOSEN:_CANDIDATE], work[_CANDIDATE:_ENDS]
    fill_normal(key, size, work[_TOTAL])
    for j in range(size):
        start -= 0.5 * work[_TOTAL, j] ** 2
        for end in (_ENDS, _ENDS + 3):
            work[end, j], work[end + 1, j] = chosen[0, j], chosen[1, j]
            work[end + 2, j] = work[_TOTAL, j]
    step, counter = math.exp(tally[s.LOG_STEP]), 2 * size
    weight, acceptance, leaves, moved, going = 1.0, 0.0, 0, False, True
    for depth in range(MAX_DEPTH):
        forward, choice = uniform(key, counter) < 0.5, uniform(key, counter + 1)
        end, part_weight, candidate, top = _ENDS + 3 * forward, 0.0, 0.0, _MARKS
        counter += 2
        # The trajectory so far is the first subtree.
        for j in range(size):
            work[_MARKS, j], work[_MARKS + 2, j] = work[_ENDS + 5 - 3 * forward, j], 0.0
            work[_LAST, j] = work[end + 2, j]
        for leaf in range(1 << depth):
            value, energy = _leapfrog(density, root, scales, step if forward else -step, work, end)
            error = value - energy - start
            tally[s.EVALUATIONS] += 1
            if not error > -_DIVERGENCE:
                # Meeting the edge of the posterior's support is no failure of the integrator.
                tally[s.DIVERGENT] += value > -np.inf
                leaves += value > -np.inf or leaves == 0
                going = False
                break
            own = math.exp(min(error, 600.0))
            acceptance, leaves = acceptance + min(own, 1.0), leaves + 1
            part_weight, counter, top, ones = part_weight + own, counter + 1, top + 3, leaf
            if uniform(key, counter - 1) * part_weight <= own:
                assign(drawn, work[end:])
                candidate = value
            _mark(work, top, end + 2)
            # A leaf completes as many subtrees as its number has trailing ones.
            while ones % 2 and going:
                ones, top = ones // 2, top - 3
                going = not _turned(work, top)
            if not going:
                break
        if not going:
            break
        if choice * weight < part_weight:
            assign(chosen, drawn)
            tally[s.LOG_DENSITY], moved = candidate, True
        weight += part_weight
        if _turned(work, top - 3):
            break
        tally[s.DEEP] += depth == MAX_DEPTH - 1
    tally[s.MOVES] += moved
    return acceptance / leaves, -start


@kernel
def _long_step(
    density: int, key: int, among: int, root: Matrix, scales: Vector, work: Matrix, tally: Vector
) -> None:
    """Try to move one of the chosen point's first coordinates, by a symmetric proposal."""
    j, trial = int(uniform(key, 0) * among), work[_CANDIDATE:_ENDS]
    variance = 0.0
    for k in range(len(root)):
        variance += root[j, k] ** 2
    assign(trial, work[_CHOSEN:])
    length = _SHORTEST * (_LONGEST / _SHORTEST) ** uniform(key, 1) * math.sqrt(variance)
    trial[0, j] += length if uniform(key, 2) < 0.5 else -length
    value = _force(density, root, scales, trial[0], trial[1])
    tally[s.EVALUATIONS] += 1
    if math.log(uniform(key, 3)) < value - tally[s.LOG_DENSITY]:
        assign(work[_CHOSEN:_CANDIDATE], trial)
        tally[s.LOG_DENSITY] = value


@inline
def _redraw(density: int, refresh: int, key: int, x: Vector) -> None:
    point, theta = vector(density, POINT), vector(indices(density, LIKELIHOOD)[0], POINT)
    given, size = vector(refresh, POINT), len(vector(density, LOWER))
    hidden = x[len(x) - (len(theta) - size) :]
    for j in range(len(x)):
        point[j] = x[j]
    evaluate(density, PLACE, key)
    for j in range(len(given)):
        given[j] = theta[j] if j < size else hidden[j - size]
    evaluate(refresh, VALUE, key)
    for j in range(len(hidden)):
        hidden[j] = given[size + j]


@kernel
def _sample(
    density: int,
    refresh: int,
    every: int,
    among: int,
    key: int,
    first: int,
    wanted: float,
    budget: float,
    x: Vector,
    root: Matrix,
    scales: Vector,
    tally: Vector,
    rows: Matrix,
    forces: Matrix,
    values: Vector,
    statistics: Matrix,
) -> int:
    """Fill rows until `budget` gradients are spent, and return how many there are.

    A positive `wanted` is the acceptance to which the step size is tuned.
    Unless `refresh` is 0, that density draws the states anew once in `every` iterations. A long
    step is tried `among` so many coordinates.
    """
    work, limit, count = np.empty((_WORK, len(x))), tally[s.EVALUATIONS] + budget, 0
    for j in range(len(x)):
        work[_CHOSEN, j] = x[j]
    tally[s.LOG_DENSITY] = _force(density, root, scales, x, work[_CHOSEN + 1])
    while count < len(rows) and tally[s.EVALUATIONS] < limit:
        own = split(key, first + count)
        if refresh and (first + count) % every == 0:
            _redraw(density, refresh, split(own, first + count), work[_CHOSEN])
            tally[s.LOG_DENSITY] = _force(density, root, scales, work[_CHOSEN], work[_CHOSEN + 1])
        if among:
            _long_step(density, split(own, 0), among, root, scales, work, tally)
        diverged, steps = tally[s.DIVERGENT], tally[s.EVALUATIONS]
        acceptance, energy = _transition(density, own, root, scales, work, tally)
        statistics[count, _ENERGY], statistics[count, _ACCEPTANCE] = energy, acceptance
        statistics[count, _DIVERGING] = tally[s.DIVERGENT] - diverged
        statistics[count, _STEPS] = tally[s.EVALUATIONS] - steps
        statistics[count, _STEP_SIZE] = math.exp(tally[s.LOG_STEP])
        tally[s.TRIED] += 1
        tally[s.ACCEPTED] += acceptance
        if wanted > 0:
            tune(tally, acceptance - wanted)
        values[count] = tally[s.LOG_DENSITY]
        for j in range(rows.shape[1]):
            rows[count, j] = work[_CHOSEN, j]
        for j in range(forces.shape[1]):
            forces[count, j] = work[_CHOSEN + 1, j]
        count += 1
    for j in range(len(x)):
        x[j] = work[_CHOSEN, j]
    return count


@dataclass(frozen=True)
class NutsState(SamplerState):
    """Warm-up tunes the step size to `acceptance`. `path` is for a sampler that holds one."""

    acceptance: float
    path: Matrix | None = None


@dataclass(frozen=True)
class NutsWindow(State):
    """Sums over `count` iterations, each for the whitened draws and then for their gradients.

    `outer` is of the dense coordinates, and `squares` of the rest.
    """

    count: int
    total: Matrix
    outer: Array
    squares: Matrix


class Nuts(Sampler[NutsState, NutsWindow]):
    statistics = ("energy", "diverging", "n_steps", "acceptance_rate", "step_size")
    _refresh_every = 1

    def __init__(self, target: Target, acceptance: float | None = None) -> None:
        super().__init__(target)
        self._acceptance, self._refresh, self._refresh_cost = acceptance, 0, 0.0

    @property
    def description(self) -> str:
        hidden = len(self.target.likelihood.hidden)
        return f"NUTS on the parameters and {hidden} hidden values" if hidden else "NUTS"

    def default_warmup(self) -> int:
        return 300 + 3 * self.target.dense

    def warmup_after_trial(self) -> int:
        return self.trial_length() // 2

    def suits(self, tally: Vector) -> bool:
        tried = tally[s.TRIED]
        return bool(tally[s.DIVERGENT] <= 0.03 * tried and tally[s.EVALUATIONS] < 200 * tried)

    def begin(
        self, preconditioner: Preconditioner, x: Vector, rng: np.random.Generator
    ) -> NutsState:
        tally = self.first_tally(x, key := key_from(rng), -0.25 * math.log(len(x)))
        return NutsState(preconditioner, x, key, tally, self._acceptance or 0.8)

    def review(self, state: NutsState, share: float) -> NutsState:
        """Unless the user has set the acceptance, divergences late in warm-up shorten the steps."""
        diverged = state.tally[s.DIVERGENT]
        if self._acceptance is None and share > 0.3 and diverged > 1:
            rejection = (1 - state.acceptance) / (2.5 if diverged < 4 else 4)
            return replace(state, acceptance=1 - rejection)
        return state

    def run(
        self, state: NutsState, first: int, count: int, tuning: bool
    ) -> tuple[NutsState, Stretch]:
        target, p = self.target, state.preconditioner
        width = target.size if tuning else target.kept
        cost = 2 * target.cost + self._refresh_cost / self._refresh_every
        count = self.affordable(count, cost, width)
        rows, forces = np.empty((count, width)), np.empty((count, width * tuning))
        values, budget = np.empty(count), STEP_NANOSECONDS / (2 * target.cost)
        x, tally = state.x.copy(), state.tally.copy()
        statistics = np.empty((count, len(self.statistics)))
        funnels = len(target.likelihood.hidden) and not (tuning or self._refresh)
        among = target.space.size if funnels else 0
        count = _sample(
            target.density.handle, self._refresh, self._refresh_every, among, state.key, first,
            state.acceptance * tuning, budget, x, p.root, p.scales, tally, rows, forces, values,
            statistics,
        )  # fmt: skip
        stretch = Stretch(rows[:count], values[:count], forces[:count], statistics[:count])
        return replace(state, x=x, tally=tally), stretch

    def observe(self, state: NutsState, window: NutsWindow | None, stretch: Stretch) -> NutsWindow:
        assert stretch.slopes is not None
        dense, count = len(state.preconditioner.root), len(stretch.rows)
        both = np.stack([state.preconditioner.whiten(stretch.rows), stretch.slopes])
        outer = both[:, :, :dense].transpose(0, 2, 1) @ both[:, :, :dense]
        total, squares = both.sum(axis=1), np.square(both[:, :, dense:]).sum(axis=1)
        if window is None:
            return NutsWindow(count, total, outer, squares)
        return NutsWindow(
            window.count + count,
            window.total + total,
            window.outer + outer,
            window.squares + squares,
        )

    def refit(self, state: NutsState, window: NutsWindow | None) -> NutsState:
        """Take the geometric mean of the draws' covariance and the inverse of their gradients'."""
        assert window is not None
        old, n = state.preconditioner, window.count
        means, dense = window.total / n, len(old.root)
        outer = window.outer / n - means[:, :dense, None] * means[:, None, :dense]
        # Where a window has seen nothing, the ridge keeps the preconditioner as it was.
        ridge = min(1e-3 * np.trace(outer[0]) / dense, 1e-3) + (dense / n) ** 2 * 0.1
        covariance, precision = outer + ridge * np.eye(dense)
        squares = np.maximum(window.squares / n - means[:, dense:] ** 2, 0) + 1 / n
        if not (np.isfinite(outer).all() and np.isfinite(squares).all()):
            return state
        if len(old.scales) > 10 * dense:
            # The many hidden values keep the steps small, so the parameters may as well move fast.
            change = matrix_power(covariance, 0.5)
        else:
            half = matrix_power(precision, 0.5)
            change = matrix_power(precision, -0.5) @ matrix_power(half @ covariance @ half, 0.25)
        scales = old.scales * (squares[0] / squares[1]) ** 0.25
        new = Preconditioner(old.centre + old.move(means[0]), old.root @ change, scales)
        return replace(state, preconditioner=new)


def matrix_power(symmetric: Matrix, exponent: float) -> Matrix:
    values, axes = np.linalg.eigh(symmetric)
    power: Matrix = axes * np.maximum(values, 1e-14 * values[-1]) ** exponent @ axes.T
    return power
