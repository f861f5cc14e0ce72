"""Random polynomial plants and records of them, made with SciPy alone."""

from types import SimpleNamespace

import numpy as np
from scipy.signal import lfilter


def stable_polynomial(rng, degree, radius=0.97):
    pairs = rng.integers(degree // 2 + 1)
    upper = rng.uniform(0.2, radius, pairs) * np.exp(1j * rng.uniform(0, np.pi, pairs))
    roots = [*upper, *upper.conj(), *rng.uniform(-radius, radius, degree - 2 * pairs)]
    return np.atleast_1d(np.poly(roots).real)


def random_plant(rng, kind, rows=1000):
    """Return a record of an OE, ARMAX or BJ plant of order 1 to 4 that does not start at rest.

    The input is white or low-pass, and the noise is 3% to 100% of the signal.
    """
    order, nk = int(rng.integers(1, 5)), int(rng.integers(1, 3))
    f, b = stable_polynomial(rng, order), np.r_[np.zeros(nk), rng.standard_normal(order)]
    nc, nd = (int(n) for n in rng.integers(1, 3, 2))
    c = np.ones(1) if kind == "oe" else stable_polynomial(rng, nc, 0.9)
    d = {"oe": np.ones(1), "armax": f, "bj": stable_polynomial(rng, nd)}[kind]
    u = lfilter([1], [1, -rng.choice([0, 0.7])], rng.standard_normal(rows + 200))
    signal, noise = lfilter(b, f, u), lfilter(c, d, rng.standard_normal(rows + 200))
    scale = 10 ** rng.uniform(-1.5, 0) * signal.std() / noise.std()
    model = {"type": kind, "nb": order, "nk": nk}
    model |= {"oe": {"nf": order}, "armax": {"na": order, "nc": nc}}.get(
        kind, {"nf": order, "nc": nc, "nd": nd}
    )
    named = {"a" if kind == "armax" else "f": f, "c": c} | ({"d": d} if kind == "bj" else {})
    truth = {f"{name}{i}": p[i] for name, p in named.items() for i in range(1, len(p))}
    truth |= {f"b{i}": b[i] for i in range(nk, len(b))}
    columns = {"u": u[200:] + 3, "y": (signal + scale * noise)[200:] - 5}
    return SimpleNamespace(model=model, truth=truth, columns=columns)


def job(dataset, model, inputs=("u",), outputs=("y",), **method):
    data = {"dataset": dataset, "inputs": list(inputs), "outputs": list(outputs)}
    return {"data": data, "model": model, "method": {"type": "pe", **method}}


def fit(local, columns, model, outputs=("y",), **method):
    """Run PE with every other column as an input."""
    inputs = [name for name in columns if name not in outputs]
    return local.run(job(local.upload(columns), model, inputs, outputs, **method))


def values(result, *names):
    return np.array([result.parameters[name].value for name in names])


def stds(result, *names):
    return np.array([result.parameters[name].std for name in names])


def codes(result):
    return {warning.code for warning in result.warnings}


def is_restricted(result):
    return any(note.code == "restricted_likelihood" for note in result.notes)


def poles(result):
    """The poles that are not pure delays, sorted."""
    found = np.array([complex(*pole) for pole in result.poles])
    return np.sort_complex(found[np.abs(found) > 1e-9])


BJ = {"type": "bj", "nb": 2, "nf": 2, "nc": 1, "nd": 1}
BJ_TRUTH = {"b1": 1.0, "b2": 0.5, "f1": -1.5, "f2": 0.7, "c1": 0.4, "d1": -0.8}


def box_jenkins(rng, rows=1000, noise=None):
    u = rng.standard_normal(rows + 100)
    e = 0.5 * (noise or rng.standard_normal)(rows + 100)
    y = lfilter([0, 1, 0.5], [1, -1.5, 0.7], u) + lfilter([1, 0.4], [1, -0.8], e)
    return {"u": u[100:], "y": y[100:]}
