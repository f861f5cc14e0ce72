"""The joint log density of outputs and of unbounded latent variables, with its whole gradient.

Each random state is a function of one latent variable a step. Where its law has a centre and a
spread, that is the standardised noise, unless `centred`; otherwise it is the state itself, on a
logarithmic or logistic scale if it is bounded. Jacobians are counted.
"""

from dataclasses import dataclass

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.codegen.loops import Slot
from core.codegen.native import Function, call
from core.compiled import kernel
from core.forms.nonlinear.timeline import Symbolic, by_structure
from core.language.calculus import gradient
from core.language.graph import ONE, ZERO, Node, apply, dot, exp, log, symbols, total
from core.language.laws import Law
from core.language.model import Model
from core.spec.distributions import DISTRIBUTIONS


@dataclass(frozen=True)
class Joint:
    """`latent` lists the states that have a column of latent variables. Where such a state is not
    random, as perhaps at the first step, its variable is a standard normal that nothing reads."""

    code: Indices
    latent: tuple[int, ...]
    functions: tuple[Function, ...]


def has_joint(model: Model) -> bool:
    laws = model.initial + model.transition
    return not any(law.random and DISTRIBUTIONS[law.name].discrete for law in laws)


def _from_latent(law: Law, z: Node, centred: bool) -> tuple[Node, Node]:
    """Return the state, and the log density of z."""
    standard = Law("normal", (ZERO, ONE)).log_density(z)
    if not law.random:
        return law.mean, standard
    if not centred and (state := law.from_normal(z)):
        return state, standard
    if not centred and law.spread:
        return law.centre + law.spread * z, Law(law.name, (*law.args[:-2], ZERO, ONE)).log_density(
            z
        )
    low, high = law.args if law.name == "uniform" else DISTRIBUTIONS[law.name].support
    if law.name in ("uniform", "beta"):
        state = low + (high - low) / (1 + exp(-z))
        size = apply("abs", z)
        return state, law.log_density(state) + log(high - low) - size - 2 * log(1 + exp(-size))
    return (exp(z), law.log_density(exp(z)) + z) if low == 0 else (z, law.log_density(z))


@by_structure
def joint(model: Model, centred: bool = False) -> Joint:
    """A model with no random state has no latent variable, and this is its exact likelihood."""
    step, n = Symbolic(model), len(model.states)
    latent = tuple(i for i in range(n) if model.initial[i].random or model.transition[i].random)
    z = symbols("z", n)
    states = step.entering(lambda law, i: _from_latent(law, z[i], centred)[0])
    priors = step.entering(lambda law, i: _from_latent(law, z[i], centred)[1])
    density = total(priors[i] for i in latent) + step.measured(step.outputs(states))
    noise, before = [z[i] for i in latent], Slot(model.states, moves=True)
    adjoint, sums = symbols("adjoint", n), symbols("sum", 1 + len(model.parameters))
    slopes = gradient(density + dot(adjoint, states), [*model.states, *noise, *model.parameters])
    added = [a + b for a, b in zip(sums, [density, *slopes[n + len(noise) :]], strict=True)]
    read = step.signals, Slot(noise, moves=True), before
    functions = (
        step.compile(*read, Slot(writes=states, moves=True)),
        step.compile(
            *read,
            Slot(writes=slopes[n : n + len(noise)], moves=True),
            Slot([*adjoint, *sums], [*slopes[:n], *added]),
        ),
    )
    return Joint(np.array([f.address for f in functions]), latent, functions)


@kernel
def log_joint(
    code: Indices,
    constants: Vector,
    signals: Matrix,
    z: Matrix,
    states: Matrix,
    by_z: Matrix,
    by_theta: Vector,
) -> float:
    """Return log p(z, y | θ) for z (steps, latent), and fill its gradients.

    `states` is (steps + 1, n), and is given the path from its second row on.
    """
    steps, n = len(signals), states.shape[1]
    call(code[0], steps, 0, (constants, signals, z, states, states[1:]))
    work = np.zeros(n + 1 + len(by_theta))
    back = (constants, signals[::-1], z[::-1], states[:steps][::-1], by_z[::-1], work)
    call(code[1], steps, 0, back)
    for i in range(len(by_theta)):
        by_theta[i] = work[n + 1 + i]
    return float(work[n])
