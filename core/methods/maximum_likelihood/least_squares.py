"""A loss of prediction errors as an objective, with the Gauss-Newton curvature J'J."""

import math
from collections.abc import Iterator

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.data.records import Data
from core.forms.losses import Loss
from core.forms.predictor import Block, Chart, Predictor
from core.forms.restriction import Restriction
from core.numerics.compiled import kernel
from core.numerics.optimiser.curvature import Dense
from core.numerics.optimiser.objective import Constraints, Expansion, Objective, Trial

# Errors below this share of an output's scale are rounding: the likelihood of noise-free data must
# stay finite.
_ROUNDING = 1e-10


class LeastSquares(Objective):
    """Points are the predictor's. The cost includes the price of the errors' scale, and any
    `restriction`."""

    def __init__(
        self, predictor: Predictor, loss: str, data: Data, restriction: Restriction | None = None
    ) -> None:
        self.predictor, self._name, self.restriction = predictor, loss, restriction
        self._observations = data.observations - predictor.conditioned
        self._floor = np.square(_ROUNDING * data.output_moments[1])
        # A robust scale does not minimise the loss, so costs at two scales do not compare.
        self.extrapolates = loss == "quadratic"
        # The last two, since a search ends with one that it refuses.
        self._recent: list[tuple[Vector, Matrix, Loss]] = []

    def errors(self, point: Vector) -> Matrix | None:
        predictor = self.predictor
        return predictor.errors(point) if _inside(point, predictor.lower, predictor.upper) else None

    def at(self, point: Vector, errors: Matrix | None = None) -> tuple[Matrix, Loss]:
        """Return the errors and their loss; raise FloatingPointError if there are none."""
        for known, found, loss in self._recent:
            if known is point:
                return found, loss
        errors = self.predictor.errors(point) if errors is None else errors
        if errors is None:
            raise FloatingPointError("the predictor is unstable there")
        loss = Loss(self._name, errors, self.predictor, self._floor)
        if loss.count < self._observations or not math.isfinite(loss.value):
            raise FloatingPointError("the predictions are not finite there")
        self._recent = [(point, errors, loss), *self._recent[:1]]
        return errors, loss

    def cost(self, point: Vector) -> float:
        try:
            inside = _inside(point, self.predictor.lower, self.predictor.upper)
            return self.at(point)[1].value + self.added(point) if inside else math.inf
        except (FloatingPointError, np.linalg.LinAlgError):
            return math.inf

    def added(self, point: Vector) -> float:
        return 0.0 if self.restriction is None else self.restriction.value(point)

    def expand(self, point: Vector) -> Expansion:
        return _GaussNewton(self, point)


class _GaussNewton(Expansion):
    """Trials are scored with the errors' scale held as it is at the origin."""

    def __init__(self, objective: LeastSquares, point: Vector) -> None:
        self._objective, self._loss = objective, objective.at(point)[1]
        self._chart = objective.predictor.chart(point)
        gram, self.gradient = normal_equations(self._chart, self._loss)
        if not math.isfinite(gram.trace()):
            raise FloatingPointError("the Jacobian overflowed")
        if self._chart.reach is not None:
            gram[np.diag_indices_from(gram)] += self._chart.reach**-2.0
        if objective.restriction is not None:
            slopes, basis = objective.restriction.slopes(point), self._chart.basis
            slopes = slopes[self._chart.entries]
            self.gradient += slopes if basis is None else slopes @ basis
        self.curvature, cost = Dense(gram), self._loss.cost + objective.added(point)
        self.origin = Trial(np.zeros(len(gram)), point, cost, self.gradient)
        self._best: tuple[Trial, Matrix | None] = self.origin, None
        self._constraints: Constraints | None = None

    def trial(self, x: Vector, repair: bool) -> Trial | None:
        chart, predictor, point = self._chart, self._objective.predictor, self.origin.point.copy()
        point[chart.entries] += x if chart.basis is None else chart.basis @ x
        if repair:
            point = point.clip(predictor.lower, predictor.upper)
        errors = self._objective.errors(point)
        if errors is None and repair:
            errors = self._objective.errors(point := predictor.repair(point))
        if errors is None or not math.isfinite(cost := self._loss.of(errors)):
            return None
        trial = Trial(x, point, cost + self._objective.added(point))
        if trial.cost < self._best[0].cost:
            self._best = trial, errors
        return trial

    def accept(self, trial: Trial) -> float:
        best, errors = self._best
        loss = self._objective.at(trial.point, errors if trial is best else None)[1]
        return loss.value + self._objective.added(trial.point)

    def constraints(self, at: Trial) -> Constraints:
        """Return the edge of stability, and the bounds."""
        if self._constraints is None:
            predictor, point, chart = self._objective.predictor, self.origin.point, self._chart
            normals, slack = predictor.constraints(point)
            down, up = ((end - point)[chart.entries] for end in (predictor.lower, predictor.upper))
            normals, slack = Constraints(normals[:, chart.entries], slack).joined(
                Constraints.box(down, up)
            )
            local = normals if chart.basis is None else normals @ chart.basis
            self._constraints = Constraints(local, slack)
        return self._constraints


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
def _inside(point: Vector, lower: Vector, upper: Vector) -> bool:
    inside = True
    for i in range(len(point)):
        inside = inside and lower[i] <= point[i] <= upper[i]
    return inside
