"""Table 1 of Ninness's survey: particle EM on the growth model with no process noise.

Each record has 100 rows, each fit 100 particles, and each start lies within 50% of the truth. A run
is lost if a, b, c or d is off by over 10%. Every fit is a job sent to a service over HTTP.
"""

import contextlib
import tempfile
from pathlib import Path

import harness
import numpy as np

from core.local import Local
from tests.equations.models import GROWTH, growth, growth_record, run
from tests.intervals import share
from tests.service.harness import Service

PAPER = ["paper", 8, 0.0019, 0.99, 0.13, 0.0026, None, None, None]
STUDIES = {
    "default, q from 1": (1.0, {}),
    "default, q from 0.001": (0.001, {}),
    "textbook, q from 1": (1.0, {"accelerate": False, "max_iterations": 1000}),
}


def study(runner, seed, records, q, options):
    truth, estimates, hits = np.array([GROWTH[name] for name in "abcd"]), [], []
    seconds, converged = 0.0, 0
    for i in range(records):
        rng = np.random.default_rng([seed, i])
        record = growth_record(rng, q=0.0)
        start = {name: GROWTH[name] * rng.uniform(0.5, 1.5) for name in "abcdr"}
        result = run(runner, record, growth(q=q, **start), "em", seed=i, particles=100, **options)
        result = result if isinstance(result, dict) else result.model_dump()
        estimates.append([result["parameters"][name]["value"] for name in "abcd"])
        limits = np.array([result["parameters"][name]["interval"] or [0, 0] for name in "abcd"])
        hits.append(np.sum((limits[:, 0] <= truth) & (truth <= limits[:, 1])))
        converged += result["converged"]
        seconds += result["timing"]["compute_seconds"]
    errors = np.array(estimates) - truth
    kept = (np.abs(errors / truth) <= 0.1).all(axis=1)
    covered = "{:.1f} ± {:.1f}%".format(*share(np.array(hits)[kept], np.full(kept.sum(), 4)))
    spread = errors[kept].std(axis=0, ddof=1).tolist()
    return [int((~kept).sum()), *spread, covered, converged, seconds / records]


if __name__ == "__main__":
    args = harness.options(__doc__, records=104, only="", local=False)
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.nullcontext(Local()) if args.local else Service(Path(folder)) as runner,
    ):
        rows = [
            [name, *study(runner, args.seed, args.records, *settings)]
            for name, settings in STUDIES.items()
            if args.only in name
        ]
    header = ["EM", "lost", "sd a", "sd b", "sd c", "sd d", "95% intervals cover"]
    harness.table([*header, "converged", "s a fit"], [PAPER, *rows])
