"""Hyperparameters and random effects in equations: one experiment's layout, and what is refused."""

import math
from copy import copy
from dataclasses import replace

import numpy as np

from core.arrays import Indices
from core.errors import SpecError
from core.language.laws import Law
from core.language.model import Model
from core.language.priors import read_prior
from core.schema.links import parents_of
from core.schema.methods import MethodSpec
from core.schema.methods.base import LinearAnalysisSpec
from core.schema.methods.mcmc import McmcSpec
from core.schema.methods.pe import PeSpec
from core.schema.models.graph_checks import MAX_EXTENDED_STATES, positive_arguments, wants_particles
from core.schema.parameters import Declared, ParameterBlock, ParameterSpec
from core.schema.theta import Parameters

# The values of all random effects together, whose covariance is kept whole; and those that a cloud
# of particles can cover.
MAX_EFFECTS, _MAX_SMC_EFFECTS = 3000, 200


def is_hierarchical(spec: ParameterSpec) -> bool:
    """Whether each experiment draws its value from a prior that names other parameters."""
    return bool(spec.by_experiment and spec.prior and isinstance(read_prior(spec.prior), Law))


def has_exact_likelihood(model: Model) -> bool:
    """Whether a recursion gives it, so that only the random effects are left to integrate over."""
    if not (model.has_process_noise or model.has_random_start):
        return True
    return model.is_linear_gaussian and len(model.states) <= MAX_EXTENDED_STATES


def require_size(arrays: list[Declared], block: ParameterBlock, most: int) -> None:
    """Raise SpecError if there are too many parameters. A random effect counts once."""
    sizes = {array.name: math.prod(array.shape) for array in arrays}
    effects = [name for name in sizes if name in block and is_hierarchical(block[name])]
    if (count := sum(sizes[name] for name in effects)) > MAX_EFFECTS:
        cause = f"The random effects have {count} values in all, and the limit is {MAX_EFFECTS}."
        raise SpecError("model.parameters", cause, "Use fewer effects or fewer experiments.")
    if (size := sum(sizes.values()) - count + len(effects)) > most:
        cause = f"There are {size} parameters, and the limit is {most}."
        raise SpecError("model.parameters", cause, "Write constants as numbers or tables.")


def declared(
    arrays: list[Declared], block: ParameterBlock, model: Model, most: int
) -> list[Declared]:
    """Return the arrays with what the priors in `block` make of them. Effects that cannot be
    integrated out of the `model` are parameters like any other, of which there are `most`."""
    priors = (read_prior(spec.prior) for spec in block.values() if spec.prior is not None)
    positive = positive_arguments(prior for prior in priors if isinstance(prior, Law))
    effects = {
        name for name, spec in block.items() if is_hierarchical(spec) and spec.fixed is not True
    }
    if effects and not has_exact_likelihood(model):
        require_size(arrays, {}, most)
        effects = set()
    return [
        replace(
            array,
            lower=0.0 if array.name in positive else array.lower,
            nuisance=array.name in effects,
            random=array.name in effects,
            linkable=True,
        )
        for array in arrays
    ]


def memory(parameters: Parameters) -> int:
    """Return the bytes of the random effects' covariance and its copies, and of their nodes."""
    count = int(parameters.effects.sum())
    return 48 * count**2 + 2**25 * bool(count)


def with_known_effects(block: ParameterBlock, stated: ParameterBlock) -> ParameterBlock:
    """Return the parameters of an analysis, which takes a random effect's `stated` value as it
    takes any other."""
    known = {
        name: spec.model_copy(update={"value": stated[name].value, "fixed": True})
        for name, spec in block.items()
        if is_hierarchical(spec) and name in stated and stated[name].value is not None
    }
    return block | known


class Individuals:
    """`parameters` is the layout of one experiment, in which what differs by experiment has a
    single entry. `places` (experiments, its size) has the entry of θ for each."""

    def __init__(self, whole: Parameters) -> None:
        arrays = whole.declared.values()
        self.parameters = own = Parameters(
            [replace(a, shape=(), by_experiment=False) if a.by_experiment else a for a in arrays],
            {},
        )
        count = next(array.shape[0] for array in arrays if array.by_experiment)
        self.places: Indices = np.empty((count, own.size), np.int64)
        for name, array in whole.declared.items():
            places = whole.indices(name).ravel()
            self.places[:, own.slices[name]] = places[:, None] if array.by_experiment else places
        given = whole.given[self.places]
        own.given = np.where(own.effects, np.nan, given[np.abs(given).argmax(0), range(own.size)])
        own.lower, own.upper = whole.lower[self.places].min(0), whole.upper[self.places].max(0)
        own.free = np.asarray(whole.free[self.places].any(axis=0))


def of_one(parameters: Parameters) -> Parameters:
    """Return the layout of the model that is compiled."""
    return Individuals(parameters).parameters if parameters.effects.any() else parameters


def checked(
    model: Model, whole: Parameters, own: Parameters, method: MethodSpec
) -> tuple[Parameters, MethodSpec]:
    """Raise SpecError if the method cannot take the links. Return the layout `own`, which is that
    of the `model`, with those entries held that have their place in priors and bounds alone; and
    the method whose needs the model must meet."""
    kind, sampled = getattr(method, "type", ""), isinstance(method, McmcSpec)
    if whole.effects.any():
        _check_options(model, whole, method)
    for entry, link in whole.links.items() if method.estimates and not sampled else ():
        differs = link.rule.prior is not None and whole.array_of(entry).by_experiment
        if differs and whole.free[entry] and not whole.effects[entry]:
            raise whole.error(
                entry,
                f"is a random effect, which {kind!r} can integrate out only where the states are "
                "deterministic, or linear and Gaussian.",
                "Use 'mcmc'. A random initial state can be written as a random effect too.",
            )
    if not (method.estimates and whole.links):
        return own, method
    named = parents_of(whole, np.ones(whole.size, bool))
    used = parents_of(whole, whole.free if sampled else whole.effects)
    used[[i for i, link in whole.links.items() if link.rule.prior and sampled]] = True
    read, held = set(model.nodes), copy(own)
    held.free = own.free.copy()
    for i in (i for i in np.flatnonzero(own.free) if model.parameters[i] not in read):
        entry = whole.index[own.names[i] if own.names[i] in whole.index else f"{own.names[i]}[0]"]
        if named[entry] and not used[entry] and not sampled:
            raise own.error(
                i,
                f"is only in priors or bounds, and {kind!r} estimates such a parameter only for a "
                "random effect.",
                "Use 'mcmc', fix it, or make what it describes `by_experiment`.",
            )
        held.free[i] = not used[entry]
    return held, PeSpec(type="pe") if whole.effects.any() and not sampled else method


def _check_options(model: Model, parameters: Parameters, method: MethodSpec) -> None:
    name = parameters.array_of(int(parameters.effects.argmax())).name
    if getattr(method, "type", "") in ("filter", "smooth"):
        raise SpecError(
            "method.type",
            f"The states depend on the random effect {name!r}, which has no value here.",
            f"Give {name!r} a value; or for the fit's own experiments, in their order, set it "
            '`"fixed": true`. `simulate` and `predict` need neither.',
        )
    if isinstance(method, LinearAnalysisSpec):
        cause = f"The response depends on the random effect {name!r}, which has no value here."
        raise SpecError("method.type", cause, f"Give {name!r} a value.")
    alone = len(parameters.indices(name)) < 2 and not isinstance(method, McmcSpec)
    if (
        alone
        and method.estimates
        and parameters.free[parents_of(parameters, parameters.effects) & ~parameters.effects].any()
    ):
        cause = f"{name!r} is a random effect, whose distribution one experiment cannot show."
        raise SpecError(
            "data",
            cause,
            "Give each subject as an experiment, in a list, or fix its prior's parameters.",
        )
    simulates = getattr(method, "focus", None) == "simulation"
    options = {
        "loss": getattr(method, "loss", "quadratic") != "quadratic",
        "focus": simulates and (model.has_process_noise or model.has_random_start),
        "particles": bool(getattr(method, "particles", None)),
        "sampler" if isinstance(method, McmcSpec) else "predictor": wants_particles(method),
    }
    for option in (option for option, given in options.items() if given):
        raise SpecError(
            f"method.{option}",
            f"The random effect {name!r} needs the exact likelihood of each experiment.",
            f"Leave out `{option}`. For outliers, give the output a `student_t`.",
        )
    count = int(parameters.effects.sum())
    if getattr(method, "sampler", None) == "smc" and count > _MAX_SMC_EFFECTS:
        cause = f"'smc' takes at most {_MAX_SMC_EFFECTS} values of random effects, not {count}."
        raise SpecError("method.sampler", cause, "Use 'auto'.")
