"""The groups of ArviZ's layout that follow from a job's draws and its data."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from core.arrays import pack, unpack


class Variable(NamedTuple):
    """`axes` has the name and the coordinates of each of its dimensions."""

    group: str
    name: str
    values: NDArray[Any]
    axes: Mapping[str, NDArray[Any]]


Variables: TypeAlias = Sequence[Variable]


def packed(variables: Variables) -> bytes:
    arrays: dict[str, Any] = {
        "index": json.dumps([[v.group, v.name, [*v.axes]] for v in variables])
    }
    for i, variable in enumerate(variables):
        arrays[f"values{i}"] = variable.values
        arrays |= {f"axis{i}.{j}": axis for j, axis in enumerate(variable.axes.values())}
    return pack(arrays)


def unpacked(blob: bytes) -> Iterator[Variable]:
    arrays = unpack(blob)
    del blob
    for i, (group, name, axes) in enumerate(json.loads(arrays["index"])):
        coordinates = {axis: arrays[f"axis{i}.{j}"] for j, axis in enumerate(axes)}
        yield Variable(group, name, arrays.pop(f"values{i}"), coordinates)
