"""The observed information of a particle likelihood, from central differences of its score.

Differences are taken along the columns of a basis B that whitens a first estimate I, so what is
measured is B'HB, which is 1 if that was right. If I is an estimate in its own right, the difference
from 1 is shrunk by the share of it that is noise (James and Stein, 1961). If I is only a guess, B
is first revised until it whitens H.
"""

from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Array, Mask, Matrix, Vector
from core.methods.particle.estep import Steps
from core.methods.particle.filters import LEAST_PARTICLES, Filter
from core.methods.particle.information import REACH, Information, whitening_within
from core.methods.particle.score import WAYS, sample_score
from core.state import State

# Steps, in standard errors. The short one changes that of a variance with ten degrees of freedom
# by 3%. Noisy scores need longer ones, where they change no bounded entry by over this
# share of its distance from the bound.
_SHORT, _LONG, _STRAIGHT = 0.5, 1.5, 0.2
# Passes go on until an entry of B'HB has this error, which is 2.5% in a standard error, or until
# their number or their particle-steps have run out. To steer by, the second error will do.
_PRECISE, _ROUGH, _LEAST_PASSES, _MOST_PASSES, _MOST_WORK = 0.05, 0.25, 4, 400, 100_000_000
# Within this share of the work, final passes go on to this error: correlated entries magnify it.
_IF_CHEAP, _CHEAP_SHARE = 0.02, 0.15
# Where the work allows fewer passes than this, steps are long from the first.
_AFFORDED_PASSES = 12
# A basis is settled when it is right to this factor in curvature. One revision stretches it by no
# more than the next.
_SETTLED, _STRETCH, _MOST_REVISIONS = 3.0, 30.0, 8
# A curvature below this share of a first estimate's shows a saddle or a ridge, and no maximum's.
_FLAT = 0.1
# The curvature that a ridge's bend gives falls to a quarter over half the step.
_REPEATS = 0.5


@dataclass(frozen=True)
class ScoreSlopes(State):
    """A measurement under way, which improves on `first` along the columns of `basis`.

    `passes` holds each finished B'HB (ways, columns, columns), and `moves` and `changes` the pass
    under way. A `guess` has been revised so often; once it is measured, the last passes are
    `halved`. Steps are `long` if short ones would take too many passes.
    """

    first: Information
    basis: Matrix
    guess: bool
    fine: bool
    moves: tuple[Vector, ...] = ()
    changes: tuple[Matrix, ...] = ()
    passes: Array | None = None
    revisions: int = 0
    settled: bool = False
    halved: bool = False
    long: bool = False


def begin(first: Information, moving: Mask, guess: bool, fine: bool) -> ScoreSlopes | Information:
    """Only the `moving` entries are varied, and nothing in the null space of `first`."""
    if not moving.any():
        return first
    basis = whitening_within(first.matrix, moving, 1e-12)
    if first.null_space.size:
        _, overlaps, turn = np.linalg.svd(first.null_space.T @ first.matrix @ basis)
        basis = basis @ turn[np.count_nonzero(overlaps > 0.5) :].T
    return ScoreSlopes(first, basis, guess, fine, settled=not guess) if basis.size else first


def advance(
    state: ScoreSlopes, steps: Steps, filter: Filter, key: int
) -> ScoreSlopes | Information:
    """Take one difference, between two filters with the same random numbers."""
    # The score's bias is much the same at both ends, so fewer particles will do.
    count, each = filter.tuning.count, 2 * state.basis.shape[1] * filter.form.work
    affordable = _MOST_WORK // (each * _AFFORDED_PASSES)
    if affordable < count:
        state = state if state.passes is not None or state.moves else replace(state, long=True)
        filter = filter.sized(max(affordable, count // 4, min(count, LEAST_PARTICLES)))
    move, change = _difference(state, steps, filter, key)
    moves, changes = (*state.moves, move), (*state.changes, change)
    if len(moves) < state.basis.shape[1]:
        return replace(state, moves=moves, changes=changes)
    # Bounds may have cut the moves short.
    taken = np.linalg.pinv(state.basis.T @ state.first.matrix @ np.column_stack(moves), rcond=1e-6)
    slopes = -state.basis.T @ np.stack(changes, axis=-1) @ taken
    found = (slopes + slopes.transpose(0, 2, 1))[None] / 2
    passes = found if state.passes is None else np.concatenate([state.passes, found])
    state = replace(state, moves=(), changes=(), passes=passes)
    if len(passes) < _LEAST_PASSES:
        return state
    curvature, error = _mean(passes)
    size = len(curvature)
    final = state.fine and state.settled and not state.halved
    # The errors of many entries add up in the eigenvalues.
    wanted = min(_PRECISE if final else _ROUGH, (0.2 if final else 0.4) / np.sqrt(size))
    most = min(_MOST_WORK / (1 if final else 8) / (2 * size * filter.work), _MOST_PASSES)
    if not state.long and not state.halved and len(passes) * (error / wanted) ** 2 > most:
        return replace(state, passes=None, long=True)
    cheap = 2 * size * filter.work * len(passes) < _CHEAP_SHARE * _MOST_WORK
    unsure = (error > _IF_CHEAP and cheap) or len(passes) < _AFFORDED_PASSES
    if (error > wanted or (final and unsure)) and len(passes) < most:
        return state
    if error == np.inf:
        return state.first
    if not state.guess:
        return _improved(state, _shrunk(curvature, error))
    return _searched(replace(state, passes=None), curvature, error)


def _difference(
    state: ScoreSlopes, steps: Steps, filter: Filter, key: int
) -> tuple[Vector, Matrix]:
    """Return a move in θ along the next column, and the change of the score (ways, free)."""
    x, column = filter.theta[steps.free], state.basis[:, len(state.moves)]
    low, high = replace(steps.box, soft=np.ones(len(x), bool), reach=REACH).room(x)
    length = _SHORT
    if state.long:
        rooms = np.minimum(-low, high) / REACH
        shares = np.abs(column[rooms > 0]) / rooms[rooms > 0]
        length = max(_STRAIGHT / shares.max(initial=_STRAIGHT / _LONG), _SHORT)
    length *= 0.5 if state.halved else 1.0
    for share in 1.0, 0.5, 0.1:
        ends = np.clip(np.outer([1, -1], share * length * column), low, high)
        thetas = (steps.at(filter.theta, x + end) for end in ends)
        ahead, behind = (
            sample_score(steps, Filter(filter.form, t, filter.tuning), key) for t in thetas
        )
        if len(ahead.values) and len(behind.values):
            return ends[0] - ends[1], ahead.scores[0] - behind.scores[0]
    return column, np.full((WAYS, len(x)), np.nan)


def _mean(passes: Array) -> tuple[Matrix, float]:
    """Return the mean of the way with the least noise, and the error of one of its entries.

    A pass with a filter that lost track lies far from the others, and is left out.
    """
    best, least = np.eye(passes.shape[-1]), np.inf
    for way in passes.transpose(1, 0, 2, 3):
        way = way[np.isfinite(way).all(axis=(1, 2))]
        if len(way) > 1:
            distance = np.linalg.norm(way - np.median(way, axis=0), axis=(1, 2))
            way = way[distance <= 6 * np.median(distance)]
            if (error := float(np.sqrt(way.var(axis=0, ddof=1).mean() / len(way)))) < least:
                best, least = way.mean(axis=0), error
    return best, least


def _shrunk(curvature: Matrix, error: float) -> Matrix:
    values, vectors = np.linalg.eigh(curvature)
    noise, found = (len(values) * error) ** 2, np.square(values - 1).sum()
    values = 1 + (values - 1) * (1 - noise / found if found > noise else 0.0)
    return np.asarray((vectors * np.where(values < _FLAT, 1.0, values)) @ vectors.T)


def _improved(state: ScoreSlopes, curvature: Matrix) -> Information:
    """Return the first estimate, with B'IB replaced by `curvature`."""
    dual = state.first.matrix @ state.basis
    # What is left of I is formed first: it is zero but for rounding if B spans everything.
    whole = state.basis.shape[0] == state.basis.shape[1]
    rest = 0.0 if whole else state.first.matrix - dual @ dual.T
    return replace(state.first, matrix=rest + dual @ curvature @ dual.T)


def _searched(state: ScoreSlopes, curvature: Matrix, error: float) -> ScoreSlopes | Information:
    """Go on from a guess: revise it, measure it finely, and see what repeats over half the step."""
    noise = error * np.sqrt(len(curvature))
    values, vectors = np.linalg.eigh(curvature)
    if state.halved:
        flat = values + 2 * noise < _REPEATS
        return Information.singular(state.first.matrix, state.basis @ vectors[:, flat])
    # Far from a maximum a curvature may be negative, and then counts by its size.
    values = np.abs(values).clip(max(min(noise, 1.0), _STRETCH**-2))
    first = _improved(state, (vectors * values) @ vectors.T)
    revised = replace(state, first=first, basis=state.basis @ vectors / np.sqrt(values))
    if state.settled:
        return replace(revised, halved=True)
    settled = np.abs(np.log(values)).max() < np.log(_SETTLED) or state.revisions == _MOST_REVISIONS
    if settled and not state.fine:
        return first
    return replace(revised, revisions=state.revisions + 1, settled=bool(settled))
