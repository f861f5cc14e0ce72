"""What a result says of the walks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from core.families.base import Family
from core.methods.profiles.held import likelihood_at
from core.methods.profiles.walk import SAME, SURE, Point, Side, Walk
from core.schema.results import Message, Profile
from core.wording import listed


def higher_point(profiles: Sequence[Sequence[Walk]], top: float) -> Point | None:
    """Return the highest point of all, if it is surely above `top` and its own walk's start."""
    higher = [
        point
        for walks in profiles
        for first, *later in (walk.points for walk in walks)
        for point in later
        if point.is_above(replace(first, log_likelihood=max(top, first.log_likelihood)))
    ]
    return max(higher, key=lambda point: point.log_likelihood, default=None)


def profile(sides: Sequence[Side], walks: Sequence[Walk], credit: float) -> Profile:
    """`credit` is added to each log-likelihood."""
    (down, up), entry = walks, sides[0].entry
    points = [*down.points[:0:-1], *up.points]
    best = higher_point([walks], -np.inf) or up.points[0]
    top = best.log_likelihood
    (low, below), (high, above) = (s.limit(walk, top) for s, walk in zip(sides, walks, strict=True))
    return Profile(
        value=best.theta[entry],
        interval=(low, high),
        ends=(below, above),
        values=[point.theta[entry] for point in points],
        log_likelihood=[point.log_likelihood + credit for point in points],
        threshold=top + credit - sides[0].quantile ** 2 / 2,
    )


def about_optimum(
    family: Family, heights: Sequence[float], higher: Point | None
) -> Iterator[Message]:
    """`heights` are the optima that were profiled in turn; the last profiles may lead `higher`."""
    first = min(heights[0], _height_of_fit(family, heights[0]))
    # A posterior's mean is not meant to be an optimum.
    sampled = family.problem.fit is not None and family.problem.fit.draws is not None
    if (gain := heights[-1] - first) > SAME and not sampled:
        yield Message(
            code="better_optimum",
            message=f"The log-likelihood is {gain:.3g} higher at another optimum than where the "
            "fit had ended. `parameters` and the profiles are those of the better one: use this "
            "job as the `fitted` model.",
        )
    if higher is not None:
        yield Message(
            code="not_converged",
            message=f"A profile rises {higher.log_likelihood - heights[-1]:.3g} above the best "
            "optimum that was reached, so the likelihood may have no maximum. Bound the parameter "
            "whose profile rises, or raise max_seconds.",
        )


def _height_of_fit(family: Family, reached: float) -> float:
    """Return the log-likelihood of the `fitted` point estimate, if it is surely below what was
    `reached` from it and these are its data; else infinity."""
    problem, theta = family.problem, family.parameters.given
    if problem.fit is None or problem.fit.draws or np.isnan(theta).any():
        return np.inf
    stated, error = problem.fit.result.log_likelihood, problem.fit.result.log_likelihood_mcse
    same = SAME + SURE * np.sqrt(2) * (error or 0.0)
    if stated is None or (stated := stated / problem.likelihood_scale) > reached - same:
        return np.inf
    return stated if abs(likelihood_at(family, theta).log_likelihood - stated) < same else np.inf


def about_ends(profiles: Mapping[str, Profile]) -> Iterator[Message]:
    def with_end(*kinds: str) -> str:
        below, above = ([n for n, one in profiles.items() if one.ends[i] in kinds] for i in (0, 1))
        sides = (below, "below"), (above, "above")
        return ", or ".join(f"{listed(names)} from {side}" for names, side in sides if names)

    if unlimited := with_end("open", "bound"):
        yield Message(
            code="open_interval",
            message=f"The data do not limit {unlimited}: the likelihood stays high without "
            "end, or up to the edge of the model's range. Fix it, or use richer data.",
        )
    if unfinished := with_end("unfinished"):
        yield Message(
            code="cut_short",
            message=f"The time or the iterations ran out before a limit was found for "
            f"{unfinished}. Raise max_seconds, or profile fewer parameters.",
        )
