"""Stochastic volatility beside NumPyro and pypomp, on the peers' fifth workload.

Rates are those of `mcmc_output_error.py`. NumPyro runs one chain of 4,000 draws, and so does the
first case. A PMMH iteration has 200 particles on both sides.
"""

import harness
from mcmc_rates import HEADER, best_peer, compared, measured, timed

from tests.mcmc.posteriors import volatility


def main():
    args, workloads = harness.options(__doc__), harness.workloads()
    harness.one_core()
    columns, model = {"y": workloads.volatility(args.seed).y}, volatility()
    peer, rows = best_peer(harness.peer(args, "jax", "w5_pmcmc.py", "numpyro", budget=8)), []
    for method in ({"chains": 1, "draws": 4000}, {"draws": 4000}, {}):
        rate, draws = measured(columns, model, method)
        rows.append(compared("W5", method, rate, list(draws.values()), peer))
    harness.table(HEADER, rows)
    # The difference between two runs leaves out the point estimate and the warm-up.
    method = {"sampler": "pmmh", "particles": 200, "chains": 1}
    short, long = (timed(columns, model, method | {"draws": n}, 1)[0] for n in (100, 8100))
    pypomp = harness.peer(args, "jax", "w5_pmcmc.py", "pypomp", 300, budget=4)
    own, other = (long - short) / 8000, pypomp[0]["iter_cpu_s"] if pypomp else None
    row = [1e3 * own, other and 1e3 * other, other and other / own]
    harness.table(["PMMH iteration, ms", "pypomp", "ratio"], [row])


if __name__ == "__main__":
    main()
