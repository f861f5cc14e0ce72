"""The log-likelihood of a graph model at one θ, with its Monte Carlo error."""

import numpy as np

from core.arrays import Vector
from core.forms.nonlinear.form import Nonlinear
from core.numerics.random import split

_FILTERS = 10


def log_likelihood(form: Nonlinear, theta: Vector, key: int) -> tuple[float, float | None]:
    """Return the log of the mean likelihood of independent filters, and its jackknife error."""
    count = max(200, min(10_000, 4_000_000 // form.work))
    runs = (form.filter(theta, split(key, i), count) for i in range(_FILTERS))
    values = np.array([run.log_likelihood for run in runs])
    left_out = [np.logaddexp.reduce(np.delete(values, i)) for i in range(len(values))]
    value = float(np.logaddexp.reduce(values) - np.log(len(values)))
    return value, float(np.std(left_out) * np.sqrt(len(values) - 1))
