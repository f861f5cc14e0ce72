"""One chain: warm-up in windows, and then draws. Nothing is tuned once warm-up has ended."""

import contextlib
from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Matrix, Vector
from core.methods.mcmc import sampler as s
from core.methods.mcmc.batches import Batches
from core.methods.mcmc.preconditioner import Preconditioner
from core.methods.mcmc.sampler import AnySampler, SamplerState
from core.methods.mcmc.target import Target
from core.state import State

# A window with fewer iterations than this says nothing of the posterior's covariance.
_LEAST_WINDOW = 10


@dataclass(frozen=True)
class Kept(State):
    """The draws that a chain has stored: their `count`, the `last`, and that of highest density.

    `counts` are those of the tally over the iterations that gave them, which followed `warmup`.
    """

    count: int
    last: Vector
    best: Vector
    best_value: float
    counts: Vector
    warmup: int

    @property
    def tally(self) -> Vector:
        return np.concatenate([np.zeros(s.TRIED), self.counts])


@dataclass(frozen=True)
class Chain(State):
    """`window` holds the sampler's sums over the window of warm-up that is under way, and
    `last_tally` the tally of the one before. `skipped` iterations follow the last kept draw."""

    sampler: SamplerState
    warmup: int
    iteration: int = 0
    window: State | None = None
    last_tally: Vector | None = None
    skipped: int = 0
    batches: Batches | None = None

    @property
    def warming(self) -> bool:
        return self.iteration < self.warmup


def begin(
    sampler: AnySampler,
    preconditioner: Preconditioner,
    warmup: int,
    rng: np.random.Generator,
    draw: Vector | None = None,
) -> Chain:
    """Return a chain that starts at an earlier `draw` if it can, and otherwise dispersed."""
    x = None if draw is None else _at_draw(sampler.guide, preconditioner, draw)
    x = _dispersed(sampler.guide, preconditioner, rng) if x is None else x
    return Chain(sampler.begin(preconditioner, x, rng), warmup)


def _at_draw(guide: Target, preconditioner: Preconditioner, draw: Vector) -> Vector | None:
    """Hidden values are not stored, so they start at the centre, where they may be impossible."""
    space = guide.space
    with contextlib.suppress(np.linalg.LinAlgError):
        x = np.concatenate([guide.place(space.full(draw)), preconditioner.centre[space.size :]])
        if guide.admits(x):
            return x
    return None


def _dispersed(guide: Target, preconditioner: Preconditioner, rng: np.random.Generator) -> Vector:
    """Return a point twice as far from the centre as a draw, or as near as it must be.

    For a Gaussian of d dimensions, the log density there is 2 d below its peak on average.
    """
    centre = preconditioner.centre
    least = guide.density(centre) - 4 * len(centre) - 20
    for attempt in range(60):
        z = 2 * 0.8**attempt * rng.standard_normal(len(centre))
        z[len(preconditioner.root) :] /= 2
        if guide.density(x := centre + preconditioner.move(z)) > least:
            return x
    return centre


def warm(sampler: AnySampler, chain: Chain) -> Chain:
    """Take a stretch of warm-up."""
    ends = [round(share * chain.warmup) for share in sampler.windows]
    at = next(i for i, end in enumerate(ends) if end > chain.iteration)
    fitting = 0 < at < len(ends) - 1 and ends[at] - ends[at - 1] >= _LEAST_WINDOW
    state, stretch = sampler.run(
        chain.sampler, chain.iteration, ends[at] - chain.iteration, tuning=True
    )
    sampler.target.density.check()
    iteration = chain.iteration + len(stretch.rows)
    window = sampler.observe(state, chain.window, stretch) if fitting else None
    if iteration < ends[at]:
        return replace(chain, sampler=state, iteration=iteration, window=window)
    state = sampler.refit(state, window) if fitting else state
    state = sampler.review(state, iteration / chain.warmup)
    return _end_window(replace(chain, sampler=state, iteration=iteration))


def end_warmup(chain: Chain) -> Chain:
    """Cut warm-up short where it stands."""
    return _end_window(replace(chain, warmup=chain.iteration))


def _end_window(chain: Chain) -> Chain:
    ended, tally = chain.sampler.tally, chain.sampler.tally.copy()
    tally[s.LOG_STEP], tally[s.TUNED], tally[s.TRIED :] = tally[s.MEAN_LOG_STEP], 0, 0
    return replace(
        chain, sampler=replace(chain.sampler, tally=tally), window=None, last_tally=ended
    )


def draw(
    sampler: AnySampler, chain: Chain, kept: Kept | None, more: int, thin: int
) -> tuple[Chain, Kept | None, Matrix]:
    """Take a stretch towards `more` draws, and return those that it keeps, each followed by its
    log density and the sampler's statistics."""
    state, skipped = chain.sampler, min(chain.skipped, thin - 1)
    if kept is not None and chain.iteration == chain.warmup:
        # The chain has warmed up again after an upgrade, and its counts go on from before.
        state = replace(state, tally=np.concatenate([state.tally[: s.TRIED], kept.counts]))
    state, stretch = sampler.run(state, chain.iteration, more * thin - skipped, tuning=False)
    sampler.target.density.check()
    count, chosen = len(stretch.rows), slice(thin - 1 - skipped, None, thin)
    draws, values = sampler.natural(stretch.rows[chosen]), stretch.values[chosen]
    chain = replace(
        chain, sampler=state, iteration=chain.iteration + count, skipped=(skipped + count) % thin
    )
    if not len(draws):
        return chain, kept, draws
    best, value, stored, warmup = (
        draws[values.argmax()].copy(),
        float(values.max()),
        0,
        chain.warmup,
    )
    if kept is not None:
        stored, warmup = kept.count, kept.warmup
        if not value > kept.best_value:
            best, value = kept.best, kept.best_value
    kept = Kept(stored + len(draws), draws[-1].copy(), best, value, state.tally[s.TRIED :], warmup)
    batches = (chain.batches or Batches.about(draws[0])).added(draws)
    statistics = [] if stretch.statistics is None else [stretch.statistics[chosen]]
    return replace(chain, batches=batches), kept, np.column_stack([draws, values, *statistics])


def acceptance(tally: Matrix) -> float | None:
    """Return the share of accepted steps in one tally or several, leaving out the jumps."""
    tried = tally[..., s.TRIED].sum()
    return float(tally[..., s.ACCEPTED].sum() / tried) if tried else None
