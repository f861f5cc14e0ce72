"""Every use of what Numba does not promise to keep. Check each before raising its ceiling in
`pyproject.toml`; `tests/core/test_compiled.py` keeps them here."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from numba.core import caching, cgutils, event
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.np.arrayobj import populate_array

# Options of `njit`: to leave out the wrapper for C callers, and to count references or not.
NO_C_WRAPPER = {"no_cfunc_wrapper": True}
COUNTED, UNCOUNTED = {"_nrt": True}, {"_nrt": False}

# It is re-entrant, and held while Numba compiles or loads code.
compiler_lock: AbstractContextManager[Any] = global_compiler_lock


def cache_under(root: Path, folder_of: Callable[[Path], Path]) -> None:
    """Keep the compiled code of each file under `root` in a folder of the caller's choice."""

    class Locator(caching.UserWideCacheLocator):  # type: ignore[misc]
        def __init__(self, function: Callable[..., Any], file: str) -> None:
            super().__init__(function, file)
            self._cache_path = str(folder_of(Path(file)))

        @classmethod
        def from_function(cls, function: Callable[..., Any], file: str) -> Any:
            ours = Path(file).is_relative_to(root)
            return super().from_function(function, file) if ours else None

    caching.CacheImpl._locator_classes.insert(0, Locator)


def processor() -> tuple[str, str, str]:
    """Return the triple, name and features for which Numba compiles."""
    triple, name, features = cpu_target.target_context.codegen().magic_tuple()
    return triple, name, features


class _Listener(event.Listener):  # type: ignore[misc]
    def __init__(self, start: Callable[[], None], end: Callable[[], None]) -> None:
        self._start, self._end = start, end

    def on_start(self, _: object) -> None:
        self._start()

    def on_end(self, _: object) -> None:
        self._end()


def around_lock(
    taken: Callable[[], None], freed: Callable[[], None]
) -> AbstractContextManager[Any]:
    """Within the block, call these whenever the `compiler_lock` is taken and freed."""
    block: AbstractContextManager[Any] = event.install_listener(
        "numba:compiler_lock", _Listener(taken, freed)
    )
    return block


def before_compiling(call: Callable[[], None]) -> AbstractContextManager[Any]:
    """Within the block, `call` before each compilation of a kernel that is not in the cache."""
    block: AbstractContextManager[Any] = event.install_listener(
        "numba:compile", _Listener(call, lambda: None)
    )
    return block


def array_at(context: Any, builder: Any, kind: Any, address: Any, shape: Sequence[Any]) -> Any:
    """In an intrinsic: a C-ordered array of the Numba type `kind`, which owns no memory."""
    item = context.get_data_type(kind.dtype)
    strides = [size := address.type(context.get_abi_sizeof(item))]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(kind)(context, builder)
    populate_array(array, builder.inttoptr(address, item.as_pointer()), shape, strides, size, None)
    return array._getvalue()


def table_of(context: Any, builder: Any, kinds: Any, arrays: Any) -> Any:
    """In an intrinsic: a pointer to the address and first stride of each of a tuple of arrays."""
    words = []
    for kind, value in zip(kinds, cgutils.unpack_tuple(builder, arrays), strict=True):
        array = context.make_array(kind)(context, builder, value)
        stride = builder.extract_value(array.strides, 0)
        words += [builder.ptrtoint(array.data, stride.type), stride]
    return cgutils.alloca_once_value(builder, cgutils.pack_array(builder, words))


def nothing(context: Any) -> Any:
    """In an intrinsic: what a function that has no value returns."""
    return context.get_dummy_value()
