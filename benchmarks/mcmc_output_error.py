"""MCMC on output-error models beside emcee and NumPyro, on the peers' fourth workload.

The rate is the least bulk ESS, by ArviZ on all draws, for each CPU second of the point estimate,
warm-up and sampling, as a mean of three seeds. The first case draws as often as emcee's best run.
"""

import harness
from mcmc_rates import HEADER, best_peer, compared, measured

from examples.short_record import MODEL

SECOND = {"type": "oe", "nb": 4, "nf": 4, "offset": False, "initial_state": "zero"}


def main():
    args, workloads = harness.options(__doc__), harness.workloads()
    harness.one_core()
    block = {"b0" if name == "b1" else name: value for name, value in MODEL["parameters"].items()}
    first, data = MODEL | {"nk": 0, "parameters": block}, workloads.first_order_uniform(args.seed)
    peer, rows = best_peer(harness.peer(args, "jax", "w4_mcmc.py", "uniform", budget=4)), []
    for method in ({"draws": 450_000}, {"draws": 450_000, "sampler": "metropolis"}, {}):
        rate, draws = measured({"u": data.u, "y": data.y}, first, method)
        rows.append(compared("W4(a)", method, rate, [draws["f1"], draws["b0"]], peer))
    data = workloads.siso(args.seed, "oe", 500)
    peer = best_peer(harness.peer(args, "jax", "w4_mcmc.py", "numpyro", budget=4))
    for method in ({"draws": 4000}, {"draws": 4000, "sampler": "nuts"}, {}):
        rate, draws = measured({"u": data.u, "y": data.y}, SECOND, method)
        draws["noise_variance"] **= 0.5
        rows.append(compared("W4(b)", method, rate, list(draws.values()), peer))
    harness.table(HEADER, rows)


if __name__ == "__main__":
    main()
