"""What the benchmarks share: options, one thread, the peers' scripts, timing and tables.

Import this before NumPy. The peers' workloads are read from `peers/` in the folder of reference
material (SYSID_SHARED, or `../shared`), and each peer runs in its own environment under --envs.
"""

import argparse
import importlib
import json
import os
import subprocess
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
SHARED = Path(os.environ.get("SYSID_SHARED", ROOT.parent / "shared"))
# The benchmarks start services and draw systems with the same code as the tests.
sys.path.insert(0, str(ROOT))


def options(description: str | None, **more: Any) -> argparse.Namespace:
    """Parse --seed, --envs, and an option for each keyword, of the type of its default."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--envs",
        type=Path,
        default=os.environ.get("SYSID_PEER_ENVS"),
        help="the folder of the peers' environments; without it sysid runs alone",
    )
    for name, default in more.items():
        flag = f"--{name.replace('_', '-')}"
        if default is False:
            parser.add_argument(flag, action="store_true")
        else:
            parser.add_argument(flag, type=type(default), default=default)
    return parser.parse_args()


def workloads() -> ModuleType:
    """Return the peers' module of seeded problems and scoring."""
    sys.dont_write_bytecode = True
    sys.path.append(str(SHARED / "peers"))
    return importlib.import_module("workloads")


def one_core() -> None:
    """Keep this process and those it starts on one core."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def peer(
    args: argparse.Namespace, env: str, script: str, *words: object, budget: float = 10
) -> list[dict[str, Any]]:
    """Run a peer's script in the environment `v_<env>`, and return the rows that it prints."""
    if args.envs is None:
        return []
    settings = {"BENCH_SEED": str(args.seed), "BENCH_BUDGET": str(budget)}
    printed = subprocess.run(
        [args.envs.absolute() / f"v_{env}" / "bin" / "python", "-B", script, *map(str, words)],
        cwd=SHARED / "peers",
        env=os.environ | settings,
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    return [json.loads(line) for line in printed.splitlines() if line.startswith("{")]


def best_of(
    run: Callable[[], T], seconds: Callable[[T], float] | None = None, repeats: int = 3
) -> tuple[float, T]:
    """Return the least time of `repeats` calls after one to warm up, as the peers are timed.

    The time is the call's own, unless `seconds` reads it from the outcome.
    """
    outcome, times = run(), []
    for _ in range(repeats):
        began = time.perf_counter()
        outcome = run()
        times.append(time.perf_counter() - began if seconds is None else seconds(outcome))
    return min(times), outcome


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print a Markdown table."""

    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
        return "-" if value is None else str(value)

    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(cell, row)) + " |")
    print(flush=True)
