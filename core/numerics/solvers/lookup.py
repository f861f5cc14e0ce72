"""The stretch of an input's past that holds a time."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from core.arrays import Matrix, Vector
from core.language.lookup import Lookup

_ROWS, _END = Lookup.rows, 1


def record(stretches: Matrix) -> Vector:
    """Return what a `Lookup` reads, given its answer for each stretch; the last ends at infinity.

    Compiled code knows the record by its address, which is valid while this array lives.
    """
    return np.append(float(len(stretches)), stretches.T)


def _generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.inttoptr(args[0], ir.DoubleType().as_pointer())


_pointer: Any = intrinsic(
    lambda context, address: (types.CPointer(types.float64)(types.int64), _generate)
)


def run(plan_at: Any, arguments_at: Any, answer_at: Any) -> None:
    """The lanes that only fill up a vector have an address of zero."""
    if not arguments_at[0] > 0:
        for row in range(_ROWS):
            answer_at[row] = np.nan
        return
    at = _pointer(np.int64(arguments_at[0]))
    count, time = int(at[0]), arguments_at[1]
    table = numba.carray(at, 1 + _ROWS * count)
    low, high = 0, count - 1
    while low < high:
        middle = (low + high) // 2
        if table[1 + _END * count + middle] <= time:
            low = middle + 1
        else:
            high = middle
    place = min(low + max(int(arguments_at[2]), 0), count - 1)
    for row in range(_ROWS):
        answer_at[row] = table[1 + row * count + place]
