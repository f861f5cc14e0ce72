"""EM's Q function: the mean log density of states and outputs over paths, with its derivatives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from core.arrays import Array, Indices, Matrix, Vector
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.paths import along_path
from core.forms.nonlinear.timeline import FIRST, Symbolic, by_structure
from core.language.calculus import gradient, jacobian
from core.language.graph import ZERO, Node, apply, is_known, symbols, total, variable, where
from core.language.laws import Law
from core.language.model import Model
from core.numerics.codegen.loops import Slot
from core.numerics.codegen.native import Function
from core.numerics.optimiser.scoring import Quadratic


@dataclass(frozen=True)
class _Sums:
    """The function's work array has `rows`: the log density, its gradient, the information at the
    places `upper`, and then the states and their sensitivities."""

    function: Function
    upper: Indices
    rows: int


def _sensitivities(
    by_theta: list[list[Node]], by_state: list[list[Node]]
) -> dict[tuple[int, int], Node]:
    """Return a variable for each ∂state[i]/∂θ[j] that is not always zero."""
    reached = [{j for j, slope in enumerate(row) if slope is not ZERO} for row in by_theta]
    for _ in by_state:
        for own, row in zip(reached, by_state, strict=True):
            own.update(*(reached[k] for k, slope in enumerate(row) if slope is not ZERO))
    return {(i, j): variable(f"#d{i},{j}") for i, own in enumerate(reached) for j in sorted(own)}


def _active(step: Symbolic, outputs: Sequence[Law]) -> Iterator[tuple[Node, Law]]:
    """Yield each law with the condition on which it counts."""
    yield from ((FIRST, law) for law in step.model.initial)
    yield from ((1 - FIRST, law) for law in step.transition)
    yield from zip(map(is_known, step.y), outputs, strict=True)


@by_structure
def _sums(model: Model, free: tuple[int, ...], informed: bool) -> _Sums:
    step, theta, size = Symbolic(model), [model.parameters[j] for j in free], len(free)
    latent, states, density = along_path(step)
    outputs = step.outputs(states)
    density += step.measured(outputs)
    moved = _sensitivities(jacobian(states, theta), jacobian(states, model.states))

    def derivative(root: Node) -> list[Node]:
        slopes = gradient(root, [*theta, *model.states])
        for (i, j), sensitivity in moved.items():
            slopes[j] += apply("chain", sensitivity, slopes[size + i])
        return slopes[:size]

    information: dict[tuple[int, int], list[Node]] = {}
    for counts, law in _active(step, outputs) if informed else ():
        for weight, argument in law.information:
            slopes = derivative(argument)
            used = [(j, where(counts, s, 0)) for j, s in enumerate(slopes) if s is not ZERO]
            for place, (i, first) in enumerate(used):
                weighted = apply("chain", first, weight)
                for j, second in used[place:]:
                    information.setdefault((i, j), []).append(weighted * second)
    # The densities of counts cost far more than their slopes.
    terms = [density if informed else ZERO, *derivative(density), *map(total, information.values())]
    sums, following = symbols("sum", len(terms)), [derivative(x) for x in states]
    work = Slot(
        [*sums, *model.states, *moved.values()],
        [
            *(a + b for a, b in zip(sums, terms, strict=True)),
            *states,
            *(following[i][j] for i, j in moved),
        ],
        lanes=True,
    )
    function = step.compile(step.signals, Slot(latent, lanes=True, moves=True), work)
    return _Sums(function, np.array(list(information), np.int64).reshape(-1, 2), len(work.reads))


def complete(
    form: Nonlinear, theta: Vector, free: Indices, paths: Array, informed: bool = True
) -> Quadratic:
    """Return Q at θ in the `free` entries; unless `informed`, only its gradient.

    At the θ that the paths were drawn for, Q's gradient is the score: Fisher's identity.
    """
    sums, size = _sums(form.model, tuple(free.tolist()), informed), len(free)
    means, information = _run(sums, form, theta, paths).mean(axis=1), np.zeros((size, size))
    i, j = sums.upper.T
    information[i, j] = information[j, i] = means[1 + size : 1 + size + len(i)]
    return Quadratic(float(means[0]), means[1 : 1 + size], information)


def _run(sums: _Sums, form: Nonlinear, theta: Vector, paths: Array) -> Matrix:
    work = np.zeros((sums.rows, lanes := paths.shape[2]))
    sums.function(len(paths), lanes, form.constants(theta), form.timeline.signals, paths, work)
    return work
