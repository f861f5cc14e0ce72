"""W6: filter plus backward sampling of M trajectories on the growth model, T = 100."""

from functools import partial

from common import SEED, emit, main, repeat

import numpy as np
from w1_filter import cuthbert_filter, particles_model
from workloads import growth, growth_grid

Y = growth(SEED, 100).y
EXACT = growth_grid(Y, 701)[1]


def report(peer, packages, M, run):
    info, runs = repeat(run)
    error = [float(np.sqrt(np.mean((m - EXACT) ** 2))) for _, m in runs]
    emit("W6", peer, packages, M=M, rms_error_of_mean=error, **info)


def run_particles():
    import particles

    for M in (100, 1000):
        for method in ("ON2", "reject", "mcmc"):

            def run(i):
                np.random.seed(i)
                pf = particles.SMC(
                    fk=particles_model(Y),
                    N=M,
                    resampling="systematic",
                    ESSrmin=2,
                    collect="off",
                    store_history=True,
                )
                pf.run()
                return np.mean(getattr(pf.hist, f"backward_sampling_{method}")(M), axis=1)

            report(f"particles {method}", ["particles"], M, run)


def run_cuthbert():
    import jax
    from cuthbert import smoother
    from cuthbert.smc.backward_sampler import build_smoother
    from cuthbertlib.resampling import systematic
    from cuthbertlib.smc.smoothing import exact_sampling, mcmc

    for M in (100, 1000):
        pf, drift, _ = cuthbert_filter(M)
        for name, backward in (
            ("exact", exact_sampling.simulate),
            ("mcmc", partial(mcmc.simulate, n_steps=1)),
        ):
            sampler = build_smoother(
                lambda xp, x, inputs: -0.5 * (x - drift(xp, inputs[0])) ** 2,
                backward,
                systematic.resampling,
                M,
            )

            @jax.jit
            def means(i, y):
                a, b = jax.random.split(jax.random.key(i))
                return smoother(sampler, pf(a, y), key=b).particles[1:].mean(1)

            report(f"cuthbert {name}", ["cuthbert", "jax"], M, lambda i: np.asarray(means(i, Y)))


if __name__ == "__main__":
    main(run_particles, run_cuthbert)
