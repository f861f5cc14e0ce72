"""W5: stochastic volatility, T = 500, 200 particles, chains started at the true parameters.

The particle samplers get a random-walk proposal from a pilot run for free and discard a tenth.
"""

from common import SEED, emit, ess_report, main, repeat, watch_jax

import numpy as np
from workloads import volatility

DATA, M = volatility(SEED), 200
NAMES = ["mu", "phi", "sigma"]
PILOT_COV = (
    np.array([[683, 10.5, -20.1], [10.5, 10.6, -18.6], [-20.1, -18.6, 52.0]]) * 1e-4
)  # NUTS, seed 0
PROPOSAL_COV = 2.38**2 / 3 * PILOT_COV


def report(peer, packages, run, iterations, warm=True):
    info, runs = repeat(run, warm)
    emit(
        "W5",
        peer,
        packages,
        iterations=iterations,
        iter_cpu_s=info["cpu_s"] / iterations,
        iter_wall_s=info["wall_s"] / iterations,
        **ess_report(runs),
        **info,
    )
    return runs


def run_particles(iterations=2000):
    import particles
    from particles import distributions as dists
    from particles import mcmc

    rng = np.random.default_rng(SEED)

    class Model(particles.FeynmanKac):
        def __init__(self, ssm, data):
            self.T, self.y2, self.p = len(data), data**2, ssm

        def M0(self, N):
            p = self.p
            return p["mu"] + p["sigma"] / np.sqrt(1 - p["phi"] ** 2) * rng.standard_normal(N)

        def M(self, t, xp):
            p = self.p
            return (
                p["mu"] * (1 - p["phi"]) + p["phi"] * xp + p["sigma"] * rng.standard_normal(len(xp))
            )

        def logG(self, t, xp, x):
            return -0.5 * (x + self.y2[t] * np.exp(-x))

    prior = dists.StructDist(
        {"mu": dists.Normal(0, 2), "phi": dists.Uniform(-1, 1), "sigma": dists.Gamma(2, 4)}
    )

    def run(i, n=iterations):
        np.random.seed(i)
        chain = mcmc.PMMH(
            niter=n,
            ssm_cls=dict,
            fk_cls=Model,
            prior=prior,
            data=DATA.y,
            Nx=M,
            adaptive=False,
            rw_cov=PROPOSAL_COV,
            theta0=np.array([tuple(DATA.theta)], dtype=prior.dtype),
        )
        chain.run()
        return np.stack([chain.chain.theta[k] for k in NAMES], -1)[None, n // 10 :]

    run(0, 5)
    report("particles PMMH", ["particles"], run, iterations, warm=False)


def run_pypomp(iterations=2000):
    import jax
    import jax.numpy as jnp
    import pandas as pd
    import pypomp as pp

    watch_jax()

    def rinit(theta_, key, covars, t0):
        return {
            "x": theta_["mu"]
            + theta_["sigma"] / jnp.sqrt(1 - theta_["phi"] ** 2) * jax.random.normal(key)
        }

    @pp.vectorized
    def rproc(X_, theta_, key, covars, t, dt):
        x, mu = X_["x"], theta_["mu"]
        return {
            "x": mu + theta_["phi"] * (x - mu) + theta_["sigma"] * jax.random.normal(key, x.shape)
        }

    def dmeas(Y_, X_, theta_, covars, t):
        return -0.5 * (X_["x"] + Y_["y"] ** 2 * jnp.exp(-X_["x"]))

    def dprior(theta_):
        mu, phi, sigma = (theta_[k] for k in NAMES)
        return jnp.where(
            (jnp.abs(phi) < 1) & (sigma > 0), -(mu**2) / 8 + jnp.log(sigma) - 4 * sigma, -jnp.inf
        )

    struct = pp.Pomp(
        pd.DataFrame({"y": DATA.y}, index=np.arange(1.0, len(DATA.y) + 1)),
        pp.PompParameters(dict(zip(NAMES, DATA.theta.tolist(), strict=False))),
        ["x"],
        0.0,
        rinit,
        rproc,
        dmeas=dmeas,
        dprior=dprior,
        nstep=1,
    ).to_struct()
    proposal = pp.MVNRWFull(PROPOSAL_COV, NAMES)
    sample = jax.jit(
        lambda i: pp.functional.pmcmc(
            struct,
            jnp.asarray(DATA.theta)[None],
            proposal,
            M,
            iterations,
            jax.random.split(jax.random.key(i), 1),
        )[2]
    )
    report(
        "pypomp pmcmc",
        ["pypomp", "jax"],
        lambda i: np.asarray(sample(i))[:, iterations // 10 :],
        iterations,
    )


def run_numpyro():
    """NUTS on the joint non-centred posterior; ESS is over the three parameters."""
    import jax
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import MCMC, NUTS, init_to_value

    watch_jax()

    def model():
        mu = numpyro.sample("mu", dist.Normal(0, 2))
        phi = numpyro.sample("phi", dist.Uniform(-1, 1))
        sigma = numpyro.sample("sigma", dist.Gamma(2, 4))
        z = numpyro.sample("z", dist.Normal(0, 1).expand([len(DATA.y)]))
        z = jnp.asarray(z).at[0].divide(jnp.sqrt(1 - phi**2))
        x = mu + sigma * jax.lax.scan(lambda h, e: (phi * h + e,) * 2, 0.0, z)[1]
        numpyro.factor("y", -0.5 * (x + DATA.y**2 * jnp.exp(-x)).sum())

    @jax.jit
    def sample(i):
        start = dict(zip(NAMES, DATA.theta, strict=False), z=np.zeros(len(DATA.y)))
        mcmc = MCMC(
            NUTS(model, init_strategy=init_to_value(values=start)),
            num_warmup=500,
            num_samples=4000,
            progress_bar=False,
        )
        mcmc.run(jax.random.PRNGKey(i))
        return jnp.stack([mcmc.get_samples()[k] for k in NAMES], -1)[None]

    runs = report("numpyro NUTS", ["numpyro", "jax"], lambda i: np.asarray(sample(i)), 4500)
    emit(
        "W5", "pilot covariance", [], cov=np.cov(np.concatenate([x[0] for _, x in runs]).T).tolist()
    )


if __name__ == "__main__":
    main(run_particles, run_pypomp, run_numpyro)
