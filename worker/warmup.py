"""Tiny jobs of each family and method, run to compile kernels or to load them."""

import importlib
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numba.core import event

from core.errors import JobError
from core.local import Local
from core.spec.pairs import METHODS, SAMPLERS

Fields = dict[str, Any]


def _equations(next_state: str) -> Fields:
    return {
        "type": "equations",
        "parameters": {"a": 0.5, "r": {"value": 0.1, "min": 0}},
        "states": {"x": {"initial": "0", "next": next_state}},
        "outputs": {"y": "normal(x + 0.01*x^2, r)"},
    }


_BJ = {"type": "bj", "nb": 1, "nc": 1, "nd": 1, "nf": 1}
MODELS: dict[str, list[Fields]] = {
    "polynomial": [_BJ],
    "state_space": [{"type": "state_space", "order": 1}],
    "bilinear": [{"type": "bilinear", "order": 1}],
    "equations": [_equations("a*x + u"), _equations("normal(a*x + u, 0.1)")],
    "hammerstein_wiener": [
        {"type": "hammerstein_wiener", "order": 1, "input_nonlinearity": {"type": "saturation"}}
    ],
}
_OPTIONS: dict[str, Fields] = {
    "em": {"max_iterations": 5},
    "mcmc": {"chains": 2, "warmup": 100, "draws": 50},
    "margins": {"controller": {"numerator": [0.5], "denominator": [1]}},
    "functional": {"expressions": {"one": "1"}},
}


class _Uncached(BaseException):
    """Not an Exception, so that nothing on the way takes it for a failure to handle."""


class _RefuseToCompile(event.Listener):  # type: ignore[misc]
    def on_start(self, _: object) -> None:
        raise _Uncached

    def on_end(self, _: object) -> None:
        pass


def _record(local: Local) -> Fields:
    u, w, e = np.random.default_rng(0).standard_normal((3, 120))
    y = np.convolve(u + 0.1 * w, [0, *0.6 ** np.arange(20)])[: len(u)] + 0.1 * e
    return {"dataset": local.upload({"u": u, "y": y}), "inputs": ["u"], "outputs": ["y"]}


def preload() -> None:
    """Load what a first fit needs, if it is on disk. Compiling is left to the job that needs it."""
    # Otherwise the first chain's summary in each slot would wait a second for this.
    importlib.import_module("arviz_stats.base.array")
    local = Local()
    with event.install_listener("numba:compile", _RefuseToCompile()), suppress(_Uncached):
        local.run({"data": _record(local), "model": _BJ, "method": {"type": "pe"}})


def _methods(family: str) -> Iterator[Fields]:
    for name in METHODS[family]:
        method = {"type": name, **_OPTIONS.get(name, {})}
        yield method
        if name in ("em", "smooth") and family == "equations":
            yield method | {"smoother": "exact"}
        if name == "mcmc":
            yield from (method | {"sampler": sampler} for sampler in SAMPLERS[family])


def _exercise(local: Local, family: str, model: Fields) -> None:
    data = _record(local)
    local.run({"data": data, "model": model, "method": {"type": "pe"}})
    fitted = {"type": "fitted", "job": local.last_job}
    for method in _methods(family):
        # Not every method of a family suits this model, and so short a run may be judged a failure.
        with suppress(JobError):
            local.run({"data": data, "model": fitted, "method": method})


def main() -> None:
    for family in METHODS:
        began = time.perf_counter()
        for model in MODELS[family]:
            _exercise(Local(), family, model)
        print(f"{family}: {time.perf_counter() - began:.1f} s", flush=True)


if __name__ == "__main__":
    main()
