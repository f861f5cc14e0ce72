"""Likelihoods, standard errors and times of many fits, to compare two versions of the code.

Run it with `--write FILE` before a change and with `--against FILE` after it. The fits are the `pe`
and `em` cells of the model matrix, and random polynomial and state-space plants.
"""

import json
import re
from collections import defaultdict
from pathlib import Path

import harness
import numpy as np
from matrix_models_cells import CELLS, Cell

from core.errors import JobError
from core.local import Local
from tests.plants import job, random_plant
from tests.state_space.systems import random_system, record, upload

# A log-likelihood counts as changed beyond this, or beyond three Monte Carlo errors.
SAME = 0.05


def jobs(local, seed, count):
    """Yield the group, the name and the job of each fit."""
    for name in (name for name in CELLS if re.search("/(pe|em)", name)):
        yield f"matrix/{name.partition('/')[0]}", name, Cell(name, 1, seed).spec(local, {})
    for case in range(count):
        for kind in ("oe", "armax", "bj"):
            plant = random_plant(np.random.default_rng([seed, case]), kind)
            yield kind, f"{kind}/{case}", job(local.upload(plant.columns), plant.model)
        rng = np.random.default_rng([seed, case])
        n, m, p = rng.integers(1, 9), rng.integers(1, 4), rng.integers(1, 4)
        system = random_system(rng, n, m, p, noise=10 ** rng.uniform(-1.5, 0))
        u, y = record(rng, system, 1000, colour=rng.choice([0, 0.7]))
        spec = {
            "data": upload(local, u + 3, y - 5),
            "model": {"type": "state_space", "order": int(n)},
        }
        for method in ("pe", "em"):
            group = f"state space by {method}"
            yield group, f"{group}/{case}", spec | {"method": {"type": method}}


def measure(local, spec):
    try:
        runs = [local.run(spec)]
        while len(runs) < 3 and runs[-1].timing.compute_seconds < 0.02:
            runs.append(local.run(spec))
    except JobError as error:
        return {"failed": error.cause}
    result = runs[0]
    summaries = result.parameters | (result.derived or {})
    return {
        "log_likelihood": result.log_likelihood,
        "mcse": result.log_likelihood_mcse or 0.0,
        "converged": result.converged,
        "std": {name: summary.std for name, summary in summaries.items() if summary.std},
        "seconds": min(run.timing.compute_seconds for run in runs),
    }


def compare(before, after):
    groups, changed = defaultdict(list), []
    for name in (name for name in after if name in before):
        old, new = before[name], after[name]
        if "failed" in old or "failed" in new:
            changed.append([name, None, old.get("failed"), new.get("failed")])
            continue
        gain = new["log_likelihood"] - old["log_likelihood"]
        margin = max(SAME, 3 * np.hypot(old["mcse"], new["mcse"]))
        stds = [new["std"][key] / std for key, std in old["std"].items() if key in new["std"]]
        groups[new["group"]].append(
            [
                *(gain > margin, gain < -margin, not old["converged"], not new["converged"]),
                *(np.median(stds or [np.nan]), old["seconds"], new["seconds"]),
            ]
        )
        if gain < -margin or (old["converged"] and not new["converged"]):
            changed.append([name, gain, old["converged"], new["converged"]])
    rows = []
    for group, values in groups.items():
        *counts, stds, old, new = np.array(values, float).T
        ratios = [np.nanmedian(stds), np.median(new / old), new.sum() / old.sum()]
        rows.append([group, len(values), *(int(c.sum()) for c in counts), *map(float, ratios)])
    header = ["fits", "count", "likelier", "less likely", "unconverged before", "after"]
    harness.table([*header, "std ratio, median", "time ratio, median", "in all"], rows)
    harness.table(["worse", "change in log-likelihood", "converged before", "after"], changed)


def main():
    args = harness.options(__doc__, count=200, only=".", write="", against="")
    local, found = Local(), {}
    for group, name, spec in jobs(local, args.seed, args.count):
        if re.search(args.only, name):
            found[name] = measure(local, spec) | {"group": group}
            local.fits.clear()
    if args.write:
        Path(args.write).write_text(json.dumps(found))
    if args.against:
        compare(json.loads(Path(args.against).read_text()), found)


if __name__ == "__main__":
    main()
