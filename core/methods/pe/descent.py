"""Levenberg-Marquardt steps that keep to bounds and to a stable predictor."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.forms.losses import Loss
from core.forms.predictor import Block, Chart, Predictor
from core.numerics.compiled import kernel
from core.numerics.signals import dot, solve_normal

# Below this, damping only keeps a singular problem solvable.
LEAST_DAMPING, MOST_DAMPING = 1e-13, 1e10


def whitened(chart: Chart, loss: Loss) -> Iterator[Block]:
    """Yield the Jacobian of `loss.residuals`."""
    for rows, columns, values in chart.blocks:
        if loss.known is not None:
            values[:, ~loss.known[rows]] = 0.0
        if loss.diagonal:
            values *= loss.whiten.diagonal()
        else:
            values = (values.reshape(-1, len(loss.whiten)) @ loss.whiten.T).reshape(values.shape)
        yield Block(rows, columns, values)


@kernel
def scatter(total: Matrix, part: Matrix, columns: Indices) -> None:
    """total[columns, columns] += part."""
    for i in range(len(columns)):
        for j in range(len(columns)):
            total[columns[i], columns[j]] += part[i, j]


def normal_equations(chart: Chart, loss: Loss) -> tuple[Matrix, Vector]:
    """Return the Gauss-Newton Hessian and the gradient of the loss."""
    gram, gradient = np.zeros((chart.size, chart.size)), np.zeros(chart.size)
    for rows, columns, values in whitened(chart, loss):
        residuals = loss.residuals[rows]
        if loss.root_weights is not None:
            values *= loss.root_weights[rows]
            residuals = residuals * loss.root_weights[rows]
        J = values.reshape(len(columns), residuals.size)
        scatter(gram, J @ J.T, columns)
        gradient[columns] += J @ residuals.ravel()
    return gram, gradient


@kernel
def damped_step(gram: Matrix, gradient: Vector, damping: float) -> Vector:
    """Return the minimiser of the quadratic model with its diagonal raised by `damping` times."""
    damped, downhill = gram.copy(), np.empty(len(gradient))
    for i in range(len(gram)):
        damped[i, i] *= 1 + damping
        downhill[i] = -gradient[i]
    return solve_normal(damped, downhill, 10 * LEAST_DAMPING)


@kernel
def promise(gram: Matrix, gradient: Vector, step: Vector) -> float:
    """Return the fall in the loss that the quadratic model predicts."""
    fall = 0.0
    for i in range(len(step)):
        fall -= step[i] * (gradient[i] + 0.5 * dot(gram[i], step))
    return fall


def walled_step(gram: Matrix, gradient: Vector, damping: float, G: Matrix, slack: Vector) -> Vector:
    """Return `damped_step` subject to G δ ≤ slack, through Lawson and Hanson's least distance."""
    from scipy.linalg import solve_triangular
    from scipy.optimize import nnls

    scale = np.sqrt(gram.diagonal())
    scale[scale == 0] = np.inf
    scaled = gram / np.outer(scale, scale)
    np.fill_diagonal(scaled, 1 + max(damping, 1e-11))
    L = np.linalg.cholesky(scaled)
    centre = -solve_triangular(L, gradient / scale, lower=True, check_finite=False)
    M = solve_triangular(L, (G / scale).T, lower=True, check_finite=False)
    sizes = np.linalg.norm(M, axis=0)
    M = M[:, sizes > 0] / sizes[sizes > 0]
    excess = centre @ M - slack[sizes > 0] / sizes[sizes > 0]
    if len(excess) and (worst := excess.max()) > 0:
        E, target = np.vstack([-M, excess / worst]), np.eye(1, len(M) + 1, len(M))[0]
        miss = E @ nnls(E, target, maxiter=30 * len(excess))[0] - target
        centre -= worst * miss[:-1] / miss[-1]
    step: Vector = solve_triangular(L.T, centre, check_finite=False) / scale
    return step


@dataclass
class Descent:
    """A point, its errors and loss, and the damping to try next.

    `walled` says that the last step met a bound or the edge of stability. `slow` counts the steps
    in a row that gained next to nothing.
    """

    predictor: Predictor
    point: Vector
    errors: Matrix
    loss: Loss
    floor: Vector
    damping: float = LEAST_DAMPING
    slow: int = 0
    walled: bool = False

    def iterate(self, tolerance: float) -> bool:
        """Take one step; return whether the point is a minimum."""
        chart = self.predictor.chart(self.point)
        gram, gradient = normal_equations(chart, self.loss)
        if not math.isfinite(gram.trace()):
            raise FloatingPointError("the Jacobian overflowed")
        constraints = self._walls(chart) if self.walled else None
        self.walled, growth = False, 4.0
        while self.damping < MOST_DAMPING:
            step = damped_step(gram, gradient, self.damping)
            if constraints is not None and (constraints[0] @ step > constraints[1]).any():
                step, self.walled = walled_step(gram, gradient, self.damping, *constraints), True
            trial, errors = self._try(chart, step, constraints is not None)
            if errors is None and constraints is None:
                constraints = self._walls(chart)
                continue
            hoped = promise(gram, gradient, step)
            gain = -math.inf if errors is None else self.loss.cost - self.loss.of(errors)
            if errors is not None and gain > 0:
                break
            if hoped < 1e-3 * tolerance:
                return True
            self.damping, growth = max(self.damping * growth, 1e-7), 2 * growth
        else:
            return True
        if gain > 1.5 * hoped:
            trial, errors, gain = self._stretch(chart, step, trial, errors, gain)
        exact = self.damping == LEAST_DAMPING
        self.damping *= max(0.1, 1 - (2 * min(gain / hoped, 1.0) - 1) ** 3)
        if self.damping < 1e-8:
            self.damping = LEAST_DAMPING
        self.point, self.errors = trial, errors
        self.loss = Loss(self.loss.name, errors, self.predictor, self.floor)
        self.slow = self.slow + 1 if gain < tolerance else 0
        if self.slow and not exact:
            exact = promise(gram, gradient, damped_step(gram, gradient, 0.0)) < tolerance
        return self.slow >= 4 or (exact and self.slow > 0 and hoped < tolerance)

    def leap(self, earlier: Vector) -> None:
        """Go on along the line from an earlier point for as long as that gains.

        Gauss-Newton steps zigzag or crawl where errors are large, or where their weights move.
        """
        move = (self.point - earlier) / 2
        for _ in range(10):
            errors = self._allowed_errors(trial := self.point + move)
            if errors is None or not self.loss.of(errors) < self.loss.cost + self.loss.count:
                return
            loss = Loss(self.loss.name, errors, self.predictor, self.floor)
            if not loss.value < self.loss.value:
                return
            self.point, self.errors, self.loss, move = trial, errors, loss, 2 * move

    def _try(self, chart: Chart, step: Vector, mend: bool) -> tuple[Vector, Matrix | None]:
        """Return the point moved by `step`, and its errors if it is allowed or can be mended."""
        predictor, trial = self.predictor, self.point.copy()
        trial[chart.entries] += step if chart.basis is None else chart.basis @ step
        if mend:
            trial = trial.clip(predictor.lower, predictor.upper)
        errors = self._allowed_errors(trial)
        if errors is None and mend:
            trial = predictor.repair(trial)
            errors = self._allowed_errors(trial)
        return trial, errors

    def _allowed_errors(self, point: Vector) -> Matrix | None:
        predictor = self.predictor
        return predictor.errors(point) if _inside(point, predictor.lower, predictor.upper) else None

    def _stretch(
        self, chart: Chart, step: Vector, trial: Vector, errors: Matrix, gain: float
    ) -> tuple[Vector, Matrix, float]:
        """Lengthen a step that the model undervalued, as it does those of a reweighted loss."""
        for _ in range(8):
            step = 2 * step
            further, more = self._try(chart, step, False)
            if more is None or not (better := self.loss.cost - self.loss.of(more)) > gain:
                break
            trial, errors, gain = further, more, better
        return trial, errors, gain

    def _walls(self, chart: Chart) -> tuple[Matrix, Vector]:
        """Return the bounds and the edge of stability as G δ ≤ slack."""
        predictor, point, entries = self.predictor, self.point, chart.entries
        normals, slack = predictor.constraints(point)
        rows, slacks = [normals[:, entries]], [slack]
        for sign, room in ((1, predictor.upper - point), (-1, point - predictor.lower)):
            bounded = np.flatnonzero(np.isfinite(room[entries]))
            rows.append(sign * (bounded[:, None] == np.arange(len(entries))))
            slacks.append(room[entries][bounded])
        G = np.concatenate(rows)
        return G if chart.basis is None else G @ chart.basis, np.concatenate(slacks)


@kernel
def _inside(point: Vector, lower: Vector, upper: Vector) -> bool:
    inside = True
    for i in range(len(point)):
        inside = inside and lower[i] <= point[i] <= upper[i]
    return inside
