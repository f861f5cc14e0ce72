"""Numba kernels with one set of options, cached on disk under a key made from their source."""

import functools
import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core import caching

F = TypeVar("F", bound=Callable[..., Any])

# NaN is a missing value and -inf a zero density, so `nnan` and `ninf` stay out.
FASTMATH = {"contract", "reassoc", "arcp", "nsz"}
OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": FASTMATH}

_ROOT = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from core((?:\.\w+)*) import (\([^)]*\)|.*)", re.MULTILINE)
_COMPILES = re.compile(
    r"^(from|import) (core\.numerics\.compiled|core\.language|numba|llvmlite)", re.M
)


def cache_folder() -> Path:
    """Return the folder that holds compiled code."""
    return Path(os.environ.get("SYSID_CACHE_DIR") or platformdirs.user_cache_dir("sysid"))


@functools.cache
def _imported_kernels(file: Path) -> frozenset[Path]:
    """Return `file` and every module with kernels that it imports, directly or not."""
    found = {file}
    for module, names in _IMPORT.findall(file.read_text(encoding="utf-8")):
        place = _ROOT.joinpath(*module.split("."))
        for stem in (place, *(place / name for name in re.findall(r"\w+", names))):
            other = stem.with_suffix(".py")
            if other.is_file() and _COMPILES.search(other.read_text(encoding="utf-8")):
                found |= _imported_kernels(other)
    return frozenset(found)


@functools.cache
def source_key(file: Path) -> str:
    """Return a digest of all the source that a kernel in `file` can have inlined."""
    sources = sorted(path.read_bytes() for path in _imported_kernels(file))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:16]


class _SourceLocator(caching.UserWideCacheLocator):  # type: ignore[misc]
    """Numba's own key misses an edit to a callee in another file."""

    def __init__(self, function: Callable[..., Any], file: str) -> None:
        super().__init__(function, file)
        self._cache_path = str(cache_folder() / "kernels" / source_key(Path(file)))

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "_SourceLocator | None":
        if not Path(file).is_relative_to(_ROOT):
            return None
        return cast("_SourceLocator | None", super().from_function(function, file))


caching.CacheImpl._locator_classes.insert(0, _SourceLocator)


def _cached(function: F, **changes: Any) -> F:
    return cast(F, numba.njit(cache=True, no_cfunc_wrapper=True, **OPTIONS | changes)(function))


def kernel(function: F) -> F:
    """Compile `function` at its first call, or load it from the cache. Python may call it."""
    return _cached(function)


def bare(function: F) -> F:
    """A `kernel` that makes and returns no array, and calls only its like or `counted` ones.

    It counts no references, which for each slice of a small matrix cost more than the arithmetic,
    and it sums in the order written, which is quicker in a short loop or a recursion.
    """
    return _cached(function, fastmath=FASTMATH - {"reassoc"}, _nrt=False)


def counted(function: F) -> F:
    """A `kernel` that counts references even if a `bare` one calls it, as NumPy's product must."""
    return _cached(function, _nrt=True)


def inline(function: F) -> F:
    """Compile a small function into each kernel that calls it."""
    return cast(F, numba.njit(inline="always", **OPTIONS)(function))
