"""A simulated plant, and jobs on it of each method."""

import numpy as np
import scipy.signal

OE = {"type": "oe", "nb": 1, "nf": 1}
BJ = {"type": "bj", "nb": 2, "nc": 2, "nd": 2, "nf": 2}
FOREVER = {"type": "mcmc", "draws": 20_000_000, "thin": 20, "warmup": 200, "chains": 2}


def plant(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    u = rng.standard_normal(rows)
    y = scipy.signal.lfilter([0, 0.2], [1, -0.8], u) + 0.1 * rng.standard_normal(rows)
    return {"u": u, "y": y}


def bj_plant(rows=1000, seed=0):
    """Return a record of a plant that has the structure `BJ`."""
    u, e = np.random.default_rng(seed).standard_normal((2, rows))
    y = scipy.signal.lfilter([0, 1, 0.5], [1, -1.5, 0.7], u)
    return {"u": u, "y": y + scipy.signal.lfilter([1, 0.5, 0.3], [1, -1.2, 0.6], 0.5 * e)}


def job(dataset, method="pe", model=OE, **more):
    """Return a job; `method` is its type, or the whole of it."""
    return {
        "data": {"dataset": dataset, "inputs": ["u"], "outputs": ["y"]},
        "model": model,
        "method": {"type": method} if isinstance(method, str) else method,
        **more,
    }


def chain(dataset, draws=500, **method):
    return job(dataset, {"type": "mcmc", "draws": draws, **method})


def endless(dataset, **method):
    """Return an MCMC job that no test waits out."""
    return job(dataset, FOREVER | method)


def stable(result):
    """Return a result without the one part that depends on the clock."""
    return {name: value for name, value in result.items() if name != "timing"}


def long_jobs(dataset):
    """Return a job of each method that takes many steps, on a plant of 20,000 rows."""
    bj = {"type": "bj", "nb": 4, "nc": 3, "nd": 3, "nf": 4}
    em = {"type": "em", "accelerate": False, "max_iterations": 300, "tolerance": 1e-12}
    return [
        job(dataset, {"type": "pe", "starts": 6}, bj),
        job(dataset, em, {"type": "state_space", "order": 3}),
        chain(dataset, 1000, chains=2, warmup=1000, thin=1, sampler="metropolis"),
    ]
