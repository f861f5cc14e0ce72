"""How often a default fit of a random plant finds the optimum, and how often its intervals cover.

A fit is good if its cost is within 1% of that of a fit started at the truth. Data are informative
if the fit has no warning and no coefficient of a denominator or of the noise model has a standard
error above 0.1. Coverage is among those, with its standard error; then by polynomial.
"""

import harness
import numpy as np

from core.local import Local
from tests.intervals import share
from tests.plants import fit, random_plant

KINDS = {"B": "b", "A, F": "af", "C, D": "cd"}


def study(kind, rng, count):
    good, converged, covered, shifts = 0, 0, [], []
    for _ in range(count):
        plant, local = random_plant(rng, kind), Local()
        own = fit(local, plant.columns, plant.model)
        told = fit(local, plant.columns, plant.model | {"parameters": plant.truth})
        variances = [result.parameters["noise_variance"].value for result in (own, told)]
        good += variances[0] <= 1.01 * variances[1]
        converged += own.converged
        found = {name: own.parameters[name] for name in plant.truth}
        stds = [s.std or np.inf for n, s in found.items() if n[0] != "b"]
        if not own.warnings and all(std < 0.1 for std in stds):
            covered.append(
                {n: s.interval[0] < plant.truth[n] < s.interval[1] for n, s in found.items()}
            )
        moved = {"u": 1e6 * (plant.columns["u"] + 20), "y": 1e-9 * (plant.columns["y"] - 300)}
        other = fit(local, moved, plant.model)
        shifts.append(np.abs(np.subtract(other.poles, own.poles)).max())
    shares = [among(covered, letters) for letters in ("abcdf", *KINDS.values())]
    return [kind, f"{good}/{count}", f"{converged}/{count}", len(covered), *shares, max(shifts)]


def among(fits, letters):
    hits = [[hit for name, hit in fit.items() if name[0] in letters] for fit in fits]
    counts = np.array([(sum(each), len(each)) for each in hits])
    return "{:.1f} ± {:.1f}".format(*share(*counts.T)) if counts.any() else None


def main():
    args = harness.options(__doc__, count=1000)
    rng = np.random.default_rng(args.seed)
    rows = [study(kind, rng, args.count) for kind in ("oe", "armax", "bj")]
    header = ["model", "good", "converged", "informative", "% covered", *KINDS]
    harness.table([*header, "largest move of a pole"], rows)


if __name__ == "__main__":
    main()
