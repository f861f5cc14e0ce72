"""The time from submitting a model never seen before to its result, on a warm worker."""

import tempfile
import time
import uuid

import harness
import numpy as np

from tests.equations.models import equations, growth, growth_record, run
from tests.service.harness import Service


def novel(model):
    """Return the model with a number in every equation that no cache has met."""
    factor = f"{1 + uuid.uuid4().int % 10**9 * 1e-15!r}"
    states = {
        name: {key: text.replace("a*", f"a*{factor}*") for key, text in state.items()}
        for name, state in model["states"].items()
    }
    return model | {"states": states}


def chain(n, key, law):
    """Return a chain of n nonlinear lags."""
    sources = ["u", *(f"tanh(x{i})" for i in range(n - 1))]
    states = {
        f"x{i}": {"initial": "0", key: law.format(f"a*(g[{i}]*{source} - x{i})", i=i)}
        for i, source in enumerate(sources)
    }
    gains = {"value": [1.0] * n, "fixed": [False] + [True] * (n - 2) + [False]}
    return equations({"a": 0.5, "g": gains, "r": 0.02}, states, {"y": f"normal(x{n - 1}, sqrt(r))"})


def chain_record(rng, n):
    u, x, y = np.repeat(rng.standard_normal(10), 30), np.zeros(n), np.empty(300)
    for t in range(300):
        y[t] = x[-1] + 0.1 * rng.standard_normal()
        x += 0.6 * (np.r_[u[t], np.tanh(x[:-1])] - x) + 0.02 * rng.standard_normal(n)
    return {"u": u, "y": y}


def main():
    rng, rows = np.random.default_rng(harness.options(__doc__).seed), []
    harness.one_core()
    record, noisy = growth_record(rng), "normal(x{i} + {}, 0.02)"
    cases = [
        ("growth", record, growth(), ("filter", "smooth", "simulate")),
        ("growth, no process noise", growth_record(rng, q=0), growth(), ("em",)),
        ("3 rates", chain_record(rng, 3), chain(3, "rate", "{}"), ("pe",)),
        ("10 rates", chain_record(rng, 10), chain(10, "rate", "{}"), ("pe",)),
        ("3 noisy states", chain_record(rng, 3), chain(3, "next", noisy), ("filter", "pe")),
        (
            "10 noisy states",
            chain_record(rng, 10),
            chain(10, "next", noisy),
            ("filter", "smooth", "pe"),
        ),
    ]
    with tempfile.TemporaryDirectory() as folder, Service(folder, workers=1) as service:
        for name, columns, model, methods in cases:
            for method in methods:
                run(service, columns, model, method)
                began = time.perf_counter()
                timing = run(service, columns, novel(model), method)["timing"]
                rows.append([name, method, time.perf_counter() - began, timing["compile_seconds"]])
    harness.table(["model", "method", "s to the result", "of which compiling"], rows)


if __name__ == "__main__":
    main()
