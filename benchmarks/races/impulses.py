"""The regularised impulse response beside impulseest, with its DC kernel and its TC one.

Times are sums over five random plants. The peer is told that 100 taps are enough and sysid nothing.
Accuracy is the mean relative error of the taps, which may be at most 5% above the peer's.
"""

import importlib

import numpy as np

from races.track import Lap


def run(track):
    peer, seconds, jobs, errors = importlib.import_module("impulses"), 0.0, 0.0, []
    for case in range(peer.CASES):
        u, y, truth = peer.record(track.seed, case)

        def build(runner, u=u, y=y):
            data = {"dataset": runner.upload({"u": u, "y": y}), "inputs": ["u"], "outputs": ["y"]}
            return {"data": data, "model": {"type": "impulse_response"}}

        own, result = track.estimator(build)
        seconds, jobs = seconds + own, jobs + track.job(build)
        errors.append(peer.error(result.impulse_response.channels["y"]["u"].value, truth))
    rows = track.peer("impulseest", "impulses.py", "impulseest", "DC", "TC")
    for kernel in ("DC", "TC"):
        own = [row for row in rows if row["kernel"] == kernel]
        ours, theirs = np.mean(errors), np.mean([row["error"] for row in own])
        task, time = (
            f"Impulse responses, {peer.CASES} of {peer.ROWS:,} rows",
            sum(row["cpu_s"] for row in own),
        )
        accuracy = f"error {ours:.2%}; {theirs:.2%}"
        yield Lap(
            task, seconds, jobs, f"impulseest, {kernel}", time, 20, accuracy, ours < 1.05 * theirs
        )
