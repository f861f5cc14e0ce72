"""MCMC on lynx and hare, beside CmdStan.

Times are for 1,000 effective draws, by ArviZ's bulk ESS of the worst parameter, with warm-up.
CmdStan runs four default chains from the published estimates, with a dense metric, which is the
quicker here. sysid is asked for the ESS that they reach. It starts from draws of the priors, and
its time, a mean of three seeds, includes the search for modes. Means within 0.1 standard
deviations of CmdStan's, and standard deviations within 10%, are equal.
"""

from functools import partial

import numpy as np
import published
from arviz_stats.base.array import array_stats

from races import cmdstan
from races.mcmc import errors
from races.track import Lap
from tests.equations.models import job
from tests.mcmc.posteriors import draws_of


def run(track):
    record, names = published.pelts(track.seed), list(published.PELT_PRIORS)
    data = record.columns | {"N": len(record.columns["t"])}
    peer = cmdstan.sample(track, "pelts", data, published.PELT_ESTIMATES, metric="dense_e")
    theirs = np.array([peer.draws[name] for name in names])
    wanted, rng = int(min(map(array_stats.ess, theirs))), np.random.default_rng(track.seed)
    columns = {name: record.columns[name] for name in ("hare", "lynx")}
    times, pooled = [], []
    for seed in (3, 2, 1, 0):
        model = published.pelt_model(rng)
        build = partial(job, columns=columns, model=model, method="mcmc", target_ess=wanted)
        seconds = track.local.run(build(track.local) | {"seed": seed}).timing.compute_seconds
        draws = np.array([draws_of(track.local)[name] for name in names])
        thousands = min(map(array_stats.ess, draws)) / 1000
        times.append(seconds / thousands)
        pooled.append(draws.reshape(len(names), -1))
    ours, exact = np.hstack(pooled), (theirs.mean(axis=(1, 2)), theirs.std(axis=(1, 2)))
    shift, widening = errors(ours.mean(axis=1), ours.std(axis=1), exact)
    yield Lap(
        record.named("MCMC, lynx and hare"),
        np.mean(times[1:]),
        track.job(build, repeats=1) / thousands,
        "CmdStan",
        1000 * peer.seconds / wanted,
        10,
        f"{shift:.3f} sd, {widening:.1%} apart",
        shift < 0.1 and widening < 0.1,
    )
