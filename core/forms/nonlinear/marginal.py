"""The exact particle smoother, which weighs every particle against every one of the next step.

    w[t|N, i] = Σₖ w[t+1|N, k] · w[t, i] p(x[t+1, k] | x[t, i]) / Σⱼ w[t, j] p(x[t+1, k] | x[t, j])

Each term of the sum over k is the weight of a pair, and the score is the weighted sum of the
gradients of the initial, transition and output log densities. Every state must be random.
"""

from dataclasses import dataclass

import numpy as np

from core.arrays import Array, Indices, Matrix, Vector
from core.forms.nonlinear.form import Filtered, Nonlinear
from core.forms.nonlinear.timeline import FIRST, Symbolic, by_structure
from core.forms.nonlinear.weights import categorical, moments, normalise
from core.language.calculus import gradient
from core.language.graph import (
    Node,
    apply,
    depends,
    dot,
    substitute,
    symbols,
    total,
    variable,
    where,
)
from core.language.laws import Law
from core.language.model import Model, arguments
from core.numerics.codegen.loops import Slot
from core.numerics.codegen.native import Function, call, padded
from core.numerics.compiled import kernel
from core.numerics.random import uniform

# A particle of less weight than this changes no sum by as much as rounding does.
_NOTHING = 1e-22
_WEIGHT = variable("#weight")


@dataclass(frozen=True)
class _Pairs:
    """`code` has the functions' addresses, and the number of the transitions' arguments."""

    code: Indices
    functions: tuple[Function, ...]


def _pair_density(model: Model) -> tuple[list[Node], list[Node], Node, list[Node]]:
    """Return variables for the transitions' arguments and for the next state, the log density of
    that state, and its gradient in the arguments. An argument that all particles share is put back,
    so that what is made of it is computed once."""
    given = arguments(model.transition)
    held, target = symbols("argument", len(given)), symbols("target", len(model.states))
    places = iter(held)
    laws = [Law(law.name, tuple(next(places) for _ in law.args)) for law in model.transition]
    density = total(law.log_density(x) for law, x in zip(laws, target, strict=True))
    shared = {a: b for a, b in zip(held, given, strict=True) if not depends([b], model.states)}
    density, *slopes = substitute([density, *gradient(density, held)], shared)
    return held, target, density, slopes


@by_structure
def _pairs(model: Model, free: tuple[int, ...]) -> _Pairs:
    step, given = Symbolic(model), arguments(model.transition)
    held, target, density, slopes = _pair_density(model)
    cloud, rows = Slot([*model.states, _WEIGHT], lanes=True), Slot([*held, _WEIGHT], lanes=True)
    share, scale, pulls = variable("#share"), variable("#scale"), symbols("pull", len(given) + 1)
    pair = share * scale
    pulled = [a + apply("chain", pair, b) for a, b in zip(pulls, slopes, strict=False)]
    sums = Slot(pulls, [*pulled, pulls[-1] + pair], lanes=True)
    functions = [
        step.compile(step.signals, cloud, Slot(writes=[*given, _WEIGHT], lanes=True)),
        step.compile(
            step.signals, Slot(target), rows, Slot(writes=[_WEIGHT + density], lanes=True)
        ),
    ]
    if free:
        weights = Slot([share], lanes=True)
        functions.append(step.compile(step.signals, Slot([*target, scale]), rows, weights, sums))
        functions.append(_scorer(step, free, pulls))
    return _Pairs(np.array([len(given), *(f.address for f in functions)]), tuple(functions))


def _scorer(step: Symbolic, free: tuple[int, ...], pulls: list[Node]) -> Function:
    """Return the function that adds each particle's part of the score at one step."""
    model = step.model
    starts = list(zip(model.initial, model.states, strict=True))
    prior = total(law.log_density(x) for law, x in starts if law.random)
    own = where(FIRST, prior, 0) + step.measured(model.outputs)
    weighted = pulls[-1] * own + dot(pulls[:-1], arguments(model.transition))
    # A first state that is not random is itself a function of θ.
    states = [x if law.random else where(FIRST, law.mean, x) for law, x in starts]
    slopes = gradient(step.at([weighted], states)[0], [model.parameters[j] for j in free])
    sums = symbols("sum", len(free))
    added = [a + where(pulls[-1], b, 0) for a, b in zip(sums, slopes, strict=True)]
    slots = Slot(model.states, lanes=True), Slot(pulls, lanes=True), Slot(sums, added, lanes=True)
    return step.compile(step.signals, *slots)


@kernel
def _weigh(
    code: Indices,
    constants: Vector,
    signals: Matrix,
    history: Array,
    count: int,
    first: int,
    last: int,
    weights: Vector,
    states: Array,
    score: Matrix,
) -> None:
    n, lanes = history.shape[1] - 1, history.shape[2]
    rows, pulls = np.empty((code[0] + 1, lanes)), np.empty((code[0] + 1, lanes))
    logs, shares, target, smoothed = np.empty(lanes), np.empty(lanes), np.empty(n + 1), pulls[-1]
    for t in range(last - 1, first - 1, -1):
        signal, cloud = signals[t], history[t]
        pulls.fill(0.0)
        if t + 1 == len(signals) or signals[t + 1, 0] != 0:
            whole = normalise(cloud[n], count, smoothed)[0]
            for i in range(lanes):
                smoothed[i] /= whole
        else:
            call(code[1], 1, lanes, (constants, signal, cloud, rows))
            for k in range(count):
                if weights[k] > _NOTHING:
                    for j in range(n):
                        target[j] = history[t + 1, j, k]
                    call(code[2], 1, lanes, (constants, signal, target, rows, logs))
                    target[n] = weights[k] / normalise(logs, count, shares)[0]
                    call(code[3], 1, lanes, (constants, signal, target, rows, shares, pulls))
        call(code[4], 1, lanes, (constants, signal, cloud, pulls, score))
        for i in range(lanes):
            weights[i] = smoothed[i]
        for j in range(n):
            states[t - first, 0, j], states[t - first, 1, j] = moments(cloud[j], weights, 1.0)


def smooth(
    form: Nonlinear, theta: Vector, free: Indices, run: Filtered, steps: slice, weights: Vector
) -> tuple[Array, Vector, Vector]:
    """Go back through `steps`, given the smoothed `weights` of the step after them, if any.

    Return the states' means and variances, these steps' part of the score, and the first's weights.
    """
    pairs, weights = _pairs(form.model, tuple(free.tolist())), weights.copy()
    states = np.empty((steps.stop - steps.start, 2, len(form.model.states)))
    score = np.zeros((len(free), len(weights)))
    _weigh(
        pairs.code, form.constants(theta), form.timeline.signals, run.history, run.count,
        steps.start, steps.stop, weights, states, score,
    )  # fmt: skip
    return states, score.sum(axis=1), weights


@kernel
def _draw(
    code: Indices,
    constants: Vector,
    signals: Matrix,
    history: Array,
    count: int,
    key: int,
    paths: Array,
) -> None:
    n, lanes = history.shape[1] - 1, history.shape[2]
    rows, target = np.empty((code[0] + 1, lanes)), np.empty(n)
    logs, shares, whole = np.empty(lanes), np.empty(lanes), 0.0
    for t in range(len(signals) - 1, -1, -1):
        signal, cloud = signals[t], history[t]
        last = t + 1 == len(signals) or signals[t + 1, 0] != 0
        whole = normalise(cloud[n], count, shares)[0]
        call(code[1], 1, lanes, (constants, signal, cloud, rows))
        for k in range(paths.shape[2]):
            if not last:
                for j in range(n):
                    target[j] = paths[t + 1, j, k]
                call(code[2], 1, lanes, (constants, signal, target, rows, logs))
                whole = normalise(logs, count, shares)[0]
            chosen = categorical(shares, count, whole, uniform(key, t * paths.shape[2] + k))
            for j in range(n):
                paths[t, j, k] = cloud[j, chosen]


def draw_exact_paths(form: Nonlinear, theta: Vector, run: Filtered, key: int, count: int) -> Array:
    """Return at least `count` independent paths that pass through pairs with the weights above."""
    pairs, signals = _pairs(form.model, ()), form.timeline.signals
    paths = np.empty((len(signals), len(form.model.states), padded(count)))
    _draw(pairs.code, form.constants(theta), signals, run.history, run.count, key, paths)
    return paths
