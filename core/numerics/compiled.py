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

from core.numerics import numba_internals

F = TypeVar("F", bound=Callable[..., Any])

# NaN is a missing value and -inf a zero density, so `nnan` and `ninf` stay out.
FASTMATH = {"contract", "reassoc", "arcp", "nsz"}
OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": FASTMATH}

_ROOT = Path(__file__).parents[1]
_IMPORT = re.compile(
    r"^ *(?:from|import) core((?:\.\w+)*)(?: import (\([^)]*\)|.*))?", re.MULTILINE
)


def cache_folder() -> Path:
    """Return the folder that holds compiled code."""
    return Path(os.environ.get("SYSID_CACHE_DIR") or platformdirs.user_cache_dir("sysid"))


@functools.cache
def _imports(file: Path) -> frozenset[Path]:
    """Return the files of `core` that `file` imports. Searching is far quicker than parsing."""
    found = set()
    for module, names in _IMPORT.findall(file.read_text(encoding="utf-8")):
        place = _ROOT.joinpath(*module.split("."))
        members = re.findall(r"\w+", names) if place.is_dir() else []
        for stem in (place, *(place / name for name in members)):
            found.add(stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py"))
    return frozenset(filter(Path.is_file, found))


def sources(file: Path) -> set[Path]:
    """Return `file` and all that it imports from `core`, directly or not.

    A kernel has its callees and its constants compiled in, and those can come from nowhere else.
    """
    found, waiting = {file}, [file]
    while waiting:
        new = _imports(waiting.pop()) - found
        found |= new
        waiting += new
    return found


@functools.cache
def _digest(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes()).digest()


@functools.cache
def source_key(file: Path) -> str:
    """Return a digest of the `sources` of `file`. Numba's own key misses all but the first."""
    return hashlib.sha256(b"".join(map(_digest, sorted(sources(file))))).hexdigest()[:16]


numba_internals.cache_under(_ROOT, lambda file: cache_folder() / "kernels" / source_key(file))


def _cached(function: F, **changes: Any) -> F:
    return cast(
        F, numba.njit(cache=True, **numba_internals.NO_C_WRAPPER | OPTIONS | changes)(function)
    )


def kernel(function: F) -> F:
    """Compile `function` at its first call, or load it from the cache. Python may call it."""
    return _cached(function)


def bare(function: F) -> F:
    """A `kernel` that makes and returns no array, and calls only its like or `counted` ones.

    It counts no references, which for each slice of a small matrix cost more than the arithmetic,
    and it sums in the order written, which is quicker in a short loop or a recursion.
    """
    return _cached(function, fastmath=FASTMATH - {"reassoc"}, **numba_internals.UNCOUNTED)


def counted(function: F) -> F:
    """A `kernel` that counts references even if a `bare` one calls it, as NumPy's product must."""
    return _cached(function, **numba_internals.COUNTED)


def inline(function: F) -> F:
    """Compile a small function into each kernel that calls it."""
    return cast(F, numba.njit(inline="always", **OPTIONS)(function))
