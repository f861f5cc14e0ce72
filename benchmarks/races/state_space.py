"""Prediction error beside jax-sysid, and the subspace estimate beside Octave's fastest.

The record has 10 states, 3 inputs, 3 outputs and 5,000 rows. Accuracy is the peers' mean squared
one-step error, which is equal within 0.1%. A subspace estimate is no job of its own. Octave's has
one horizon; a job of sysid's starts from the most likely of four such estimates.
"""

import shutil
import sys
from dataclasses import replace
from functools import partial

import harness
import numpy as np

from core.families import family_for
from core.families.state_space.subspace import Subspace
from core.numerics.kalman.steady import steady_state
from core.problem.resolve import resolve
from core.schema.job import JobSpec
from races.track import Lap
from tests.state_space.systems import job, matrix

N, M, P, ROWS = 10, 3, 3, 5000
MODEL = {"order": N, "offset": False, "initial_state": "zero"}


def one_horizon(problem):
    method = Subspace(replace(problem.data), N, feedthrough=False)
    gamma, noise = method.estimate(method.recipes()[0])
    K = steady_state(gamma[:, :N].copy(), noise).K
    return gamma[:N, :N], gamma[:N, N:], gamma[N:, :N], K


def whole_start(problem):
    family = family_for(replace(problem, data=replace(problem.data)))
    system = family.system(family.start(0, np.random.default_rng))
    return system.A, system.B, system.C, system.K


def run(track):
    record = track.workloads.state_space(track.seed, N, M, P, ROWS)

    def build(runner):
        return job(runner, record.u, record.y, MODEL, "pe")

    def lap(task, times, model, name, rows, target):
        loss = track.workloads.score_state_space(record, *model)["loss"]
        peer = min(rows, key=lambda row: row["cpu_s"])
        accuracy, equal = f"loss {loss:.5f}; {peer['loss']:.5f}", loss < 1.001 * peer["loss"]
        return Lap(task, *times, name, peer["cpu_s"], target, accuracy, equal)

    seconds, result = track.estimator(build)
    K = matrix(result, "S", (N, P)) @ np.linalg.inv(matrix(result, "R", (P, P)))
    model = (*(np.array(getattr(result.system, name)) for name in "ABC"), K)
    rows = track.peer("sysid", "w3_pem.py", "jax_sysid", "mimo", 0, "n4sid", budget=3)
    yield lap("PE, 10 states", (seconds, track.job(build)), model, "jax-sysid", rows, 5)
    if not shutil.which("octave-cli"):
        print("No subspace race: it needs Octave and its control package.", file=sys.stderr)
        return
    problem = resolve(JobSpec.model_validate(build(track.local)), track.local)
    rows = track.peer("sysid", "w3_pem.py", "octave")
    for name, estimate in (("one horizon", one_horizon), ("the best of four", whole_start)):
        seconds, model = harness.best_of(partial(estimate, problem))
        yield lap(f"Subspace, {name}", (seconds, None), model, "Octave", rows, 1)
