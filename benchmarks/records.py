"""The job files for three public records, run by `sysid fit` on a service with one worker.

Seconds are those of the whole command: starting it, uploading, compiling, fitting and scoring.
"""

import tempfile
import time

import harness

from tests.equations.records import TARGETS, fit, met, scores
from tests.records import FOLDER, Records
from tests.service.harness import Service


def main():
    args, rows = harness.options(__doc__, folder=FOLDER), []
    harness.one_core()
    with tempfile.TemporaryDirectory() as folder, Service(folder, workers=1) as service:
        for name, targets in TARGETS.items():
            began = time.perf_counter()
            result = fit(name, service.url, Records(args.folder), args.seed)
            seconds = time.perf_counter() - began
            for (test, target), score in zip(targets.items(), scores(name, result), strict=True):
                verdict = "met" if met(name, score, target) else "MISSED"
                rows.append([name, test, score, target, verdict, seconds])
    harness.table(["record", "test", "score", "target", "", "s (at most 60)"], rows)


if __name__ == "__main__":
    main()
