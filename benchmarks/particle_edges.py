"""Default fits of the width of a uniform error on a hidden state, against a grid filter."""

import harness
import numpy as np

from core.local import Local
from tests.equations import edges
from tests.equations.models import run
from tests.plants import stds, values


def fit(local, seed, index, curve):
    columns, model = edges.uniform_sensor(np.random.default_rng([seed, index]), curve)
    result = run(local, columns, model, "pe", seed=index)
    short = edges.shortfall(columns["y"], curve, values(result, *"asw"), stds(result, *"asw"))
    return result.converged, short, result.timing.compute_seconds


if __name__ == "__main__":
    args = harness.options(__doc__, records=20)
    local, rows = Local(), []
    for curve in edges.CURVES:
        fits = [fit(local, args.seed, i, curve) for i in range(args.records)]
        converged, short, seconds = np.array(fits).T
        short = short[converged == 1]
        rows.append([curve, len(short), int((short > 0.05).sum()), short.max(), seconds.mean()])
    harness.table(["Curve", "Converged", "Short by over 0.05", "Shortest", "s a fit"], rows)
