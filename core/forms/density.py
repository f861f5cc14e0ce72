"""Log densities behind one calling convention, so that a sampler is compiled once for all models.

A density is a table of addresses: of a C function, and of the arrays that it works on. Kernels know
it by one integer, its `handle`. The caller writes the array POINT, calls `evaluate`, and then finds
the gradient in SLOPE. Arrays read from a table are not reference-counted, which in a model of
twenty rows would cost more than the arithmetic.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from core.arrays import Array, Indices, Mask, Matrix, Vector
from core.numerics.compiled import OPTIONS
from core.numerics.numba_internals import array_at

# A function takes a handle, one of these modes, and the key of any random numbers that it needs.
VALUE, GRADIENT = range(2)
# The rows of a table; a density's own arrays follow from OWN on.
_CODE, POINT, SLOPE, OWN = range(4)

Entry: TypeAlias = Callable[[int, int, int], float]
_WORD = ir.IntType(64)
_COLUMNS = 4
_C_ENTRY = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)


@functools.cache
def _compiled(entry: Entry) -> Any:
    signature = types.float64(types.int64, types.int64, types.int64)
    return numba.cfunc(signature, cache=True, **OPTIONS)(entry)


class Density:
    """`entry` is compiled at its first use. `parts` are the densities whose handles it holds."""

    def __init__(
        self,
        entry: Entry,
        size: int,
        arrays: Sequence["np.ndarray[Any, Any]"] = (),
        parts: Sequence["Density"] = (),
    ) -> None:
        self.point, self.slope = np.zeros(size), np.zeros(size)
        self._parts, self._failures = parts, list[BaseException]()
        self._arrays = [self.point, self.slope, *map(np.ascontiguousarray, arrays)]
        self._run = self._function(entry)
        code = ctypes.cast(self._run, ctypes.c_void_p).value
        rows = [(a.ctypes.data, *a.shape, 0, 0)[:_COLUMNS] for a in self._arrays]
        self._table = np.array([(code, 0, 0, 0), *rows], np.int64)
        self.handle: int = self._table.ctypes.data

    def _function(self, entry: Entry) -> Any:
        return _C_ENTRY(_compiled(entry).address)

    def __call__(self, point: Vector, mode: int = VALUE, key: int = 0) -> float:
        self.point[:] = point
        value: float = self._run(self.handle, mode, key)
        if value != value:
            self.check()
        return value

    def check(self) -> None:
        """Raise any exception that could not pass through compiled code."""
        for part in self._parts:
            part.check()
        if self._failures:
            raise self._failures.pop()


class PythonDensity(Density):
    """A density that calls `function(point, slope, key)`; `slope` is None unless it is wanted."""

    def __init__(self, function: Callable[[Vector, Vector | None, int], float], size: int) -> None:
        def entry(handle: int, mode: int, key: int) -> float:
            try:
                if not failures:
                    return function(point.copy(), slope if mode == GRADIENT else None, key)
            except BaseException as error:
                failures.append(error)
            return np.nan

        super().__init__(entry, size)
        point, slope, failures = self.point, self.slope, self._failures

    def _function(self, entry: Entry) -> Any:
        return _C_ENTRY(entry)


def _word(builder: Any, handle: Any, row: Any, column: int) -> Any:
    table = builder.inttoptr(handle, _WORD.as_pointer())
    place = builder.add(builder.mul(row, _WORD(_COLUMNS)), _WORD(column))
    return builder.load(builder.gep(table, [place]))


def _reader(element: Any, axes: int) -> Any:
    kind = types.Array(element, axes, "C")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, *shape = (_word(builder, args[0], args[1], column) for column in range(axes + 1))
        return array_at(context, builder, kind, address, shape)

    return intrinsic(lambda context, handle, row: (kind(types.int64, types.int64), generate))


def _call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind = ir.FunctionType(ir.DoubleType(), [_WORD] * 3)
    code = _word(builder, args[0], _WORD(_CODE), 0)
    return builder.call(builder.inttoptr(code, kind.as_pointer()), args)


# Only kernels can call these. Each reader takes a handle and a row of its table.
vector: Callable[[int, int], Vector] = _reader(types.float64, 1)
matrix: Callable[[int, int], Matrix] = _reader(types.float64, 2)
stack: Callable[[int, int], Array] = _reader(types.float64, 3)
indices: Callable[[int, int], Indices] = _reader(types.int64, 1)
places: Callable[[int, int], Indices] = _reader(types.int64, 2)
mask: Callable[[int, int], Mask] = _reader(types.boolean, 1)
evaluate: Entry = intrinsic(
    lambda context, handle, mode, key: (types.float64(*[types.int64] * 3), _call)
)
