"""One chain: warm-up in windows, and then draws. Nothing is tuned once warm-up has ended."""

import numpy as np

from core.arrays import Matrix
from core.methods.base import State
from core.methods.mcmc import sampler as s
from core.methods.mcmc.posterior import Shape
from core.methods.mcmc.sampler import Sampler

# A window with fewer iterations than this says nothing of the posterior's shape.
_LEAST_WINDOW = 10
# The running ESS follows this many parameters, through up to this many batches.
_FOLLOWED, _BATCHES = 16, 64


def begin(sampler: Sampler, shape: Shape, warmup: int, rng: np.random.Generator) -> State:
    """Return a chain that starts twice as far from the centre as a draw would, or as near as it
    must to be plausible."""
    density, x = sampler.guide.density, shape.centre
    least = density(x) - 4 * len(x) - 20
    for attempt in range(60):
        z = 2 * 0.8**attempt * rng.standard_normal(len(x))
        z[len(shape.root) :] /= 2
        if density(trial := shape.centre + shape.move(z)) > least:
            x = trial
            break
    counts = {"iteration": 0, "warmup": warmup, "kept": 0, "best_value": -np.inf}
    return sampler.begin(shape, x, rng) | counts


def copied(state: State) -> State:
    return {key: v.copy() if isinstance(v, np.ndarray) else v for key, v in state.items()}


def warm(sampler: Sampler, state: State) -> None:
    """Take a stretch of warm-up, in place."""
    ends = [round(share * state["warmup"]) for share in sampler.windows]
    window = next(i for i, end in enumerate(ends) if end > state["iteration"])
    fitting = 0 < window < len(ends) - 1 and ends[window] - ends[window - 1] >= _LEAST_WINDOW
    stretch = sampler.run(state, ends[window] - state["iteration"], tuning=True)
    sampler.posterior.density.check()
    state["iteration"] += len(stretch.rows)
    if fitting:
        sampler.observe(state, stretch)
    if state["iteration"] == ends[window]:
        if fitting:
            sampler.refit(state)
        sampler.review(state)
        end_window(state)


def end_window(state: State) -> None:
    tally = state["tally"]
    state["last_window"] = tally.copy()
    tally[s.LOG_STEP], tally[s.TUNED], tally[s.TRIED :] = tally[s.MEAN_LOG_STEP], 0, 0
    for key in [key for key in state if key.startswith("sum_")]:
        del state[key]


def draw(sampler: Sampler, state: State, until: int, thin: int) -> Matrix:
    """Take a stretch towards `until` kept draws, in place, and return those that it keeps."""
    done = state["iteration"] - state["warmup"]
    stretch = sampler.run(state, until * thin - done, tuning=False)
    sampler.posterior.density.check()
    state["iteration"] += len(stretch.rows)
    kept = slice((thin - 1 - done) % thin, None, thin)
    draws, values = sampler.natural(stretch.rows[kept]), stretch.values[kept]
    if len(draws):
        if values[best := values.argmax()] > state["best_value"] or "best" not in state:
            state["best"], state["best_value"] = draws[best].copy(), float(values[best])
        _follow(state, draws[:, :_FOLLOWED])
        state["kept"] += len(draws)
    return draws


def _follow(state: State, draws: Matrix) -> None:
    """Keep the sums of batches, which double in length whenever all are full."""
    if not state["kept"]:
        sums = np.zeros((_BATCHES + 1, draws.shape[1]))
        state.update(origin=draws[0].copy(), batch=1, batches=sums)
    sums, kept = state["batches"], state["kept"]
    while kept + len(draws) > _BATCHES * state["batch"]:
        sums[: _BATCHES // 2] = sums[:_BATCHES:2] + sums[1:_BATCHES:2]
        sums[_BATCHES // 2 : _BATCHES] = 0.0
        state["batch"] *= 2
    batch, values = state["batch"], np.subtract(draws.T, state["origin"][:, None], order="C")
    starts = np.arange(-(kept % batch), len(draws), batch).clip(0)
    sums[kept // batch :][: len(starts)] += np.add.reduceat(values, starts, axis=1).T
    sums[-1] += np.einsum("ij,ij->i", values, values)


def running_ess(state: State) -> float | None:
    """Return a rough ESS of this chain by batch means, for its progress alone."""
    if (kept := state["kept"]) < 4 * _BATCHES:
        return None
    sums, batch = state["batches"], state["batch"]
    variance = sums[-1] / kept - (sums[:-1].sum(axis=0) / kept) ** 2
    between = (sums[: kept // batch] / batch).var(axis=0, ddof=1)
    return float(np.nan_to_num(variance / between).min() * kept / batch)


def acceptance(tally: Matrix) -> float | None:
    """Return the share of accepted steps in one tally or several, leaving out the jumps."""
    tried = tally[..., s.TRIED].sum()
    return float(tally[..., s.ACCEPTED].sum() / tried) if tried else None
