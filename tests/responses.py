"""Plants whose frequency responses are known, and jobs that fit measurements of them."""

import numpy as np

RAO_GARNIER = np.array([-6400.0, 1600.0]), np.array([1.0, 5.0, 408.0, 416.0, 1600.0])
FUNCTION = {"type": "transfer_function"}


def ratio(top, bottom, w, dead_time=0.0):
    return np.polyval(top, 1j * w) / np.polyval(bottom, 1j * w) * np.exp(-1j * w * dead_time)


def resonances(rng, pairs, w, damping=(0.005, 0.03)):
    """Return the response and the upper poles of modes that lie all through the band."""
    places = (np.arange(pairs) + rng.uniform(0.25, 0.75, pairs)) / pairs
    poles = (w[0] + places * (w[-1] - w[0])) * (1j - rng.uniform(*damping, pairs))
    residues = poles.real * rng.uniform(0.3, 1, pairs) * np.exp(2j * np.pi * rng.random(pairs))
    s = 1j * w[:, None]
    return 0.2 + (residues / (s - poles) + residues.conj() / (s - poles.conj())).sum(axis=1), poles


def noisy(rng, response, std):
    return response + std * (rng.standard_normal((len(response), 2)) @ [1, 1j]) / 2**0.5


def data(runner, w, response, std=None):
    """`response` is one channel's, or a map from (output, input) to each channel's."""
    channels = response if isinstance(response, dict) else {("y", "u"): response}
    columns, responses = {"w": w}, []
    for (y, u), values in channels.items():
        columns |= {f"re {y} {u}": values.real, f"im {y} {u}": values.imag}
        own = {"input": u, "output": y, "real": f"re {y} {u}", "imaginary": f"im {y} {u}"}
        responses.append(own if std is None else own | {"std": "std"})
    columns |= {} if std is None else {"std": std * np.ones(len(w))}
    fields = {"frequency": "w", "frequency_unit": "rad/s", "responses": responses}
    return {"dataset": runner.upload(columns), **fields}


def response_of(continuous, w):
    """Return (lines, outputs, inputs) from a result's matrices, by way of their eigenvectors."""
    A, B, C, D, dead_times = (np.array(continuous[name]) for name in (*"ABCD", "dead_times"))
    poles, vectors = np.linalg.eig(A)
    parts = C @ vectors, 1 / (1j * w[:, None] - poles), np.linalg.solve(vectors, B)
    return (np.einsum("ik,wk,kj->wij", *parts) + D) * np.exp(-1j * w[:, None, None] * dead_times)


def four_port(path):
    """Return the frequencies in rad/s and S (lines, 4, 4) of a Touchstone file in Hz and dB."""
    rows = [row for row in path.read_text().splitlines() if row[:1] not in "!#"]
    numbers = np.array(" ".join(rows).split(), float).reshape(-1, 33)
    S = 10 ** (numbers[:, 1::2] / 20) * np.exp(1j * np.radians(numbers[:, 2::2]))
    return 2 * np.pi * numbers[:, 0], S.reshape(-1, 4, 4)


def by_channel(S):
    return {(f"b{i + 1}", f"a{j + 1}"): S[:, i, j] for i, j in np.ndindex(S.shape[1:])}


def errors_of(result):
    by_output = result.response_errors["estimation"]
    return np.array([error for own in by_output.values() for error in own.values()])
