"""A database with a job of every method and sampler, each stopped at several points on its way.

To write that of a release, run this file by its path from a checkout of that release:

    PYTHONPATH=.:client python .../tests/service/half_run.py

It therefore uses only what every release has. Jobs are labelled with their `case` and `stage`.
"""

import base64
import importlib
import json
import lzma
import pkgutil
import socket
import tempfile
from pathlib import Path

import numpy as np

from app.settings import Settings
from app.store import migrate, schema
from core import methods
from tests.equations.models import equations, linear
from tests.mcmc import posteriors
from tests.service.deployment import Deployment
from tests.service.jobs import BJ, OE, bj_plant, plant
from worker.slot import Slot

FOLDER = Path(__file__).with_name("formats")
DRAWS = 200
_SHORT_STEPS = {
    "_STEP_VALUES": 500,
    "_STEP_WORK": 1,
    "STEP_PARTICLES": 10_000,
    "_STEP_PARTICLES": 10_000,
    "_STEP_PAIRS": 100_000,
}

_PLANT, _BJ = plant(60), bj_plant(150)
_SERIES = posteriors.hidden_record(np.random.default_rng(0), rows=40)
_CLIPPED = _PLANT | {"y": np.clip(_PLANT["y"], -0.3, 0.3) + 0.1 * plant(60, 1)["y"]}
_DELAYED = _PLANT | {"u": np.roll(_PLANT["u"], -3)}
_HIDDEN, _VOLATILITY = posteriors.HIDDEN_EQUATIONS, posteriors.volatility()
_FREE_BASIS = {"type": "state_space", "order": 2}
_BLOCKS = {"type": "hammerstein_wiener", "order": 1, "output_nonlinearity": {"type": "saturation"}}
_CURVED = equations({"a": 0.3, "b": 1.0}, {"x": ("0", "a*x + b*tanh(u)")}, {"y": "x"})
_SEARCH = {"type": "arx"}

# By name: the record, the model and the method.
ESTIMATORS = {
    "pe, polynomial": (_BJ, BJ, {"type": "pe"}),
    "pe, state space": (_BJ, _FREE_BASIS, {"type": "pe"}),
    "pe, exact likelihood": (_SERIES, posteriors.HIDDEN_MATRICES, {"type": "pe"}),
    "pe, equations": (_PLANT, _CURVED, {"type": "pe"}),
    "pe, particles": (_SERIES, _HIDDEN, {"type": "pe", "particles": 50, "max_iterations": 6}),
    "pe, several starts": (_BJ, BJ, {"type": "pe", "starts": 3}),
    "search": (_BJ, _SEARCH, {"type": "pe"}),
    "initialisation": (_CLIPPED, _BLOCKS, {"type": "pe"}),
    "em": (_BJ, _FREE_BASIS, {"type": "em", "accelerate": False, "max_iterations": 30}),
    "particle em": (_SERIES, _HIDDEN, {"type": "em", "particles": 50, "max_iterations": 6}),
    "kalman filter": (_SERIES, _HIDDEN, {"type": "filter"}),
    "kalman smoother": (_SERIES, _HIDDEN, {"type": "smooth"}),
    "particle filter": (_SERIES, _VOLATILITY, {"type": "filter", "particles": 2000}),
    "exact smoother": (
        _SERIES,
        _VOLATILITY,
        {"type": "smooth", "smoother": "exact", "particles": 100},
    ),
    "path smoother": (*linear("sum"), {"type": "smooth", "particles": 300}),
}
CHAINS = {
    "metropolis": (_PLANT, OE, {"sampler": "metropolis", "thin": 10}),
    "stopping rule": (_PLANT, OE, {"draws": None, "target_ess": 400}),
    "searched orders": (_PLANT, _SEARCH, {"thin": 3}),
    "initialised blocks": (_CLIPPED, _BLOCKS, {"thin": 3}),
    "time series": (_SERIES, {"type": "armax", "na": 1, "nc": 1}, {"sampler": "nuts"}),
    "time series, state space": (_SERIES, {"type": "state_space", "order": 1}, {"thin": 3}),
    "long delay": (_DELAYED, {"type": "arx", "na": 1, "nb": 1, "nk": 4}, {"thin": 3}),
    "nuts, free basis": (_BJ, _FREE_BASIS | {"initial_state": "zero"}, {"sampler": "nuts"}),
    "nuts, states": (_SERIES, _VOLATILITY, {"sampler": "nuts"}),
    "gibbs": (_PLANT, {"type": "state_space", "order": 1}, {"sampler": "gibbs", "warmup": 100}),
    "pmmh": (_SERIES, _HIDDEN, {"sampler": "pmmh", "thin": 5}),
    "pgas": (_SERIES, _HIDDEN, {"sampler": "pgas"}),
}


class Stepper(Slot):
    """A slot in this process, whose every slice is one step."""

    def __init__(self, service):
        super().__init__(Settings(**service.settings), "stepper")

    def _pause(self, claim, job):
        return lambda: True

    def step(self):
        return self._turn()


def job_of(service, case):
    columns, model, method = (ESTIMATORS | CHAINS)[case]
    if case in CHAINS:
        method = {"type": "mcmc", "chains": 2, "draws": DRAWS} | method
    inputs = [name for name in columns if name != "y"]
    data = {"dataset": service.upload(columns), "inputs": inputs, "outputs": ["y"]}
    return {"data": data, "model": model, "method": method}


def runs_of(service, job):
    """Return the job's lead, and then its branches."""
    runs = schema.runs
    return service.database.rows(runs.select().where(runs.c.job == job).order_by(runs.c.branch))


def _stages(runs):
    """Yield the names of the stages that an unfinished job is in."""
    lead, *branches = runs
    draws = [branch.draws for branch in branches]
    if not branches:
        yield "lead"
    elif lead.state == "ready":
        yield "waiting"
    elif min(draws):
        yield from ("sampling", "cancelled")
    elif max(draws):
        yield "one chain sampling"
    elif any(branch.attempt for branch in branches):
        yield "branches"


def _move(service, old, new):
    runs = schema.runs
    with service.database.write() as connection:
        connection.execute(runs.update().where(runs.c.state == old).values(state=new))


def fill(service, cases):
    """Run each case to its end, and then again to the middle of each stage that it went through."""
    stepper = Stepper(service)
    for case in cases:
        spec = job_of(service, case)
        job, steps, count = service.submit(spec | _labels(case, "finished")), {"queued": [0]}, 0
        while stepper.step():
            count += 1
            for stage in (
                _stages(runs_of(service, job)) if not service.job(job)["finished_at"] else ()
            ):
                steps.setdefault(stage, []).append(count)
        service.result(job)
        if case in ESTIMATORS:
            service.http.delete(f"/v1/jobs/{job}").raise_for_status()
        if case != "metropolis":
            steps.pop("cancelled", None)
        if len(steps) > 1:
            del steps["queued"]
        for stage, counts in steps.items():
            job = service.submit(spec | _labels(case, stage))
            for _ in range(counts[(len(counts) - 1) // 2]):
                stepper.step()
            assert stage == "queued" or stage in _stages(runs_of(service, job)), (case, stage)
            if stage == "cancelled":
                service.cancel(job)
            _move(service, "ready", "set aside")
    _move(service, "set aside", "ready")


def _labels(case, stage):
    return {"labels": {"case": case, "stage": stage}}


def main():
    # Short steps leave even these small jobs half run.
    for found in pkgutil.walk_packages(methods.__path__, "core.methods."):
        module = vars(importlib.import_module(found.name))
        module.update({name: size for name, size in _SHORT_STEPS.items() if name in module})
    with tempfile.TemporaryDirectory() as folder, Deployment(folder, "sqlite", ()) as service:
        # In format 1, some such posteriors have a noise covariance that is indefinite.
        spec = job_of(service, "nuts, free basis")
        spec["method"]["draws"] = 2
        for seed in range(1, 7):
            service.submit(spec | _labels("nuts, free basis", "fitted") | {"seed": seed})
        for case in ("time series", "long delay"):
            spec = job_of(service, case)
            fit = service.submit(spec | {"method": {"type": "pe"}})
            Stepper(service).work()
            model = {"type": "fitted", "job": fit, "parameters": {"offset": {"fixed": True}}}
            service.submit(spec | {"model": model} | _labels(case, "refitted"))
        Stepper(service).work()
        fill(service, ESTIMATORS | CHAINS)
        tables = {
            name: [row._asdict() for row in service.database.rows(table.select())]
            for name, table in schema.metadata.tables.items()
        }
    saved = {"format": migrate.FORMAT, "tables": tables, "answers": {}}
    text = json.dumps(saved, default=lambda blob: base64.b64encode(blob).decode())
    text = text.replace(f"@{socket.gethostname()}", "@host")
    (FOLDER / f"half_run_{migrate.FORMAT}.json.xz").write_bytes(lzma.compress(text.encode()))


if __name__ == "__main__":
    main()
