"""A polynomial model as the samplers see it."""

import math
from typing import Any

import numpy as np

from core.arrays import Vector
from core.data.records import Data
from core.errors import EstimationError, JobError
from core.families.polynomial import density as d
from core.families.polynomial import kernels as k
from core.families.polynomial import series_density
from core.families.polynomial.stationary import StationaryStart
from core.families.polynomial.structure import Record, Structure
from core.forms.bayesian import Bayesian, Likelihood, SampledParameters, weak_normal, weak_variance
from core.forms.density import Density
from core.language.distributions import Prior
from core.schema.theta import Parameters

_NOISES = {
    "gaussian": d.GAUSSIAN,
    "student_t": d.STUDENT_T,
    "laplace": d.LAPLACE,
    "uniform": d.UNIFORM,
}


class PolynomialBayesian(Bayesian):
    def __init__(
        self,
        structure: Structure,
        parameters: Parameters,
        data: Data,
        records: list[Record],
        noise: str,
        start: StationaryStart | None,
    ) -> None:
        super().__init__(parameters)
        self._start = start
        self._s, self._data, self._records, self._noise = structure, data, records, _NOISES[noise]
        n = structure.orders
        self._spreading = data.observations < data.rows and n.na + n.nc + n.nd > 0
        # An integrator that the user has fixed lies on the unit circle itself.
        self._radius = 1.0 if parameters.free[: structure.coefficients].all() else 1 + 1e-6

    def assumptions(self, sampled: SampledParameters) -> list[str]:
        n = self._s.orders
        degrees = {"F": sum(n.nf), "C": n.nc}
        for name, part in (("A", self._s.a), ("D", self._s.d)):
            degrees[name] = int(self.parameters.free[part].sum()) if self._start else 0
        names = " and ".join(name for name, degree in degrees.items() if degree)
        return [f"The prior keeps the roots of {names} inside the unit circle."] if names else []

    def admits(self, theta: Vector) -> bool:
        stable = k.is_stable(theta, self._s.layout, False, self._radius, np.empty(len(theta)))
        return stable and (self._start is None or self._start.exists(theta))

    def preferred(self, theta: Vector) -> tuple[str, ...]:
        if self._noise == d.UNIFORM:
            return ("metropolis",)
        return (
            ("nuts",) if self._spreading and self._noise != d.GAUSSIAN else ("metropolis", "nuts")
        )

    def default_priors(self, sampled: SampledParameters) -> list[Prior | None]:
        s, data, theta = self._s, self._data, sampled.theta
        (u_mean, u_scale), (y_mean, y_scale) = data.input_moments, data.output_moments
        centres, scales = np.zeros(len(theta)), np.ones(len(theta))
        if s.offset == k.ABSENT:
            u_scale, y_scale = np.hypot(u_mean, u_scale), np.hypot(y_mean, y_scale)
        else:
            levels = slice(s.offset, s.offset + 1 + len(u_mean))
            centres[levels], scales[levels] = [*y_mean, *u_mean], [*y_scale, *u_scale]
        for part in (s.a, *s.f, s.c, s.d):
            # No coefficient of a stable polynomial exceeds the binomial one.
            degree = part.stop - part.start
            scales[part] = [min(math.comb(degree, lag + 1), 1000) for lag in range(degree)]
        for b, scale in zip(s.b, u_scale, strict=True):
            scales[b] = y_scale[0] / scale
        scales[s.x0] = y_scale[0]
        priors: list[Prior | None] = list(map(weak_normal, centres, scales, theta))
        priors[s.variance] = weak_variance(y_scale[0], theta[s.variance])
        if self._noise == d.STUDENT_T:
            priors[s.variance + 1] = Prior("gamma", (2.0, 0.1))
        return priors

    def exact(self, theta: Vector) -> Likelihood:
        return self._likelihood(theta, self._noise, bridged=self._noise == d.GAUSSIAN)

    def differentiable(self, theta: Vector) -> Likelihood | None:
        return None if self._noise == d.UNIFORM else self._likelihood(theta, self._noise)

    def surrogate(self, theta: Vector, index: int) -> Likelihood | None:
        if self._noise == d.LAPLACE and index == 0:
            return self._likelihood(theta, d.GAUSSIAN)
        # At the truth Σ |e/h|^p is near N/p, so a power well above N leaves every error within h.
        if self._noise == d.UNIFORM and (power := 2 * 4.0**index) < 2000 * self._data.rows:
            return self._likelihood(theta, d.SOFT, power=power)
        return None

    def impossible(self, point: Vector) -> JobError:
        if self._noise != d.UNIFORM:
            return super().impossible(point)
        sizes = []
        for i, record in enumerate(self._records):
            work = np.empty((k.PER_INPUT + 2 * len(record.u), len(record.y)))
            k.prediction_errors(point, self._s.layout, False, i, record.u, record.y, work)
            sizes.append(np.abs(work[k.E]))
        size = np.where(np.isnan(self._data.y[:, 0]), 0.0, np.concatenate(sizes))
        row = int(size.argmax())
        return EstimationError(
            "model.noise",
            "No parameter values were found that keep every error within the limit of the uniform "
            f"noise, ±{math.sqrt(3 * point[self._s.variance]):.4g}. The largest, {size[row]:.4g}, "
            f"is in {self._data.row_name(row)}.",
            "Mark that value as missing, raise or free noise_variance, or use student_t noise.",
        )

    def _series(self, start: StationaryStart) -> Likelihood:
        s, data, size = self._s, self._data, self.parameters.size
        moving = np.flatnonzero(self.parameters.free[: s.coefficients])
        level = s.offset != k.ABSENT and not start.hides_level
        entries = np.append(moving, [s.offset] * level).astype(np.int64)
        recipes = s.recipes[np.append(moving, [s.coefficients] * level).astype(np.int64)]
        settings = [self._radius, len(self._records), data.observations - start.count]
        settings += [s.variance, len(moving), start.log_scale]
        arrays: list[Any] = [s.layout, np.array(settings), start.differenced, entries, recipes]
        arrays += [np.array([level]), np.empty(size)]
        for record in self._records:
            arrays += [record.u, record.y, record.gaps, np.empty((k.PER_INPUT, len(record.y)))]
        cost = 1000 * len(self._records) + data.rows * (10 + 2 * s.coefficients)
        return Likelihood(Density(series_density.log_likelihood, size, arrays), cost, smooth=True)

    def _likelihood(
        self, theta: Vector, noise: int, bridged: bool = False, power: float = 0.0
    ) -> Likelihood:
        if self._start is not None:
            return self._series(self._start)
        s, data, size = self._s, self._data, self.parameters.size
        treatment = (d.BRIDGED if bridged else d.HIDDEN) if self._spreading else d.DROPPED
        count = data.rows if treatment == d.HIDDEN else data.observations
        settings = [
            noise,
            power,
            treatment,
            self._radius,
            len(self._records),
            count,
            s.variance,
            size,
        ]
        arrays: list[Any] = [s.layout, np.array(settings), np.empty(size)]
        guesses = [np.empty(0)]
        for record in self._records:
            rows = len(record.y)
            missing = record.gaps
            work = np.empty((k.PER_INPUT + 2 * len(record.u), rows))
            arrays += [record.u, record.y.copy(), missing, np.flatnonzero(missing)]
            arrays += [work, np.empty((4, rows))]
            if treatment == d.HIDDEN:
                guesses.append(record.y[missing])
        hidden = np.concatenate(guesses)
        per_row = 4 + 0.3 * s.coefficients + (treatment == d.BRIDGED) * (10 + s.orders.states**2)
        return Likelihood(
            Density(d.log_likelihood, size + len(hidden), arrays),
            cost=100 * len(self._records) + data.rows * per_row,
            smooth=noise != d.UNIFORM and treatment != d.BRIDGED,
            hidden=hidden,
            spread=np.full(len(hidden), math.sqrt(theta[s.variance])),
        )
