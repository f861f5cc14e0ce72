"""Integrals over each experiment's random effects, with nodes placed about their modes.

Adaptive Gauss-Hermite quadrature (Liu and Pierce, 1994; Pinheiro and Bates, 1995) has Laplace's
approximation as its first order. Several modes share the integrand as their Gaussians would, and
each integrates its part. A grid can still miss a mode or a long tail. So it is checked by
importance sampling with some points from the whole prior (Hesterberg, 1995), which also takes over
where there are too many effects for a grid.
"""

import functools
import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from core.arrays import Array, Mask, Matrix, Vector
from core.forms.effects.joint import Joint, Modes, inverse_root, lattice

# The orders that are tried in turn, as long as a grid has at most so many nodes.
_ORDERS, _MOST_NODES = (3, 5, 7, 9, 13, 21, 35), 2500
# A sample is so many shifted copies of one lattice, whose scatter is its error. In each, one point
# in so many is from the prior. The others are logistic about the mode, with this scale.
_COPIES, _FROM_PRIOR, _SCALE = 8, 4, 0.6
# The sizes of a sample: the first, the factor between two, and the most; and the nanoseconds that
# it may take before it stops growing.
_FIRST_SAMPLE, _GROWTH, _LARGEST_SAMPLE, _SAMPLE_WORK = 512, 4, 131_072, 5e9
# The error that is wanted of the whole log-likelihood.
_ACCURACY = 0.01
# A grid is doubted if it differs from the sample by so many of its errors and this much more, or if
# the sample's error is over this, as when a few of its points have met another mode.
_SURE, _SLACK, _ERRATIC = 3.0, 0.01, 0.03
# A rule will do for a search if its error is this for each experiment, as a root mean square and as
# a share of the sum. That moves no estimate by more than a few hundredths of a standard error.
_TO_CLIMB = 0.02
# The nodes that are handled at once.
_BATCH = 2**16


class Cubature(NamedTuple):
    """A grid of some `order`, or else a sample of so many `points`, about so many `peaks`."""

    order: int = 0
    points: int = 0
    peaks: int = 1

    def __str__(self) -> str:
        if self.points:
            return f"importance sampling with {self.points} points"
        return f"adaptive Gauss-Hermite quadrature of order {self.order}"


LAPLACE = Cubature(order=1)


class Integral(NamedTuple):
    """The log-likelihood, any Monte Carlo `error` in it, the `finest` rule that it took, and one
    that is `enough` for a search. The `modes` suit both."""

    value: float
    error: float | None
    finest: Cubature
    enough: Cubature
    modes: Modes


@functools.cache
def _grid(order: int, size: int) -> tuple[Matrix, Vector]:
    """Return nodes, and the logs of their weights in an integral that has no density."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    places = np.array(list(product(range(order), repeat=size)))
    return nodes[places], (np.log(weights) + nodes**2 / 2)[places].sum(axis=1)


def orders(size: int) -> list[int]:
    """Return those of the grids for so many effects."""
    return [order for order in _ORDERS if order**size <= _MOST_NODES]


def _sample(
    points: int, modes: Modes, centres: Matrix, roots: Array, volumes: Vector
) -> tuple[Array, Matrix]:
    """The prior's points are from a Student's t with two degrees of freedom."""
    size, each, who = centres.shape[1], points // _COPIES, modes.who
    shifts = np.random.default_rng(0).random((who.max() + 1, _COPIES, 2, size))[who]
    wide = each // _FROM_PRIOR
    near, far = (
        ((lattice(count, size) + shifts[:, :, None, i]) % 1).clip(1e-12, 1 - 1e-12)
        for i, count in enumerate((each - wide, wide))
    )
    near = centres[:, None, None] + _SCALE * np.log(near / (1 - near)) @ roots[:, None]
    z = np.concatenate([near, (2 * far - 1) / np.sqrt(2 * far * (1 - far))], axis=2)
    z = z.reshape(len(who), points, size)
    sizes = np.abs((z - centres[:, None]) @ np.linalg.inv(roots)) / _SCALE
    about_mode = -(sizes + 2 * np.log1p(np.exp(-sizes)) + math.log(_SCALE)).sum(axis=2)
    about_mode += math.log(each - wide) - volumes[:, None]
    from_prior = math.log(wide) - 1.5 * np.log(2 + z * z).sum(axis=2)
    return z, -np.logaddexp(about_mode, from_prior) - math.log(_COPIES)


def _nodes(joint: Joint, modes: Modes, rule: Cubature) -> tuple[Array, Matrix]:
    """Return for each mode its nodes z, and the log of each one's part in its whole integrand."""
    roots, volumes = inverse_root(joint.information(modes))
    centres = modes.rows[:, joint.effects]
    if rule.points:
        z, weights = _sample(rule.points, modes, centres, roots, volumes)
    else:
        nodes, own = _grid(rule.order, len(joint.effects))
        z, weights = centres[:, None] + nodes @ roots, own + volumes[:, None]
    if rule.order == 1:
        return z, weights + modes.there.values[:, None]
    return z, weights + joint.values(modes.who, modes.rows, z)


def _shared(joint: Joint, modes: Modes, z: Array, logs: Matrix) -> tuple[Array, Matrix]:
    """Return the nodes of each experiment's modes together, each with its own mode's share."""
    peaks, size = modes.peaks, z.shape[2]
    z = z.reshape(-1, peaks, z.shape[1], size).transpose(0, 2, 1, 3)
    offsets = z[:, :, :, None] - modes.rows[:, joint.effects].reshape(-1, 1, 1, peaks, size)
    H = joint.information(modes).reshape(-1, peaks, size, size)
    heights = np.nan_to_num(modes.there.values).reshape(-1, 1, 1, peaks)
    heights = heights - np.einsum("inpka,ikab,inpkb->inpk", offsets, H, offsets) / 2
    shares = heights.diagonal(axis1=2, axis2=3) - np.logaddexp.reduce(heights, axis=3)
    shares = shares + logs.reshape(len(z), peaks, -1).transpose(0, 2, 1)
    return z.reshape(len(z), -1, size), shares.reshape(len(z), -1)


def weighted_nodes(
    joint: Joint, modes: Modes, rule: Cubature
) -> Iterator[tuple[Modes, Array, Matrix]]:
    """Yield the highest modes of some experiments, their nodes z, and the log of each node's part
    in the integral."""
    total = len(modes.rows) // modes.peaks
    count = max(_BATCH // (modes.peaks**2 * (rule.points or rule.order ** len(joint.effects))), 1)
    for first in range(0, total, count):
        part = modes.of(np.arange(first, min(first + count, total)))
        z, logs = _nodes(joint, part, rule)
        yield part.highest, *((z, logs) if modes.peaks == 1 else _shared(joint, part, z, logs))


def integrals(joint: Joint, modes: Modes, rule: Cubature) -> tuple[Vector, Vector]:
    """Return the log of each experiment's integral, and its Monte Carlo error."""
    values, errors, copies = [], [], _COPIES if rule.points else 1
    for _, _, logs in weighted_nodes(joint, modes, rule):
        top = np.nan_to_num(logs.max(axis=1), neginf=0.0)
        sums = np.exp(logs - top[:, None]).reshape(len(logs), copies, -1).sum(axis=2)
        values.append(top + np.log(total := sums.sum(axis=1)))
        scatter = sums.std(axis=1) * copies / math.sqrt(copies - 1) if rule.points else 0.0
        errors.append(np.where(total > 0, scatter / total, 0.0))
    return np.concatenate(values), np.concatenate(errors)


def integrate(joint: Joint, theta: Vector) -> Integral:
    """Refine each experiment's integral until the sum is accurate."""
    modes, count = joint.modes(theta[None], peaks := joint.peaks(theta)), joint.count
    sampled, errors = integrals(joint, modes, sample := Cubature(0, _FIRST_SAMPLE, peaks))
    best, changes, tried = sampled.copy(), np.full(count, np.inf), dict[Cubature, Vector]()
    for rule in (Cubature(order, 0, peaks) for order in orders(len(joint.effects))):
        if not len(rows := np.flatnonzero(changes > _ACCURACY / count)):
            break
        values = integrals(joint, modes.of(rows), rule)[0]
        changes[rows] = np.abs(values - best[rows]) if tried else np.inf
        best[rows] = values
        tried[rule] = best.copy()
    # The errors of grids add up, and those of samples add as their squares do.
    settled = changes <= np.maximum(_ACCURACY / count, errors / math.sqrt(count))
    first = errors
    while len(rows := np.flatnonzero(~(settled & _agree(best, sampled, errors)))):
        work = _GROWTH * sample.points * peaks * joint.subjects.cost * len(rows) / count
        accurate = 2 * np.linalg.norm(errors[rows]) <= _ACCURACY
        # Among many experiments some first samples are far out by chance, so none overrules a grid.
        first_look = errors is first and settled[rows].any()
        if not first_look and (accurate or sample.points >= _LARGEST_SAMPLE or work > _SAMPLE_WORK):
            break
        sample, errors = sample._replace(points=_GROWTH * sample.points), errors.copy()
        sampled[rows], errors[rows] = integrals(joint, modes.of(rows), sample)
    best[rows] = sampled[rows]
    error, finest = (
        (float(np.linalg.norm(errors[rows])), sample) if len(rows) else (None, max(tried))
    )
    return Integral(float(best.sum()), error, finest, _enough(tried, best, first, peaks), modes)


def _agree(grid: Vector, sampled: Vector, errors: Vector) -> Mask:
    return (np.abs(grid - sampled) <= _SURE * errors + _SLACK) & (errors <= _ERRATIC)


def _enough(tried: dict[Cubature, Vector], best: Vector, errors: Vector, peaks: int) -> Cubature:
    allowed = _TO_CLIMB * math.sqrt(len(best))
    for rule, values in tried.items():
        if max(abs((values - best).sum()), float(np.linalg.norm(values - best))) <= allowed:
            return rule
    return Cubature(0, _FIRST_SAMPLE * (_GROWTH if np.linalg.norm(errors) > allowed else 1), peaks)
