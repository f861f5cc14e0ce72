"""How well the model `impulse_response` does on records whose response is known.

fit: 100 (1 - error/size) of the taps. taps, magnitude and gain: the percentage of 95% bands that
hold the truth, for taps and magnitudes over a hundredth of their largest. good: the verdict's
level. Then its time on long records. Jobs go over HTTP, or with --local through `core`.
"""

import re
import tempfile
from contextlib import ExitStack

import harness
import numpy as np

from core.local import Local
from tests import spectra
from tests.service.harness import Service


def study(runner, made):
    result = spectra.regularised(runner, made)
    fit, *shares = spectra.taps_judged(result, made)
    timing, good = result["timing"], result["verdict"]["level"] == "good"
    return [
        fit,
        *(100 * np.array([*shares, good])),
        timing["compute_seconds"],
        timing["summary_seconds"],
    ]


def main():
    args = harness.options(__doc__, each=20, only=".", local=False)
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        runner = Local() if args.local else stack.enter_context(Service(folder, workers=1))
        header = ["record", "fit", "taps", "magnitude", "gain", "good", "estimator, s", "report, s"]
        harness.table(header, [], end="")
        for make in (k for k in spectra.FOR_TAPS if re.search(args.only, k.__name__)):
            seeds = ([args.seed, case, *make.__name__.encode()] for case in range(args.each))
            found = [study(runner, make(np.random.default_rng(seed))) for seed in seeds]
            harness.row([make.__name__, *np.mean(found, axis=0).round(3).tolist()])
        if re.search(args.only, "scaling"):
            records = (spectra.damped(np.random.default_rng(args.seed), n) for n in (10**5, 10**6))
            rows = [[len(one.y[0]), *study(runner, one)[-2:]] for one in records]
            print()
            harness.table(["rows", "estimator, s", "report, s"], rows)


if __name__ == "__main__":
    main()
