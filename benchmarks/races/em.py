"""An iteration of textbook EM beside dynamax, from the same start on the peers' second workload.

Both estimate A, B, C, D, Q, R and the initial state. sysid's times are those of 100 iterations with
their set-up, divided by 100; the job's includes standard errors and the report. dynamax's D acts on
the input of the row before, so accuracy comes from a run with that model: its log-likelihood after
dynamax's iterations, which is equal within 3, as dynamax also fits the initial covariance.
"""

from functools import partial

import harness
import numpy as np

from core.methods.base import Context
from core.methods.choice import estimator_for
from core.problem.resolve import resolve
from core.schema.job import JobSpec
from races.track import Lap
from tests.state_space.systems import job

CASES = {(4, 1, 1, 1000): 20, (10, 3, 3, 10000): 5, (48, 4, 4, 5000): 2}
ITERATIONS = 100


def textbook(runner, record, u, iterations, **block):
    start = {name: value.tolist() for name, value in vars(record.start).items()}
    start |= {"S": {"value": 0, "fixed": True}, "x0": 0, "D": 0} | block
    model = {"feedthrough": True, "offset": False, "parameters": start}
    method = {"accelerate": False, "max_iterations": iterations, "tolerance": 1e-300}
    return job(runner, u, record.y, model, "em", **method)


def estimator(local, spec):
    """Return what runs the estimator, without what follows it, and gives the log-likelihoods."""
    problem = resolve(JobSpec.model_validate(spec), local)

    def run():
        method = estimator_for(problem)
        return method.trace(method.run(Context(seed=0)))

    return run


def like_dynamax(local, record, iterations):
    B, (n, m), p = record.start.B, record.start.B.shape, record.y.shape[1]
    u = np.hstack([record.u, np.vstack([np.zeros(m), record.u[:-1]])])
    lagged = np.arange(2 * m) >= m
    block = {
        "B": {"value": np.hstack([B, 0 * B]).tolist(), "fixed": [lagged.tolist()] * n},
        "D": {"value": 0, "fixed": [(~lagged).tolist()] * p},
    }
    # dynamax records the likelihood before each iteration, and sysid after it.
    return estimator(local, textbook(local, record, u, iterations - 1, **block))()[-1]


def run(track):
    peers = {tuple(row["case"]): row for row in track.peer("jax", "w2_em.py", "dynamax", budget=4)}
    for case, iterations in CASES.items():
        record, peer = track.workloads.state_space(track.seed, *case), peers[case]
        build = partial(textbook, record=record, u=record.u, iterations=ITERATIONS)
        seconds, trace = harness.best_of(estimator(track.local, build(track.local)))
        times = seconds / len(trace), track.job(build, repeats=1) / len(trace)
        ours, theirs = like_dynamax(track.local, record, iterations), peer["loglik"][1]
        accuracy, task = (
            f"log-likelihood {ours:.1f}; {theirs:.1f}",
            f"EM iteration, {case[0]} states",
        )
        yield Lap(task, *times, "dynamax", peer["iter_cpu_s"], 20, accuracy, ours > theirs - 3)
