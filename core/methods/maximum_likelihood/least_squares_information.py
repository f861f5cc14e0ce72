"""The information in prediction errors."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from core.arrays import Array, Indices, Mask, Matrix, Vector
from core.forms.losses import Loss
from core.forms.predictor import Block, Chart, Predictor
from core.methods.maximum_likelihood.least_squares import LeastSquares, scatter, whitened
from core.numerics.differences import Differences
from core.numerics.information import invert_information
from core.uncertainty.corrections import EstimatedNoise, Unequal
from core.uncertainty.covariance import SHORT_RECORD, Information, Sandwich
from core.uncertainty.residuals import Colour, colour_of, has_unit_variance, kurtoses

# The step of a difference, in standard errors.
_STEP = 1e-4
# Errors of two values have a kurtosis of 1; their variance is still not known exactly.
_LEAST_KURTOSIS = 1.1
# A Jacobian of up to so many values is held whole, to allow for what the fit took from the errors'
# colour. On longer records that is little.
_HELD = 2**18
# Fitting k of N white values shifts a correlation by up to k/√N of its standard error. If that is
# less than this, or a noise model has been fitted, colour can be ruled out with no such allowance.
_LITTLE = 0.25
# The outputs' parts of the curvature are kept apart only while they have so few values in all.
_APART = 2**22
# On longer records the likelihood is near its parabola, and not worth more passes.
_PROBED_VALUES = 20_000


def information(objective: LeastSquares, point: Vector) -> Information:
    """Return H = Σ E[ψ'] J'J, for the errors' Jacobian J and the loss's slope ψ.

    That is all for a quadratic loss of errors that are as the model says. Otherwise the sandwich
    has M, the covariance of Σ J'ψ, from a vector autoregression of ψ (den Haan and Levin, 1997).
    That covers correlation in time and between outputs, and a stated variance that is wrong.
    """
    predictor, loss = objective.predictor, objective.at(point)[1]
    regular = predictor.regular(point, loss.noise)
    chart, theta = predictor.chart(regular), predictor.decode(point, loss.noise)
    influence, slopes = loss.influence()
    rows, outputs = influence.shape
    counts = np.full(outputs, rows) if loss.known is None else loss.known.sum(axis=0)
    blocks, colour = _coloured(chart, loss, influence, counts, predictor)
    stated = np.array_equal(predictor.noise(2 * loss.noise), loss.noise)
    as_modelled = (
        loss.name == "quadratic"
        and not len(colour.lags)
        and (outputs == 1 or not loss.diagonal)
        and (not stated or has_unit_variance(influence, max(loss.count - chart.size, 1)))
    )
    apart = loss.diagonal and np.ptp(counts) > 0 and outputs * chart.size**2 <= _APART
    parts = outputs if apart else 1
    curvatures, outer = _products(
        blocks, chart.size, slopes, None if as_modelled else colour, parts
    )
    white = float(np.vdot(influence, influence) / (counts @ slopes))
    nuisance = predictor.nuisance[chart.entries]
    if chart.basis is not None:
        nuisance = np.count_nonzero(chart.basis[~nuisance], axis=0) == 0
    noise = None
    if not (stated and as_modelled):
        noise = EstimatedNoise(
            loss.count,
            outputs,
            _powers(predictor, point, loss, theta),
            _noise_factor(predictor, point, loss, counts),
            colour.squared_correlations(),
            predictor.noise_order,
            Unequal(counts, curvatures, _owners(predictor, point, loss, theta)) if apart else None,
        )
    # With a noise model J holds past errors, and J'J is far from the likelihood's own shape.
    probed = predictor.noise_order and loss.count <= _PROBED_VALUES and regular is point
    rough = probed and (rows <= SHORT_RECORD or objective.restriction is not None)
    return Information(
        curvatures.sum(axis=0),
        partial(_to_theta, predictor, chart, point, loss.noise),
        nuisance,
        sandwich=None if as_modelled else Sandwich(outer, len(colour.lags), white),
        noise=noise,
        rise=partial(_rise, objective, chart, point, loss) if probed else None,
        observed=partial(_observed, objective, chart, point) if rough else None,
    )


def _coloured(
    chart: Chart, loss: Loss, influence: Matrix, counts: Vector, predictor: Predictor
) -> tuple[Iterable[Block], Colour]:
    """Return the Jacobian of the residuals and the colour of ψ, in the rows that have some."""
    blocks: Iterable[Block] = whitened(chart, loss)
    if loss.known is not None:
        measured = np.asarray(loss.known.any(axis=1))
        blocks, influence = _in_rows(blocks, measured), influence[measured]
    if not predictor.coloured:
        return blocks, Colour.white(influence, counts)
    large = chart.size * influence.size > _HELD
    if large or predictor.noise_order or chart.size < _LITTLE * np.sqrt(influence.size):
        colour = colour_of(influence, counts, None)
        if large or not len(colour.lags):
            return blocks, colour
    J = np.zeros((chart.size, *influence.shape))
    for rows, columns, values in blocks:
        J[columns, rows] = values
    flat = J.reshape(len(J), influence.size)
    root = invert_information(flat @ flat.T, np.zeros(len(J), bool)).factor
    colour = colour_of(influence, counts, (root.T @ flat).reshape(-1, *influence.shape))
    return [Block(slice(0, len(influence)), np.arange(len(J)), J)], colour


def _in_rows(blocks: Iterable[Block], kept: Mask) -> Iterator[Block]:
    before = np.concatenate([[0], kept.cumsum()])
    for rows, columns, values in blocks:
        yield Block(slice(before[rows.start], before[rows.stop]), columns, values[:, kept[rows]])


def _products(
    blocks: Iterable[Block], size: int, slopes: Vector, colour: Colour | None, parts: int
) -> tuple[Array, Matrix]:
    """Return H in one part or in one for each output, and M if there is a `colour`."""
    curvatures, outer = np.zeros((parts, size, size)), np.zeros((size, size))
    past, row = np.zeros((size, len(colour.lags) if colour else 0, len(slopes))), 0
    for rows, columns, values in blocks:
        if not values.size:
            continue
        J = (values * np.sqrt(slopes) if colour else values).reshape(len(columns), -1, parts)
        for part, curvature in enumerate(curvatures):
            own = np.ascontiguousarray(J[:, :, part])
            scatter(curvature, own @ own.T, columns)
        if colour is not None:
            history = past[columns] * (rows.start == row)
            X = colour.filtered(values, history)
            past[columns], row = history, rows.stop
            scatter(outer, X @ X.T, columns)
    return curvatures, outer


def _in_point(chart: Chart, size: int, local: Matrix) -> Matrix:
    moves = np.zeros((size, local.shape[1]))
    moves[chart.entries] = local if chart.basis is None else chart.basis @ local
    return moves


def _moved(chart: Chart, point: Vector, local: Vector) -> Vector:
    return point + _in_point(chart, len(point), local[:, None])[:, 0]


def _rise(objective: LeastSquares, chart: Chart, point: Vector, loss: Loss, local: Vector) -> float:
    if (errors := objective.predictor.errors(there := _moved(chart, point, local))) is None:
        return np.inf
    rise = loss.of(errors) - loss.cost + objective.added(there) - objective.added(point)
    return np.inf if np.isnan(rise) else rise


def _observed(objective: LeastSquares, chart: Chart, point: Vector, axes: Matrix) -> Matrix:
    """Return the cost's Hessian along `axes`. At an optimum it does not matter that a chart turns
    a little with its point."""

    def gradient_at(local: Vector) -> Vector | None:
        try:
            gradient = objective.expand(_moved(chart, point, local)).gradient
        except FloatingPointError:
            return None
        return gradient if len(gradient) == chart.size else None

    origin = objective.expand(point).origin
    assert origin.gradient is not None
    return Differences(gradient_at, origin.x, origin.gradient).hessian(axes)


def _to_theta(
    predictor: Predictor, chart: Chart, point: Vector, noise: Matrix, local: Matrix
) -> Matrix:
    theta, moves = predictor.decode(point, noise), _in_point(chart, len(point), local)
    if predictor.encode(theta) is theta:
        return moves
    changes = [predictor.decode(point + _STEP * move, noise) - theta for move in moves.T]
    return np.array(changes).reshape(-1, len(theta)).T / _STEP


def _powers(predictor: Predictor, point: Vector, loss: Loss, theta: Vector) -> Vector:
    """Return d log θ / d log s, as the errors' covariance is multiplied by s."""
    grown = predictor.decode(point, predictor.noise(loss.noise * (1 + _STEP)))
    slopes = np.divide(grown - theta, _STEP * theta, out=np.zeros(len(theta)), where=theta != 0)
    return np.asarray(np.rint(2 * slopes).clip(0, 2) / 2)


def _owners(predictor: Predictor, point: Vector, loss: Loss, theta: Vector) -> Indices:
    """Return for each entry of θ the output whose variance moves it most."""
    grown = [loss.noise * (1 + _STEP * np.diag(one)) for one in np.eye(len(loss.noise))]
    moved = [predictor.decode(point, predictor.noise(noise)) for noise in grown]
    return np.asarray(np.abs(np.array(moved) - theta).argmax(axis=0))


def _noise_factor(predictor: Predictor, point: Vector, loss: Loss, counts: Vector) -> Matrix:
    """Return the columns of the factor that come from estimating the errors' covariance.

    A sample variance has the relative variance (κ - 1)/N, for errors of kurtosis κ.
    """
    theta, L = predictor.decode(point, loss.noise), np.linalg.cholesky(loss.noise)
    kurtosis, columns = np.maximum(kurtoses(loss.residuals, counts), _LEAST_KURTOSIS), []
    for i, j in zip(*np.tril_indices(len(L)), strict=True):
        change = np.outer(L[:, i], L[:, j])
        change = change * np.sqrt(kurtosis[i] - 1) if i == j else change + change.T
        moved = predictor.noise(loss.noise + _STEP * change / np.sqrt(counts[[i, j]].min()))
        columns.append((predictor.decode(point, moved) - theta) / _STEP)
    return np.array([column for column in columns if column.any()]).reshape(-1, len(theta)).T
