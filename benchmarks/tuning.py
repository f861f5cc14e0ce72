"""How often a tuned controller meets its requirement on the true plant.

Each plant has one or two lags and a dead time, and is logged for 300 rows about one step, in noise
of 1% to 10% of the response. It is fitted and then tuned with default options: for a peak
sensitivity of 1.6 with probability 0.95. The same is done on the point estimate alone. The true
loop is judged on a grid of frequencies, with none of sysid's code. Jobs go over HTTP, or with
--local through `core`. `--model auto` lets the service choose the family.
"""

import json
import tempfile
from contextlib import ExitStack

import harness
import numpy as np

from core.local import Local
from tests import loops
from tests.plants import job
from tests.service.harness import Service

LIMIT = 1.6


def run(runner, spec):
    """Return a job's ID and its result."""
    if isinstance(runner, Local):
        result = json.loads(runner.run(spec).to_json())
        return runner.last_job, result
    return (name := runner.submit(spec)), runner.result(name)


def trial(runner, rng, args):
    """Return the true peak sensitivities and the two |kp/ti|, whether `good`, and the seconds."""
    plant, seed = loops.random_process(rng), {"seed": int(rng.integers(2**31))}
    dataset = runner.upload(*loops.step_test(rng, plant))
    spec = job(dataset, {"type": args.model}) | seed
    name, fit = run(runner, spec)
    spec["method"] = {"type": "tune", "controller": args.controller}
    values = {key: summary["value"] for key, summary in fit["parameters"].items()}
    safe, bare = (
        run(runner, spec | {"model": model})[1]
        for model in ({"type": "fitted", "job": name}, fit["model"] | {"parameters": values})
    )
    found = [result["controller"] for result in (safe, bare)]
    peaks = [loops.peak_sensitivity(plant, **one) if one else np.nan for one in found]
    gains = [abs(one["kp"] / one["ti"]) if one else np.nan for one in found]
    seconds = safe["timing"]["compute_seconds"] + safe["timing"]["summary_seconds"]
    return *peaks, *gains, safe["verdict"]["level"] == "good", seconds


def main():
    args = harness.options(__doc__, plants=200, model="process", controller="pi", local=False)
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        runner = Local() if args.local else stack.enter_context(Service(folder, workers=1))
        rngs = (np.random.default_rng([args.seed, case]) for case in range(args.plants))
        safe, bare, gain, bare_gain, good, seconds = np.transpose(
            [trial(runner, rng, args) for rng in rngs]
        )
    rows = []
    for name, peaks, share in (
        ("probability 0.95", safe, gain / bare_gain),
        ("those with the verdict good", safe[good > 0], (gain / bare_gain)[good > 0]),
        ("the point estimate", bare, 1.0),
    ):
        peaks = peaks[~np.isnan(peaks)]
        met = 100 * float(np.mean(peaks <= LIMIT))
        rows.append([name, len(peaks), met, float(peaks.max()), float(np.nanmedian(share))])
    harness.table(["tuned for", "controllers", "meet it, %", "worst peak", "kp/ti, median"], rows)
    print(f"Processor seconds to tune: median {np.median(seconds):.2f}, most {seconds.max():.2f}")


if __name__ == "__main__":
    main()
