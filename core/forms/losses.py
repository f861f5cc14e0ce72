"""Losses of the prediction errors, in units of log-likelihood, as weighted least squares."""

import math

import numpy as np

from core.arrays import Matrix, Vector
from core.forms.predictor import Predictor
from core.numerics.compiled import kernel

# Huber's loss is 95% efficient for Gaussian errors at 1.345 standard deviations. The absolute
# loss is the same with a corner too small to matter, which keeps its weights finite.
CORNERS = {"quadratic": math.inf, "huber": 1.345, "absolute": 0.003}
_MAD = 0.6744897501960817


class Loss:
    """The loss with the errors' scale held as it is at one point.

    `noise` is the errors' covariance there, and `residuals` the errors in its units, zero where
    missing. `root_weights` turn the loss into a sum of squares that touches it from above.
    """

    def __init__(self, name: str, errors: Matrix, predictor: Predictor, floor: Vector) -> None:
        self.name, self._corner = name, CORNERS[name]
        rows, outputs = errors.shape
        sample = errors.T @ errors
        self.known = ~np.isnan(errors) if math.isnan(sample.trace()) else None
        self.root_weights: Matrix | None = None
        if outputs == 1 and self.known is None and name == "quadratic":
            self.diagonal, self.count = True, rows
            self.noise = predictor.noise(sample / rows + floor)
            self.whiten = self.noise**-0.5
            self.log_scale: float = 0.5 * rows * math.log(self.noise[0, 0])
            self.residuals = errors * self.whiten
            self.cost: float = 0.5 * float(sample[0, 0] / self.noise[0, 0])
            return
        counts = np.full(outputs, rows) if self.known is None else self.known.sum(axis=0)
        partial = self.known is not None and (self.known != self.known[:, :1]).any()
        self.diagonal = bool(partial or predictor.diagonal or name != "quadratic" or outputs == 1)
        self.count = int(counts.sum())
        self._counts, known = counts, self._zeroed(errors)
        sample = (sample if self.known is None else known.T @ known) / np.sqrt(
            np.outer(counts, counts)
        )
        if partial or predictor.diagonal:
            sample = np.diag(sample.diagonal())
        self.noise = predictor.noise(sample + np.diag(floor + 1e-12 * sample.diagonal()))
        if name == "quadratic":
            self.whiten = np.linalg.inv(np.linalg.cholesky(self.noise))
            self.residuals = known.dot(self.whiten.T)
            self.cost = 0.5 * float(np.vdot(self.residuals, self.residuals))
        else:
            scales = np.array([_robust_scale(column, name) for column in errors.T]) + np.sqrt(floor)
            self.whiten, self.residuals = np.diag(1 / scales), np.divide(known, scales, order="C")
            self.root_weights = _root_weights(self.residuals, self._corner)
            self.cost = self.of(errors)
        self.log_scale = -float(counts @ np.log(self.whiten.diagonal()))

    def of(self, errors: Matrix) -> float:
        """Return the loss of other errors on the same scale."""
        known = self._zeroed(errors)
        if self.name != "quadratic":
            return _huber(np.ascontiguousarray(known), self.whiten, self._corner)
        if errors.shape[1] == 1:
            return 0.5 * float(known[:, 0] @ known[:, 0] / self.noise[0, 0])
        residuals = known @ self.whiten.T
        return 0.5 * float(np.vdot(residuals, residuals))

    @property
    def value(self) -> float:
        """The loss with the price of its scale: comparable between points."""
        return self.cost + self.log_scale

    def log_likelihood(self, errors: Matrix) -> float:
        """Return the Gaussian log-likelihood of the errors at this loss's own point."""
        constant = 0.5 * self.count * math.log(2 * math.pi)
        if self.name == "quadratic":
            return float(-self.value - constant)
        whiten = np.linalg.inv(np.linalg.cholesky(self.noise))
        known = self._zeroed(errors)
        squares = np.vdot(whiten.T @ whiten, known.T @ known)
        return float(self._counts @ np.log(whiten.diagonal()) - 0.5 * squares - constant)

    def influence(self) -> tuple[Matrix, Vector]:
        """Return ψ, the loss's slope at each residual, and each output's mean of its derivative."""
        r = self.residuals
        if self.name == "quadratic":
            return r, np.ones(r.shape[1])
        sizes = np.abs(r if self.known is None else np.where(self.known, r, np.nan))
        if self.name == "huber":
            return r.clip(-self._corner, self._corner), (sizes < self._corner).sum(0) / self._counts
        # The sign's derivative has mean 2 f(0), estimated on Hall and Sheather's bandwidth.
        share = np.minimum(1.94 * self._counts ** (-1 / 3), 0.9)
        widths = [np.nanquantile(column, q) for column, q in zip(sizes.T, share, strict=True)]
        return np.sign(r), share / np.maximum(widths, self._corner)

    def _zeroed(self, errors: Matrix) -> Matrix:
        return errors if self.known is None else np.where(self.known, errors, 0.0)


@kernel
def _huber(errors: Matrix, whiten: Matrix, corner: float) -> float:
    total = 0.0
    for i in range(errors.shape[1]):
        for t in range(len(errors)):
            size = abs(errors[t, i] * whiten[i, i])
            inner = corner if size > corner else size
            total += inner * (size - 0.5 * inner)
    return total / min(corner, 1.0)


@kernel
def _root_weights(residuals: Matrix, corner: float) -> Matrix:
    flat, roots = residuals.ravel(), np.empty(residuals.size)
    for t in range(len(flat)):
        size = abs(flat[t])
        roots[t] = np.sqrt(max(corner, 1.0) / (size if size > corner else corner))
    return roots.reshape(residuals.shape)


def _robust_scale(errors: Vector, name: str) -> float:
    sizes = np.abs(errors)
    if math.isnan(mean := sizes.mean()):
        mean = (sizes := sizes[~np.isnan(sizes)]).mean()
    if name == "absolute" or not len(sizes):
        return float(mean)
    # Selecting one place is vectorised, and np.median's selection of two is not.
    sizes.partition(half := len(sizes) // 2)
    median = sizes[half] if len(sizes) % 2 else (sizes[half] + sizes[:half].max()) / 2
    # A coarse sensor can make most errors zero, and so their median.
    return float(max(median / _MAD, 1e-3 * mean))
