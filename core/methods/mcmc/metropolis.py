"""Metropolis-Hastings with a random walk and, if mixed, independent proposals.

The value at the current point is kept and never computed again, so an unbiased estimate of the
likelihood serves as well as the likelihood: that is particle marginal Metropolis-Hastings.
"""

import math

import numpy as np

from core.arrays import Matrix, Vector
from core.forms.density import POINT, VALUE, evaluate, vector
from core.methods.base import State
from core.methods.mcmc import sampler as s
from core.methods.mcmc.jumps import MOST_DIMENSIONS, fitted, lone_t, propose, weigh
from core.methods.mcmc.posterior import Posterior, Shape
from core.methods.mcmc.sampler import Sampler, Stretch, accumulate, tune
from core.numerics.compiled import kernel
from core.numerics.elementary import log_of_normal
from core.numerics.random import fill_normal, fill_uniform, split
from core.numerics.signals import triangle

# Random numbers are made for this many iterations at a time, on a grid that never shifts.
_BATCH = 128
# The draws that blobs are fitted to, and the least that these must be worth.
_SAMPLE, _LEAST_ESS = 2000, 100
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
    target: float,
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
    """Fill `rows`, moving x and its whitened form z. A positive `target` tunes the step size."""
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
        if target > 0 and not jump:
            tune(tally, (math.exp(min(ratio, 0.0)) if ratio > -np.inf else 0.0) - target)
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


class Metropolis(Sampler):
    def __init__(
        self,
        posterior: Posterior,
        proposal: str,
        target: float | None = None,
        step_size: float | None = None,
    ) -> None:
        super().__init__(posterior)
        particles = posterior.likelihood.particles
        self._proposal, self._step_size, self._particles = proposal, step_size, particles
        self._target = target or (0.15 if particles else 0.3)

    @property
    def description(self) -> str:
        name = f"Particle marginal Metropolis-Hastings ({self._particles} particles)"
        return f"{name if self._particles else 'Metropolis'} with {_DESCRIPTIONS[self._proposal]}"

    def default_warmup(self) -> int:
        size = self.posterior.size
        if self._particles:
            return 1000 + 300 * size
        return max(min(1000 + 30 * size**2, 200_000), self.trial_length())

    def trial_length(self) -> int:
        """Where iterations cost next to nothing, more of them buy a better proposal."""
        if self._particles:
            return self.default_warmup()
        return 1000 * min(max(int(2000 / self.posterior.cost), 1), 5)

    def warmup_after_trial(self) -> int:
        return self.trial_length() // (2 if self._particles else 1)

    def suits(self, tally: Vector) -> bool:
        """Jumps are accepted this often only where the posterior is close to its fitted shape."""
        return bool(self._particles or tally[s.JUMPED] > 0.4 * tally[s.JUMPS])

    def begin(self, shape: Shape, x: Vector, rng: np.random.Generator) -> State:
        step = 2.38 / math.sqrt(len(x))
        if self._proposal == "plain":
            narrowest = np.linalg.svd(shape.root, compute_uv=False)[-1]
            shape = Shape(shape.centre, np.eye(len(shape.root)), np.ones(len(shape.scales)))
            step = self._step_size or step * narrowest
        state = super().begin(shape, x, rng)
        state["tally"][[s.LOG_STEP, s.MEAN_LOG_STEP]] = math.log(step)
        state["tally"][s.JUMP_SHARE] = 0.5 * (self._proposal == "mixed")
        _reshape(state, shape.centre, shape.root)
        return state

    def run(self, state: State, count: int, tuning: bool) -> Stretch:
        p = self.posterior
        width = p.size if tuning else p.space.size
        count = self.affordable(count, p.cost, width)
        rows, values = np.empty((count, width)), np.empty(count)
        target = self._target if tuning and self._step_size is None else 0.0
        arrays = [state[name] for name in ("x", "z", "centre", "root", "scales", "blobs")]
        arrays += [state["tally"], rows, values]
        keys = tuple(split(state["key"], stream) for stream in range(5))
        _walk(p.density.handle, keys, state["iteration"], target, *arrays)
        return Stretch(rows, values)

    def observe(self, state: State, stretch: Stretch) -> None:
        if self._proposal != "plain":
            z = Shape.of(state).whiten(stretch.rows)[:, : self.posterior.dense]
            leaps = np.diff(z, axis=0, prepend=state.get("sum_last", z[:1]))
            accumulate(state, n=len(z), z=z.sum(axis=0), zz=z.T @ z, leaps=(leaps**2).sum())
            state["sum_last"] = z[-1:]
        if self._proposal == "mixed" and self.posterior.size <= MOST_DIMENSIONS:
            earlier = state.get("sum_rows", stretch.rows[:0])
            state["sum_rows"] = np.vstack([earlier, stretch.rows])[-_SAMPLE:]

    def refit(self, state: State) -> None:
        """Move the shape to the window's mean and covariance, as far as their noise warrants."""
        tally, size = state["tally"], self.posterior.dense
        if self._proposal == "mixed":
            # An accepted jump is worth about as much as `size` accepted steps of the walk.
            worth = tally[s.JUMPED] / max(tally[s.JUMPS], 1) * size
            tally[s.JUMP_SHARE] = min(max(worth / (worth + 0.15), 0.05), 0.9)
        if not state.get("sum_leaps"):
            return
        n, mean = state["sum_n"], state["sum_z"] / state["sum_n"]
        variances, axes = np.linalg.eigh(state["sum_zz"] / n - np.outer(mean, mean))
        change = min(state["sum_leaps"] / (2 * n * variances.sum()), 1.0)
        ess = n * change / (2 - change)
        logs = np.log(
            (ess * np.maximum(variances, 0) + size / 2 * variances.mean()) / (ess + size / 2)
        )
        # A walk far slower than one of the right shape has nothing to lose by a noisy change.
        if change > 0.3 / size:
            logs *= _trust(logs @ logs, 1.5 * size * (size + 1) / ess)
        mean *= _trust(mean @ (axes / np.exp(logs)) @ axes.T @ mean, 1.5 * size / ess)
        root, centre = state["root"], state["centre"].copy()
        centre[:size] += root @ mean
        _reshape(state, centre, root @ axes * np.exp(logs / 2))
        if len(rows := state.get("sum_rows", ())) * ess / n > _LEAST_ESS:
            state["blobs"] = fitted(Shape.of(state).whiten(rows[::2]))
        tally[s.LOG_STEP] = min(tally[s.LOG_STEP] - logs.min() / 2, math.log(2.38 / size**0.5))
        tally[s.MEAN_LOG_STEP] = tally[s.LOG_STEP]


def _reshape(state: State, centre: Vector, root: Matrix) -> None:
    lower = np.ascontiguousarray(triangle(root.T).T)
    state.update(centre=centre, root=lower, blobs=lone_t(len(centre)))
    state["z"], state["tally"][s.JUMP_WEIGHT] = Shape.of(state).whiten(state["x"][None])[0], np.nan


def _trust(seen: float, noise: float) -> float:
    """Return James and Stein's weight for a change of this squared size."""
    return 1 - noise / seen if seen > noise else 0.0
