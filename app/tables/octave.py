"""The text that Octave's `save` writes by default.

Each value is a block that begins with its name and type. The blocks of a container's members
follow its own. Matrices are written by rows, and arrays that state `ndims` by columns.
"""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from app.tables import matlab_objects
from app.tables.record import Admit, unreadable
from app.tables.variables import Unread

_BLOCK = re.compile(r"^[#%] name: (.*)\n[#%] type: (?:global )?(.*)\n", re.MULTILINE)
_KEYWORD = re.compile(r"^[#%] ([a-z, ]+)(?:: (.*))?\n", re.MULTILINE)
Blocks = Iterator[tuple[str, str, str]]


def load(data: bytes, admit: Admit) -> dict[str, Any]:
    parts = _BLOCK.split(data.decode(errors="replace").replace("\r\n", "\n"))[1:]
    blocks = zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    try:
        return {name: _value(kind, text, blocks, admit) for name, kind, text in blocks}
    except (ValueError, KeyError, IndexError):
        cause = "The Octave file is cut short or damaged: a variable is not of the size it states."
        raise unreadable(cause, "Save it again.") from None


def _value(kind: str, text: str, blocks: Blocks, admit: Admit) -> Any:
    keywords, body = dict(_KEYWORD.findall(text)), _KEYWORD.sub("", text)

    def members(count: int) -> list[tuple[str, Any]]:
        own = zip(range(count), blocks, strict=False)
        found = [(name, _value(kind, text, blocks, admit)) for _, (name, kind, text) in own]
        if len(found) < count:
            raise ValueError("too few members")
        return found

    if kind.endswith("string"):
        return matlab_objects.array(np.array(body.split("\n")[: int(keywords.get("elements", 0))]))
    if kind in ("scalar struct", "struct"):
        return matlab_objects.structure(dict(members(int(keywords["length"]))))
    if kind == "class":
        return matlab_objects.instance(
            keywords["classname"], dict(members(int(keywords["length"])))
        )
    if not re.search("scalar|matrix|bool|range|cell", kind):
        # A function handle is followed by the variables that it captured.
        members(int(keywords.get("length", 0)))
        return np.empty(0) if "function" in kind else Unread(kind)
    if "complex" in kind:
        if "sparse" in kind or "matrix" not in kind:
            return Unread(kind)
        body = re.sub(r"[(,)]", " ", body)
    numbers = np.array(body.replace("NA", "NaN").split(), float)
    if "ndims" in keywords:
        dimensions = int(keywords["ndims"])
        shape, numbers = tuple(map(int, numbers[:dimensions])), numbers[dimensions:]
    else:
        shape = int(keywords.get("rows", 1)), int(keywords.get("columns", 1))
    if "complex" in kind:
        return _matrix(kind, numbers.view(complex), shape, "ndims" in keywords, admit)
    if kind == "cell":
        return matlab_objects.cell([value for _, value in members(math.prod(shape))], shape)
    return matlab_objects.array(_matrix(kind, numbers, shape, "ndims" in keywords, admit))


def _matrix(
    kind: str, numbers: np.ndarray, shape: tuple[int, ...], by_columns: bool, admit: Admit
) -> np.ndarray:
    if "range" in kind:
        base, limit, step = numbers[:3]
        count = math.floor((limit - base) / step * (1 + 1e-15)) + 1 if step else int(limit)
        admit(count, 1)
        return np.asarray(base + step * np.arange(count))
    if "diagonal" in kind or "permutation" in kind:
        return np.empty(0)
    if "sparse" in kind:
        admit(max(shape), min(shape))
        matrix, (rows, columns, values) = np.zeros(shape), numbers.reshape(-1, 3).T
        matrix[rows.astype(int) - 1, columns.astype(int) - 1] = values
        return matrix
    return numbers.reshape(shape, order="F" if by_columns else "C")
