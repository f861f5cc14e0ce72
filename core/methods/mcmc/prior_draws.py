"""Draws of θ from its joint prior: each entry after those that its prior and bounds name."""

import numpy as np

from core.arrays import Matrix, Vector
from core.errors import EstimationError
from core.language.distributions import CODES, Prior
from core.language.evaluate import evaluate
from core.language.graph import ZERO, symbols
from core.language.laws import Law
from core.language.priors import Rule
from core.methods.mcmc.space import Space
from core.numerics.quantiles import QUANTILES, prior_draws, variates_of
from core.numerics.random import split
from core.schema.links import values_for

# Where draws may be refused, at least so many are made at once, in at most so many rounds.
_BATCH, _MOST_ROUNDS = 4096, 200
# A quantile is found by so many halvings of this range on each side, in the unbounded coordinate.
_HALVINGS, _RANGE = 50, 60.0
# The degrees of freedom of a prior that stands in for another, and its quartiles' distance.
_DF, _QUARTILES = 4.0, 1.48
(_U,) = symbols("quantile", 1)


def joint_draws(space: Space, key: int, count: int) -> Matrix:
    """Return rows of θ; raise EstimationError if the bounds leave next to none of the prior."""
    walls = space.parameters.walls
    if walls is None:
        return _ancestral(space, key, count)[0]
    kept = np.empty((0, space.parameters.size))
    for attempt in range(_MOST_ROUNDS):
        thetas, weights = _ancestral(space, own := split(key, attempt), max(count, _BATCH))
        weights = np.where(walls.broken(thetas).any(axis=0), 0.0, weights)
        chances = prior_draws(None, 0.0, 1.0, split(own, space.parameters.size), len(weights))
        kept = np.concatenate([kept, thetas[chances * weights.max() < weights]])
        if len(kept) >= count:
            return kept[:count]
    raise _out_of_bounds(space, walls.walls[0].entry)


def _ancestral(space: Space, key: int, count: int) -> tuple[Matrix, Vector]:
    """Return draws that may break a wall, and their weights. An entry with no prior is drawn
    between its bounds, and the joint density is flat only if it is weighted by their distance."""
    p, thetas, weights = space.parameters, np.tile(space.sampled.theta, (count, 1)), np.ones(count)
    linked = [entry for entry in p.links if entry in space.priors]
    for entry in [*(i for i in space.scalars.tolist() if i not in p.links), *linked]:
        own, link, prior = split(key, entry), p.links.get(entry), space.priors[entry]
        if link is None or prior is not None:
            draws = prior_draws(prior, float(p.lower[entry]), float(p.upper[entry]), own, count)
            if len(draws) < count:
                raise _out_of_bounds(space, entry)
        else:
            values = values_for(link.rule, link.parents, thetas)
            draws, width = _conditional(link.rule, values, own, count)
            weights = weights * width
        thetas[:, entry] = draws
    return thetas, np.nan_to_num(weights).clip(0)


def _conditional(
    rule: Rule, parents: dict[str, Vector], key: int, count: int
) -> tuple[Vector, Vector]:
    levels, same = prior_draws(None, 0.0, 1.0, key, count), np.ones(count)
    if rule.prior is None:
        assert rule.low is not None and rule.high is not None
        low, high = evaluate([rule.low, rule.high], parents)
        return low + levels * (high - low), (high - low).clip(0)
    if not rule.is_cut:
        return variates_of(CODES[rule.prior.name], key, _arguments(rule.prior, parents)), same
    return _quantiles(rule, parents, levels, key), same


def _arguments(law: Law, parents: dict[str, Vector]) -> Matrix:
    return np.column_stack(np.broadcast_arrays(*evaluate([*law.args, ZERO, ZERO][:3], parents)))


def _quantiles(rule: Rule, parents: dict[str, Vector], levels: Vector, key: int) -> Vector:
    """Bounds may lie so far out in a tail that no number of draws would fall between them."""
    assert rule.prior is not None
    alone = Rule(rule.parents, None, (), (), rule.cut, *rule.cut)
    x, whole = alone.bounded(_U)[0], rule.log_mass()
    if (below := rule.log_mass(x)) is None or whole is None:
        # Only a Student's t that is cut at its centre has a share but no quantiles.
        args = _arguments(rule.prior, parents)
        distances = np.abs(variates_of(CODES[rule.prior.name], key, args) - args[:, 1])
        return np.asarray(args[:, 1] + distances * (1 if rule.cut[1] == np.inf else -1))
    u = np.zeros(len(levels))
    for halving in range(1, _HALVINGS):
        share = evaluate([below - whole], parents | {_U.value: u})[0]
        u = u + np.where(share > np.log(levels), -_RANGE, _RANGE) / 2**halving
    return evaluate([x], {_U.value: u})[0]


def _out_of_bounds(space: Space, entry: int) -> EstimationError:
    return EstimationError(
        f"model.parameters.{space.parameters.names[entry]}",
        "Its bounds leave next to none of its prior, so that cannot be drawn from.",
        "Give a prior that lies within the bounds.",
    )


def stand_ins(space: Space, entries: list[int]) -> dict[int, Prior]:
    """Return for those entries whose priors name others one of numbers, about as wide as its
    marginal. The joint density has poles where a spread vanishes, which hold none of its mass."""
    links, found = space.parameters.links, {}
    if not (wanted := [i for i in entries if i in links and links[i].rule.prior is not None]):
        return {}
    thetas = _ancestral(space, 0, QUANTILES)[0]
    for entry in wanted:
        low, middle, high = np.nanquantile(thetas[:, entry], [0.25, 0.5, 0.75]).tolist()
        if 0 < high - low < np.inf:
            found[entry] = Prior("student_t", (_DF, middle, (high - low) / _QUARTILES))
    return found
