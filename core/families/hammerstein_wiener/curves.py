"""Curves through pairs of points, and the scale of z that a sensor's curve calls for.

Each function changes θ in place, and leaves alone what the user has given.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from core.arrays import Mask, Matrix, Vector
from core.families.hammerstein_wiener.layout import Layout, Static
from core.numerics.optimiser.scoring import Box, Quadratic, maximise
from core.schema.models.nonlinearities import (
    Breakpoints,
    Expression,
    GaussianProcess,
    Linear,
    PiecewiseLinear,
    Polynomial,
)

FLEXIBLE = Polynomial | PiecewiseLinear | GaussianProcess
_POINTS = 2000
_LEVELS = np.array([0.01, 0.05, 0.15, 0.3, 0.45, 0.55, 0.7, 0.85, 0.95, 0.99])
# The sines vanish at the ends of their interval, so it reaches this far beyond the data.
_MARGIN = 1.5


def concentrated(errors: Vector, slopes: Matrix, floor: float = 1e-300) -> Quadratic:
    """Return the log-likelihood of errors of unknown variance, given the model's slopes."""
    variance = float(errors @ errors) / len(errors) + floor
    value = -0.5 * len(errors) * np.log(variance)
    return Quadratic(value, errors @ slopes / variance, slopes.T @ slopes / variance)


def _pairs(x: Vector, y: Vector) -> tuple[Vector, Vector]:
    known = np.flatnonzero(~np.isnan(y))
    known = known[:: len(known) // _POINTS + 1]
    return x[known], y[known]


def _line(x: Vector, y: Vector) -> tuple[float, float, float]:
    """Return the squared error, the slope and the intercept of the best line."""
    dx, dy = x - x.mean(), y - y.mean()
    slope = float(dx @ dy / (dx @ dx + 1e-300))
    error = float(dy @ dy - slope * (dx @ dy))
    return error if np.isfinite(error) else np.inf, slope, float(y.mean() - slope * x.mean())


def _breakpoints(
    kind: Breakpoints, x: Vector, y: Vector, unit: bool = False
) -> tuple[Vector, float, float]:
    """Return the breakpoints with which y is most nearly a multiple of the curve, that multiple,
    and what is added. With `unit`, y is to be nearly the curve itself."""
    ends = np.array(list(combinations(np.quantile(x, _LEVELS), 2)))
    inside = np.clip(x, ends[:, :1], ends[:, 1:])
    shapes = inside if kind.type == "saturation" else x - inside
    centred = shapes - shapes.mean(axis=1, keepdims=True)
    best = np.argmax((centred @ y) ** 2 / (np.square(centred).sum(axis=1) + 1e-300))
    best = np.argmin((shapes - y).var(axis=1)) if unit else best
    return ends[best], *_line(shapes[best], y)[1:]


def is_flexible(layout: Layout, curve: Static) -> bool:
    """Whether a curve can follow any change of scale or level of its argument."""
    if not isinstance(curve.kind, FLEXIBLE) or isinstance(getattr(curve.kind, "knots", 0), list):
        return False
    parameters, knots = layout.parameters, curve.places("knots")
    shape = np.concatenate([curve.places(name) for name in ("coefficients", "values", "weights")])
    stated = ~layout.open[knots] & ~parameters.inherited[knots]
    return bool(parameters.free[shape].all() and not stated.any())


def offset_is_free(layout: Layout, curve: Static) -> bool:
    """A flexible curve has a constant of its own, and a saturation reads in the units of z."""
    saturations = [c for c in layout.sensors(curve.signal) if c.kind.type == "saturation"]
    return not isinstance(curve.kind, FLEXIBLE) and curve not in saturations[:1]


def moving(layout: Layout) -> Mask:
    """Return the entries that a search for starting values may change."""
    mask = layout.open & layout.parameters.free
    mask[layout.input_level] = False
    for curve in layout.outputs:
        mask[curve.offset] &= offset_is_free(layout, curve)
    return mask


def _spread_out(layout: Layout, curve: Static, theta: Vector, x: Vector) -> None:
    """Lay the axis or the knots over x, and give an expression its first guess."""
    low, high = x.min(), x.max()
    if isinstance(curve.kind, GaussianProcess):
        centre, scale = (low + high) / 2, _MARGIN * (high - low) / 2
    else:
        centre, scale = x.mean(), x.std()
    theta[curve.places("centre")], theta[curve.places("scale")] = centre, scale or 1.0
    if count := len(knots := curve.places("knots")):
        # Between even spacing and even counts, so that no piece is without data or too long.
        levels, distinct = (
            np.linspace(0, 1, count),
            np.unique(x) if high > low else low + np.r_[0, 1],
        )
        even = np.interp(levels, [0, 1], np.quantile(distinct, [0.002, 0.998]))
        few = len(distinct) <= 4 * count
        theta[knots] = np.quantile(distinct, levels) * (0.2 + 0.8 * few) + even * 0.8 * (not few)
    if isinstance(curve.kind, Expression):
        theta[curve.own] = list(curve.kind.parameters.values())
    theta[:] = layout.parameters.impose(theta)


def regress(layout: Layout, curve: Static, theta: Vector, x: Vector, y: Vector) -> float:
    """Fit the curve's moving entries by least squares, and return the log-likelihood."""
    mask, parameters = moving(layout), layout.parameters
    entries = curve.entries[mask[curve.entries]]

    def evaluate(values: Vector) -> Quadratic:
        theta[entries] = values
        _, fitted, slopes = curve.linearised(theta, x, mask)
        return concentrated(y - fitted, slopes)

    if not len(entries):
        return evaluate(theta[entries]).value
    box = Box(parameters.lower[entries], parameters.upper[entries], np.zeros(len(entries), bool))
    climb = maximise(
        evaluate, box, theta[entries], 1.0, 1 if curve.kind.type != "expression" else 8
    )
    theta[entries] = climb.x
    return float(np.nan_to_num(climb.model.value, nan=-np.inf))


def _smooth(layout: Layout, curve: Static, theta: Vector, x: Vector, y: Vector) -> None:
    """Give a Gaussian process the amplitude and length of the greatest marginal likelihood, and
    the weights of its posterior mean."""
    weights, (amplitude, length) = (
        curve.places("weights"),
        map(curve.places, ("amplitude", "length")),
    )
    mask, best = np.isin(np.arange(len(theta)), weights), (-np.inf, theta.copy())
    theta[curve.offset], theta[weights], theta[amplitude] = y.mean(), 0.0, 1.0
    theta[:] = layout.parameters.impose(theta)
    ratios = np.geomspace(0.3, 3e3, 40) / theta[amplitude]
    for size in np.ptp(x) * np.geomspace(0.05, 1.5, 10):
        theta[length] = np.where(layout.open[length], size, theta[length])
        _, fitted, basis = curve.linearised(theta, x, mask)
        target = y - fitted + basis @ theta[weights]
        values, vectors = np.linalg.eigh(basis.T @ basis)
        reach, gains = target @ basis @ vectors, ratios[:, None] ** 2 * values.clip(0)
        shrunk = ratios[:, None] ** 2 * reach / (1 + gains)
        variances = (target @ target - shrunk @ reach).clip(1e-12 * target @ target) / len(y)
        evidence = -len(y) * np.log(variances) - np.log1p(gains).sum(axis=1)
        if evidence[i := evidence.argmax()] > best[0]:
            factor = ratios[i] * np.sqrt(variances[i]) if layout.open[amplitude] else 1.0
            best = evidence[i], theta.copy()
            best[1][amplitude] *= factor
            best[1][weights] = vectors @ shrunk[i] / factor
    theta[:] = layout.parameters.impose(best[1])


def fit(layout: Layout, curve: Static, theta: Vector, x: Vector, y: Vector) -> None:
    """Lay a curve through the points (x, y)."""
    _spread_out(layout, curve, theta, x)
    x, y = _pairs(x, y)
    if not len(x):
        return
    if isinstance(curve.kind, GaussianProcess):
        _smooth(layout, curve, theta, x, y)
    elif isinstance(curve.kind, Breakpoints):
        theta[curve.own] = _breakpoints(curve.kind, x, y, curve in layout.outputs)[0]
        theta[curve.offset] = 0.0
        theta[:] = layout.parameters.impose(theta)
        theta[curve.offset[moving(layout)[curve.offset]]] = np.mean(y - curve(theta, x))
    else:
        regress(layout, curve, theta, x, y)


def fit_input(
    layout: Layout, curve: Static, theta: Vector, u: Vector, shape: Vector | None
) -> None:
    """Make an input's curve follow `shape` up to scale and level, or else be about straight."""
    if isinstance(curve.kind, Expression):
        _spread_out(layout, curve, theta, u)
        if shape is not None and (line := _line(shape, curve(theta, u)))[0] < np.inf:
            regress(layout, curve, theta, *_pairs(u, line[1] * shape + line[2]))
    elif isinstance(curve.kind, Breakpoints) and shape is None:
        shares = [0.15, 0.85] if curve.kind.type == "saturation" else [0.35, 0.65]
        theta[curve.own] = u.min() + np.ptp(u) * np.array(shares)
        theta[curve.own] = (theta[curve.own] + np.quantile(u, shares)) / 2
    else:
        shape = u if shape is None else shape
        factor = np.copysign(u.std() / (shape.std() or 1.0), _line(u, shape)[1])
        fit(layout, curve, theta, u, u.mean() + factor * (shape - shape.mean()))
    theta[:] = layout.parameters.impose(theta)


def _expression_units(
    layout: Layout, curve: Static, theta: Vector, t: Vector, y: Vector, rest: float
) -> tuple[float, float]:
    """Try scales and levels of z with the first guess, and fit the most promising few."""
    _spread_out(layout, curve, theta, t)
    sizes = {1.0, y.std(), *np.abs(theta[curve.own])} - {0.0}
    steps = {2.0 ** (round(2 * np.log2(s) + k) / 2) for s in sizes for k in range(-6, 7)}
    units: list[tuple[float, float]] = []
    for factor in [sign * step for step in sorted(steps)[:60] for sign in (1, -1)]:
        levels = {0.0, factor * rest, 3 * abs(factor), y.mean()} if len(layout.level) else {0.0}
        units += [(factor, level) for level in sorted(levels)]
    every = slice(None, None, len(t) // 200 + 1)
    factors, levels_of = np.array(units).T[:, :, None]
    shapes = curve(theta, (factors * t[every] + levels_of).ravel()).reshape(len(units), -1)
    alike = np.argsort([_line(shape, y[every])[0] for shape in shapes])[:3]
    equal = np.argsort((shapes - y[every]).var(axis=1))[:2]
    tried: list[tuple[float, float]] = [units[i] for i in [*equal, *alike]]
    values = np.array([regress(layout, curve, theta.copy(), a * t + b, y) for a, b in tried])
    # Among about equal fits, the one nearest to the user's guess comes first.
    return tried[int(np.argmax(values >= values.max() - 0.02 * len(t)))]


def _units(
    layout: Layout, curve: Static, theta: Vector, t: Vector, y: Vector, rest: float
) -> tuple[float, float]:
    """Return the factor and the level that turn t, of unit variance, into the sensor's z.

    `rest` is what t would have for a level if it answered to f(u) itself, and not to v.
    """
    kind, (t, y) = curve.kind, _pairs(t, y)
    if len(t) < 3:
        return 1.0, 0.0
    if isinstance(kind, Breakpoints):
        _, factor, level = _breakpoints(kind, t, y)
        return factor, level if kind.type == "saturation" else factor * rest
    if isinstance(kind, Expression):
        return _expression_units(layout, curve, theta, t, y, rest)
    slope = _line(t, y)[1]
    if isinstance(kind, Linear):
        return slope, 0.0
    knots = getattr(kind, "knots", None)
    knots = np.array(knots) if isinstance(knots, list) else theta[curve.places("knots")]
    if is_flexible(layout, curve) or not np.ptp(np.r_[knots, knots[:1].sum()]):
        return float(np.copysign(1.0, slope)), 0.0
    return float(np.copysign(np.ptp(knots) / np.ptp(t), slope)), float(knots.mean())


def _by_rigidity(curve: Static) -> int:
    order = ["saturation", "dead_zone", "linear", "expression"]
    rank = order.index(curve.kind.type) if curve.kind.type in order else len(order)
    return rank + len(order) * getattr(curve.kind, "gain", False)


def sensors_of(layout: Layout, y: Matrix) -> Iterator[tuple[int, list[tuple[Static, Vector]]]]:
    """Yield each z's number with its sensors and their records; the first gives z its unit."""
    for signal in range(layout.p):
        pairs = [(c, y[:, i]) for i, c in enumerate(layout.outputs) if c.signal == signal]
        yield signal, sorted(pairs, key=lambda pair: _by_rigidity(pair[0]))


def rest_levels(layout: Layout, theta: Vector) -> Vector:
    """Return the levels of z for which z = G f(u); zero for a plant that integrates."""
    A, B, C, D = layout.matrices(theta)
    if not layout.m or abs(1 + theta[layout.a].sum()) < 1e-9:
        return np.zeros(layout.p)
    gain = C @ np.linalg.solve(np.eye(layout.n) - A, B) + D
    return np.asarray(gain @ layout.levels(theta)[0])


def fit_outputs(layout: Layout, theta: Vector, z: Matrix, y: Matrix, again: bool = False) -> Matrix:
    """Scale each z of θ to suit its sensors, and lay their curves through (z, y), and return z.

    If `again`, only flexible curves are fitted, and only a z that has no others is scaled.
    """
    gains, z = layout.B if layout.m else layout.q, z.copy()
    own_unit, rests = not layout.open[gains].any(), rest_levels(layout, theta)
    for signal, sensors in sensors_of(layout, y):
        x, level = z[:, signal], layout.levels(theta)[1][signal]
        loose = [is_flexible(layout, curve) for curve, _ in sensors]
        if not own_unit and (all(loose) or not again):
            size = x.std() or 1.0
            t = (x - level) / size
            factor, level = _units(
                layout, sensors[0][0], theta, t, sensors[0][1], rests[signal] / size
            )
            level *= bool(layout.level.size)
            layout.rescale(theta, signal, factor / size, level)
            x = z[:, signal] = factor * t + level
        for (curve, measured), flexible in zip(sensors, loose, strict=True):
            if flexible or not again:
                fit(layout, curve, theta, x, measured)
    theta[:] = layout.parameters.impose(theta)
    return z
