"""A filter's `log_likelihood_mcse` beside the scatter over seeds."""

import harness
import numpy as np

from core.local import Local
from tests.equations import counts
from tests.equations.models import growth, growth_record, linear, run


def cases(rng):
    yield "Counts", *counts.hidden_counts(rng, 300, counts.TRUTH), None
    yield "Linear, a state that feeds itself", *linear("sum", 300), None
    yield "Growth", growth_record(rng), growth(), None
    yield "Influenza", *counts.influenza(0.004369, 1.913, 0.999), 1 / 12


if __name__ == "__main__":
    args = harness.options(__doc__, runs=100)
    local, rows = Local(), []
    for name, columns, model, sample_time in cases(np.random.default_rng(args.seed)):
        for particles in (100, 1000, None):
            results = [
                run(local, columns, model, "filter", sample_time, seed, particles=particles)
                for seed in range(args.runs)
            ]
            if results[0].log_likelihood_mcse is not None:
                scatter = np.std([result.log_likelihood for result in results], ddof=1)
                told = np.sqrt(np.mean([result.log_likelihood_mcse**2 for result in results]))
                rows.append([name, particles or "default", scatter, told])
    harness.table(["Model", "Particles", "Scatter", "Reported"], rows)
