"""MCMC on lynx and hare, beside CmdStan.

Times are for 1,000 effective draws, by ArviZ's bulk ESS of the worst parameter, with warm-up.
CmdStan runs four default chains from the published estimates, with a dense metric, which is the
quicker here. sysid is asked for the ESS that they reach. It starts from draws of the priors, and
its time, a mean of three seeds, includes the search for modes. Means within 0.1 standard
deviations of CmdStan's, and standard deviations within 10%, are equal.
"""

from functools import partial

import numpy as np

from races import cmdstan
from tests.equations import published
from tests.equations.models import job


def run(track):
    record, names = published.pelts(track.seed), list(published.PELT_PRIORS)
    data = record.columns | {"N": len(record.columns["t"])}
    peer = cmdstan.sample(track, "pelts", data, published.PELT_ESTIMATES, metric="dense_e")
    columns, rng = (
        {name: record.columns[name] for name in ("hare", "lynx")},
        np.random.default_rng(track.seed),
    )
    models = [published.pelt_model(rng) for _ in range(cmdstan.RUNS)]
    builds = [partial(job, columns=columns, model=model, method="mcmc") for model in models]
    yield cmdstan.lap(track, record.named("MCMC, lynx and hare"), peer, names, builds, 10)
