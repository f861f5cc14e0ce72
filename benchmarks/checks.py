"""The accuracy of posterior states, profile intervals and simulation bands, and the time that they
and the ArviZ groups take."""

import argparse
import time

import numpy as np
from scipy.signal import lfilter

from core.jobs.predictive import predictive
from core.local import Local
from core.schema.job import JobSpec
from tests.checks import test_posterior_states as nile

BJ = {"type": "bj", "nb": 2, "nf": 2, "nc": 1, "nd": 1}
TRUTH = {"b1": 1, "b2": 0.5, "f1": -1.5, "f2": 0.7, "c1": 0.4, "d1": -0.8, "noise_variance": 0.25}
BURN = 200


def record(local, rows, rng):
    u, e = rng.standard_normal((2, BURN + rows))
    y = (lfilter([0, 1, 0.5], [1, -1.5, 0.7], u) + lfilter([1, 0.4], [1, -0.8], 0.5 * e))[BURN:]
    return {"dataset": local.upload({"u": u[BURN:], "y": y}), "inputs": ["u"], "outputs": ["y"]}


def fitted(local):
    return {"type": "fitted", "job": local.last_job}


def states(local):
    data = {"dataset": local.upload({"y": nile.NILE}), "outputs": ["y"]}
    local.run({"data": data, "model": nile.LEVEL, "method": {"type": "mcmc"}, "seed": 1})
    data["dataset"] = local.upload({"y": np.r_[nile.NILE, [np.nan] * 10]})
    found = local.run({"data": data, "model": fitted(local), "method": {"type": "smooth"}})
    std, exact = np.array(found.states["x"].std)[[29, 39]], nile.on_grid(30)[1][[29, 39]]
    print("Level's std in rows 29 and 39:", std.round(1), "on a grid:", exact.round(1))


def coverage(local, fits, rng):
    inside, ahead = [], []
    for _ in range(fits):
        data = record(local, 200, rng)
        found = local.run({"data": data, "model": BJ, "method": {"type": "profile"}}).profiles
        ends = {name: np.array(one.interval, float) for name, one in found.items()}
        inside += [not (ends[name][0] > x or x > ends[name][1]) for name, x in TRUTH.items()]
        job = {"model": fitted(local), "data": (new := record(local, 12, rng) | {"settle": 3})}
        band = local.run(job | {"method": {"type": "simulate"}}).outputs["y"]
        y = local.table(new["dataset"]).column("y")
        ahead.append(((band.lower < y) & (y < band.upper))[3:])
    print(f"Profile intervals cover {np.mean(inside):.1%}; bands after 3 rows {np.mean(ahead):.1%}")


def timed(function, *arguments):
    began = time.process_time()
    function(*arguments)
    return f"{time.process_time() - began:.2g} |"


def times(local, rows, rng):
    job = {"data": record(local, rows, rng), "model": BJ, "method": {"type": "mcmc"}, "seed": 0}
    cells = [timed(local.run, job)]
    numbers, spec = range(local.fit(local.last_job).draws.shape[1]), JobSpec.model_validate(job)
    cells.append(timed(predictive, local.last_job, spec, local, None, numbers))
    cells.append(timed(local.run, job | {"method": {"type": "profile"}}))
    cells.append(timed(local.run, job | {"method": {"type": "mcmc", "prior_only": True}}))
    return cells


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=200)
    fits, local, rng = parser.parse_args().fits, Local(), np.random.default_rng(0)
    states(local)
    coverage(local, fits, rng)
    times(local, 100, rng)
    print("| Rows | MCMC | ArviZ groups | 7 profiles | Priors alone |")
    for rows in (200, 20_000):
        print(f"| {rows:,} |", *times(local, rows, rng), flush=True)
