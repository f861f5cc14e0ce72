"""What a result says of the posterior's modes."""

from collections.abc import Mapping

import numpy as np

from core.arrays import Vector
from core.methods.mcmc.convergence import Convergence
from core.methods.mcmc.preparation import Setup
from core.methods.mcmc.shares import WATCHED
from core.methods.optima.survey import MOST_MODES
from core.schema.results import Message, PosteriorMode, Summary
from core.uncertainty.summaries import summarise
from core.wording import listed

_DOUBTS = {
    "late": "The time ran out before the search for the posterior's modes had ended. Raise "
    "max_seconds.",
    "too_many": f"The posterior has more modes than could be found and weighed (at most "
    f"{MOST_MODES}). Rule out the equivalent ones with bounds or priors, as on a phase, a "
    "frequency or a sign.",
    "effects": "The posterior has several modes, and with random effects the chains keep to one. "
    "Rule out the others with bounds or priors, as with a `min` that puts two rates in order.",
}


def listing(convergence: Convergence, drawn: Mapping[str, Summary]) -> list[PosteriorMode]:
    """Return the modes, with those parameters that have summaries as `drawn`."""
    groups = convergence.shares.groups
    if len(groups) == 1:
        own = {k: Summary(value=v.value, std=v.std, interval=v.interval) for k, v in drawn.items()}
        return [PosteriorMode(share=1.0, share_mcse=0.0, parameters=own)]
    shares = [summarise(group.astype(float)) for group in groups]
    modes = [PosteriorMode(share=s.value or 0.0, share_mcse=s.mcse, parameters={}) for s in shares]
    for name in drawn:
        column = convergence.draws.column(name)
        for mode, group in zip(modes, groups, strict=True):
            mode.parameters[name] = _within(column[group])
    return modes


def _within(values: Vector) -> Summary:
    if not np.ptp(values):
        return Summary(value=float(values[0]), std=None, interval=None)
    low, high = np.quantile(values, (0.025, 0.975), method="inverted_cdf").tolist()
    return Summary(value=float(values.mean()), std=float(values.std(ddof=1)), interval=(low, high))


def unweighed(convergence: Convergence, setup: Setup) -> Message | None:
    """Return why the draws cannot be taken to give each mode its weight, if they cannot."""
    if setup.doubt in _DOUBTS:
        return Message(code="not_converged", message=_DOUBTS[setup.doubt])
    if not (missed := convergence.shares.missed):
        return None
    space, mode = convergence.space, missed[0]
    gaps = np.abs(space.coordinates(convergence.best) - mode.centre[: space.size])
    entry = space.drawn[np.argmax(gaps / np.linalg.norm(mode.root[: space.size], axis=1))]
    name = space.parameters.names[entry]
    message = (
        f"The posterior has a mode about {name} = {mode.theta[entry]:.3g}, "
        f"with roughly {mode.share:.0%} of its mass, which the chains have all but missed. Use "
        "the sampler 'pmmh' if the model has process noise, or bound the parameters to one mode."
    )
    return Message(code="not_converged", message=message)


def cautions(modes: list[PosteriorMode], setup: Setup) -> list[Message]:
    found = []
    if 1 - modes[0].share > WATCHED:
        first, second = modes[0].parameters, modes[1].parameters
        names = [
            name
            for name, one in first.items()
            if abs((one.value or 0.0) - (second[name].value or 0.0)) > 2 * (one.std or 0.0)
        ]
        message = (
            f"The posterior has {len(modes)} modes, which differ in {listed(names or [*first])}. "
            f"The heaviest holds {modes[0].share:.0%}, and gives `fit`. Summaries and analyses "
            "cover them all, so a mean may lie between them. See `modes`."
        )
        found.append(Message(code="several_modes", message=message))
    if setup.doubt == "unconfirmed":
        message = (
            "The posterior has many peaks, and too few starts reached this one to show that it is "
            "the highest. Give tighter priors or bounds."
        )
        found.append(Message(code="unconfirmed_optimum", message=message))
    return found
