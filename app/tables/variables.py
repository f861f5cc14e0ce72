"""What the readers of binary formats give: a tree of dicts and lists, with variables as leaves."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from app.tables import time_names
from core.arrays import Vector


@dataclass(frozen=True, eq=False)
class Axis:
    """When rows were taken: at `times`, or else `step` apart from `start`, as `source` says.

    `scale` is the seconds in their unit, if known. An axis is `declared` if the format defines it,
    and not if it is only a vector named `time` beside others.
    """

    times: Vector | None = None
    start: float = 0.0
    step: float = 1.0
    scale: float | None = 1.0
    declared: bool = True
    source: str = ""

    def seconds(self, rows: int) -> Vector:
        times = self.start + self.step * np.arange(rows) if self.times is None else self.times
        return times * (self.scale or 1.0)


@dataclass(frozen=True)
class Variable:
    """An array of NumPy's or a column of Arrow's. One that `is_time` holds its axis's times."""

    values: Any
    axis: Axis | None = None
    unit: str | None = None
    is_time: bool = False


@dataclass(frozen=True)
class Unread:
    """An object that holds no signals that can be read."""

    kind: str


def timed(columns: Mapping[str, Any], axis: Axis, units: list[str]) -> dict[str, Variable]:
    """Return columns on one axis, with those of `units` that are given."""
    given = zip(columns.items(), [*units, *[""] * len(columns)], strict=False)
    return {name: Variable(values, axis, unit or None) for (name, values), unit in given}


def as_seconds(values: np.ndarray) -> tuple[Vector, float]:
    """Return dates or durations as seconds from the first, and the first's from 1970 or from 0."""
    first = values[np.isnat(values).argmin()]
    zero, second = np.zeros((), first.dtype), np.timedelta64(1, "s")
    return (values - first) / second, float((first - zero) / second)


def flattened(path: str, node: Any) -> Iterator[tuple[str, Variable | Unread]]:
    """Yield the leaves of a tree under dotted names."""
    if isinstance(node, np.ndarray) and node.dtype.names:
        node = {name: node[name] for name in node.dtype.names}
    if isinstance(node, Mapping):
        for key, child in _with_axis({k: _leaf(child) for k, child in node.items()}).items():
            if not key.startswith("__"):
                yield from flattened(f"{path}.{key}".strip("."), child)
    elif isinstance(node := _leaf(node), list):
        for place, child in enumerate(node, 1):
            yield from flattened(f"{path}_{place}", child)
    else:
        yield path, node


def _leaf(node: Any) -> Any:
    """Return a variable for an array or for a list of single values, and anything else as it is."""
    if isinstance(node, list):
        plain = all(isinstance(x, int | float | str) for x in node)
    else:
        plain = isinstance(node, np.ndarray | np.generic | int | float | complex | str)
        plain = plain and not np.asarray(node).dtype.names
    return Variable(np.squeeze(np.asarray(node))) if plain else node


def _with_axis(fields: dict[str, Any]) -> dict[str, Any]:
    """If a structure has a vector of times, put on it those beside it that are as long."""
    loose = {
        key: field
        for key, field in fields.items()
        if isinstance(field, Variable) and not field.axis and isinstance(field.values, np.ndarray)
    }
    for key, field in loose.items():
        values, kind = field.values, field.values.dtype.kind
        named = time_names.is_time(key) or (key[:1] == "t" and time_names.split(key)[0] == "t")
        if values.ndim != 1 or len(values) < 2 or not (kind in "Mm" or (named and kind in "iuf")):
            continue
        if kind in "Mm":
            axis = Axis(np.add(*as_seconds(values)), declared=False)
        else:
            axis = Axis(np.asarray(values, float), scale=time_names.seconds_in(key), declared=False)
        return fields | {
            name: replace(other, axis=axis, is_time=name == key)
            for name, other in loose.items()
            if max(other.values.shape, default=0) == len(values)
        }
    return fields
