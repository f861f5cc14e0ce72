"""The predictor form of a model in continuous time. Its points are θ."""

from typing import TYPE_CHECKING

import numpy as np

from core.arrays import Mask, Matrix, Vector
from core.families.continuous.noise import DRIFT, SHARE, TIME, VARIANCE
from core.families.continuous.records import Records
from core.families.polynomial.inflation import Inflation
from core.forms.predictor import Block, Chart, Predictor

if TYPE_CHECKING:
    from core.families.continuous.family import Continuous


class ContinuousPredictor(Predictor):
    """The entries of θ that are `moving` are fitted. With `simulation` the noise counts as white,
    and its variance is left to the next predictor."""

    coloured = diagonal = True

    def __init__(
        self, family: "Continuous", records: Records, moving: Mask, simulation: bool = False
    ) -> None:
        self._family, self._records, self._simulation = family, records, simulation
        p, noises = family.parameters, family.kernel_model.noises
        self._variances = at = noises[:, VARIANCE]
        self._moving = moving.copy()
        self._moving[at] = False
        self.lower, self.upper = family.search_limits
        self.nuisance, self.free_basis = p.nuisance, family.free_basis
        self.noise_order = int((records.model.noises[:, [SHARE, TIME, DRIFT]] >= 0).sum(1).max())
        self.conditioned = family.data.observations - int(records.counts.sum())
        self.likelihood_scale = family.data.observations / max(int(records.counts.sum()), 1)
        self._least, self._most = np.where(p.free[at], [p.lower[at], p.upper[at]], p.given[at])
        if simulation:
            self._least, self._most = np.zeros(len(at)), np.full(len(at), np.inf)
        self._plain = [
            Inflation(max(count, 1), least, most)
            for count, least, most in zip(records.counts, self._least, self._most, strict=True)
        ]
        self._unpredicted = None if records.predicted.all() else ~records.predicted
        self._last: tuple[Vector, Matrix, list[Inflation]] | None = None

    def _evaluated(self, point: Vector) -> tuple[Matrix, list[Inflation]]:
        if self._last is None or self._last[0] is not point:
            (white, log_scales), inflations = self._records.innovations(point), self._plain
            if self.noise_order:
                parts = zip(inflations, white, log_scales, strict=True)
                inflations = [one.at(float(e @ e), scale) for one, e, scale in parts]
            self._last = point, white, inflations
        return self._last[1:]

    def errors(self, point: Vector) -> Matrix | None:
        if not self._family.admits(point):
            return None
        white, inflations = self._evaluated(point)
        if not np.isfinite(np.vdot(white, white)):
            return None
        errors = white * np.sqrt([[one.factor] for one in inflations])
        if self._unpredicted is not None:
            errors[self._unpredicted] = np.nan
        return np.ascontiguousarray(errors.T)

    def chart(self, point: Vector) -> Chart:
        entries = np.flatnonzero(self._family.identified(point, self._moving))
        J, by_scale = self._records.slopes(point, entries)
        if self.noise_order:
            for i, (white, one) in enumerate(zip(*self._evaluated(point), strict=True)):
                shares = 0.5 * one.log_slopes(2 * J[:, i] @ white, by_scale[:, i])
                for column, share in zip(J[:, i], shares.tolist(), strict=True):
                    if share:
                        column += share * white
                J[:, i] *= np.sqrt(one.factor)
        values = np.ascontiguousarray(J.transpose(0, 2, 1))
        return Chart(entries, None, [Block(slice(0, J.shape[2]), np.arange(len(J)), values)])

    def regular(self, point: Vector, noise: Matrix) -> Vector:
        return self._family.regular(point, self._records, self._moving, noise.diagonal())

    def noise(self, sample: Matrix) -> Matrix:
        if len(sample) == 1:
            return np.array([[min(max(sample[0, 0], self._least[0]), self._most[0])]])
        return np.diag(sample.diagonal().clip(self._least, self._most))

    def decode(self, point: Vector, noise: Matrix) -> Vector:
        theta, free = point.copy(), self._family.parameters.free
        inflations = self._evaluated(point)[1] if self.noise_order else self._plain
        for i, (at, inflation) in enumerate(zip(self._variances, inflations, strict=True)):
            if free[at] and not self._simulation:
                theta[at] = inflation.variance(noise[i, i])
        return theta

    def canonical(self, point: Vector) -> Vector:
        return self._family.with_drifting_levels(point)

    def constraints(self, point: Vector) -> tuple[Matrix, Vector]:
        return self._family.order_normals, -(self._family.order_normals @ point)

    def repair(self, point: Vector) -> Vector:
        return self._family.ordered(point)
