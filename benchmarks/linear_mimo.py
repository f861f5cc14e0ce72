"""Prediction error against jax-sysid, and the subspace estimate against Octave's.

The record has 10 states, 3 inputs, 3 outputs and 5,000 rows. All are timed from data to model and
scored by the peers' own code: the mean squared one-step error, and the noise-free validation fit.
"""

import harness
import numpy as np

from core.data import Data, Experiment
from core.families import family_for
from core.families.state_space.subspace import Subspace
from core.forms.linear_gaussian.steady import steady_state
from core.local import Local
from core.problem import resolve
from core.spec.job import JobSpec
from tests.state_space.systems import job, matrix

N, M, P, ROWS = 10, 3, 3, 5000
MODEL = {"order": N, "offset": False, "initial_state": "zero"}


def prediction_error(record):
    local = Local()
    spec = job(local, record.u, record.y, MODEL, "pe")
    seconds, result = harness.best_of(lambda: local.run(spec), lambda r: r.timing.compute_seconds)
    K = matrix(result, "S", (N, P)) @ np.linalg.inv(matrix(result, "R", (P, P)))
    return seconds, (*(np.array(getattr(result.system, name)) for name in "ABC"), K)


def subspace(record):
    data = Data((Experiment(record.u, record.y),), tuple("abc"), tuple("xyz"))
    method = Subspace(data, N, feedthrough=False)
    gamma, noise = method.estimate(method.recipes()[0])
    K = steady_state(gamma[:, :N].copy(), noise).K
    return gamma[:N, :N], gamma[:N, N:], gamma[N:, :N], K


def whole_start(local, spec):
    family = family_for(resolve(spec, local))
    system = family.system(family.start(0, np.random.default_rng))
    return system.A, system.B, system.C, system.K


def main():
    args, workloads = harness.options(__doc__), harness.workloads()
    harness.one_core()
    record, local = workloads.state_space(args.seed, N, M, P, ROWS), Local()
    spec = JobSpec.model_validate(job(local, record.u, record.y, MODEL, "pe"))
    ours = {
        "prediction error": {"sysid": prediction_error(record)},
        "subspace": {
            "sysid, one horizon": harness.best_of(lambda: subspace(record)),
            "sysid, the best of its horizons": harness.best_of(lambda: whole_start(local, spec)),
        },
    }
    theirs = {
        "prediction error": harness.peer(
            args, "sysid", "w3_pem.py", "jax_sysid", "mimo", 0, "n4sid", budget=5
        ),
        "subspace": harness.peer(args, "sysid", "w3_pem.py", "octave"),
    }
    rows = []
    for task, runs in ours.items():
        fastest = min((peer["cpu_s"] for peer in theirs[task]), default=None)
        for name, (seconds, model) in runs.items():
            score = workloads.score_state_space(record, *model)
            rows.append([task, name, 1e3 * seconds, fastest and fastest / seconds, *score.values()])
        for peer in theirs[task]:
            rows.append([task, peer["peer"], 1e3 * peer["cpu_s"], None, peer["loss"], peer["fit"]])
    harness.table(["task", "tool", "ms", "fastest peer / sysid", "loss", "fit %"], rows)


if __name__ == "__main__":
    main()
