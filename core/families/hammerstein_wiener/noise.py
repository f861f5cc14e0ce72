"""Starting values of the noise, chosen by the particle filter's likelihood."""

from itertools import product

import numpy as np

from core.arrays import Matrix, Vector
from core.families.hammerstein_wiener.layout import Layout, companion, stabilised
from core.forms.linear_gaussian.steady import lyapunov
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.paths import draw_paths

_PARTICLES = 200


def _variance(a: Vector, c: Vector) -> float:
    """Return the variance of c(q)/a(q) w, for w of unit variance and c after its leading 1."""
    a = np.r_[stabilised(a), 0.0]
    kick = np.r_[1.0, c, np.zeros(len(a) - 1 - len(c))]
    return float(lyapunov(companion(a), np.outer(kick, kick))[0, 0])


def _shapes(layout: Layout, theta: Vector) -> list[Vector]:
    """Return numerators from that of the plant's own resonance to that of white noise."""
    lags, a = len(layout.c), theta[layout.a]
    pulls = (0.0, 0.6, 0.85, 1.0) if layout.m else (0.0, 0.6, -0.4)
    return [(a * pull ** np.arange(1, layout.n + 1))[:lags] for pull in pulls[: 4 if lags else 1]]


def _best(
    layout: Layout, form: Nonlinear, theta: Vector, splits: list[Matrix]
) -> tuple[Vector, float]:
    """Try each shape with each pair of variances, of the noise in z and of that in y."""
    found = []
    for c, (hidden, measured) in product(_shapes(layout, theta), splits):
        trial = theta.copy()
        trial[layout.c] = c[:, None, None] * np.eye(layout.p)
        trial[layout.q] = hidden[: layout.p] / _variance(theta[layout.a], c)
        trial[layout.r] = measured
        trial = layout.parameters.impose(trial)
        found.append((trial, form.filter(trial, 0, _PARTICLES).log_likelihood))
    return max(found, key=lambda pair: pair[1])


def split_errors(layout: Layout, form: Nonlinear, theta: Vector) -> Vector:
    """Return θ with the variance of its simulation errors shared between z and y."""
    z, errors = layout.hidden(theta, form.data), theta[layout.r]
    steep = np.array([np.mean(c.slope(theta, z[:, c.signal]) ** 2) for c in layout.outputs])
    hidden = errors / (steep + 1e-300)
    hidden = np.minimum(hidden if layout.p > 1 else hidden.min(), 2 * z.var(axis=0) + 1e-300)
    hidden = np.broadcast_to(hidden, errors.shape)
    splits = [np.array([share * hidden, (1 - share) * errors]) for share in (0.2, 0.6, 0.9)]
    return _best(layout, form, theta, splits)[0]


def blind(layout: Layout, form: Nonlinear, theta: Vector) -> tuple[Vector, float]:
    """Return θ and its likelihood, where `process_variance` holds the variance of z itself."""
    outputs = form.data.output_moments[1] ** 2
    hidden = np.broadcast_to(theta[layout.q], outputs.shape)
    splits = [np.array([hidden, share * outputs]) for share in (0.03, 0.1, 0.3)]
    return _best(layout, form, theta, splits)


def drawn(layout: Layout, form: Nonlinear, theta: Vector, key: int = 0) -> Matrix | None:
    """Return one draw of z given the data, or None if the filter fails."""
    if (run := form.filter(theta, key, _PARTICLES, history=True)).failed is not None:
        return None
    return layout.hidden_along(theta, form.data, draw_paths(form, theta, run, ~key, 1, 2)[:, :, 0])
