"""Random state-space systems and records of them, made with NumPy alone."""

from types import SimpleNamespace

import numpy as np
from scipy.linalg import block_diag
from scipy.signal import lfilter


def fixed(value):
    return {"value": np.asarray(value, float).tolist(), "fixed": True}


def random_system(rng, n, m, p, bilinear=0.0, noise=0.3):
    """Return a system with poles up to 0.95, in a random basis, and correlated noise."""
    modes = []
    for radius in rng.uniform(0.3, 0.95, rng.integers(n // 4, n // 2 + 1)):
        angle = rng.uniform(0.1, 3.0)
        c, s = radius * np.cos(angle), radius * np.sin(angle)
        modes.append([[c, s], [-s, c]])
    basis = np.linalg.qr(rng.normal(size=(n, n)))[0]
    A = basis @ block_diag(*modes, *rng.uniform(-0.95, 0.95, n - 2 * len(modes))) @ basis.T
    root = noise * rng.normal(size=(n + p, 2 * (n + p))) / np.sqrt(2 * (n + p))
    joint, size = root @ root.T, bilinear / np.sqrt(max(m * n, 1))
    system = SimpleNamespace(A=A, B=rng.normal(size=(n, m)), C=rng.normal(size=(p, n)))
    system.Q, system.S, system.R = joint[:n, :n], joint[:n, n:], joint[n:, n:]
    if bilinear:
        system.F, system.G = size * rng.normal(size=(n, m * n)), size * rng.normal(size=(p, m * n))
    return system


def respond(system, u, rng=None, state=None):
    """Return the outputs for the inputs u, with noise if there is a generator."""
    s, n, p = system, len(system.A), len(system.C)
    noise = np.zeros((len(u), n + p))
    if rng is not None:
        S = getattr(s, "S", np.zeros((n, p)))
        joint = np.block([[s.Q, S], [S.T, s.R]])
        noise = rng.multivariate_normal(np.zeros(n + p), joint, len(u), method="eigh")
    drive = u @ np.vstack([s.B, getattr(s, "D", np.zeros((p, u.shape[1])))]).T + noise
    x, y, G = np.zeros(n) if state is None else state, np.empty((len(u), p)), np.vstack([s.A, s.C])
    product = np.vstack([s.F, s.G]) if hasattr(s, "F") else None
    for t in range(len(u)):
        joint = G @ x + drive[t] + (0 if product is None else product @ np.outer(u[t], x).ravel())
        x, y[t] = joint[:n], joint[n:]
    return y


def record(rng, system, rows, colour=0.0):
    """Return inputs and outputs of a system that does not start at rest."""
    u = lfilter([1], [1, -colour], rng.normal(size=(rows + 100, system.B.shape[1])), axis=0)
    return u[100:], respond(system, u, rng)[100:]


def values_of(system):
    return {name: matrix.tolist() for name, matrix in vars(system).items() if matrix.size}


def upload(client, u, y):
    """Return the `data` of a job, with columns u0, u1, ... and y0, y1, ..."""
    inputs, outputs = ({f"{s}{i}": c for i, c in enumerate(z.T)} for s, z in (("u", u), ("y", y)))
    dataset = client.upload(inputs | outputs)
    return {"dataset": dataset, "inputs": list(inputs), "outputs": list(outputs)}


def job(client, u, y, model, kind, **method):
    model = {"type": "state_space"} | model
    return {"data": upload(client, u, y), "model": model, "method": {"type": kind, **method}}


def run(client, u, y, model, kind, **method):
    return client.run(job(client, u, y, model, kind, **method))


def matrix(result, name, shape):
    entries = (f"{name}[{','.join(map(str, index))}]" for index in np.ndindex(shape))
    return np.array([result.parameters[entry].value for entry in entries]).reshape(shape)


def never_falls(result):
    trace = np.array([*result.trace["log_likelihood"]])
    return bool((np.diff(trace) >= 0).all() and result.log_likelihood > trace[-1] - 1e-3)
