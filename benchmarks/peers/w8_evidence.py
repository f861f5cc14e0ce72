"""W8: the evidence of a regression with normal priors and known noise, by nested sampling."""

from common import SEED, emit, main, once

import numpy as np
from scipy.special import ndtri
from workloads import EVIDENCE_PRIOR_SD, regressions


def run_dynesty(live=1000):
    import dynesty

    for name, d in regressions(SEED).items():
        constant = -len(d.y) * np.log(d.sd * np.sqrt(2 * np.pi))

        def log_likelihood(theta):
            errors = d.y - d.X @ d.gains(theta)
            return constant - errors @ errors / (2 * d.sd**2)

        def run():
            sampler = dynesty.NestedSampler(
                log_likelihood,
                lambda cube: EVIDENCE_PRIOR_SD * ndtri(cube),
                d.X.shape[1],
                nlive=live,
                rstate=np.random.default_rng(SEED),
            )
            sampler.run_nested(print_progress=False)
            return sampler.results

        spent, results = once(run)
        value, error = float(results.logz[-1]), float(results.logzerr[-1])
        emit("W8", "dynesty", ["dynesty"], case=name, cpu_s=spent["cpu"], value=value, error=error)


if __name__ == "__main__":
    main(run_dynesty)
