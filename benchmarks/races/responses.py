"""Fits to a frequency response beside scikit-rf's vector fitting with as many poles.

The made records are modes with 1% of noise. The four-port is raced where it is present; both sides
fit each channel alone. Accuracy is ‖H - G‖/‖H‖ on the lines. It is equal if on no channel sysid's
is the greater, to the six digits that the peer reports.
"""

import tempfile
from pathlib import Path

import numpy as np

from races.track import Lap
from tests import responses
from tests.records import FOLDER


def by_peer(track, w, S, poles):
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "response.npz"), w=w, S=S)
        (row,) = track.peer("sysid", "vector_fitting.py", "skrf", path, poles, budget=2)
    return row


def lap(track, task, w, S, poles):
    def build(runner):
        model = responses.FUNCTION | {"poles": poles, "zeros": poles}
        return {"data": responses.data(runner, w, responses.by_channel(S)), "model": model}

    (seconds, result), row = track.estimator(build), by_peer(track, w, S, poles)
    ratios = responses.errors_of(result) / row["errors"]
    accuracy = f"error {ratios.max():.4f} of the peer's" + " at worst" * (len(ratios) > 1)
    job, equal = track.job(build, repeats=1), ratios.max() <= 1 + 1e-5
    return Lap(task, seconds, job, "scikit-rf", row["cpu_s"], 2, accuracy, equal)


def run(track):
    rng = np.random.default_rng(track.seed)
    for poles, lines in ((6, 400), (20, 1000), (56, 2000)):
        w = np.linspace(3e9, 3e10, lines)
        G = responses.resonances(rng, poles // 2, w, damping=(0.002, 0.01))[0]
        S = responses.noisy(rng, G, 0.01 * np.abs(G).mean()).reshape(-1, 1, 1)
        yield lap(track, f"Response, {poles} poles, {lines:,} lines", w, S, poles)
    if (path := FOLDER / "frf_four_port.s4p").is_file():
        yield lap(track, "Response, four-port, 57 poles", *responses.four_port(path), 57)
