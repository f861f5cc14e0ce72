"""How well `spectrum` does, with default options, on records whose response is known.

First its root mean square error over all frequencies, as a share of that of Welch's method with the
window that is best for each record in hindsight. Then the percentage of frequencies at which its
95% bands hold the truth: of all that it gives, and of those where the magnitude is over a tenth of
its peak. Last its time on long records. Jobs go over HTTP, or with --local through `core`.
"""

import re
import tempfile
from contextlib import ExitStack

import harness
import numpy as np

from core.local import Local
from tests import spectra
from tests.service.harness import Service


def beside_welch(runner, rng, share):
    made = spectra.resonant(rng, share)
    result, truth = spectra.estimated(runner, made)
    response = result["frequency_response"]
    error = np.abs(spectra.complex_response(response["channels"]["y"]["u0"]) - truth[:, 0])
    return np.sqrt(np.mean(error**2)) / spectra.best_welch(made, np.array(response["frequencies"]))


def coverage(runner, made):
    result, truth = spectra.estimated(runner, made)
    channel, size = result["frequency_response"]["channels"]["y"]["u0"], np.abs(truth[:, 0])
    inside, given = (
        spectra.covered(channel, truth[:, 0]),
        ~np.isnan(spectra.curve(channel["magnitude"])),
    )
    large = (size > size.max() / 10)[given]
    noise = spectra.noise_covered(result, made).mean() if made.noise else np.nan
    shares = [*inside.mean(axis=1), *inside[:, large].mean(axis=1), noise, given.mean()]
    return [*(100 * np.array([*shares, result["verdict"]["level"] == "good"])), seconds(result)]


def seconds(result):
    return result["timing"]["compute_seconds"] + result["timing"]["summary_seconds"]


def main():
    args = harness.options(__doc__, each=20, only=".", local=False)

    def generators(name):
        count = args.each * bool(re.search(args.only, name))
        return [np.random.default_rng([args.seed, case, *name.encode()]) for case in range(count)]

    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        runner = Local() if args.local else stack.enter_context(Service(folder, workers=1))
        rows = []
        for decibels in (10, 20, 40):
            share, cases = 10 ** (-decibels / 20), generators(f"welch {decibels}")
            if ratios := [beside_welch(runner, rng, share) for rng in cases]:
                rows.append([decibels, float(np.median(ratios)), float(max(ratios))])
        harness.table(["signal to noise, dB", "error over Welch's, median", "worst"], rows)
        header = ["record", "magnitude", "phase", "large magnitude", "its phase", "noise", "given"]
        harness.table([*header, "good", "seconds"], [], end="")
        for make in spectra.KINDS:
            if found := [coverage(runner, make(rng)) for rng in generators(make.__name__)]:
                harness.row([make.__name__, *np.mean(found, axis=0).round(2).tolist()])
        print()
        for rng in generators("scaling")[:1]:
            plant = [spectra.modes(rng)]
            records = (
                spectra.measured(rng, plant, rng.standard_normal(n), n) for n in (10**5, 10**6)
            )
            rows = [[len(one.y[0]), seconds(spectra.estimated(runner, one)[0])] for one in records]
            harness.table(["rows", "seconds"], rows)


if __name__ == "__main__":
    main()
