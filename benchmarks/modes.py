"""How often a fit from a blind start finds the best optimum and its twins, and at what cost.

The best is that of a fit from the truth. The cost is processor time over that with no search.
"""

import argparse
import time
from unittest.mock import patch

import numpy as np

from core.errors import EstimationError
from core.local import Local
from tests.equations import multimodal
from tests.equations.models import run


def timed(case, model, method, seed, **options):
    began = time.process_time()
    try:
        result = run(Local(), case.columns, model, method, seed=seed, **options)
    except EstimationError:
        result = None
    return result, time.process_time() - began


def study(make, seeds):
    rows = []
    for seed in seeds:
        case = make(np.random.default_rng(seed))
        best = timed(case, case.from_truth(), "pe", seed, restarts=0)[0].log_likelihood - 0.1
        timed(case, case.model, "pe", seed)
        alone, before = timed(case, case.model, "pe", seed, restarts=0)
        fit, after = timed(case, case.model, "pe", seed)
        codes = {warning.code for warning in fit.warnings} if fit else set()
        found = [bool(one and one.log_likelihood > best) for one in (alone, fit)]
        told = ("rival_optimum" in codes) == (case.optima > 1)
        rows.append([*found, told, "unconfirmed_optimum" in codes, 1e3 * before, 1e3 * after])
    counts, times = np.sum(rows, axis=0)[:4], np.median(rows, axis=0)[4:]
    print(f"| {make.__name__} |", *(f"{x:.0f} |" for x in (*counts, *times)), flush=True)


def sampling_cost(make, seeds):
    """Return the median milliseconds of a default `mcmc` with no search, and with it."""
    rows = []
    for seed in seeds:
        case = make(np.random.default_rng(seed))
        timed(case, case.model, "mcmc", seed, draws=10)
        with patch("core.methods.mcmc.preparation.is_surveyed", return_value=False):
            before = timed(case, case.model, "mcmc", seed)[1]
        rows.append([before, timed(case, case.model, "mcmc", seed)[1]])
    return 1e3 * np.median(rows, axis=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=40)
    parser.add_argument("--seed", type=int, default=3000)
    parser.add_argument("--only", nargs="*")
    options = parser.parse_args()
    print("| Problem | Found alone | Found | Twin told rightly | Unconfirmed | ms alone | ms |")
    for make in (*multimodal.SEVERAL, *multimodal.SINGLE):
        if not options.only or make.__name__ in options.only:
            study(make, range(options.seed, options.seed + options.records))
    for make in multimodal.SINGLE:
        times = sampling_cost(make, range(options.seed, options.seed + 5))
        print(f"| {make.__name__}, by mcmc | | | | |", *(f"{x:.0f} |" for x in times), flush=True)
