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

from core.arrays import Indices, Vector
from core.codegen.loops import Slot
from core.codegen.native import Function
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.paths import draw_paths
from core.forms.nonlinear.timeline import Symbolic, by_structure
from core.language.calculus import gradient
from core.language.evaluate import evaluate
from core.language.graph import ONE, ZERO, Node, apply, dot, exp, log, sqrt, symbols, total
from core.language.laws import Law
from core.language.model import Model
from core.spec.distributions import DISTRIBUTIONS

_STANDARD = Law("normal", (ZERO, ONE))


@dataclass(frozen=True)
class Joint:
    """The passes: forward for the states; over all steps at once for the outputs' density and its
    slopes in the states and in the parameters `measuring`; and backward for the gradient.

    `latent` lists the states that have a column of latent variables. The passes' constants are
    those of `model`, which has a stiffness for each of them after its parameters.
    """

    model: Model
    functions: tuple[Function, ...]
    latent: tuple[int, ...]
    measuring: Indices


def has_joint(model: Model) -> bool:
    laws = model.initial + model.transition
    return not any(law.random and DISTRIBUTIONS[law.name].discrete for law in laws)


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


@by_structure
def joint(model: Model) -> Joint:
    """A model with no random state has no latent variable, and this is its exact likelihood."""
    n, theta = len(model.states), model.parameters
    latent = tuple(i for i in range(n) if model.initial[i].random or model.transition[i].random)
    z, stiffness, pull = symbols("z", n), symbols("stiffness", n), symbols("pull", n)
    step = Symbolic(replace(model, parameters=(*theta, *(stiffness[i] for i in latent))))
    states = step.entering(lambda law, i: _from_latent(law, z[i], stiffness[i], pull[i])[0])
    priors = step.entering(lambda law, i: _from_latent(law, z[i], stiffness[i], pull[i])[1])
    measured = step.measured(model.outputs)
    direct = gradient(measured, [*model.states, *theta])
    measuring = [j for j, slope in enumerate(direct[n:]) if slope is not ZERO]
    noise, density = [z[i] for i in latent], total(priors)
    adjoint, seen, sums = symbols("adjoint", n), symbols("seen", n), symbols("sum", 1 + len(theta))
    later = [a + b for a, b in zip(adjoint, seen, strict=True)]
    slopes = gradient(density + dot(later, states), [*model.states, *noise, *theta])
    added = [a + b for a, b in zip(sums, [density, *slopes[n + len(noise) :]], strict=True)]
    read = [step.signals, *(Slot(row, moves=True) for row in (noise, [pull[i] for i in latent]))]
    functions = (
        step.compile(*read, Slot(model.states, states), Slot(writes=states, moves=True)),
        step.compile(
            Slot(step.signals.reads, lanes=True),
            Slot(model.states, lanes=True),
            Slot(writes=[*direct[:n], measured, *(direct[n + j] for j in measuring)], lanes=True),
        ),
        step.compile(
            *read,
            Slot(model.states, moves=True),
            Slot(seen, moves=True),
            Slot(writes=slopes[n : n + len(noise)], moves=True),
            Slot([*adjoint, *sums], [*slopes[:n], *added]),
        ),
    )
    return Joint(step.model, functions, latent, np.array(measuring, np.int64))


def fitted_pulls(form: Nonlinear, theta: Vector, key: int) -> Vector:
    """Return each latent state's stiffness, and then its pull at each step, from smoothed paths.

    The stiffness follows from how much the outputs shrink the standardised noise, and the pulls
    put the mean path at z = 0. Both are zero where no varied paths can be drawn.
    """
    model, signals, latent = form.model, form.timeline.signals, list(joint(form.model).latent)
    fitted = np.zeros((1 + len(signals), len(latent)))
    count = int(np.clip(2e6 / len(signals), 32, 400))
    if model.memory is None or (run := form.filter(theta, key, count, history=True)).failed is not None:
        return fitted.ravel()
    paths, step = draw_paths(form, theta, run, key + 1, count // 4, 2), Symbolic(model)
    before = np.roll(paths, 1, axis=0).transpose(1, 0, 2)
    known = zip((*step.signals.reads, *model.states), (*signals.T[:, :, None], *before), strict=True)
    values = form.values(theta) | {node.value: value for node, value in known}
    means = step.entering(lambda law, _: law.mean if law.name == "normal" else ZERO)
    variances = step.entering(lambda law, _: law.variance if law.name == "normal" else ZERO)
    for column, i in enumerate(latent):
        x, mean, variance = np.broadcast_arrays(paths[:, i], *evaluate([means[i], variances[i]], values))
        variance, later = variance.mean(axis=1), signals[:, 0] == 0
        if (moving := later & (variance > 0)).any():
            left = max(((x - mean).var(axis=1, ddof=1) / variance)[moving].mean(), 1e-4)
            stiffness = max(2 * (1 / left - 1) / np.median(variance[moving]), 0.0)
            pulls = stiffness * x.mean(axis=1) + (x - mean).mean(axis=1) / variance
            fitted[:, column] = stiffness, *np.where(variance > 0, pulls, 0.0)
    return np.nan_to_num(fitted, posinf=0.0, neginf=0.0).ravel()
