"""What the MCMC speed benchmarks share: effective draws for each CPU second, beside a peer's."""

import time

import numpy as np
from arviz_stats.base.array import array_stats

from core.local import Local
from tests.mcmc.posteriors import draws_of, sample

HEADER = [
    "case",
    "options",
    "ESS/s",
    "peer",
    "its ESS/s",
    "ratio",
    "means apart, in sd",
    "sd ratio",
]


def timed(columns, model, method, seed):
    """Return the estimator's CPU seconds, the result and the draws."""
    local, wall, cpu = Local(), time.perf_counter(), time.process_time()
    result = sample(local, columns, model, seed=seed, **method)
    share = (time.process_time() - cpu) / (time.perf_counter() - wall)
    return result.timing.compute_seconds * share, result, draws_of(local)


def measured(columns, model, method):
    """Return the mean rate of three seeds after a short job that compiles, and the last draws."""
    timed(columns, model, method | {"draws": 20}, 0)
    rates = []
    for seed in (1, 2, 3):
        seconds, _, draws = timed(columns, model, method, seed)
        rates.append(min(map(array_stats.ess, draws.values())) / seconds)
    return float(np.mean(rates)), draws


def best_peer(rows):
    rows = [row | {"rate": np.mean(row["ess_per_cpu_s"])} for row in rows if "ess" in row]
    return max(rows, key=lambda row: row["rate"], default=None)


def compared(case, method, rate, draws, peer):
    """Return a row of the table, with the worst disagreement over the parameters."""
    row = [case, ", ".join(f"{k} {v}" for k, v in method.items()) or "defaults", rate]
    if peer is None:
        return row + [None] * 5
    means, sds = np.mean(draws, axis=(1, 2)), np.std(draws, axis=(1, 2))
    ratio = max(sds / peer["sd"], key=lambda value: abs(np.log(value)))
    apart = np.abs((means - peer["mean"]) / sds).max()
    return [*row, peer["peer"], peer["rate"], rate / peer["rate"], apart, ratio]
