"""Whether a time series can start from its stationary law, and after what differencing."""

import math
from typing import TYPE_CHECKING

import numpy as np

from core.arrays import Mask, Vector
from core.data.records import Data
from core.data.stationarity import looks_stationary
from core.schema.methods import MethodSpec
from core.schema.models.base import (
    UNIT_ROOT,
)
from core.schema.theta import Parameters

if TYPE_CHECKING:
    from core.schema.models.polynomial import PolynomialSpec

# The exact filter of a time series costs this at most in a row, for each coefficient the square of
# the order: AR(158). Beyond it a fit would take minutes, and hold as many values.
_MOST_FILTER_WORK = 4e6


def may_be_stationary(model: "PolynomialSpec", data: Data, method: MethodSpec) -> bool:
    parameters = Parameters(model.declare(data), model.parameters)
    n, differenced = model.orders(0), differencing(model, parameters, method)
    moving = parameters.free[: n.na + n.nc + n.nd].sum() * method.estimates
    if moving * n.states**2 > _MOST_FILTER_WORK:
        return False
    delta = np.ones(1)
    for part in _autoregressions(model):
        if differenced[part].any():
            delta = np.convolve(delta, np.r_[1.0, parameters.given[part]])
        elif _rules_out_stationarity(parameters, part):
            return False
    records = [part.y[:, 0] for part in data.experiments if len(part) >= len(delta)]
    return looks_stationary(np.convolve(y, delta, "valid") for y in records)


def _autoregressions(model: "PolynomialSpec") -> tuple[slice, slice]:
    """The places of A and D in the θ of a time series."""
    n = model.orders(0)
    return slice(0, n.na), slice(n.na + n.nc, n.na + n.nc + n.nd)


def differencing(model: "PolynomialSpec", parameters: Parameters, method: MethodSpec) -> Mask:
    """Mark each of a time series' A and D that is wholly known and is not stationary."""
    marked = np.zeros(parameters.size, bool)
    for part in _autoregressions(model):
        estimated = parameters.free[part] & (method.estimates | parameters.inherited[part])
        marked[part] = not estimated.any() and _has_unit_root(parameters.given[part])
    return marked


def _has_unit_root(coefficients: Vector) -> bool:
    """Whether all are known, and their monic polynomial has a root on or past the unit circle."""
    if np.isnan(coefficients).any():
        return False
    return bool((np.abs(np.roots(np.r_[1.0, coefficients])) > UNIT_ROOT).any())


def _rules_out_stationarity(parameters: Parameters, part: slice) -> bool:
    """No coefficient of a stationary polynomial reaches the binomial one."""
    given, degree = parameters.given[part], part.stop - part.start
    least = np.where(np.isnan(given), np.clip(0, parameters.lower, parameters.upper)[part], given)
    limits = [float(math.comb(degree, lag + 1)) for lag in range(degree)]
    return bool((np.abs(least) >= limits).any()) or _has_unit_root(given)
