"""The one place where a problem is given its algorithm, and the reason for it."""

import functools
import pkgutil
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from core.data.responses import ResponseData
from core.families import family_for
from core.families.base import Family
from core.families.by_output import ByOutput
from core.families.roles import Initialised, WithEffects
from core.methods.base import Context, Method
from core.methods.estimator import BestOf, Estimator
from core.problem.problem import Problem
from core.schema.methods.base import OptimiserSpec
from core.schema.methods.em import EmSpec
from core.schema.methods.pe import PeSpec
from core.schema.methods.states import FilterSpec, SmoothSpec
from core.schema.models.graph_checks import sums_regimes

if TYPE_CHECKING:
    from core.forms.nonlinear.form import Nonlinear

# With more parameters, a Jacobian costs more than the gradients that can stand in for it.
_GAUSS_NEWTON_SIZE = 40

_QUASI_NEWTON = "maximum_likelihood.exact:QuasiNewton"
_PARTICLE_EM, _PARTICLE_PREDICTOR = (
    "particle.em:ParticleEm",
    "particle.predictor:ParticlePrediction",
)
_SCORING = "maximum_likelihood.scoring:FisherScoring"
_ON_A_CHAIN = {
    "pe": "maximum_likelihood.chain:ChainLikelihood",
    "em": "maximum_likelihood.chain:ChainLikelihood",
    "filter": "analyses.chain:ChainFilter",
    "smooth": "analyses.chain:ChainSmoother",
}
_ONLY_ONE = {
    "mcmc": "mcmc.method:Mcmc",
    "simulate": "analyses.outputs:Outputs",
    "predict": "analyses.outputs:Outputs",
    "frequency_response": "analyses.responses:Response",
    "step_response": "analyses.responses:Response",
    "margins": "analyses.margins:Margins",
    "tune": "tuning.method:Tune",
    "functional": "analyses.functional:Functional",
}

_load = functools.cache(pkgutil.resolve_name)


class Choice(NamedTuple):
    """A class in `core.methods`, which is named so that a job imports only its own.

    `spec` stands in for the job's options, if the algorithm is that of another method.
    """

    algorithm: str
    reason: str | None = None
    spec: EmSpec | None = None


def next_method(problem: Problem) -> Method[Any]:
    """Return what a job does next: a stage that settles its orders or its start, or its method."""
    if not problem.method.has_model:
        spectrum: Method[Any] = _load("core.methods.spectrum.method:Spectrum")(problem)
        return spectrum
    if isinstance(problem.data, ResponseData) and problem.start is None:
        stage: Method[Any] = _load("core.methods.responses.search:ResponseSearch")(problem)
        return stage
    if problem.model.searches(problem.data):
        # A search fits its candidates through this module.
        from core.methods.selection.stage import Search

        return Search(problem)
    problem = problem.for_estimation() if problem.method.estimates else problem
    family = family_for(problem)
    if isinstance(family, Initialised) and problem.method.estimates and problem.start is None:
        return _build(Choice("stages:Initialisation"), problem, family)
    method = _build(choose(problem, family), problem, family)
    if isinstance(problem.method, FilterSpec | SmoothSpec) and problem.fit and problem.fit.draws:
        return _over_draws(method)
    if isinstance(method, Estimator) and _searches_widely(problem, family):
        method = _load("core.methods.optima.estimator:Global")(method)
    if isinstance(method, Estimator) and (starts := getattr(problem.method, "starts", 1)) > 1:
        return BestOf(method, starts)
    if problem.profile is not None:
        method = _load("core.methods.profiles.method:Profiles")(method)
    return method


def _over_draws(method: Method[Any]) -> Method[Any]:
    kind: Callable[[Method[Any]], Method[Any]] = _load("core.methods.analyses.states:OverDraws")
    return kind(method)


def _searches_widely(problem: Problem, family: Family) -> bool:
    """The textbook iteration of EM is asked for to see where it goes from its own start."""
    spec, p = problem.method, family.parameters
    textbook = isinstance(spec, EmSpec) and (spec.averaging or not spec.accelerate)
    allowed = isinstance(spec, OptimiserSpec) and spec.restarts != 0 and not textbook
    return allowed and family.has_blind_start and bool((p.free & ~p.effects).any())


def estimator_for(problem: Problem) -> Estimator[Any]:
    """Return the point estimator of a problem whose orders and start are settled.

    Its own `problem` and `family` are those of `Problem.for_estimation`.
    """
    family = family_for(problem := problem.for_estimation())
    estimator = _build(choose(problem, family), problem, family)
    assert isinstance(estimator, Estimator)
    return estimator


def _build(choice: Choice, problem: Problem, family: Family) -> Method[Any]:
    kind: type[Method[Any]] = _load(f"core.methods.{choice.algorithm}")
    method = kind(problem if choice.spec is None else replace(problem, method=choice.spec), family)
    method.reason = choice.reason
    return method


def choose(problem: Problem, family: Family) -> Choice:
    spec = problem.method
    if isinstance(spec, PeSpec) and isinstance(problem.data, ResponseData):
        reason = "The data are frequency responses, so the criterion is a sum over their lines."
        return Choice("responses.estimator:ResponseFit", reason)
    if isinstance(spec, PeSpec) and isinstance(family, ByOutput):
        reason = "The outputs share no parameter, so each is fitted alone."
        return Choice("by_output:EachOutput", reason)
    if isinstance(spec, OptimiserSpec) and isinstance(family, WithEffects):
        reason = "The random effects are integrated out of each experiment's likelihood."
        return Choice("maximum_likelihood.marginal:MarginalLikelihood", reason)
    if isinstance(spec, PeSpec) and problem.model.type == "impulse_response":
        reason = "The taps are linear in the data, and the marginal likelihood tunes their prior."
        return Choice("impulse_response.method:Regularised", reason)
    graph = family.nonlinear() if spec.type in _ON_A_CHAIN else None
    if graph is not None and sums_regimes(graph.model, spec):
        reason = "The states take only a few values, so the forward filter is exact."
        return Choice(_ON_A_CHAIN[spec.type], reason)
    if isinstance(spec, PeSpec):
        return _for_prediction_error(problem, family, spec)
    if not isinstance(spec, EmSpec | FilterSpec | SmoothSpec):
        return Choice(_ONLY_ONE[spec.type])
    if spec.particles is None and (exact := family.linear_gaussian()) is not None:
        reason = "The model is linear and Gaussian in its states, so the Kalman filter is exact."
        if not isinstance(spec, EmSpec):
            name = "KalmanFilter" if spec.type == "filter" else "KalmanSmoother"
            return Choice(f"analyses.kalman:{name}", reason)
        if exact.has_m_step:
            return Choice("maximum_likelihood.em:ExpectationMaximisation", reason)
        return Choice(_QUASI_NEWTON, f"{reason} Its M-step has no closed form.")
    assert graph is not None
    reason = "Particles were asked for." if spec.particles else "No Kalman filter is exact here."
    if isinstance(spec, EmSpec):
        return Choice(_PARTICLE_EM, reason)
    if spec.type == "filter":
        return Choice("particle.states:ParticleFilter", reason)
    markov = graph.model.memory == 0 and bool(graph.model.parameters)
    name = "ExactSmoother" if spec.smoother == "exact" and markov else "PathSmoother"
    return Choice(f"particle.states:{name}", reason)


def _for_prediction_error(problem: Problem, family: Family, spec: PeSpec) -> Choice:
    exact, graph = family.linear_gaussian(), family.nonlinear()
    asked = "particle" if spec.particles else spec.predictor
    if exact is not None and (spec.loss, spec.focus, asked) == ("quadratic", "prediction", "auto"):
        if not exact.is_prediction_error:
            reason = "No predictor of constant gain gives this model's likelihood on these data."
            return Choice(_QUASI_NEWTON, reason)
        if len(problem.data.outputs) > 1:
            reason = "With several outputs, Gauss-Newton steps crawl behind their changing weights."
            return Choice(_QUASI_NEWTON, reason)
        if problem.model.unknowns(problem.data, problem.parameters) > _GAUSS_NEWTON_SIZE:
            return Choice(_QUASI_NEWTON, "With so many parameters, a Jacobian costs too much.")
    if graph is not None and spec.focus == "prediction":
        random_start = graph.model.has_random_start and (exact is not None or asked != "auto")
        if graph.model.has_process_noise or random_start:
            return _for_random_states(family, graph, spec, asked)
    if not family.predictors(spec):
        if graph is not None and graph.model.has_random_start and spec.focus == "prediction":
            return _for_random_states(family, graph, spec, asked)
        return Choice(_SCORING, "The outputs' noise is not Gaussian of constant variance.")
    return Choice(
        "maximum_likelihood.prediction_error:PredictionError",
        "The criterion is a weighted sum of squared errors, whose Jacobian is known.",
    )


def _for_random_states(family: Family, graph: "Nonlinear", spec: PeSpec, asked: str) -> Choice:
    from core.forms.nonlinear.likelihood import linearises_well

    if asked != "auto":
        algorithm = _PARTICLE_PREDICTOR if asked == "particle" else _SCORING
        return Choice(algorithm, f"The {asked} predictor was asked for.")
    model = graph.model
    # A robust loss is no likelihood, so particles have no score for it.
    scores = spec.loss == "quadratic"
    if not model.has_process_noise or linearises_well(graph, family.start(0, Context(0).rng)):
        reason = "The extended Kalman filter follows this model at its starting values."
        checked = scores and not model.is_linear_gaussian
        return Choice("particle.extended:CheckedKalman" if checked else _SCORING, reason)
    too_nonlinear = "The model is too far from linear for the extended Kalman filter."
    if not scores:
        return Choice(_PARTICLE_PREDICTOR, too_nonlinear)
    # A prediction with several modes is badly summed up by its mean, which tells next to nothing of
    # the noises. So each measurement is scored by its whole predictive density, which EM climbs.
    shared = spec.model_dump(include=set(OptimiserSpec.model_fields))
    return Choice(_PARTICLE_EM, too_nonlinear, EmSpec(type="em", **shared))
