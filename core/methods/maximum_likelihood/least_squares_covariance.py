"""The asymptotic covariance of a prediction-error estimate."""

from typing import NamedTuple

import numpy as np

from core.arrays import Array, Mask, Matrix, Vector
from core.forms.losses import Loss
from core.forms.predictor import Predictor
from core.methods.maximum_likelihood.least_squares import scatter, whitened
from core.numerics.compiled import kernel
from core.numerics.information import invert_information
from core.numerics.signals import autoregression


class Spread(NamedTuple):
    """`core.numerics.information.Inverse` for θ, and the number of identifiable coordinates."""

    factor: Matrix
    blind: Matrix
    undetermined: Mask
    rank: int


def spread(predictor: Predictor, point: Vector, loss: Loss) -> Spread:
    """Return H⁻¹ M H⁻¹, for H = Σ E[ψ'] J'J and M the covariance of Σ J'ψ.

    M is H for a quadratic loss of white errors. Otherwise it comes from a vector autoregression of
    ψ, which covers correlation in time, as in a simulation, and between outputs.
    """
    chart = predictor.chart(point)
    influence, curvature = loss.influence()
    plain = loss.name == "quadratic" and not predictor.coloured
    plain = plain and (not loss.diagonal or len(curvature) == 1)
    gram, middle = np.zeros((2, chart.size, chart.size))
    if not plain:
        lags, root = _colour(influence, loss, predictor.coloured)
        past, row = np.zeros((chart.size, len(lags), len(root))), 0
    for rows, columns, values in whitened(chart, loss):
        if not len(columns):
            continue
        J = (values if plain else values * np.sqrt(curvature)).reshape(len(columns), -1)
        scatter(gram, J @ J.T, columns)
        if not plain:
            values, history = np.ascontiguousarray(values), past[columns] * (rows.start == row)
            _recolour(values, lags, history)
            past[columns], row = history, rows.stop
            J = np.dot(values.reshape(-1, len(root)), root).reshape(len(columns), -1)
            scatter(middle, J @ J.T, columns)
    nuisance = predictor.nuisance[chart.entries]
    if chart.basis is not None:
        nuisance = np.count_nonzero(chart.basis[~nuisance], axis=0) == 0
    factor, blind, _ = invert_information(gram, nuisance)
    rank = factor.shape[1]
    if not plain:
        values, vectors = np.linalg.eigh(factor.T @ middle @ factor)
        factor = factor @ vectors * np.sqrt(np.maximum(values, 0))
    # Residuals are smaller than the errors by what the fit has absorbed.
    factor *= np.sqrt(loss.count / max(loss.count - rank, 1))
    moves = np.zeros((len(point), rank + blind.shape[1]))
    local = np.hstack([factor, blind])
    moves[chart.entries] = local if chart.basis is None else chart.basis @ local
    moves = _in_theta(predictor, point, loss.noise, moves)
    factor, blind = np.hstack([moves[:, :rank], _noise(predictor, point, loss)]), moves[:, rank:]
    scale = np.linalg.norm(factor, axis=1)
    return Spread(factor, blind, np.linalg.norm(blind, axis=1) > 1e-7 * scale, rank)


def _in_theta(predictor: Predictor, point: Vector, noise: Matrix, moves: Matrix) -> Matrix:
    theta = predictor.decode(point, noise)
    if predictor.encode(theta) is theta:
        return moves
    changes = [predictor.decode(point + 1e-4 * move, noise) - theta for move in moves.T]
    return 1e4 * np.array(changes).reshape(-1, len(theta)).T


def _noise(predictor: Predictor, point: Vector, loss: Loss) -> Matrix:
    """Return the columns of the factor that come from estimating the errors' covariance."""
    theta, L = predictor.decode(point, loss.noise), np.linalg.cholesky(loss.noise)
    rows, columns = loss.count / len(L), []
    squares = np.square(loss.residuals)
    # The variance of a sample variance follows the fourth moment, and is 2/N only for a Gaussian.
    kurtosis = rows * np.square(squares).sum(axis=0) / np.maximum(squares.sum(axis=0) ** 2, 1e-300)
    for i, j in zip(*np.tril_indices(len(L)), strict=True):
        change = np.outer(L[:, i], L[:, j])
        change = change * np.sqrt(max(kurtosis[i] - 1, 0.1)) if i == j else change + change.T
        moved = predictor.noise(loss.noise + 1e-4 * change / np.sqrt(rows))
        columns.append(1e4 * (predictor.decode(point, moved) - theta))
    return np.array([column for column in columns if column.any()]).reshape(-1, len(theta)).T


def _colour(influence: Matrix, loss: Loss, in_time: bool) -> tuple[Array, Matrix]:
    """Return the autoregression of ψ in reversed time, and a root of its innovation covariance.

    The transpose of that model is causal, and is a spectral factor of the covariance of ψ.
    """
    rows, outputs = influence.shape
    most = min(int(4 * rows**0.25) + 2, rows // (5 * outputs)) if in_time else 0
    lags, noise = autoregression(np.ascontiguousarray(influence[::-1].T), most)
    values, vectors = np.linalg.eigh(noise * influence.size / loss.count)
    return lags, vectors * np.sqrt(np.maximum(values, 0))


@kernel
def _recolour(values: Array, lags: Array, history: Array) -> None:
    """x[t] += Σ lags[k]' x[t - 1 - k] for each column x of a block; `history` is newest first."""
    order, rows, outputs = len(lags), values.shape[1], values.shape[2]
    for column in range(len(values)):
        x, past = values[column], history[column]
        for t in range(rows):
            for k in range(order):
                for i in range(outputs):
                    earlier = x[t - 1 - k, i] if k < t else past[k - t, i]
                    for j in range(outputs):
                        x[t, j] += lags[k, i, j] * earlier
        for k in range(order - 1, -1, -1):
            for i in range(outputs):
                past[k, i] = x[rows - 1 - k, i] if k < rows else past[k - rows, i]
