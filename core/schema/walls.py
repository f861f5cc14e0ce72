"""Bounds between parameters, as constraints for the optimiser."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from core.arrays import Array, Indices, Mask, Matrix, Vector
from core.language.calculus import gradient
from core.language.evaluate import evaluate
from core.language.graph import Node, is_affine, ordered, variable

# A bound is met to within this share of its size.
ROUNDING = 1e-12
# The rounds in which limits are handed from wall to wall, and in which a point is brought inside.
_ROUNDS = 50
# A start is moved off a wall by this share of the way that it came, or of its standard errors.
_CLEARANCE = 0.1


class Wall(NamedTuple):
    """`sign` (θ[entry] - `end`) ≥ 0. The variables are named by the numbers of their entries."""

    entry: int
    sign: float
    end: Node

    @property
    def gap(self) -> Node:
        return self.sign * (variable(str(self.entry)) - self.end)


class Walls:
    """Those of an entry come after those of the entries that they name."""

    def __init__(self, walls: Sequence[Wall]) -> None:
        self.walls, self._gaps = walls, [wall.gap for wall in walls]
        self._reads = [[x for x in ordered([gap]) if x.op == "variable"] for gap in self._gaps]
        self.entries: Indices = np.unique([int(x.value) for row in self._reads for x in row])
        self._own = np.array([wall.entry for wall in walls])

    @cached_property
    def _slopes(self) -> list[Node]:
        pairs = zip(self._gaps, self._reads, strict=True)
        return [slope for gap, reads in pairs for slope in gradient(gap, reads)]

    def _at(self, roots: Sequence[Node], theta: Array) -> Array:
        values = {str(entry): theta[..., entry] for entry in self.entries.tolist()}
        return np.array(np.broadcast_arrays(theta[..., 0], *evaluate(roots, values))[1:])

    def gaps(self, theta: Array) -> Array:
        """Return the distance inside each wall, of θ or as (walls, rows) of rows of θ."""
        return self._at(self._gaps, theta)

    def broken(self, theta: Array) -> Mask:
        sizes = np.abs(theta[..., self.entries]).max(axis=-1)
        return np.asarray(~(self.gaps(theta) >= -ROUNDING * sizes))

    def slopes(self, theta: Vector) -> Matrix:
        places = [(i, int(x.value)) for i, row in enumerate(self._reads) for x in row]
        slopes = np.zeros((len(self.walls), len(theta)))
        slopes[tuple(np.array(places).T)] = self._at(self._slopes, theta)
        return np.nan_to_num(slopes, posinf=0.0, neginf=0.0)

    def touching(self, theta: Vector, near: Vector) -> Mask:
        """Return the entries that are on a wall, if each may be so `near` to it."""
        slopes = np.abs(self.slopes(theta))
        return np.asarray(slopes[self.gaps(theta) <= slopes @ near].any(axis=0))

    def narrow(self, lower: Vector, upper: Vector) -> None:
        """Tighten limits to what the walls that are planes leave of them: with b ≥ 0,
        b ≤ 1 - a means a ≤ 1 (Savelsbergh, 1994)."""
        origin = np.zeros(len(lower))
        flat = [is_affine([gap], row) for gap, row in zip(self._gaps, self._reads, strict=True)]
        planes = list(zip(self.slopes(origin)[flat], self.gaps(origin)[flat], strict=True))
        for _ in range(_ROUNDS):
            before = np.array([lower, upper])
            for slopes, level in planes:
                (used,) = slopes.nonzero()
                most = slopes[used] * np.where(slopes > 0, upper, lower)[used]
                for place, entry in enumerate(used):
                    end = -(level + np.delete(most, place).sum()) / slopes[entry]
                    if slopes[entry] > 0:
                        lower[entry] = max(lower[entry], end + 0.0)
                    else:
                        upper[entry] = min(upper[entry], end + 0.0)
            if np.array_equal(before, [lower, upper]):
                break

    def inside(self, theta: Vector, lower: Vector, upper: Vector, start: bool = False) -> Vector:
        """Return a θ near this one that breaks no wall, if one is found within these limits.

        A `start` is left clear of the walls that it broke, and any other point on them.
        """
        theta, past = theta.copy(), 1 + _CLEARANCE * start
        for _ in range(_ROUNDS):
            if not (broken := self.broken(theta)).any():
                break
            for i in np.flatnonzero(broken):
                gap, slopes = self.gaps(theta)[i], self.slopes(theta)[i]
                room = np.where(slopes > 0, upper - theta, theta - lower)
                slopes *= room > 0
                # The entry whose bound it is gives way alone, if it has the room.
                if room[own := self._own[i]] >= -past * gap:
                    slopes *= np.arange(len(theta)) == own
                if gap < 0 and slopes.any():
                    moved = theta - past * gap * slopes / (slopes @ slopes)
                    share = 0.5 if start else 1.0
                    theta += (moved - theta).clip(share * (lower - theta), share * (upper - theta))
        return theta


@dataclass(frozen=True)
class Enclosure:
    """The walls, for points that are some `entries` of θ. The others stay as in `theta`, and so
    do any whose `lower` and `upper` limits are the same."""

    walls: Walls
    theta: Vector
    entries: Indices
    lower: Vector
    upper: Vector

    def _whole(self, x: Array) -> Array:
        theta = np.tile(self.theta, (*x.shape[:-1], 1))
        theta[..., self.entries] = x
        return theta

    def admits(self, x: Array) -> Mask:
        """Whether a point, or each row of points, is inside."""
        return np.asarray(~self.walls.broken(self._whole(x)).any(axis=0))

    def constraints(self, x: Vector) -> tuple[Matrix, Vector]:
        """Return G and s: to first order, a move m stays inside if G m ≤ s."""
        theta = self._whole(x)
        return -self.walls.slopes(theta)[:, self.entries], self.walls.gaps(theta).clip(0)

    def cleared(self, x: Vector, errors: Vector) -> Vector:
        """Return a point on or near a wall moved inside, by a share of its entries' `errors`."""
        sizes = np.where(errors > 0, errors, _CLEARANCE * np.abs(x))
        sizes *= (self.lower < self.upper)[self.entries]
        normals, gaps = self.constraints(x := self.repaired(x))
        reach = np.linalg.norm(normals * sizes, axis=1)
        near = gaps < _CLEARANCE * reach
        move = -_CLEARANCE * sizes**2 * (normals[near] / reach[near, None]).sum(axis=0)
        for halving in range(_ROUNDS):
            moved = x + move / 2**halving
            within = (self.lower[self.entries] < moved) & (moved < self.upper[self.entries])
            if self.admits(moved) and within[move != 0].all():
                return np.asarray(moved)
        return x

    def repaired(self, x: Vector, start: bool = False) -> Vector:
        theta = self._whole(x)
        still = self.lower == self.upper
        lower, upper = np.where(still, theta, self.lower), np.where(still, theta, self.upper)
        return self.walls.inside(theta, lower, upper, start)[self.entries]
