"""Starting values of the noise, chosen by the particle filter's likelihood."""

from itertools import product

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.families.hammerstein_wiener import curves
from core.families.hammerstein_wiener.layout import Layout, companion, stabilised
from core.forms.nonlinear.complete import complete
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.paths import draw_paths
from core.numerics.kalman.steady import lyapunov
from core.numerics.optimiser.scoring import Quadratic, maximise
from core.systems.linear import free_response

# The grids below only pick where EM begins, and were set by hand. `benchmarks/wiener_bias.py` and
# `benchmarks/blind_wiener.py` measure where it ends. So many particles rank points this far apart.
_PARTICLES = 200
# A z is forgotten once this share of its influence is left, or after so many rows: backward
# sampling costs in proportion.
_FORGOTTEN, _MOST_FADING = 1e-3, 40
# c(q) is a(q) with its roots scaled by one of these: 0 leaves the plant's resonance in the noise,
# and 1 makes it white. A blind model's z is never white, and may have zeros of the other sign.
_DRIVEN_SCALINGS, _BLIND_SCALINGS = (0.0, 0.6, 0.85, 1.0), (0.0, 0.6, -0.4)
# The shares of the simulation error that are put before the curve, which are at most so many
# times the variance of z, since a flat curve would put no limit on them.
_HIDDEN_SHARES, _MOST_HIDDEN = (0.2, 0.6, 0.9), 2
# The shares of a blind model's output variance that are put down to the sensor.
_SENSOR_SHARES = (0.03, 0.1, 0.3)
# The least variance of a first state, as a share of what one row of z leaves of it.
_LEAST_DOUBT = 0.1
# A step of stochastic EM draws so many paths, with so many `moves` in `draw_paths`. Its
# M-step has this tolerance and these iterations: more would only fit the draws.
_PATHS, _MOVES, _TOLERANCE, _ITERATIONS = 8, 2, 0.1, 2


def _spread(layout: Layout, theta: Vector) -> Vector:
    """Return the stationary variances that the process noise gives x and C x."""
    K, C = layout.noise_gains(theta)[0], layout.matrices(theta)[2]
    P = lyapunov(companion(stabilised(theta[layout.a])), K * theta[layout.q] @ K.T)
    return np.asarray(np.abs(np.r_[P.diagonal(), (C @ P @ C.T).diagonal()]))


def size(layout: Layout, theta: Vector) -> Vector:
    """Return the standard deviation that the noise gives each z, with the user's values."""
    theta = layout.parameters.impose(theta)
    return np.asarray(np.sqrt(_spread(layout, theta)[layout.n :] + theta[layout.q]))


def fading(layout: Layout, theta: Vector) -> int:
    """Return the rows after which a z has all but 0.1% of its say in the predictions of others."""
    (A, _, C, _), K = layout.matrices(theta), layout.noise_gains(theta)[0]
    root = np.sqrt(np.abs(theta[layout.q])) + 1e-300
    weights = free_response(A - K @ C, C / root[:, None], _MOST_FADING) @ (K * root)
    left = np.square(weights).sum(axis=(1, 2))[::-1].cumsum()
    return int(np.count_nonzero(~(left < _FORGOTTEN)))


def _shapes(layout: Layout, theta: Vector) -> list[Vector]:
    """Return numerators from that of the plant's own resonance to that of white noise."""
    lags, a = len(layout.c), theta[layout.a]
    scalings = _DRIVEN_SCALINGS if layout.m else _BLIND_SCALINGS
    return [(a * s ** np.arange(1, layout.n + 1))[:lags] for s in (scalings if lags else [0.0])]


def _best(
    layout: Layout, form: Nonlinear, theta: Vector, splits: list[Matrix]
) -> tuple[Vector, float]:
    """Try each shape with each pair of variances, of the noise in z and of that in y."""
    found, impose = [], layout.parameters.impose
    for c, (hidden, measured) in product(_shapes(layout, theta), splits):
        trial = theta.copy()
        trial[layout.c], trial[layout.r] = c, measured
        trial[layout.q] *= hidden[: layout.p] / (
            _spread(layout, trial)[layout.n :] + trial[layout.q]
        )
        # Even a state that the noise does not reach is known only about as well as one row of z.
        least = (trial[layout.q] / np.square(layout.matrices(trial)[2]).sum(axis=1)).min()
        least = np.r_[np.full(layout.n, _LEAST_DOUBT * least), np.zeros(layout.p)]
        trial[layout.doubts] = (_spread(layout, impose(trial)) + least)[: len(layout.doubts)]
        found.append((impose(trial), form.filter(impose(trial), 0, _PARTICLES).log_likelihood))
    return max(found, key=lambda pair: pair[1])


def split_errors(layout: Layout, form: Nonlinear, theta: Vector) -> Vector:
    """Return θ with the variance of its simulation errors shared between z and y."""
    z, errors = layout.hidden(theta, form.data), theta[layout.r]
    steep = np.array([np.mean(c.slope(theta, z[:, c.signal]) ** 2) for c in layout.outputs])
    hidden = errors / (steep + 1e-300)
    hidden = np.minimum(
        hidden if layout.p > 1 else hidden.min(), _MOST_HIDDEN * z.var(axis=0) + 1e-300
    )
    hidden = np.broadcast_to(hidden, errors.shape)
    splits = [np.array([share * hidden, (1 - share) * errors]) for share in _HIDDEN_SHARES]
    theta[layout.q] = 1.0
    return _best(layout, form, theta, splits)[0]


def blind(layout: Layout, form: Nonlinear, theta: Vector, hidden: Vector) -> tuple[Vector, float]:
    """Return θ and its likelihood, for those variances of z."""
    outputs = form.data.output_moments[1] ** 2
    hidden = np.broadcast_to(hidden, outputs.shape)
    splits = [np.array([hidden, share * outputs]) for share in _SENSOR_SHARES]
    return _best(layout, form, theta, splits)


def _paths(form: Nonlinear, theta: Vector, key: int) -> Array:
    if (run := form.filter(theta, key, _PARTICLES, history=True)).failed is not None:
        raise form.failure(run, theta)
    return draw_paths(form, theta, run, ~key, _PATHS, _MOVES)


def drawn(layout: Layout, form: Nonlinear, theta: Vector) -> Matrix:
    """Return one draw of z given the data."""
    return layout.hidden_along(theta, form.data, _paths(form, theta, 0)[:, :, 0])


def redraw_curves(layout: Layout, form: Nonlinear, theta: Vector, key: int) -> None:
    """Take a step of stochastic EM in place, in which flexible curves are laid afresh over z."""
    paths, mask = _paths(form, theta, key), curves.moving(layout)
    z = layout.hidden_along(theta, form.data, paths[:, :, 0])
    for curve in layout.outputs:
        mask[curve.entries] &= not curves.is_flexible(layout, curve)
    free = np.flatnonzero(mask)

    def evaluate(x: Vector) -> Quadratic:
        theta[free] = x
        return complete(form, theta, free, paths)

    if len(free):
        box = form.box(layout.parameters, free)
        theta[free] = maximise(evaluate, box, theta[free], _TOLERANCE, _ITERATIONS).x
    curves.fit_outputs(layout, theta, z, form.data.y, again=True)
