"""The particle smoothers on the peers' W6: the exact one beside cuthbert, and the linear-cost one
beside the rejection sampler of particles.

Times are a job's `compute_seconds`, which include the filter and the score. Accuracy is the root
mean square error of the smoothed means against quadrature, as a median over seeds.
"""

import harness
import numpy as np

from core.local import Local
from tests.equations.models import growth, job

PEERS = {"exact": "cuthbert exact", "linear": "particles reject"}


def main():
    args, workloads, local, rows = harness.options(__doc__), harness.workloads(), Local(), []
    harness.one_core()
    y = workloads.growth(args.seed, 100).y
    exact = workloads.growth_grid(y, 701)[1]
    found = harness.peer(args, "jax", "w6_smoother.py", "cuthbert", budget=6)
    found += harness.peer(args, "particles", "w6_smoother.py", "particles", budget=2)
    peers = {(row["peer"], row["M"]): row for row in found}
    for smoother, peer in PEERS.items():
        for count in (100, 1000):
            spec = job(local, {"y": y}, growth(), "smooth", particles=count, smoother=smoother)
            results = [local.run(spec | {"seed": seed}) for seed in range(21)]
            ms = 1e3 * min(result.timing.compute_seconds for result in results)
            errors = [
                np.sqrt(np.mean((result.states["x"].mean - exact) ** 2)) for result in results
            ]
            theirs = [None] * 3
            if row := peers.get((peer, count)):
                time = 1e3 * row["cpu_s"]
                theirs = [time, time / ms, float(np.median(row["rms_error_of_mean"]))]
            rows.append([smoother, count, ms, float(np.median(errors)), peer, *theirs])
    harness.table(["smoother", "particles", "ms", "error", "peer", "ms", "ratio", "error"], rows)


if __name__ == "__main__":
    main()
