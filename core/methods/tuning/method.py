"""The `tune` job."""

from collections.abc import Iterator

import numpy as np

from core.arrays import Matrix, Vector
from core.families.roles import linearised
from core.methods.analyses.loop import Loop, shortfalls, with_margins
from core.methods.base import Analysis, Context, Outcome, Seed
from core.methods.tuning.responses import closed_loop
from core.methods.tuning.search import Scenarios, Search, Tuned
from core.problem.source import Draws
from core.reports.curves import recorded_sample_time
from core.reports.export import export_tangent
from core.schema.methods.decisions import TuneSpec
from core.schema.results import Message, Result, TunedController
from core.systems.controllers import pid
from core.systems.margins import CROSSOVER, PEAK, STABLE
from core.systems.transfers import Transfers
from core.uncertainty.posterior import Posterior
from core.uncertainty.propagation import Asymptotic, Uncertainty, uncertainty_of

# So many plants are drawn, or more until so many of them may fail.
_DRAWS, _LEAST_FAILURES = 8000, 40
# Draws beyond the parameters' bounds are replaced, in so many batches at most.
_MOST_BATCHES = 50
# The share that may fail is lowered by so many of its standard errors, so that the probability
# holds of the whole law and not only of these draws.
_SAFETY = 2.0
# A continuous controller is run often enough if a step is this many radians at the crossover.
_RUNNING_STEP = 0.1
# With no record to go by, a loop crosses over within this factor of the plant's fastest corner.
_BEYOND_CORNERS = 100.0
# A loop with a higher peak sensitivity than this rings.
_FRAGILE = 3.0
_TOO_FEW = (
    "Too few draws of the model lie within its bounds to show so high a probability. Fit by "
    "`mcmc`, with more draws, or ask for less."
)


class Tune(Analysis):
    def result(self, state: Seed, draws: Draws | None) -> Outcome:
        spec, rng = self.problem.method, Context(state.seed).rng()
        assert isinstance(spec, TuneSpec)
        uncertainty = uncertainty_of(self.problem).without(self.family.parameters.nuisance)
        theta, risk = uncertainty.theta, 1 - spec.probability
        loop = Loop(linearised(self.family, theta), spec, theta)
        central = loop.transfers(theta[None])
        chains = _draws(uncertainty, loop, max(_DRAWS, round(_LEAST_FAILURES / risk)), rng)
        thetas = chains.reshape(-1, len(theta))
        if not central.tops.any():
            return _refusal(uncertainty, "In this model the input has no effect on the output.")
        if uncertainty.factor.any() and len(thetas) * risk < 1:
            return _refusal(uncertainty, _TOO_FEW)
        plants, ceiling = loop.transfers(thetas), _ceiling(loop, central)
        risk = max(risk - _SAFETY * np.sqrt(risk * (1 - risk) / len(thetas)), 0.0)
        search = Search(loop, spec, central, ceiling)
        tuned = search.run(Scenarios.alike(plants, risk), rng)
        controller = loop.in_own_time(*pid(**tuned.controller.model_dump()))
        found = plants.margins(*controller)
        if not tuned.meets:
            reachable = len(plants) > 1 and search.run(Scenarios.alike(central, 0.0), rng).meets
            return _refusal(uncertainty, _why_none(spec, found, reachable))

        def margins(thetas: Matrix) -> Matrix:
            return loop.transfers(thetas).margins(*controller)

        result = with_margins(
            uncertainty, margins, found.reshape(*chains.shape[:2], -1), spec.require
        )
        if result.probability_met is None:
            return _refusal(
                uncertainty,
                "The data do not determine this loop's response, so nothing can be promised of it. "
                "Excite the plant more, or fix some of the model's parameters.",
            )
        crossover = float(np.median(found[found[:, STABLE] == 1, CROSSOVER])) or ceiling
        result.controller = TunedController(**tuned.controller.model_dump())
        result.closed_loop = closed_loop(loop, tuned.controller, theta, thetas, crossover)
        result.warnings += _doubts(spec, tuned, found, ceiling)
        result.notes = loop.notes() or [_how_often(crossover)]
        export_tangent(result, loop.family, theta)
        return Outcome(result)


def _draws(uncertainty: Uncertainty, loop: Loop, count: int, rng: np.random.Generator) -> Matrix:
    """Return (chains, draws, θ)."""
    if isinstance(uncertainty, Posterior):
        chains = range(uncertainty.draws.shape[0])
        return np.stack([np.concatenate(list(uncertainty.thetas(c, count))) for c in chains])
    assert isinstance(uncertainty, Asymptotic)
    if not uncertainty.factor.any():
        return uncertainty.theta[None, None]
    kept: list[Matrix] = []
    while sum(map(len, kept)) < count and len(kept) < _MOST_BATCHES:
        thetas = uncertainty.even_draws(count, rng)
        kept.append(thetas[loop.possible(thetas)])
    return np.concatenate(kept)[None, :count]


def _ceiling(loop: Loop, central: Transfers) -> float:
    """Return the highest crossover that the model can vouch for."""
    if not loop.continuous:
        return 0.999 * np.pi / central.unit
    if (step := recorded_sample_time(loop.family)) is not None:
        # The response that a fit has drawn ends where any measured lines do.
        fit = loop.family.problem.fit
        drawn = fit and fit.result.plots and fit.result.plots.frequency_response
        return min(1 / step, (drawn and drawn.frequencies[-1]) or np.inf)
    delay = central.delays[0]
    corners: Vector = np.r_[np.abs(np.roots(central.bottoms[0])), 1 / delay if delay else 1.0]
    return float(_BEYOND_CORNERS * corners.max() / central.unit)


def _refusal(uncertainty: Uncertainty, message: str) -> Outcome:
    warnings = [Message(code="no_controller", message=message)]
    return Outcome(Result(uncertainty=uncertainty.kind, controller=None, warnings=warnings))


def _why_none(spec: TuneSpec, nearest: Matrix, reachable: bool) -> str:
    """`nearest` are the best attempt's margins; `reachable` says that the estimate has one."""
    opening = f"No {spec.controller.upper()} controller was found that meets the requirements"
    if reachable:
        met = (shortfalls(nearest, spec.require) <= 0).mean()
        return (
            f"{opening} with probability {spec.probability:g}: the nearest does with {met:.2g}. "
            "One does for the estimate itself, so the model is too uncertain. Record more data or "
            "larger moves, or ask for less."
        )
    other = ' Try "pid", or another' if spec.controller == "pi" else " Use another"
    if nearest[:, STABLE].mean() < 0.5:
        return f"{opening}, nor one that keeps the loop stable.{other} kind of controller."
    peak = np.nanmedian(nearest[:, PEAK])
    return (
        f"{opening}. The nearest has a peak sensitivity of {peak:.3g}.{other} kind of controller, "
        "or loosen `require`."
    )


def _doubts(spec: TuneSpec, tuned: Tuned, found: Matrix, ceiling: float) -> Iterator[Message]:
    if tuned.at_ceiling:
        message = (
            "In this model the requirements allow a faster loop than the model can vouch for, so "
            f"the gain is limited to cross over by {ceiling:.3g} radians per unit of time. A real "
            "plant has lags that the model lacks: require a `delay_margin` that covers them."
        )
        yield Message(code="gain_unlimited", message=message)
    if spec.require.peak_sensitivity is None and (peak := np.nanmedian(found[:, PEAK])) > _FRAGILE:
        message = (
            f"The requirements allow a peak sensitivity of {peak:.3g}, so the loop rings and is "
            "near to instability. Add `peak_sensitivity` to `require`; 1.2 to 2 is usual."
        )
        yield Message(code="fragile_loop", message=message)


def _how_often(crossover: float) -> Message:
    message = (
        f"The controller is continuous. Run it at least every {_RUNNING_STEP / crossover:.2g} "
        "units of time, which costs 3° of phase margin."
    )
    return Message(code="controller_continuous", message=message)
