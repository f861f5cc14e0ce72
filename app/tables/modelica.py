"""The results of Dymola and OpenModelica: a MAT-file in which `dataInfo` says, for each of `name`,
which column of which matrix holds it. `data_1` has the parameters and `data_2` the trajectories."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from app.tables.variables import Axis, Variable

# A description ends in the unit, as in `Level [m]` or `Temperature [K|degC]`.
_UNIT = re.compile(r"\[([^\[\]|:]*)(?:[|:][^\[\]]*)?\]$")


def is_result(found: Mapping[str, Any]) -> bool:
    return {"Aclass", "name", "dataInfo", "data_2"} <= found.keys()


def variables(found: Mapping[str, Any]) -> dict[str, Variable]:
    transposed = "binTrans" in _lines(found["Aclass"], False)
    info, constants, rows = (
        matrix.T if transposed else matrix
        for matrix in (found["dataInfo"], found.get("data_1", np.empty((0, 0))), found["data_2"])
    )
    # An event has a row before it and one after it, which holds until the next.
    rows = rows[np.diff(rows[:, 0], append=np.inf) != 0]
    names = _lines(found["name"], transposed)
    descriptions = _lines(found["description"], transposed) if "description" in found else []
    axis, named = Axis(rows[:, 0].astype(float)), {}
    for name, description, (matrix, column, *_) in zip(
        names, [*descriptions, *[""] * len(names)], info.astype(int), strict=False
    ):
        # An alias may be the negative of its column.
        place, sign = abs(column) - 1, np.sign(column)
        unit = match[1] if (match := _UNIT.search(description)) else ""
        if matrix == 1 and place:
            named[name] = Variable(np.asarray(sign * constants[0, place]))
        else:
            named[name] = Variable(
                sign * rows[:, place], axis, unit, is_time=not named and not place
            )
    return named


def _lines(texts: np.ndarray, transposed: bool) -> list[str]:
    """Return the rows, or the columns, of a matrix of characters that holds UTF-8."""
    codes = np.ascontiguousarray(texts).view(np.uint32).reshape(len(texts), -1).astype(np.uint8)
    lines = codes.T if transposed else codes
    return [line.tobytes().decode(errors="replace").strip(" \0") for line in lines]
