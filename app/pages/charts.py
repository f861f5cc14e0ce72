"""Charts as the coordinates of an SVG picture, which the `chart` macro writes out."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Self

import numpy as np
import orjson
from numpy.typing import ArrayLike

from core.arrays import Vector

Kind = Literal["line", "band", "bars", "stems", "dots", "crosses", "rings"]
WIDTHS = {"full": 1080, "half": 528, "third": 344}
LEFT, RIGHT, TOP, BOTTOM = 54, 12, 8, 38
# What follows a move to each point, for the kinds that mark points.
_MARKS = {
    "dots": "h.01",
    "crosses": "m-4 -4l8 8m0 -8l-8 8",
    "rings": "m-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0 -9 0",
}


@dataclass(frozen=True)
class Axis:
    """Values from `low` to `high`, in logarithms if `log`, placed from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float
    log: bool = False

    @classmethod
    def around(cls, values: Vector, start: float, end: float, log: bool, margin: float) -> Self:
        shown = _scaled(values, log)
        shown = np.clip(shown[np.isfinite(shown)], -1e300, 1e300)
        low, high = (float(shown.min()), float(shown.max())) if len(shown) else (0.0, 1.0)
        flat = high - low <= 1e-12 * abs(high)
        room = (abs(high) / 10 or 1.0) if flat else margin * (high - low)
        return cls(low - room, high + room, start, end, log)

    def place(self, values: ArrayLike) -> Vector:
        with np.errstate(over="ignore"):
            share = (_scaled(values, self.log) - self.low) / (self.high - self.low)
        return np.round(self.start + np.clip(share, -1, 2) * (self.end - self.start), 1)

    def ticks(self, pitch: int, angles: bool = False) -> list[tuple[float, str]]:
        """Return places and labels of round values, at least about `pitch` apart."""
        least = (self.high - self.low) * pitch / abs(self.end - self.start)
        if self.log:
            decades = np.arange(math.floor(self.low), min(math.ceil(self.high), 307) + 1)
            factors = [1, 2, 5] if least < 0.3 else [1]
            values = np.outer(10.0 ** decades[:: math.ceil(least)], factors).ravel()
            values = values[(np.log10(values) >= self.low) & (np.log10(values) <= self.high)]
            digits = 4
        else:
            rounds = [m * 10.0 ** math.floor(math.log10(least)) for m in (1, 2, 5, 10)]
            rounds = [15, 30, 45, *(90 * 2**k for k in range(20))] * (
                angles and least > 10
            ) + rounds
            step = next(size for size in rounds if size >= least)
            values = step * np.arange(math.ceil(self.low / step), math.floor(self.high / step) + 1)
            digits = max(math.ceil(math.log10(max(-self.low, self.high) / step)) + 1, 7)
        places = self.place(values).tolist()
        return [
            (at, _label(float(value), digits)) for at, value in zip(places, values, strict=True)
        ]


def _scaled(values: ArrayLike, log: bool) -> Vector:
    numbers = np.asarray(values, float)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log10(numbers) if log else numbers


def _label(value: float, digits: int) -> str:
    text = f"{value + 0:.{digits}g}"
    return text.replace("e-0", "e-").replace("e+0", "e").replace("e+", "e").replace("-", "−")


@dataclass(frozen=True)
class Series:
    """`y` has two rows for a band or bars. `style` is a class of the style sheet."""

    kind: Kind
    style: str
    x: Vector
    y: Vector
    label: str | None
    framed: bool


@dataclass
class Chart:
    title: str
    x_label: str
    size: str = "half"
    height: int = 230
    log_x: bool = False
    log_y: bool = False
    angles: bool = False
    square: bool = False
    note: str = ""
    heading: str = ""
    series: list[Series] = field(default_factory=list)

    def add(
        self,
        kind: Kind,
        style: str,
        x: ArrayLike,
        y: ArrayLike,
        label: str | None = None,
        framed: bool = True,
    ) -> Self:
        """Add a series, in which None is a gap. Unless `framed`, the axes need not hold it."""
        self.series.append(
            Series(kind, style, np.array(x, float), np.array(y, float), label, framed)
        )
        return self

    @property
    def width(self) -> int:
        return WIDTHS[self.size]

    @cached_property
    def axes(self) -> tuple[Axis, Axis]:
        framed = [series for series in self.series if series.framed]
        xs, ys = (np.concatenate([[], *(getattr(s, k).ravel() for s in framed)]) for k in "xy")
        marked = any(series.kind not in ("line", "band") for series in framed)
        x = Axis.around(xs, LEFT, self.width - RIGHT, self.log_x, 0.03 * marked)
        y = Axis.around(ys, self.height - BOTTOM, TOP, self.log_y, 0.06)
        if not self.square:
            return x, y
        unit = max((axis.high - axis.low) / abs(axis.end - axis.start) for axis in (x, y))

        def widened(axis: Axis) -> Axis:
            middle, half = (axis.low + axis.high) / 2, unit * abs(axis.end - axis.start) / 2
            return Axis(middle - half, middle + half, axis.start, axis.end)

        return widened(x), widened(y)

    def path(self, series: Series) -> str:
        x, y = self.axes[0].place(series.x), np.atleast_2d(self.axes[1].place(series.y))
        known = np.flatnonzero(~np.isnan(x) & ~np.isnan(y).any(axis=0))
        if series.kind == "stems":
            return "".join(f"M{x[k]:g} {self.axes[1].place(0.0):g}V{y[0, k]:g}" for k in known)
        if series.kind == "bars":
            return "".join(f"M{x[k]:g} {y[0, k]:g}V{y[1, k]:g}" for k in known)
        if series.kind in _MARKS:
            return "".join(f"M{x[k]:g} {y[0, k]:g}{_MARKS[series.kind]}" for k in known)
        runs = np.split(known, np.flatnonzero(np.diff(known) > 1) + 1) if len(known) else []
        if series.kind == "band":
            return "".join(
                f"M{_points(x[run], y[0, run])} {_points(x[run[::-1]], y[1, run[::-1]])}z"
                for run in runs
            )
        return "".join(f"M{_points(x[run], y[0, run])}h.01" for run in runs)


def _points(x: Vector, y: Vector) -> str:
    text = orjson.dumps(np.column_stack([x, y]).ravel(), option=orjson.OPT_SERIALIZE_NUMPY)
    return text[1:-1].decode().replace(".0,", ",")
