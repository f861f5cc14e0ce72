"""What can be said of a model's graph, its data and a method before anything is compiled."""

from collections.abc import Container, Iterable
from dataclasses import replace

import numpy as np

from core.data.records import Data
from core.errors import SpecError
from core.language.chain import chain_of
from core.language.distributions import DISTRIBUTIONS, SPELLINGS
from core.language.graph import ONE, ZERO, Node, depends, is_corner, ordered, variables
from core.language.laws import Law, point
from core.language.model import MAX_DERIVED_NODES, MAX_NODES, PHASE, Model, arguments
from core.schema.methods import MethodSpec
from core.schema.methods.mcmc import McmcSpec
from core.schema.theta import Parameters

# The extended Kalman filter is written out entry by entry, so its code grows as states³.
MAX_EXTENDED_STATES = 16
_MOST_PAIRS = 4e9
_FILTERS = ("filter", "smooth")


def names_distribution(text: str, tables: Container[str]) -> bool:
    name, bracket, _ = text.partition("(")
    return bool(bracket) and name.strip() in SPELLINGS and name.strip() not in tables


def positive_arguments(laws: Iterable[Law]) -> set[str]:
    """Return the parameters that are a positive argument of a law, or its square or reciprocal."""
    names = set()
    for law in filter(lambda law: law.random, laws):
        signature = DISTRIBUTIONS[law.name]
        for label, node in zip(signature.arguments, law.args, strict=True):
            # A draw has its own arguments in some steps only.
            if node.op == "where" and variables(node.args[:1]) == {PHASE}:
                node = node.args[1]
            while node.op == "sqrt" or (node.op == "/" and node.args[0] is ONE):
                node = node.args[-1]
            if label in signature.positive and node.op == "variable":
                names.add(node.value)
    return names


def never_negative(model: Model) -> set[str]:
    names = positive_arguments(model.laws)
    # A diffusion enters by its size, so its sign would be left undetermined.
    factors = [
        law.spread.args[0] for law in model.transition if law.spread and law.spread.op == "*"
    ]
    sized = {factor.args[0] for factor in factors if factor.op in ("abs", "sqrt")}
    return names | {
        model.parameters[i].value for i in model.spreads() if model.parameters[i] in sized
    }


def without_zero_noise(model: Model, parameters: Parameters, method: MethodSpec) -> Model:
    """Return the model in which a state is deterministic if its spread is, and stays, zero."""
    if parameters.given.all():
        return model
    zero = (parameters.given == 0) & ~(parameters.free & method.estimates)
    laws = model.initial + model.transition
    spreads = variables(law.spread for law in laws if law.spread is not None)
    values = {p: ZERO for p, is_zero in zip(model.parameters, zero, strict=True) if is_zero}
    if spreads.isdisjoint(values):
        return model
    n, still = len(model.states), model.with_values(values)
    # Only the spreads take the values: a score needs the parameters in all other places.
    kept = [
        point(old.centre) if old.random and not new.random else old
        for old, new in zip(laws, still.laws, strict=False)
    ]
    return replace(model, initial=tuple(kept[:n]), transition=tuple(kept[n:]))


def check(model: Model, data: Data, parameters: Parameters, method: MethodSpec) -> None:
    """Raise SpecError if the method cannot run on this model and data."""
    _check_size(model)
    check_lags(model, data, "data")
    _check_fed_back(model, method)
    for i, law in enumerate(model.initial):
        if used := [x.value for x in model.states if depends(law.args, [x])]:
            cause = f"An initial state cannot depend on a state, and this one reads {used[0]!r}."
            raise SpecError(model.field(i), cause, "Use parameters, inputs and numbers only.")
    kind = getattr(method, "type", "")
    if method.estimates:
        _check_parameters(model, parameters)
    if method.estimates or kind in _FILTERS:
        _check_outputs(model, data, parameters, method)
    model = without_zero_noise(model, parameters, method)
    if getattr(method, "smoother", None) == "exact":
        _check_pairs(getattr(method, "particles", None) or 0, data.rows if kind == "em" else 1)
    if kind == "em":
        _check_em(model, parameters)
    if kind == "pe":
        _check_pe(model, method)
    if isinstance(method, McmcSpec):
        _check_sampler(model, method)


def check_lags(model: Model, data: Data, field: str) -> None:
    """Raise SpecError if a `lag` reads a measurement that is missing."""
    for lag in (lag for lag in model.lags if lag.channel >= len(data.inputs)):
        for experiment in data.experiments:
            for row in np.flatnonzero(np.isnan(experiment.earlier(*lag)))[:1].tolist():
                name = data.outputs[lag.channel - len(data.inputs)]
                raise SpecError(
                    f"{field}.outputs",
                    f"lag({name}, {lag.rows}) needs {name!r} in row "
                    f"{experiment.first_row + max(row - lag.rows, 0)}, where it is missing.",
                    "Give the rows on each side as separate experiments, or write the output's "
                    "past as a state, which needs no measurement.",
                )


def _check_fed_back(model: Model, method: MethodSpec) -> None:
    """A forecast must not read the measurements that it is said to foresee."""
    rows = [lag.rows for lag in model.lags if lag.channel >= len(model.inputs)]
    simulates = (
        getattr(method, "type", "") == "simulate" or getattr(method, "focus", "") == "simulation"
    )
    if rows and (simulates or getattr(method, "horizon", 1) > min(rows)):
        raise SpecError(
            "method",
            f"The model reads an output as it was measured at lag {min(rows)}, so it sees no "
            "further ahead than that.",
            f"Predict with a `horizon` of at most {min(rows)}, or write its past as a state.",
        )


def _check_sampler(model: Model, method: McmcSpec) -> None:
    sampler = "pmmh" if method.sampler == "auto" and method.particles else method.sampler
    latent = model.has_process_noise or (sampler == "pmmh" and model.has_random_start)
    if sampler in ("pmmh", "pgas") and not latent:
        field = "method.particles" if method.sampler == "auto" else "method.sampler"
        cause = f"{sampler!r} needs a model with process noise, and this one has none."
        raise SpecError(field, cause, "Use 'auto', with no `particles`.")
    if sampler in ("metropolis", "nuts") and chain_of(model):
        return
    if sampler == "metropolis" and model.has_process_noise and not model.is_linear_gaussian:
        cause = "'metropolis' needs a likelihood that can be computed exactly, and here none can."
        raise SpecError("method.sampler", cause, "Use 'auto', 'nuts', 'pmmh' or 'pgas'.")
    if sampler == "nuts" and model.has_counts:
        cause = (
            "'nuts' needs a gradient, and a state is discrete, with too many values to sum over."
        )
        raise SpecError("method.sampler", cause, "Use 'auto', 'pmmh' or 'pgas'.")


def _check_pairs(particles: int, rows: int) -> None:
    """`rows` are those that the exact smoother takes without a pause."""
    if particles > (most := int((_MOST_PAIRS / rows) ** 0.5)):
        cause = f"The exact smoother weighs all pairs, and here takes at most {most} particles."
        raise SpecError("method.particles", cause, "Use fewer, or the 'linear' smoother.")


def _check_size(model: Model) -> None:
    remedy = "Use shorter equations or fewer states."
    if len(model.nodes) > MAX_NODES:
        cause = (
            f"With definitions and integration written out, the equations have {len(model.nodes)} "
            f"operations, and the limit is {MAX_NODES}."
        )
        raise SpecError("model", cause, remedy)
    derived = 0
    for law in model.laws:
        derived += 4 * len(ordered(law.args))
        if derived > MAX_DERIVED_NODES:
            cause = f"The derivatives would pass the limit of {MAX_DERIVED_NODES} operations."
            raise SpecError("model", cause, remedy)


def _check_parameters(model: Model, parameters: Parameters) -> None:
    if not parameters.free.any():
        raise SpecError(
            "model.parameters", "No parameter is free.", "Free one, or use 'filter' or 'simulate'."
        )
    used = set(model.nodes)
    for i in np.flatnonzero(parameters.free):
        if model.parameters[i] not in used:
            cause = "is in no equation, so the data say nothing of it."
            raise parameters.error(i, cause, "Use it, fix it or remove it.")


def _check_outputs(model: Model, data: Data, parameters: Parameters, method: MethodSpec) -> None:
    still = ~(parameters.free & method.estimates) & (np.nan_to_num(parameters.given) == 0)
    exact = model.with_values({model.parameters[i]: ZERO for i in np.flatnonzero(still)})
    for i, law in enumerate(model.outputs):
        field = model.field(2 * len(model.states) + i)
        if not exact.outputs[i].random:
            if _has_noise_of_states(exact, i, data, method) and not _lacks_spread(
                model, i, parameters
            ):
                continue
            raise SpecError(
                field,
                "The output has no noise, so its measurements have no density.",
                "Give it a positive spread, or `noise_variance` a value. That may be 0 in a linear "
                "Gaussian model, if the output reads a state that is random from the start.",
            )
        signature = DISTRIBUTIONS[law.name]
        for experiment in data.experiments:
            y = experiment.y[:, i]
            bad = (y < signature.support[0]) | (y > signature.support[1])
            bad |= (y > np.floor(y)) & signature.discrete
            bad |= (y == 0) & (law.name in ("lognormal", "inv_gamma"))
            for row in np.flatnonzero(bad)[:1]:
                raise SpecError(
                    field,
                    f"{data.outputs[i]!r} is {y[row]:g} in row {experiment.first_row + row}, "
                    f"which {law.name} cannot give.",
                    "Mark the value as missing, or use another distribution.",
                )


def _lacks_spread(model: Model, output: int, parameters: Parameters) -> bool:
    """Whether an output's noise is zero only because a parameter has been given no value."""
    unset = np.flatnonzero(np.isnan(parameters.given))
    return depends([model.outputs[output].variance], [model.parameters[i] for i in unset])


def _has_noise_of_states(model: Model, output: int, data: Data, method: MethodSpec) -> bool:
    """Whether a Kalman filter will run, and find an output random by the states that it reads."""
    if wants_particles(method) or not (model.is_linear_gaussian and model.has_process_noise):
        return False
    read = variables([model.outputs[output].mean])
    starts = [law for x, law in zip(model.states, model.initial, strict=True) if x in read]
    unseen = all(np.isnan(experiment.y[:1, output]).all() for experiment in data.experiments)
    return bool(starts) and (unseen or any(law.random for law in starts))


def wants_particles(method: MethodSpec) -> bool:
    """Whether the options call for particles, even where a Kalman filter is exact."""
    chosen = getattr(method, "predictor", None) or getattr(method, "sampler", None)
    return bool(getattr(method, "particles", None)) or chosen in ("particle", "pmmh", "pgas")


def sums_regimes(model: Model, method: MethodSpec) -> bool:
    """Whether the model is a hidden Markov chain, and no option calls for another criterion."""
    plain = (("loss", "quadratic"), ("focus", "prediction"), ("predictor", "auto"))
    if wants_particles(method) or any(getattr(method, key, own) != own for key, own in plain):
        return False
    return chain_of(model) is not None


def edge_parameters(model: Model) -> list[int]:
    """Return the parameters that move the edge of a support, or that at which a draw makes a state
    jump: Fisher's identity fails for them."""
    edges = {"uniform": 2, "binomial": 1}
    reach = variables(arg for law in model.laws for arg in law.args[: edges.get(law.name, 0)])
    reach |= variables(_jumps(model)) if model.has_draws else set()
    for _ in model.states:
        for x, *laws in zip(model.states, model.initial, model.transition, strict=True):
            if x in reach:
                reach |= variables(arguments(law for law in laws if not law.random))
    return [i for i, p in enumerate(model.parameters) if p in reach]


def _jumps(model: Model) -> list[Node]:
    """Return the comparisons and roundings in deterministic moves, other than a `min` or `max`."""
    moves = arguments(law for law in model.transition if not law.random)
    read = [*moves, *(arg for node in ordered(moves) if not is_corner(node) for arg in node.args)]
    return [node for node in read if node.op in ("<", "<=", "floor")]


def _check_em(model: Model, parameters: Parameters) -> None:
    if not (model.has_process_noise or model.has_random_start):
        cause = "No state is random, so there is nothing latent for EM to average over."
        raise SpecError("method.type", cause, "Use 'pe', or give a state process noise.")
    for i in () if model.has_draws or chain_of(model) else edge_parameters(model):
        if parameters.free[i]:
            cause = "moves the edge of a uniform or binomial distribution, which EM cannot follow."
            raise parameters.error(i, cause, "Fix it, or use 'pe' or 'mcmc'.")


def _check_pe(model: Model, method: MethodSpec) -> None:
    simulates = getattr(method, "focus", None) == "simulation"
    if simulates or not model.has_process_noise or sums_regimes(model, method):
        return
    if not depends([law.mean for law in model.outputs], model.states):
        cause = "No output's mean depends on a state, so prediction errors say nothing of them."
        raise SpecError("method.type", cause, "Use 'em' or 'mcmc'.")
    if getattr(method, "predictor", None) == "extended" and len(model.states) > MAX_EXTENDED_STATES:
        cause = f"The extended Kalman predictor takes at most {MAX_EXTENDED_STATES} states."
        raise SpecError("method.predictor", cause, "Use 'particle'.")


def memory(steps: int, states: int, data: Data, parameters: Parameters, method: MethodSpec) -> int:
    """Return the bytes that the signals, the particles and a smoother's history can take."""
    particles = getattr(method, "particles", None) or 200
    keeps = getattr(method, "type", "") in ("em", "smooth", "mcmc")
    history = steps * particles * (2 * states + 2) if keeps else 0
    signals = steps * (10 + 2 * len(data.inputs) + 4 * states + (states + 2) * states)
    rows = data.rows * (parameters.size + 8) * (2 * len(data.outputs) + 2)
    return 8 * (history + signals + rows + particles * (8 * states + 8))
