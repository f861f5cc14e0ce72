"""MCMC on a hidden Markov model, beside CmdStan: two regimes and 100 rows, as in posteriordb.

Times and accuracy are judged as for lynx and hare. Both begin at the priors' centres.
"""

from functools import partial

import numpy as np

from races import cmdstan
from tests.equations import chains
from tests.equations.models import job


def run(track):
    y, model = chains.record(np.random.default_rng(track.seed)), chains.two_regimes()
    start = {name: own["value"] for name, own in model["parameters"].items()}
    peer = cmdstan.sample(track, "regimes", {"N": len(y), "y": y}, start)
    builds = [partial(job, columns={"y": y}, model=model, method="mcmc")] * cmdstan.RUNS
    yield cmdstan.lap(track, "MCMC, hidden Markov model", peer, list(start), builds, 2)
