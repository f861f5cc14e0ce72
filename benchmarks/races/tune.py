"""`tune` on a fitted step test, against a limit of 2 s. No other tool does this work.

It is accurate if `margins`, on other draws, finds the probability to be from 0.945 to 0.97.
"""

from functools import partial

import numpy as np

from races.track import Lap
from tests import loops
from tests.plants import job

LIMIT = 2.0


def build(runner, seed, fit, controller):
    rng = np.random.default_rng(seed)
    dataset = runner.upload(*loops.step_test(rng, loops.Process(2.0, (60.0, 15.0), 12.3)))
    runner.run(job(dataset, {"type": "process", "lags": 2}, type=fit) | {"seed": seed})
    method = {"type": "tune", "controller": controller}
    return {"model": {"type": "fitted", "job": runner.last_job}, "method": method, "seed": seed}


def run(track):
    for fit, controller in (("pe", "pi"), ("pe", "pid"), ("mcmc", "pid")):
        own = partial(build, seed=track.seed, fit=fit, controller=controller)
        spec = own(track.local)
        seconds, result = track.estimator(lambda _, spec=spec: spec)
        method = {"type": "margins", "controller": result.controller.model_dump()}
        method["require"] = {"peak_sensitivity": 1.6}
        met = track.local.run(spec | {"method": method, "seed": track.seed + 1}).probability_met
        task, whole = f"Tuning a {controller.upper()} controller after {fit}", track.job(own, 1)
        yield Lap(
            task, seconds, whole, "a limit", LIMIT, 1, f"probability {met:.3f}", 0.945 < met < 0.97
        )
