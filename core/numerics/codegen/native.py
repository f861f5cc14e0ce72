"""Machine code for `Loops`, cached by structure, and the ways to call it."""

import contextlib
import ctypes
import functools
import hashlib
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from core.arrays import Array
from core.errors import SpecError
from core.language.model import MAX_DERIVED_NODES
from core.numerics import cache, numba_internals
from core.numerics.codegen.elementary import INTEGER
from core.numerics.codegen.loops import ENTRY, WIDTH, Loops
from core.numerics.compiled import cache_folder, source_key

# Above this many nodes, optimising the code would take longer than running it.
_OPTIMISED_NODES = 6000
_FILES_KEPT = 2000
_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)


def padded(lanes: int) -> int:
    """Return the length of an axis that holds this many lanes."""
    return max(-(-lanes // WIDTH), 1) * WIDTH


class Function:
    """Compiled `Loops`. Kernels pass `address` to `call`; it is valid while this object lives."""

    def __init__(self, code: bytes) -> None:
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine(0))
        self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self.address: int = self._engine.get_function_address(ENTRY)
        self._run = _SIGNATURE(self.address)

    def __call__(self, steps: int, lanes: int, *arrays: Array) -> None:
        """Run on float64 arrays that are C-ordered but for an axis of steps. Nothing is checked."""
        table = [n for array in arrays for n in (array.ctypes.data, array.strides[0])]
        self._run(steps, lanes, (ctypes.c_int64 * len(table))(*table))


_processor = functools.cache(numba_internals.processor)


def _machine(level: int) -> Any:
    triple, name, features = _processor()
    target = binding.Target.from_triple(triple)
    return target.create_target_machine(name, features, opt=level, jit=True)


@functools.cache
def _folder() -> Path:
    toolchain = repr((_processor(), llvmlite.__version__, source_key(Path(__file__))))
    return cache_folder() / "models" / hashlib.sha256(toolchain.encode()).hexdigest()[:16]


def _drop_oldest(folder: Path) -> None:
    with contextlib.suppress(OSError):
        if len(entries := list(os.scandir(folder))) > _FILES_KEPT:
            for old in sorted(entries, key=lambda e: e.stat().st_mtime)[: _FILES_KEPT // 4]:
                Path(old).unlink()


def _code(loops: Loops, digest: str) -> bytes:
    file = _folder() / digest
    if stored := cache.read(file):
        return stored
    machine = _machine(2 if len(loops.order) <= _OPTIMISED_NODES else 0)
    code: bytes = machine.emit_object(binding.parse_assembly(loops.module()))
    cache.write(file, code)
    _drop_oldest(file.parent)
    return code


_loaded: "weakref.WeakValueDictionary[str, Function]" = weakref.WeakValueDictionary()


def compile_loops(loops: Loops) -> Function:
    if len(loops.order) > MAX_DERIVED_NODES:
        raise SpecError(
            "model",
            f"With the derivatives that this method needs, the equations have {len(loops.order)} "
            f"operations, and the limit is {MAX_DERIVED_NODES}.",
            "Use fewer states or free parameters, or shorter equations.",
        )
    # LLVM is not thread-safe, and a run counts the time under this lock as compilation.
    with numba_internals.compiler_lock:
        if (function := _loaded.get(digest := loops.digest())) is None:
            function = _loaded[digest] = Function(_code(loops, digest))
    return function


def _generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    address, steps, lanes, arrays = args
    table = numba_internals.table_of(context, builder, signature.args[3], arrays)
    kind = ir.FunctionType(ir.VoidType(), [INTEGER, INTEGER, table.type])
    builder.call(builder.inttoptr(address, kind.as_pointer()), [steps, lanes, table])
    return numba_internals.nothing(context)


def _typed(context: Any, address: Any, steps: Any, lanes: Any, arrays: Any) -> Any:
    return types.void(types.int64, types.int64, types.int64, arrays), _generate


# In a kernel, `call(function.address, steps, lanes, (arrays...))` is `function(steps, lanes, ...)`.
call: Callable[[int, int, int, tuple[Array, ...]], None] = intrinsic(_typed)
