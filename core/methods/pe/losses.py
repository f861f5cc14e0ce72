"""Losses of the prediction errors, in units of log-likelihood, as weighted least squares."""

import math

import numpy as np

from core.arrays import Matrix, Vector
from core.forms.predictor import Predictor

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
        known = self._zeroed(errors)
        sample = known.T @ known / np.sqrt(np.outer(counts, counts))
        if partial or predictor.diagonal:
            sample = np.diag(sample.diagonal())
        self.noise = predictor.noise(sample + np.diag(floor + 1e-12 * sample.diagonal()))
        if name == "quadratic":
            self.whiten = np.linalg.inv(np.linalg.cholesky(self.noise))
        else:
            self.whiten = np.diag(1 / _robust_scale(np.abs(errors), name, floor))
        self.log_scale = -float(counts @ np.log(self.whiten.diagonal()))
        self.residuals = known @ self.whiten.T
        self.cost = self._total(self.residuals)
        if name != "quadratic":
            size = np.maximum(np.abs(self.residuals), self._corner)
            self.root_weights = np.sqrt(max(self._corner, 1.0) / size)
        self._counts = counts

    def of(self, errors: Matrix) -> float:
        """Return the loss of other errors on the same scale."""
        if self.known is None and self.name == "quadratic" and errors.shape[1] == 1:
            return 0.5 * float(errors[:, 0] @ errors[:, 0] / self.noise[0, 0])
        return self._total(self._zeroed(errors) @ self.whiten.T)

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
        squares = np.square(self._zeroed(errors) @ whiten.T).sum()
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

    def _total(self, residuals: Matrix) -> float:
        if self.name == "quadratic":
            return 0.5 * float(np.vdot(residuals, residuals))
        size = np.abs(residuals)
        inner = np.minimum(size, self._corner)
        return float(np.vdot(inner, size - 0.5 * inner)) / min(self._corner, 1.0)


def _robust_scale(sizes: Matrix, name: str, floor: Vector) -> Vector:
    mean = np.nanmean(sizes, axis=0)
    # A coarse sensor can make most errors zero, and so their median.
    scale = mean if name == "absolute" else np.maximum(np.nanmedian(sizes, 0) / _MAD, 1e-3 * mean)
    return np.asarray(scale + np.sqrt(floor))
