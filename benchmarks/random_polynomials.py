"""How often a default fit of a random plant finds the optimum, and how often its intervals cover.

Every job goes over HTTP. A fit is good if its cost is within 1% of that of a fit started at the
truth. Data are informative if the fit has no warning and no coefficient of a denominator or of the
noise model has a standard error above 0.1.
"""

import tempfile

import harness
import numpy as np

from tests.plants import job, random_plant
from tests.service.harness import Service


def study(service, kind, rng, count):
    good, converged, covered, shifts = 0, 0, [], []
    for _ in range(count):
        plant = random_plant(rng, kind)
        dataset = service.upload(plant.columns)
        own = service.run(job(dataset, plant.model))
        told = service.run(job(dataset, plant.model | {"parameters": plant.truth}))
        variances = [result["parameters"]["noise_variance"]["value"] for result in (own, told)]
        good += variances[0] <= 1.01 * variances[1]
        converged += own["converged"]
        found = {name: own["parameters"][name] for name in plant.truth}
        if not own["warnings"] and all(s["std"] < 0.1 for n, s in found.items() if n[0] != "b"):
            intervals = {name: summary["interval"] for name, summary in found.items()}
            covered.append([low < plant.truth[n] < high for n, (low, high) in intervals.items()])
        moved = {"u": 1e6 * (plant.columns["u"] + 20), "y": 1e-9 * (plant.columns["y"] - 300)}
        other = service.run(job(service.upload(moved), plant.model))
        shifts.append(np.abs(np.subtract(other["poles"], own["poles"])).max())
    coverage = 100 * np.concatenate(covered).mean()
    return [kind, f"{good}/{count}", f"{converged}/{count}", len(covered), coverage, max(shifts)]


def main():
    args = harness.options(__doc__, count=200)
    rng = np.random.default_rng(args.seed)
    with tempfile.TemporaryDirectory() as folder, Service(folder, workers=1) as service:
        rows = [study(service, kind, rng, args.count) for kind in ("oe", "armax", "bj")]
    header = ["model", "good", "converged", "informative", "coverage, %", "largest move of a pole"]
    harness.table(header, rows)


if __name__ == "__main__":
    main()
