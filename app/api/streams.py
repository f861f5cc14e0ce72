"""Named arrays as JSON or as NPZ, a piece at a time."""

import io
import json
import re
import zipfile
from collections.abc import Iterable, Iterator

import numpy as np
import orjson

from core.arrays import Array

# Arrays of up to this many bytes are sent without waiting for a turn.
SHORT = 2**19
PIECE = 2**16
_NPZ_PIECE = 2**17
# A name that, unpacked as a path, could lead out of its folder.
_ESCAPES_FOLDER = re.compile(r"\.\.[/\\]|^[/\\]|^[A-Za-z]:")


def escaped(name: str, also: str = "") -> str:
    """Return a name with `%1B` and the like for what cannot be printed, and for `also`."""
    return "".join(
        c if c.isprintable() and c not in also else "".join(f"%{b:02X}" for b in c.encode())
        for c in name
    )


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


class _Pipe(io.RawIOBase):
    """A file that cannot seek, from which what has been written can be taken."""

    def __init__(self) -> None:
        self._written: list[bytes] = []

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._written.append(data)
        return len(data)

    def take(self) -> bytes:
        taken, self._written = b"".join(self._written), []
        return taken


def npz(arrays: Iterable[tuple[str, Array]]) -> Iterator[bytes]:
    """A member whose name had to be changed has the true name, as JSON, in its comment."""
    pipe, taken = _Pipe(), set[str]()
    with zipfile.ZipFile(pipe, "w") as archive:
        for name, values in arrays:
            key = escaped(name, also="/\\:." if _ESCAPES_FOLDER.search(name) else "")
            while key in taken:
                key += "_"
            taken.add(key)
            entry = zipfile.ZipInfo(f"{key}.npy")
            entry.comment = b"" if key == name else json.dumps(name).encode()
            with archive.open(entry, "w", force_zip64=True) as member:
                header = {"descr": values.dtype.str, "fortran_order": False, "shape": values.shape}
                np.lib.format.write_array_header_1_0(member, header)
                flat = values.ravel()
                for start in range(0, len(flat), _NPZ_PIECE):
                    member.write(flat[start : start + _NPZ_PIECE].tobytes())
                    yield pipe.take()
    yield pipe.take()
