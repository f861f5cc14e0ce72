"""What the benchmarks share: options, one thread, timing and tables. Import this before NumPy."""

import argparse
import importlib
import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

for _library in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
    os.environ[f"{_library}_NUM_THREADS"] = "1"

T = TypeVar("T")

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / "benchmarks" / "peers"
# The benchmarks start services and draw systems with the same code as the tests.
sys.path.insert(0, str(ROOT))


def options(description: str | None, **more: Any) -> argparse.Namespace:
    """Parse --seed, and an option for each keyword, of the type of its default."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seed", type=int, default=0)
    for name, default in more.items():
        flag = f"--{name.replace('_', '-')}"
        if default is False:
            parser.add_argument(flag, action="store_true")
        else:
            parser.add_argument(flag, type=type(default), default=default)
    return parser.parse_args()


def workloads() -> ModuleType:
    """Return the peers' module of seeded problems and scoring."""
    sys.path.append(str(PEERS))
    return importlib.import_module("workloads")


def one_core() -> None:
    """Keep this process and those it starts on one core."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def timed(run: Callable[..., T], *arguments: Any) -> tuple[float, T]:
    began = time.perf_counter()
    outcome = run(*arguments)
    return time.perf_counter() - began, outcome


def best_of(
    run: Callable[[], T], seconds: Callable[[T], float] | None = None, repeats: int = 3
) -> tuple[float, T]:
    """Return the least time of `repeats` calls after one to warm up, as the peers are timed.

    The time is the call's own, unless `seconds` reads it from the outcome.
    """
    outcome, times = run(), []
    for _ in range(repeats):
        own, outcome = timed(run)
        times.append(own if seconds is None else seconds(outcome))
    return min(times), outcome


def row(values: Sequence[object]) -> None:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
        return "-" if value is None else str(value)

    print("| " + " | ".join(map(cell, values)) + " |", flush=True)


def table(header: Sequence[str], rows: Sequence[Sequence[object]], end: str = "\n") -> None:
    """Print a Markdown table."""
    for values in (header, ["---"] * len(header), *rows):
        row(values)
    print(end=end, flush=True)
