"""Arrays as JSON, a piece at a time."""

from collections.abc import Iterable, Iterator

import numpy as np
import orjson

from core.arrays import Array

PIECE = 2**16


def dumps(values: Array) -> bytes:
    """Return the shortest text that reads back exactly, with null for what is not finite."""
    return orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY)


def json_object(key: str, arrays: Iterable[tuple[str, Array]]) -> Iterator[bytes]:
    """Yield `{key: {name: array, ...}}`, taking one array at a time."""
    yield b'{"%s":{' % key.encode()
    for place, (name, values) in enumerate(arrays):
        yield b"," * bool(place) + orjson.dumps(name) + b":"
        yield from _json_array(values)
    yield b"}}"


def _json_array(values: Array) -> Iterator[bytes]:
    if values.size <= PIECE:
        yield dumps(values)
    elif values.ndim == 1:
        for start in range(0, len(values), PIECE):
            yield (b"," if start else b"[") + dumps(values[start : start + PIECE])[1:-1]
        yield b"]"
    else:
        for place, row in enumerate(values):
            yield b"," if place else b"["
            yield from _json_array(row)
        yield b"]"
