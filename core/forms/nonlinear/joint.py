"""The joint log density of outputs and of unbounded latent variables, with its whole gradient.

Each random state is a function of one latent variable z a step, and Jacobians are counted. A normal
state of mean m and standard deviation s is

    x = r² (m + s² g) + r s z,    r² = 1 / (1 + a s²)

which makes z standard normal if all later outputs tell about x what exp(g x - a x²/2) does. Any
stiffness a and pulls g give the same posterior: with a = 0, z is the standardised noise, and as a
grows it becomes the state itself. Other laws with a centre and a spread have their standardised
noise as z, and the rest the state, on a logarithmic or logistic scale if it is bounded.
"""

from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Indices
from core.forms.nonlinear.pulls import Pulls, pulls_of
from core.forms.nonlinear.timeline import Symbolic, by_structure
from core.language.calculus import gradient, jacobian
from core.language.distributions import DISTRIBUTIONS
from core.language.graph import (
    ONE,
    ZERO,
    Node,
    apply,
    dot,
    exp,
    is_affine,
    log,
    sqrt,
    substitute,
    symbols,
    total,
    where,
)
from core.language.laws import Law
from core.language.model import Model
from core.numerics.codegen.loops import Slot
from core.numerics.codegen.native import Function

_STANDARD = Law("normal", (ZERO, ONE))


@dataclass(frozen=True)
class Joint:
    """The passes: forward for the states; across all steps at once for the outputs' density;
    backward for the states' adjoint; and across again for the gradient. Only the recursions, which
    are short, cannot be vectorised. The passes across give rows to be summed: `sums` has for each
    the parameter of `model` whose slope it is, or -1 for the density.

    `latent` lists the states that have a column of latent variables. The passes' constants are
    those of `model`, which has a stiffness and an α (see `pulls`) for each of them after θ.
    """

    model: Model
    functions: tuple[Function, ...]
    latent: tuple[int, ...]
    sums: Indices
    pulls: Pulls | None


def has_joint(model: Model) -> bool:
    return not model.has_counts


def _from_latent(law: Law, z: Node, stiffness: Node, pull: Node) -> tuple[Node, Node]:
    """Return the state, and the log density of z."""
    if not law.random:
        return law.mean, ZERO
    if law.name == "normal":
        mean, sd = law.args
        kept = 1 / (1 + stiffness * (sd * sd))
        noise = sqrt(kept) * z + (kept * sd) * (pull - stiffness * mean)
        state = kept * mean + ((sqrt(kept) * sd) * z + (kept * (sd * sd)) * pull)
        return state, _STANDARD.log_density(noise) + 0.5 * log(kept)
    if (drawn := law.from_normal(z)) is not None:
        return drawn, _STANDARD.log_density(z)
    if law.spread:
        unit = Law(law.name, (*law.args[:-2], ZERO, ONE))
        return law.centre + law.spread * z, unit.log_density(z)
    low, high = law.args if law.name == "uniform" else DISTRIBUTIONS[law.name].support
    if law.name in ("uniform", "beta"):
        state = low + (high - low) / (1 + exp(-z))
        size = apply("abs", z)
        return state, law.log_density(state) + log(high - low) - size - 2 * log(1 + exp(-size))
    return (exp(z), law.log_density(exp(z)) + z) if low == 0 else (z, law.log_density(z))


def _to_latent(law: Law, state: Node, stiffness: Node, pull: Node, old: Node) -> Node:
    """Return the z from which `_from_latent` makes the state: `old` if any z would do."""
    if not law.random:
        return ZERO
    if law.name == "normal":
        mean, sd = law.args
        kept = 1 / (1 + stiffness * (sd * sd))
        return where(
            sd * sd > 0, (state - kept * (mean + (sd * sd) * pull)) / (sqrt(kept) * sd), old
        )
    if law.name == "lognormal":
        return (log(state) - law.args[0]) / law.args[1]
    if law.spread:
        return (state - law.centre) / law.spread
    low, high = law.args if law.name == "uniform" else DISTRIBUTIONS[law.name].support
    if law.name in ("uniform", "beta"):
        return log((state - low) / (high - state))
    return log(state) if low == 0 else state


@by_structure
def inverse(model: Model) -> Function:
    """Return the pass that undoes the first of `joint`: from the states before and after each step,
    and the pulls, to z."""
    passes, n = joint(model), len(model.states)
    after, stiffness, pull = (symbols(name, n) for name in ("after", "stiffness", "pull"))
    step = Symbolic(passes.model)
    old = symbols("z", n)
    z = step.entering(lambda law, i: _to_latent(law, after[i], stiffness[i], pull[i], old[i]))
    return step.compile(
        step.signals,
        Slot(model.states, moves=True),
        Slot(after, moves=True),
        Slot([pull[i] for i in passes.latent], moves=True),
        Slot([old[i] for i in passes.latent], [z[i] for i in passes.latent], moves=True),
    )


@by_structure
def joint(model: Model) -> Joint:
    """A model with no random state has no latent variable, and this is its exact likelihood."""
    n, theta = len(model.states), model.parameters
    latent = tuple(i for i in range(n) if model.initial[i].random or model.transition[i].random)
    z, stiffness, pull = symbols("z", n), symbols("stiffness", n), symbols("pull", n)
    unknowns = (*theta, *(stiffness[i] for i in latent))
    step = Symbolic(replace(model, parameters=(*unknowns, *symbols("alpha", len(latent)))))
    fitted = pulls_of(step, latent) if latent else None
    states = step.entering(lambda law, i: _from_latent(law, z[i], stiffness[i], pull[i])[0])
    priors = step.entering(lambda law, i: _from_latent(law, z[i], stiffness[i], pull[i])[1])
    measured, prior = step.measured(model.outputs), total(priors)
    direct = gradient(measured, [*model.states, *theta])
    measuring = [j for j, slope in enumerate(direct[n:]) if slope is not ZERO]
    noise, pulls = [z[i] for i in latent], [pull[i] for i in latent]
    carried, seen, adjoint = (symbols(name, n) for name in ("carried", "seen", "adjoint"))
    later = [a + b for a, b in zip(carried, seen, strict=True)]
    back = gradient(prior + dot(later, states), model.states)
    slopes = gradient(prior + dot(adjoint, states), [*noise, *pulls, *unknowns])
    by_step, by_unknown = slopes[: 2 * len(latent)], slopes[2 * len(latent) :]
    moving = [j for j, slope in enumerate(by_unknown) if slope is not ZERO]
    if n <= 2:
        # With the Jacobian written out, a step waits for one product of the step before.
        rows = jacobian(states, model.states)
        parts = zip(gradient(prior, model.states), zip(*rows, strict=True), strict=True)
        back = [dot(carried, column) + (own + dot(seen, column)) for own, column in parts]
        if is_affine(states, model.states):
            rests = substitute(states, dict.fromkeys(model.states, ZERO))
            states = [dot(row, model.states) + rest for row, rest in zip(rows, rests, strict=True)]
    read = step.signals, Slot(noise, moves=True), Slot(pulls, moves=True)
    signals, states_across = Slot(step.signals.reads, lanes=True), Slot(model.states, lanes=True)
    functions = (
        step.compile(*read, Slot(model.states, states), Slot(writes=states, moves=True)),
        step.compile(
            signals,
            states_across,
            Slot(writes=[*direct[:n], measured, *(direct[n + j] for j in measuring)], lanes=True),
        ),
        step.compile(
            *read,
            Slot(model.states, moves=True),
            Slot(seen, later, moves=True),
            Slot(carried, back),
        ),
        step.compile(
            signals,
            states_across,
            *(Slot(row, lanes=True) for row in (noise, pulls, adjoint)),
            Slot(writes=by_step, lanes=True),
            Slot(writes=[prior, *(by_unknown[j] for j in moving)], lanes=True),
        ),
    )
    return Joint(step.model, functions, latent, np.array([-1, *measuring, -1, *moving]), fitted)
