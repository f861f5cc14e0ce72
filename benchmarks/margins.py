"""The time of a `margins` job over 100,000 draws, beside python-control on a few of them."""

import tempfile
import time

import control
import harness
import numpy as np

from examples import short_record
from tests.plants import BJ, box_jenkins, job
from tests.service.harness import Service


def measure(service, columns, model, method):
    spec = job(service.upload(columns), model)
    service.run(spec | {"method": {"type": "mcmc", "draws": 25_000}})
    draws = {name: values.ravel() for name, values in service.samples(service.last_job).items()}
    analysis = {"model": {"type": "fitted", "job": service.last_job}, "method": method}
    seconds, result = harness.best_of(lambda: service.run(analysis))
    controller, phases = control.tf(*method["controller"].values(), 1), []
    began = time.perf_counter()
    for i in range(0, 100_000, 500):
        b, f = ([draws[name][i] for name in sorted(draws) if name[0] == p] for p in "bf")
        with np.errstate(all="ignore"):
            phases.append(control.margin(controller * control.tf(b, [1, *f], 1))[1])
    theirs = 500 * (time.perf_counter() - began)
    compute = result["timing"]["compute_seconds"]
    return [seconds, compute, theirs, result["phase_margin"]["value"], float(np.mean(phases))]


def main():
    args = harness.options(__doc__)
    harness.one_core()
    short = dict(zip("uy", short_record.record(args.seed), strict=True))
    long = box_jenkins(np.random.default_rng(args.seed), 300)
    gentle = {"type": "margins", "controller": {"numerator": [0.05, -0.04], "denominator": [1, -1]}}
    with tempfile.TemporaryDirectory() as folder, Service(folder, workers=1) as service:
        rows = [
            ["first order", *measure(service, short, short_record.MODEL, short_record.MARGINS)],
            ["Box-Jenkins", *measure(service, long, BJ, gentle)],
        ]
    header = ["plant", "s, over HTTP", "s, computing", "s, python-control (from 200 draws)"]
    harness.table([*header, "mean phase margin", "python-control's"], rows)


if __name__ == "__main__":
    main()
