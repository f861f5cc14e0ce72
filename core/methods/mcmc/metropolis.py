"""Metropolis-Hastings with a random walk and, if mixed, independent Student-t proposals.

The value at the current point is kept and never computed again, so an unbiased estimate of the
likelihood serves as well as the likelihood: that is particle marginal Metropolis-Hastings.
"""

import math

import numpy as np

from core.arrays import Matrix, Vector
from core.compiled import kernel
from core.elementary import log_of_normal
from core.forms.density import POINT, VALUE, evaluate, vector
from core.methods.base import State
from core.methods.mcmc import sampler as s
from core.methods.mcmc.posterior import Posterior, Shape
from core.methods.mcmc.sampler import Sampler, Stretch, accumulate, tune
from core.random import fill_normal, split, uniform

# Random numbers are made for this many iterations at a time, on a grid that never shifts.
_BATCH = 64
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
    tally: Vector,
    rows: Matrix,
    values: Vector,
) -> None:
    """Fill `rows`, moving x and its whitened form z. A positive `target` tunes the step size."""
    size, dense, point = len(x), len(root), vector(density, POINT)
    normals, thresholds, trial = np.empty(_BATCH * size), np.empty(_BATCH), np.empty(size)
    noise_key, accept_key, choice_key, width_key, model_key = keys
    # The tails are as heavy as they can be without costing many proposals.
    half_df = 3 + size
    step, value = math.exp(tally[s.LOG_STEP]), tally[s.LOG_DENSITY]
    for t in range(len(rows)):
        i, lane = first + t, (first + t) % _BATCH
        if lane == 0 or t == 0:
            fill_normal(noise_key, (i - lane) * size, normals)
            for j in range(_BATCH):
                thresholds[j] = log_of_normal(uniform(accept_key, i - lane + j))
        jump, bias = uniform(choice_key, i) < tally[s.JUMP_SHARE], 0.0
        if jump:
            chi_square, product, old, new = 0.0, 1.0, 0.0, 0.0
            for j in range(half_df):
                product *= uniform(width_key, i * half_df + j)
                if product < 1e-250 or j == half_df - 1:
                    chi_square, product = chi_square - 2 * math.log(product), 1.0
            width = math.sqrt(2 * half_df / chi_square)
            for j in range(size):
                trial[j] = width * normals[lane * size + j]
                old, new = old + z[j] * z[j], new + trial[j] * trial[j]
            bias = (half_df + size / 2) * math.log((2 * half_df + new) / (2 * half_df + old))
        else:
            for j in range(size):
                trial[j] = z[j] + step * normals[lane * size + j]
        for j in range(dense):
            move = 0.0
            for k in range(dense):
                move += root[j, k] * trial[k]
            point[j] = centre[j] + move
        for j in range(dense, size):
            point[j] = centre[j] + scales[j - dense] * trial[j]
        proposed = evaluate(density, VALUE, split(model_key, i))
        ratio = proposed - value + bias
        accepted = thresholds[lane] < ratio
        if accepted:
            value = proposed
            for j in range(size):
                x[j], z[j] = point[j], trial[j]
        tally[s.MOVES] += accepted
        tally[s.JUMPS if jump else s.TRIED] += 1
        tally[s.JUMPED if jump else s.ACCEPTED] += accepted
        if target > 0 and not jump:
            tune(tally, (math.exp(min(ratio, 0.0)) if ratio > -np.inf else 0.0) - target)
            step = math.exp(tally[s.LOG_STEP])
        values[t] = value
        for j in range(rows.shape[1]):
            rows[t, j] = x[j]
    tally[s.LOG_DENSITY] = value
    tally[s.EVALUATIONS] += len(rows)


class Metropolis(Sampler):
    """`particles` is the number that the likelihood's estimate uses, or 0 if it is exact."""

    def __init__(
        self,
        posterior: Posterior,
        proposal: str,
        target: float | None = None,
        step_size: float | None = None,
        particles: int = 0,
    ) -> None:
        super().__init__(posterior)
        self._proposal, self._step_size, self._particles = proposal, step_size, particles
        self._target = target or (0.15 if particles else 0.3)

    @property
    def description(self) -> str:
        name = f"Particle marginal Metropolis-Hastings ({self._particles} particles)"
        return f"{name if self._particles else 'Metropolis'} with {_DESCRIPTIONS[self._proposal]}"

    def default_warmup(self) -> int:
        size = self.posterior.size
        return 400 + 100 * size if self._particles else min(1000 + 30 * size**2, 200_000)

    def trial_length(self) -> int:
        return 1000

    def suits(self, tally: Vector) -> bool:
        """Jumps are accepted this often only where the posterior is close to its fitted shape."""
        return bool(tally[s.JUMPED] > 0.4 * tally[s.JUMPS])

    def begin(self, shape: Shape, x: Vector, rng: np.random.Generator) -> State:
        step = 2.38 / math.sqrt(len(x))
        if self._proposal == "plain":
            narrowest = np.linalg.svd(shape.root, compute_uv=False)[-1]
            shape = Shape(shape.centre, np.eye(len(shape.root)), np.ones(len(shape.scales)))
            step = self._step_size or step * narrowest
        state = super().begin(shape, x, rng)
        state["tally"][[s.LOG_STEP, s.MEAN_LOG_STEP]] = math.log(step)
        state["tally"][s.JUMP_SHARE] = 0.5 * (self._proposal == "mixed")
        state["z"] = shape.whiten(x[None])[0]
        return state

    def run(self, state: State, count: int, tuning: bool) -> Stretch:
        p = self.posterior
        width = p.size if tuning else p.space.size
        count = self.affordable(count, p.cost, width)
        rows, values = np.empty((count, width)), np.empty(count)
        target = self._target if tuning and self._step_size is None else 0.0
        arrays = [state[name] for name in ("x", "z", "centre", "root", "scales", "tally")]
        arrays += [rows, values]
        keys = tuple(split(state["key"], stream) for stream in range(5))
        _walk(p.density.handle, keys, state["iteration"], target, *arrays)
        return Stretch(rows, values)

    def observe(self, state: State, stretch: Stretch) -> None:
        if self._proposal != "plain":
            z = Shape.of(state).whiten(stretch.rows)[:, : self.posterior.dense]
            leaps = np.diff(z, axis=0, prepend=state.get("sum_last", z[:1]))
            accumulate(state, n=len(z), z=z.sum(axis=0), zz=z.T @ z, leaps=(leaps**2).sum())
            state["sum_last"] = z[-1:]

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
        logs *= _trust(logs @ logs, 1.5 * size * (size + 1) / ess)
        mean *= _trust(mean @ (axes / np.exp(logs)) @ axes.T @ mean, 1.5 * size / ess)
        root, centre = state["root"], state["centre"].copy()
        centre[:size] += root @ mean
        state.update(centre=centre, root=root @ axes * np.exp(logs / 2))
        state["z"] = Shape.of(state).whiten(state["x"][None])[0]
        tally[s.LOG_STEP] = min(tally[s.LOG_STEP] - logs.min() / 2, math.log(2.38 / size**0.5))
        tally[s.MEAN_LOG_STEP] = tally[s.LOG_STEP]


def _trust(seen: float, noise: float) -> float:
    """Return James and Stein's weight for a change of this squared size."""
    return 1 - noise / seen if seen > noise else 0.0
