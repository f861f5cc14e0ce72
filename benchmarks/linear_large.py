"""Models of high dimension and long records, through a service with one worker.

--part order: 48 states, 4 inputs, 4 outputs and 5,000 rows, against the true system's likelihood.
--part bilinear: 10 states, 3 by 3, 5,000 rows; and an EM iteration beside a Gauss-Newton one.
--part rows: 4 states, 2 by 2; a million rows against 100,000, in this process.
"""

import tempfile
import time
import tracemalloc
from pathlib import Path

import harness
import numpy as np

from core.families import family_for
from core.local import Local
from core.methods.maximum_likelihood.least_squares import LeastSquares
from core.numerics.optimiser.descent import Descent
from core.problem.resolve import resolve
from core.schema.job import JobSpec
from core.schema.methods.pe import PeSpec
from tests.service.harness import Service
from tests.state_space.systems import job, random_system, record, respond, run, upload, values_of


def timed(service, spec):
    began = time.perf_counter()
    result = service.run(spec)
    return result, time.perf_counter() - began - result["timing"]["compile_seconds"]


def peak_megabytes(pid):
    """Return the largest peak resident size of a process and its descendants, on Linux."""
    folder = Path(f"/proc/{pid}")
    own = int((folder / "status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    children = " ".join(path.read_text() for path in folder.glob("task/*/children"))
    return max([own, *map(peak_megabytes, children.split())])


def order(service, seed):
    d = harness.workloads().state_space(seed, 48, 4, 4, 5000)
    model = {"initial_state": "zero", "parameters": {k: getattr(d, k).tolist() for k in "ABCQR"}}
    truth, rows = run(service, d.u, d.y, model, "filter")["log_likelihood"], []
    for method in ("em", "pe"):
        result, seconds = timed(service, job(service, d.u, d.y, {"order": 48}, method))
        costs = [
            seconds,
            result["timing"]["compute_seconds"],
            peak_megabytes(service.processes[0].pid),
        ]
        rows.append([method, *costs, result["log_likelihood"], truth, result["converged"]])
    header = ["method", "seconds", "of which estimating", "peak MB", "log-likelihood", "true"]
    harness.table([*header, "converged"], rows)


def bilinear(service, seed):
    rng = np.random.default_rng(seed)
    system = random_system(rng, 10, 3, 3, bilinear=0.2)
    (u, y), (u_test, y_test) = record(rng, system, 5000), record(rng, system, 5000)
    rows = [["true system", None, harness.workloads().fit_percent(y_test, respond(system, u_test))]]
    rows[0] += [None, None]
    model = {"type": "bilinear", "order": 10}
    for method in ("em", "pe"):
        spec = job(service, u, y, model, method) | {"validation": upload(service, u_test, y_test)}
        result, seconds = timed(service, spec)
        fit = np.mean([score["simulation"] for score in result["fit"]["validation"].values()])
        rows.append([method, seconds, fit, result["log_likelihood"], result["converged"]])
    harness.table(["method", "seconds", "simulation fit %", "log-likelihood", "converged"], rows)
    em, newton = iteration_costs(u, y, model | {"parameters": values_of(system)})
    harness.table(["EM ms", "Gauss-Newton ms", "ratio"], [[1e3 * em, 1e3 * newton, newton / em]])


def iteration_costs(u, y, model):
    local = Local()
    family = family_for(resolve(JobSpec.model_validate(job(local, u, y, model, "em")), local))
    form, theta = family.linear_gaussian(), family.start(0, np.random.default_rng)
    em, _ = harness.best_of(lambda: form.maximise(form.evaluate(theta), family.parameters.free))
    (predictor,) = family.predictors(PeSpec(type="pe", loss="huber"))
    objective = LeastSquares(predictor, "quadratic", family.data)
    start = Descent(objective, 1).begin(predictor.encode(theta))
    return em, harness.best_of(lambda: Descent(objective, 1).iterate(start))[0]


def long_records(seed):
    d, rows = harness.workloads().state_space(seed, 4, 2, 2, 10**6), []
    for method in ("em", "pe"):
        costs = []
        for length in (10**5, 10**6):
            local = Local()
            spec = job(local, d.u[:length], d.y[:length], {"order": 4}, method)
            seconds, _ = harness.best_of(lambda local=local, spec=spec: local.run(spec), repeats=2)
            tracemalloc.start()
            local.run(spec)
            costs.append(np.array([seconds, tracemalloc.get_traced_memory()[1] / 2**20]))
            tracemalloc.stop()
        rows.append([method, *np.transpose([*costs, costs[1] / costs[0]]).ravel().tolist()])
    header = ["s, 100,000", "s, 1,000,000", "ratio", "MB, 100,000", "MB, 1,000,000", "ratio"]
    harness.table(["method", *header], rows)


def main():
    args = harness.options(__doc__, part="order")
    harness.one_core()
    if args.part == "rows":
        long_records(args.seed)
        return
    with tempfile.TemporaryDirectory() as folder, Service(Path(folder), workers=1) as service:
        {"order": order, "bilinear": bilinear}[args.part](service, args.seed)


if __name__ == "__main__":
    main()
