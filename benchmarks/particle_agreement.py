"""Particles beside the Kalman smoother on linear models, over HTTP.

For each quantity, the mean error over seeds is set against four Monte Carlo standard errors plus a
bias of 15/particles, times the quantity's size if that is above 1. The table gives the worst share
of that allowance. The second state is random, a delay, or a deterministic sum.
"""

import tempfile

import harness
import numpy as np
from scipy.stats import sem

from tests.equations.models import job, linear
from tests.service.harness import Service


def quantities(result):
    means = np.concatenate([track["mean"] for track in result["states"].values()])
    return [np.array([result["log_likelihood"]]), means, np.array(list(result["score"].values()))]


def main():
    args, rows = harness.options(__doc__, seeds=40), []
    cases = [("random", "exact"), ("random", "linear"), ("delay", "linear"), ("sum", "linear")]
    with tempfile.TemporaryDirectory() as folder, Service(folder, workers=1) as service:
        for kind, smoother in cases:
            spec = job(service, *linear(kind, seed=args.seed), "smooth")
            exact = quantities(service.run(spec))
            for count in (100, 1000):
                spec["method"] |= {"particles": count, "smoother": smoother}
                runs = [
                    quantities(service.run(spec | {"seed": seed})) for seed in range(args.seeds)
                ]
                rows.append([kind, smoother, count])
                for truth, found in zip(exact, zip(*runs, strict=True), strict=True):
                    allowed = 4 * sem(found) + 15 / count * np.maximum(np.abs(truth), 1)
                    rows[-1].append(float((np.abs(np.mean(found, axis=0) - truth) / allowed).max()))
    harness.table(["second state", "smoother", "particles", "likelihood", "means", "score"], rows)


if __name__ == "__main__":
    main()
