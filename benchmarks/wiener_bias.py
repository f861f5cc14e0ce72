"""The bias of particle EM and of output-error PE when noise enters before a saturation."""

import sys
import tempfile
from pathlib import Path

import harness
import numpy as np

from tests.hammerstein_wiener import systems as s
from tests.service.harness import Service


def main():
    args = harness.options(__doc__, records=100)
    names, truth = list(s.BOTH_TRUTH), np.array(list(s.BOTH_TRUTH.values()))
    em, pe = [], []
    with tempfile.TemporaryDirectory() as folder, Service(Path(folder)) as service:
        for record in range(args.records):
            columns = s.both_record(np.random.default_rng([args.seed, record]), process=0.2)
            em.append(s.run(service, columns, s.BOTH | {"process_noise": True}, "em", record))
            pe.append(s.run(service, columns, s.BOTH, "pe", record))
            found = np.r_[s.read(em[-1], names), s.read(pe[-1], names)]
            print(record, *found.round(4), em[-1]["converged"], file=sys.stderr, flush=True)
    columns = []
    for results in (em, pe):
        errors = np.array([s.read(r, names) for r in results]) - truth
        stds = np.array([s.read(r, names, "std") for r in results])
        bias, spread = errors.mean(axis=0), errors.std(axis=0, ddof=1)
        columns += [bias, spread, abs(bias) / spread, (abs(errors) < 1.96 * stds).mean(axis=0)]
    parts = ("bias", "std", "ratio", "coverage")
    header = ["", "truth", *(f"{method} {part}" for method in ("EM", "PE") for part in parts)]
    harness.table(header, list(zip(names, truth, *columns, strict=True)))
    print(f"EM converged in {sum(r['converged'] for r in em)} of {len(em)} records")


if __name__ == "__main__":
    main()
