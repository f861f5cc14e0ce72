"""Tiny jobs of each family and method, run to compile kernels or to load them."""

import importlib
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from core.errors import JobError
from core.jobs.predictive import predictive
from core.local import Local
from core.numerics.numba_internals import before_compiling
from core.schema.job import JobSpec
from core.schema.models import FAMILIES

Fields = dict[str, Any]


_OPTIONS: dict[str, Fields] = {
    "em": {"max_iterations": 5},
    "mcmc": {"chains": 2, "warmup": 100, "draws": 50},
    "margins": {"controller": {"numerator": [0.5], "denominator": [1]}},
    "functional": {"expressions": {"one": "1"}},
}


class _Uncached(BaseException):
    """Not an Exception, so that nothing on the way takes it for a failure to handle."""


def _refuse() -> None:
    raise _Uncached


def _record(local: Local) -> Fields:
    u, w, e = np.random.default_rng(0).standard_normal((3, 120))
    y = np.convolve(u + 0.1 * w, [0, *0.6 ** np.arange(20)])[: len(u)] + 0.1 * e
    return {"dataset": local.upload({"u": u, "y": y}), "inputs": ["u"], "outputs": ["y"]}


def preload() -> None:
    """Load what a first fit needs, if it is on disk. Compiling is left to the job that needs it."""
    # Otherwise the first chain's summary in each slot would wait a second for this.
    importlib.import_module("arviz_stats.base.array")
    local, (model, *_) = Local(), FAMILIES["polynomial"].examples
    with before_compiling(_refuse), suppress(_Uncached):
        local.run({"data": _record(local), "model": model, "method": {"type": "pe"}})


def _methods(family: str) -> Iterator[Fields]:
    for name in FAMILIES[family].methods:
        method = {"type": name, **_OPTIONS.get(name, {})}
        yield method
        if name in ("em", "smooth") and family == "equations":
            yield method | {"smoother": "exact"}
        if name == "mcmc":
            yield from (method | {"sampler": sampler} for sampler in FAMILIES[family].samplers)


def _exercise(local: Local, family: str, model: Fields) -> None:
    series = model.get("initial_state") == "stationary"
    data: Fields = _record(local) | ({"inputs": []} if series else {})
    local.run({"data": data, "model": model, "method": {"type": "pe"}})
    fitted = {"type": "fitted", "job": local.last_job}
    for method in _methods(family):
        # Not every method of a family suits this model, and so short a run may be judged a failure.
        with suppress(JobError):
            local.run(job := {"data": data, "model": fitted, "method": method})
            if method["type"] == "mcmc":
                predictive(local.last_job, JobSpec.model_validate(job), local, None, range(1))


def _delay_at_uneven_times(local: Local) -> None:
    """That has a kernel of its own, which no example on even rows reaches."""
    dataset = local.upload({"t": [0, 1, 1.3, 4], "u": [0, 1, 0, 1], "y": [0, 0, 1, 1]}, time="t")
    states = {"x": {"initial": "0", "rate": "delay(u, 1)"}}
    model = {"type": "equations", "states": states, "outputs": {"y": "normal(x, 1)"}}
    data = {"dataset": dataset, "inputs": ["u"], "outputs": ["y"]}
    local.run({"data": data, "model": model, "method": {"type": "filter"}})


def _fit_response(local: Local) -> None:
    response = 1 / (1 + 1j * (frequencies := np.arange(1.0, 20.0)))
    columns = {"f": frequencies, "H.real": response.real, "H.imag": response.imag}
    data = {"dataset": local.upload(columns), "frequency": "f", "responses": [{"complex": "H"}]}
    local.run({"data": data, "model": {"type": "transfer_function", "poles": 1}})


def main() -> None:
    (local := Local()).run({"data": _record(local), "method": {"type": "spectrum"}})
    _fit_response(Local())
    for family in FAMILIES:
        began = time.perf_counter()
        for model in FAMILIES[family].examples:
            _exercise(Local(), family, model)
        if family == "equations":
            _delay_at_uneven_times(Local())
        print(f"{family}: {time.perf_counter() - began:.1f} s", flush=True)


if __name__ == "__main__":
    main()
