"""Tiny jobs of each family and method, run to compile kernels or to load them."""

import time
from contextlib import suppress
from typing import Any

import numpy as np
from numba.core import event

from core.local import Local

_BJ = {"type": "bj", "nb": 1, "nc": 1, "nd": 1, "nf": 1}
_LINEAR = {"type": "state_space", "order": 1}
_PE, _EM = {"type": "pe"}, {"type": "em", "max_iterations": 5}
_MCMC = {"type": "mcmc", "chains": 2, "warmup": 100, "draws": 50}

# What most first jobs need, which every slot loads before it takes one.
COMMON: list[tuple[dict[str, Any], dict[str, Any]]] = [(_BJ, _PE)]
OTHERS: list[tuple[dict[str, Any], dict[str, Any]]] = [
    (_BJ, _PE | {"loss": "huber"}),
    (_BJ, _MCMC),
    (_BJ, _MCMC | {"sampler": "metropolis"}),
    (_BJ, _MCMC | {"sampler": "nuts"}),
    (_LINEAR, _EM),
    (_LINEAR, _PE),
    (_LINEAR | {"type": "bilinear"}, _EM),
]


class _Uncached(BaseException):
    """Not an Exception, so that nothing on the way takes it for a failure to handle."""


class _RefuseToCompile(event.Listener):  # type: ignore[misc]
    def on_start(self, _: object) -> None:
        raise _Uncached

    def on_end(self, _: object) -> None:
        pass


def _run(model: dict[str, Any], method: dict[str, Any]) -> None:
    u, noise = np.random.default_rng(0).standard_normal((2, 120))
    y = np.convolve(u + 0.1 * noise, 0.6 ** np.arange(20))[: len(u)]
    local = Local()
    dataset = local.upload({"u": u[1:], "y": y[:-1] + 0.1 * noise[:0:-1]})
    data = {"dataset": dataset, "inputs": ["u"], "outputs": ["y"]}
    local.run({"data": data, "validation": data, "model": model, "method": method})


def preload() -> None:
    """Load the common kernels that are on disk. Compiling is left to the job that needs it."""
    with event.install_listener("numba:compile", _RefuseToCompile()):
        for model, method in COMMON:
            with suppress(_Uncached):
                _run(model, method)


def main() -> None:
    for model, method in COMMON + OTHERS:
        began = time.perf_counter()
        _run(model, method)
        print(f"{model['type']} by {method['type']}: {time.perf_counter() - began:.1f} s")


if __name__ == "__main__":
    main()
