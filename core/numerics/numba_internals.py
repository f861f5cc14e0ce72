"""Every use of what Numba does not promise to keep. Check each before raising its ceiling in
`pyproject.toml`; `tests/core/test_compiled.py` keeps them here."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, cgutils, event, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.np.arrayobj import populate_array

from core.numerics import cache

# Options of `njit`: to leave out the wrapper for C callers, and to count references or not.
NO_C_WRAPPER = {"no_cfunc_wrapper": True}
COUNTED, UNCOUNTED = {"_nrt": True}, {"_nrt": False}

# It is re-entrant, and held while Numba compiles or loads code.
compiler_lock: AbstractContextManager[Any] = global_compiler_lock


class _Entries:
    """Stands in for Numba's index of a function's compiled forms, with a checked file for each.

    Numba's own raises if a file is cut short, runs one that is damaged, and can mix up two
    signatures that two processes save at once.
    """

    def __init__(self, folder: Path, function: str) -> None:
        self._folder, self._function = folder, function

    def _file(self, key: object) -> Path:
        digest = hashlib.sha256(repr((numba.__version__, key)).encode()).hexdigest()
        return self._folder / f"{self._function}.{digest[:16]}"

    def load(self, key: object) -> Any:
        if stored := cache.read(self._file(key)):
            # The class of an argument may have moved, or share its name with another.
            with suppress(ImportError, AttributeError):
                saved_key, code = serialize.loads(stored)
                return code if saved_key == key else None
        return None

    def save(self, key: object, code: Any) -> None:
        cache.write(self._file(key), serialize.dumps((key, code)))


def cache_under(root: Path, folder_of: Callable[[Path], Path]) -> None:
    """Keep the compiled code of each file under `root` in a folder of the caller's choice, whose
    name must change with the source. It need not exist, nor be writable."""

    class Locator(caching.UserWideCacheLocator):  # type: ignore[misc]
        def __init__(self, function: Callable[..., Any], file: str) -> None:
            self._py_file, self._lineno = file, function.__code__.co_firstlineno
            self._cache_path = str(folder_of(Path(file)))

        @classmethod
        def from_function(cls, function: Callable[..., Any], file: str) -> Any:
            return cls(function, file) if Path(file).is_relative_to(root) else None

        def ensure_cache_path(self) -> None:
            pass

        def get_source_stamp(self) -> Path:
            return root

    numbas_index = caching.IndexDataCacheFile

    def index(cache_path: str, filename_base: str, source_stamp: object) -> Any:
        if source_stamp is root:
            return _Entries(Path(cache_path), filename_base)
        return numbas_index(cache_path, filename_base, source_stamp)

    caching.CacheImpl._locator_classes.insert(0, Locator)
    caching.IndexDataCacheFile = index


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
