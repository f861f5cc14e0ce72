"""W4: minimum bulk ESS per second, warm-up included, compilation apart."""

import shutil
import tempfile
from pathlib import Path

from common import SEED, emit, ess_report, main, once, repeat, watch_jax

import numpy as np
from scipy.signal import lfilter
from w3_pem import lags, scipy_fit
from workloads import first_order_uniform, siso


def report(workload, peer, packages, run, warm, **fields):
    info, runs = repeat(run, warm)
    emit(workload, peer, packages, **ess_report(runs), **info, **fields)


def ensemble(log_prob, start, move, steps, burn, seed):
    import emcee

    np.random.seed(seed)
    moves = {"stretch": emcee.moves.StretchMove, "de": emcee.moves.DEMove}[move]()
    sampler = emcee.EnsembleSampler(*start.shape, log_prob, moves=moves, vectorize=True)
    sampler.run_mcmc(start, steps)
    return sampler.get_chain(discard=burn).swapaxes(0, 1)


def run_uniform():
    """(a) Walkers count as chains; they start at feasible points found by rejection."""
    d = first_order_uniform(SEED)

    def log_prob(p):
        a, b = p.T
        w, ok = np.zeros(len(p)), (np.abs(a) < 1) & (b > 0)
        for u, y in zip(d.u, d.y, strict=False):
            w = b * u - a * w
            ok &= np.abs(y - w) <= d.bound
        return np.where(ok, 0.0, -np.inf)

    grid = np.stack(
        np.meshgrid(np.linspace(-1, -0.5, 1500), np.linspace(0, 0.5, 1500)), -1
    ).reshape(-1, 2)
    inside = grid[log_prob(grid) == 0]
    emit("W4a", "grid", [], mean=inside.mean(0).tolist(), sd=inside.std(0).tolist())
    for move, walkers in [("stretch", 32), ("de", 32), ("de", 256), ("de", 1024)]:

        def run(i):
            rng, start = np.random.default_rng(i), np.empty((0, 2))
            while len(start) < walkers:
                p = rng.uniform([-1, 0], [-0.5, 0.5], (20000, 2))
                start = np.vstack([start, p[log_prob(p) == 0]])
            return ensemble(log_prob, start[:walkers], move, 2000, 200, i)

        report("W4a", f"emcee {move} x{walkers}", ["emcee"], run, False)


def gaussian_problem():
    """(b) Data, least-squares estimate, noise level and Cholesky factor of its covariance."""
    d = siso(SEED, "oe", 500)
    b, f, *_ = scipy_fit(d, "oe")
    w = lfilter(b, f, d.u)
    J = np.vstack([lags(lfilter([1], f, d.u), 4), -lags(lfilter([1], f, w), 4)])
    sigma = np.std(d.y - w)
    return d, np.r_[b[1:], f[1:]], sigma, sigma * np.linalg.cholesky(np.linalg.inv(J @ J.T))


def run_emcee():
    d, theta, sigma, L = gaussian_problem()
    U = lags(d.u, 4)

    def log_prob(p):
        w, f, s = p[:, :4] @ U, np.c_[np.ones(len(p)), p[:, 4:8]], p[:, 8]
        for i in range(len(p)):
            w[i] = lfilter(f[i, :1], f[i], w[i])
        return np.nan_to_num(-500 * np.log(s) - 0.5 * ((d.y - w) ** 2).sum(1) / s**2, nan=-np.inf)

    for move, walkers, steps in [("stretch", 64, 4000), ("de", 64, 4000)]:

        def run(i):
            z = np.random.default_rng(i).standard_normal((walkers, 9))
            start = np.c_[theta + z[:, :8] @ L.T, sigma * (1 + 0.03 * z[:, 8])]
            return ensemble(log_prob, start, move, steps, 500, i)

        report("W4b", f"emcee {move} x{walkers}", ["emcee"], run, False)


def nuts_settings(theta, L):
    """Raw coefficients with the usual warm-up, then whitened ones with a short warm-up."""
    return [
        ("dense", np.zeros(8), np.eye(8), theta, 1000),
        ("dense, whitened", theta, L, np.zeros(8), 300),
    ]


def run_numpyro():
    import jax
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import MCMC, NUTS, init_to_value

    watch_jax()
    d, theta, sigma, L = gaussian_problem()
    U = lags(d.u, 4)
    for name, centre, scale, z0, warmup in nuts_settings(theta, L):

        def model():
            z = numpyro.sample("z", dist.ImproperUniform(dist.constraints.real, (), (8,)))
            s = numpyro.sample("sigma", dist.ImproperUniform(dist.constraints.positive, (), ()))
            p = centre + scale @ z

            def step(past, v):
                w = v - (p[4:] * past).sum()
                return jnp.concatenate([w[None], past[:3]]), w

            numpyro.sample(
                "y", dist.Normal(jax.lax.scan(step, jnp.zeros(4), p[:4] @ U)[1], s), obs=d.y
            )

        @jax.jit
        def sample(i):
            kernel = NUTS(
                model,
                dense_mass=True,
                init_strategy=init_to_value(values={"z": z0, "sigma": sigma}),
            )
            mcmc = MCMC(kernel, num_warmup=warmup, num_samples=4000, progress_bar=False)
            mcmc.run(jax.random.PRNGKey(i))
            s = mcmc.get_samples()
            return jnp.c_[centre + s["z"] @ scale.T, s["sigma"]][None]

        report(
            "W4b", f"numpyro NUTS {name}", ["numpyro", "jax"], lambda i: np.asarray(sample(i)), True
        )


def run_stan():
    """Times include process start-up and CSV input and output."""
    import cmdstanpy

    d, theta, sigma, L = gaussian_problem()
    with tempfile.TemporaryDirectory() as folder:
        source = shutil.copy(Path(__file__).with_name("oe.stan"), folder)
        built, model = once(
            lambda: cmdstanpy.CmdStanModel(
                stan_file=source, cpp_options={"STAN_NO_RANGE_CHECKS": "true"}
            )
        )
        for name, centre, scale, z0, warmup in nuts_settings(theta, L):

            def run(i):
                fit = model.sample(
                    {"N": 500, "U": lags(d.u, 4).T, "y": d.y, "centre": centre, "scale": scale},
                    chains=1,
                    seed=i,
                    inits={"z": z0, "sigma": sigma},
                    metric="dense_e",
                    iter_warmup=warmup,
                    iter_sampling=4000,
                    show_progress=False,
                    output_dir=folder,
                )
                return np.c_[fit.stan_variable("theta"), fit.stan_variable("sigma")][None]

            report(
                "W4b",
                f"cmdstan NUTS {name}",
                ["cmdstanpy"],
                run,
                False,
                compile_s=built["wall"],
                compile_cpu_s=built["cpu"],
                cmdstan=str(cmdstanpy.cmdstan_version()),
            )


if __name__ == "__main__":
    main(run_uniform, run_emcee, run_numpyro, run_stan)
