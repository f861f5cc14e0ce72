"""Run a peer's script with up to 41 repeats in place of 3, where accuracy varies between runs."""

import runpy
import sys
import time

import common


def repeat(run):
    run(0)
    began, runs = time.perf_counter(), []
    while len(runs) < 3 or (len(runs) < 41 and time.perf_counter() - began < common.BUDGET):
        runs.append(common.once(run, len(runs) + 1))
    return {f"{clock}_s": min(times[clock] for times, _ in runs) for clock in ("cpu", "wall")}, runs


common.repeat = repeat
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
