"""The extended Kalman filter, written out as expressions so that it can be differentiated."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from core.arrays import Matrix, Vector
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.recursion import Recursion
from core.forms.nonlinear.skeleton import HOLD
from core.forms.nonlinear.timeline import Symbolic, by_structure
from core.language.calculus import jacobian
from core.language.graph import ZERO, Node, dot, is_known, maximum, symbols, variable, where
from core.language.laws import Law, gaussian
from core.language.model import Model

Square = list[list[Node]]


@dataclass(frozen=True)
class Extended:
    """One step: the carry holds the filtered mean, the covariance's upper triangle and `HOLD`.

    `innovations` are the laws of the outputs, each given those before it, and `forecasts` their
    laws given earlier steps alone.
    """

    carried: list[Node]
    following: list[Node]
    given: list[Node]
    innovations: list[Law]
    forecasts: list[Law]


def _upper(n: int) -> list[tuple[int, int]]:
    return [(i, j) for i in range(n) for j in range(i, n)]


def _symmetric(n: int, entries: Sequence[Node]) -> Square:
    known = dict(zip(_upper(n), entries, strict=True))
    return [[known[min(i, j), max(i, j)] for j in range(n)] for i in range(n)]


def _linearised(
    step: Symbolic, means: list[Node], about: Sequence[Node], x: Sequence[Node]
) -> tuple[list[Node], Square]:
    """Return the tangents of `means` at the states `about`: their values at x, and their slopes."""
    slopes = [step.at(row, about) for row in jacobian(means, step.model.states)]
    gap = [ZERO if a is b else a - b for a, b in zip(x, about, strict=True)]
    return [f + dot(row, gap) for f, row in zip(step.at(means, about), slopes, strict=True)], slopes


def extended(step: Symbolic, anchored: bool = False) -> Extended:
    """If `anchored`, linearise about a given path: the states before each step, and after it."""
    model, n = step.model, len(step.model.states)
    upper, path = [variable(f"#P{i},{j}") for i, j in _upper(n)], symbols("path", 2 * n * anchored)
    P, about = _symmetric(n, upper), path[:n] or model.states
    mean, F = _linearised(step, step.entering(lambda law, _: law.mean), about, model.states)
    noise = step.at(step.entering(lambda law, _: law.variance), about)
    added = step.covariances() | {(i, i): variance for i, variance in enumerate(noise)}
    FP = [[dot(row, column) for column in P] for row in F]
    spread = [dot(FP[i], F[j]) + added.get((i, j), ZERO) for i, j in _upper(n)]
    mean = [where(HOLD, old, new) for old, new in zip(model.states, mean, strict=True)]
    P = _symmetric(n, [where(HOLD, old, new) for old, new in zip(upper, spread, strict=True)])
    about, first, innovations, forecasts = path[n:] or mean, (mean, P), [], []

    def outlook(law: Law, mean: list[Node], P: Square) -> tuple[Law, list[Node]]:
        (value,), (h,) = _linearised(step, [law.mean], about, mean)
        reach = [dot(row, h) for row in P]
        return gaussian(value, maximum(dot(h, reach), 0) + step.at([law.variance], about)[0]), reach

    for law, y in zip(model.outputs, step.y, strict=True):
        forecasts.append(outlook(law, *first)[0])
        innovation, reach = outlook(law, mean, P)
        innovations.append(innovation)
        precision = where(is_known(y), 1 / innovation.variance, 0)
        pull = where(is_known(y), y - innovation.mean, 0) * precision
        mean = [m + r * pull for m, r in zip(mean, reach, strict=True)]
        P = _symmetric(n, [P[i][j] - reach[i] * precision * reach[j] for i, j in _upper(n)])
    following = [*mean, *(P[i][j] for i, j in _upper(n)), ZERO]
    return Extended([*model.states, *upper, HOLD], following, path, innovations, forecasts)


@by_structure
def forecaster(model: Model) -> Recursion:
    """The results are the means and then the variances of the outputs before they are measured."""
    ekf = extended(step := Symbolic(model))
    results = [law.mean for law in ekf.forecasts] + [law.variance for law in ekf.forecasts]
    return Recursion(step, ekf.carried, ekf.following, results)


@by_structure
def _tracker(model: Model) -> Recursion:
    ekf = extended(step := Symbolic(model))
    return Recursion(step, ekf.carried, ekf.following, ekf.following[: len(model.states)])


def filtered_path(form: Nonlinear, theta: Vector) -> Matrix:
    """Return the filtered means (steps, states)."""
    tracker = _tracker(form.model)
    return tracker.run(form.constants(theta), form.timeline.signals, np.zeros(tracker.size))


def carry_at(state: Vector, variance: Vector) -> Vector:
    return np.concatenate([state, np.diag(variance)[np.triu_indices(len(state))], [1.0]])
