"""Metropolis-Hastings with a random walk and, if mixed, independent proposals.

The value at the current point is kept and never computed again, so an unbiased estimate of the
likelihood serves as well as the likelihood: that is particle marginal Metropolis-Hastings
(Andrieu, Doucet and Holenstein, 2010).
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Matrix, Vector
from core.forms.density import POINT, VALUE, evaluate, vector
from core.methods.mcmc import sampler as s
from core.methods.mcmc.jumps import MOST_DIMENSIONS, fitted, lone_t, propose, weigh
from core.methods.mcmc.preconditioner import Preconditioner
from core.methods.mcmc.sampler import Sampler, SamplerState, Stretch, tune
from core.methods.mcmc.target import Target
from core.numerics.compiled import kernel
from core.numerics.elementary import log_of_normal
from core.numerics.random import fill_normal, fill_uniform, key_from, split
from core.numerics.signals import triangle
from core.state import State

# Random numbers are made for this many iterations at a time, on a grid that never shifts.
_BATCH = 128
# The draws that blobs are fitted to, and the least that these must be worth.
_SAMPLE, _LEAST_ESS = 2000, 100
# The best step of a random walk on N(0, I) is this over √d (Roberts, Gelman and Gilks, 1997).
_BEST_STEP = 2.38
_DESCRIPTIONS = {
    "adaptive": "an adaptive random walk",
    "mixed": "an adaptive random walk and independent proposals",
    "plain": "a plain random walk",
}


@kernel
def _walk(
    density: int,
    keys: tuple[int, ...],
    first: int,
    acceptance: float,
    x: Vector,
    z: Vector,
    centre: Vector,
    root: Matrix,
    scales: Vector,
    blobs: Matrix,
    tally: Vector,
    rows: Matrix,
    values: Vector,
) -> None:
    """Fill `rows`, moving x and its whitened form z. A positive `acceptance` tunes the step."""
    size, dense, point = len(x), len(root), vector(density, POINT)
    normals, leaps, trial = np.empty((size, _BATCH)), np.empty((size, _BATCH)), np.empty(size)
    thresholds, choices, weights = np.empty(_BATCH), np.empty(_BATCH), np.zeros(_BATCH)
    work, column, own = np.empty((3, _BATCH)), np.empty((size, 1)), np.empty(1)
    step, value = math.exp(tally[s.LOG_STEP]), tally[s.LOG_DENSITY]
    share, weight = tally[s.JUMP_SHARE], tally[s.JUMP_WEIGHT]
    jumps = jumped = moves = 0
    for t in range(len(rows)):
        lane = (first + t) & (_BATCH - 1)
        if lane == 0 or t == 0:
            start = first + t - lane
            fill_normal(keys[0], start * size, normals.reshape(-1))
            fill_uniform(keys[1], start, thresholds)
            fill_uniform(keys[2], start, choices)
            for j in range(_BATCH):
                thresholds[j] = log_of_normal(thresholds[j])
            if share > 0:
                propose(keys[3], start, blobs, normals, leaps, work)
                weigh(blobs, leaps, weights, work)
        jump = choices[lane] < share
        if jump and np.isnan(weight):
            for j in range(size):
                column[j, 0] = z[j]
            weigh(blobs, column, own, work)
            weight = own[0]
        for j in range(size):
            trial[j] = leaps[j, lane] if jump else z[j] + step * normals[j, lane]
            move = 0.0
            if j < dense:
                # The root is lower triangular.
                for k in range(j + 1):
                    move += root[j, k] * trial[k]
            else:
                move = scales[j - dense] * trial[j]
            point[j] = centre[j] + move
        proposed = evaluate(density, VALUE, split(keys[4], first + t))
        ratio = proposed - value + (weight - weights[lane] if jump else 0.0)
        if thresholds[lane] < ratio:
            value, weight = proposed, weights[lane] if jump else np.nan
            moves, jumped = moves + 1, jumped + jump
            for j in range(size):
                x[j], z[j] = point[j], trial[j]
        jumps += jump
        if acceptance > 0 and not jump:
            tune(tally, (math.exp(min(ratio, 0.0)) if ratio > -np.inf else 0.0) - acceptance)
            step = math.exp(tally[s.LOG_STEP])
        values[t] = value
        for j in range(rows.shape[1]):
            rows[t, j] = x[j]
    tally[s.LOG_DENSITY], tally[s.JUMP_WEIGHT] = value, weight
    tally[s.TRIED] += len(rows) - jumps
    tally[s.ACCEPTED] += moves - jumped
    tally[s.MOVES] += moves
    tally[s.JUMPS] += jumps
    tally[s.JUMPED] += jumped
    tally[s.EVALUATIONS] += len(rows)


@dataclass(frozen=True)
class WalkState(SamplerState):
    """`z` is x whitened, and `blobs` the mixture that proposes jumps."""

    z: Vector
    blobs: Matrix


@dataclass(frozen=True)
class WalkWindow(State):
    """Over `count` whitened points: the sums of z, of z z' and of the squared moves between them.

    `last` is the latest z, and `rows` are the latest x, to which blobs are fitted.
    """

    count: int
    total: Vector
    outer: Matrix
    squared_moves: float
    last: Matrix
    rows: Matrix


class Metropolis(Sampler[WalkState, WalkWindow]):
    def __init__(
        self,
        target: Target,
        proposal: str,
        acceptance: float | None = None,
        step_size: float | None = None,
    ) -> None:
        super().__init__(target)
        particles = target.likelihood.particles
        self._proposal, self._step_size, self._particles = proposal, step_size, particles
        self._acceptance = acceptance or (0.15 if particles else 0.3)

    @property
    def description(self) -> str:
        name = f"Particle marginal Metropolis-Hastings ({self._particles} particles)"
        return f"{name if self._particles else 'Metropolis'} with {_DESCRIPTIONS[self._proposal]}"

    def default_warmup(self) -> int:
        size = self.target.size
        if self._particles:
            return 1000 + 300 * size
        return max(min(1000 + 30 * size**2, 200_000), self.trial_length())

    def trial_length(self) -> int:
        """Where iterations cost next to nothing, more of them buy a better proposal."""
        if self._particles:
            return self.default_warmup()
        return 1000 * min(max(int(2000 / self.target.cost), 1), 5)

    def warmup_after_trial(self) -> int:
        return self.trial_length() // (2 if self._particles else 1)

    def suits(self, tally: Vector) -> bool:
        """Jumps are accepted this often only where the posterior is close to its fitted shape."""
        return bool(self._particles or tally[s.JUMPED] > 0.4 * tally[s.JUMPS])

    def begin(
        self, preconditioner: Preconditioner, x: Vector, rng: np.random.Generator
    ) -> WalkState:
        step, key = _BEST_STEP / math.sqrt(len(x)), key_from(rng)
        if self._proposal == "plain":
            root, scales = preconditioner.root, preconditioner.scales
            step = self._step_size or step * np.linalg.svd(root, compute_uv=False)[-1]
            preconditioner = replace(
                preconditioner, root=np.eye(len(root)), scales=np.ones(len(scales))
            )
        tally = self.first_tally(x, key, math.log(step))
        tally[s.JUMP_SHARE] = 0.5 * (self._proposal == "mixed")
        return _preconditioned(preconditioner, x, key, tally)

    def run(
        self, state: WalkState, first: int, count: int, tuning: bool
    ) -> tuple[WalkState, Stretch]:
        target, p = self.target, state.preconditioner
        width = target.size if tuning else target.kept
        count = self.affordable(count, target.cost, width)
        rows, values = np.empty((count, width)), np.empty(count)
        acceptance = self._acceptance if tuning and self._step_size is None else 0.0
        keys = tuple(split(state.key, stream) for stream in range(5))
        x, z, tally = state.x.copy(), state.z.copy(), state.tally.copy()
        _walk(
            target.density.handle, keys, first, acceptance, x, z,
            p.centre, p.root, p.scales, state.blobs, tally, rows, values,
        )  # fmt: skip
        return replace(state, x=x, z=z, tally=tally), Stretch(rows, values)

    def observe(
        self, state: WalkState, window: WalkWindow | None, stretch: Stretch
    ) -> WalkWindow | None:
        if self._proposal == "plain":
            return None
        z, rows = (
            state.preconditioner.whiten(stretch.rows)[:, : self.target.dense],
            stretch.rows[:0],
        )
        window = window or WalkWindow(0, np.zeros(1), np.zeros((1, 1)), 0.0, z[:1], rows)
        if self._proposal == "mixed" and self.target.size <= MOST_DIMENSIONS:
            rows = np.vstack([window.rows, stretch.rows])[-_SAMPLE:]
        return WalkWindow(
            window.count + len(z),
            window.total + z.sum(axis=0),
            window.outer + z.T @ z,
            window.squared_moves + (np.diff(z, axis=0, prepend=window.last) ** 2).sum(),
            z[-1:],
            rows,
        )

    def refit(self, state: WalkState, window: WalkWindow | None) -> WalkState:
        """Move to the window's mean and covariance, as far as their noise warrants.

        The window's ESS is that of an AR(1) with the same mean squared move: n (1 - ρ) / (1 + ρ).
        """
        tally, size, old = state.tally.copy(), self.target.dense, state.preconditioner
        if self._proposal == "mixed":
            # An accepted jump is worth about as much as `size` accepted steps of the walk.
            worth = tally[s.JUMPED] / max(tally[s.JUMPS], 1) * size
            tally[s.JUMP_SHARE] = min(max(worth / (worth + 0.15), 0.05), 0.9)
        if window is None or not window.squared_moves:
            return replace(state, tally=tally)
        n, mean = window.count, window.total / window.count
        variances, axes = np.linalg.eigh(window.outer / n - np.outer(mean, mean))
        change = min(window.squared_moves / (2 * n * variances.sum()), 1.0)
        ess = n * change / (2 - change)
        logs = np.log(
            (ess * np.maximum(variances, 0) + size / 2 * variances.mean()) / (ess + size / 2)
        )
        # A walk far slower than one of the right shape has nothing to lose by a noisy change.
        if change > 0.3 / size:
            logs *= _trust(logs @ logs, 1.5 * size * (size + 1) / ess)
        mean *= _trust(mean @ (axes / np.exp(logs)) @ axes.T @ mean, 1.5 * size / ess)
        centre = old.centre.copy()
        centre[:size] += old.root @ mean
        longest = math.log(_BEST_STEP / size**0.5)
        tally[[s.LOG_STEP, s.MEAN_LOG_STEP]] = min(tally[s.LOG_STEP] - logs.min() / 2, longest)
        new = Preconditioner(centre, old.root @ axes * np.exp(logs / 2), old.scales)
        state = _preconditioned(new, state.x, state.key, tally)
        if len(window.rows) * ess / n > _LEAST_ESS:
            return replace(state, blobs=fitted(state.preconditioner.whiten(window.rows[::2])))
        return state


def _preconditioned(new: Preconditioner, x: Vector, key: int, tally: Vector) -> WalkState:
    """Return a state whose root is lower triangular, as `_walk` needs, and whose jumps are a t."""
    new, tally = replace(new, root=np.ascontiguousarray(triangle(new.root.T).T)), tally.copy()
    tally[s.JUMP_WEIGHT] = np.nan
    return WalkState(new, x, key, tally, new.whiten(x[None])[0], lone_t(len(x)))


def _trust(seen: float, noise: float) -> float:
    """Return James and Stein's (1961) weight for a change of this squared size."""
    return 1 - noise / seen if seen > noise else 0.0
