"""An iteration of textbook EM against dynamax, from the same start on the same records.

Both estimate A, B, C, D, Q, R and the initial state. sysid's time is its whole estimator, set-up
included, divided by its iterations. The log-likelihoods are after as many iterations as dynamax's;
they differ because dynamax's D acts on the input of the row before, where it also corrects B.
"""

from functools import partial

import harness

from core.families import family_for
from core.local import Local
from core.methods import method_for
from core.methods.base import Tick
from core.problem import resolve
from core.spec.job import JobSpec
from tests.state_space.systems import job

CASES = {(4, 1, 1, 1000): 20, (10, 3, 3, 10000): 5, (48, 4, 4, 5000): 2}
ITERATIONS = 100


def iterate(problem):
    """Run the estimator without the standard errors and the report that follow it."""
    return method_for(problem, family_for(problem)).run(Tick(seed=0))["best_trace"]


def main():
    args = harness.options(__doc__)
    harness.one_core()
    peers = {tuple(row["case"]): row for row in harness.peer(args, "jax", "w2_em.py", "dynamax")}
    rows = []
    for case, compared in CASES.items():
        record, local = harness.workloads().state_space(args.seed, *case), Local()
        start = {name: value.tolist() for name, value in vars(record.start).items()}
        model = {"feedthrough": True, "offset": False}
        model["parameters"] = start | {"S": {"value": 0, "fixed": True}, "x0": 0}
        method = {"accelerate": False, "max_iterations": ITERATIONS, "tolerance": 1e-300}
        spec = JobSpec.model_validate(job(local, record.u, record.y, model, "em", **method))
        seconds, trace = harness.best_of(partial(iterate, resolve(spec, local)))
        seconds /= len(trace)
        # dynamax records the likelihood before each iteration, sysid after it.
        ours, peer = float(trace[compared - 2]), peers.get(case)
        theirs = [1e3 * peer["iter_cpu_s"], peer["iter_cpu_s"] / seconds] if peer else [None] * 2
        rows.append([case, 1e3 * seconds, *theirs, ours, peer and peer["loglik"][1]])
    header = ["states, inputs, outputs, rows", "sysid ms", "dynamax ms", "ratio"]
    harness.table([*header, "sysid log-likelihood", "dynamax log-likelihood"], rows)


if __name__ == "__main__":
    main()
