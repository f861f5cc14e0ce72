"""W1: bootstrap filter log-likelihood, systematic resampling at every step, T = 1000."""

from common import SEED, emit, main, repeat, watch_jax

import numpy as np
from workloads import GROWTH_P1 as P1
from workloads import GROWTH_R as R
from workloads import growth, growth_drift, growth_grid

T = 1000
LOG_NORM = -0.5 * np.log(2 * np.pi * R)
Y = growth(SEED, T).y


def report(peer, packages, build):
    for M in (100, 1000, 10000):
        info, runs = repeat(build(M))
        emit(
            "W1",
            peer,
            packages,
            M=M,
            ns_cpu=1e9 * info["cpu_s"] / (M * T),
            ns_wall=1e9 * info["wall_s"] / (M * T),
            loglik=[float(v) for _, v in runs],
            **info,
        )


def particles_model(y):
    """Direct Feynman-Kac model, which avoids the overhead of scipy.stats densities."""
    import particles

    rng = np.random.default_rng(SEED)

    class Model(particles.FeynmanKac):
        def M0(self, N):
            return np.sqrt(P1) * rng.standard_normal(N)

        def M(self, t, xp):
            return growth_drift(xp, t) + rng.standard_normal(len(xp))

        def logG(self, t, xp, x):
            return LOG_NORM - 0.5 / R * (y[t] - 0.05 * x * x) ** 2

        def logpt(self, t, xp, x):
            return -0.5 * (x - growth_drift(xp, t)) ** 2

        def upper_bound_trans(self, t):
            return 0.0

    return Model(len(y))


def run_particles():
    import particles

    def build(M):
        def run(i):
            np.random.seed(i)
            pf = particles.SMC(
                fk=particles_model(Y), N=M, resampling="systematic", ESSrmin=2, collect="off"
            )
            pf.run()
            return pf.logLt

        return run

    report("particles", ["particles", "numpy"], build)


def jax_model():
    import jax.numpy as jnp

    watch_jax()
    return (
        lambda x, t: 0.5 * x + 25 * x / (1 + x * x) + 8 * jnp.cos(1.2 * t),
        lambda x, y: LOG_NORM - 0.5 / R * (y - 0.05 * x * x) ** 2,
    )


def run_scan():
    """Hand-written scan: noise drawn in one call, O(M) resampling through offspring counts."""
    import jax
    import jax.numpy as jnp

    drift, log_g = jax_model()

    def build(M):
        def step(x, inputs):
            t, y, u, noise = inputs
            lw = log_g(x, y)
            top = lw.max()
            cdf = jnp.cumsum(jnp.exp(lw - top))
            edges = jnp.ceil(cdf * (M / cdf[-1]) - u).astype(jnp.int32)
            ancestors = jnp.cumsum(jnp.zeros(M, jnp.int32).at[edges[:-1]].add(1, mode="drop"))
            return drift(x[ancestors], t) + noise, top + jnp.log(cdf[-1] / M)

        @jax.jit
        def loglik(seed, y):
            a, b, c = jax.random.split(jax.random.key(seed), 3)
            inputs = (
                jnp.arange(1.0, T + 1),
                y,
                jax.random.uniform(b, (T,)),
                jax.random.normal(c, (T, M)),
            )
            return jax.lax.scan(step, np.sqrt(P1) * jax.random.normal(a, (M,)), inputs)[1].sum()

        return lambda i: float(loglik(i, Y))

    report("jax.lax.scan", ["jax"], build)


def cuthbert_filter(M):
    """Returns filter(key, y) and the model's drift and measurement log-density."""
    import jax
    import jax.numpy as jnp
    from cuthbert import filter
    from cuthbert.smc.particle_filter import build_filter
    from cuthbertlib.resampling import systematic

    drift, log_g = jax_model()

    def propagate(key, x, inputs):
        e = jax.random.normal(key)
        return jnp.where(inputs[0] == 0, x, drift(x, inputs[0]) + e)

    pf = build_filter(
        lambda key: np.sqrt(P1) * jax.random.normal(key),
        propagate,
        lambda xp, x, inputs: log_g(x, inputs[1]),
        M,
        systematic.resampling,
    )

    def run(key, y):
        a, b = jax.random.split(key)
        return filter(pf, (jnp.arange(float(len(y))), y), pf.init_prepare(key=a), key=b)

    return run, drift, log_g


def run_cuthbert():
    import jax

    def build(M):
        pf = cuthbert_filter(M)[0]
        loglik = jax.jit(lambda i, y: pf(jax.random.key(i), y).log_normalizing_constant[-1])
        return lambda i: float(loglik(i, Y))

    report("cuthbert", ["cuthbert", "jax"], build)


def run_pypomp():
    import jax
    import jax.numpy as jnp
    import pandas as pd
    import pypomp as pp

    drift, log_g = jax_model()

    def rinit(theta_, key, covars, t0):
        return {"x": np.sqrt(P1) * jax.random.normal(key)}

    @pp.vectorized
    def rproc(X_, theta_, key, covars, t, dt):
        x = X_["x"]
        return {
            "x": jnp.where(t < 0.5, x, drift(x, t) + theta_["q"] * jax.random.normal(key, x.shape))
        }

    def dmeas(Y_, X_, theta_, covars, t):
        return log_g(X_["x"], Y_["y"])

    struct = pp.Pomp(
        pd.DataFrame({"y": Y}, index=np.arange(1.0, T + 1)),
        pp.PompParameters({"q": 1.0}),
        ["x"],
        0.0,
        rinit,
        rproc,
        dmeas=dmeas,
        nstep=1,
    ).to_struct()

    def build(M):
        loglik = jax.jit(
            lambda i: pp.functional.pfilter(
                struct, jnp.ones((1, 1)), M, jax.random.split(jax.random.key(i), (1, 1))
            )["logLik"].sum()
        )
        return lambda i: float(loglik(i))

    report("pypomp", ["pypomp", "jax"], build)


def run_numba():
    """Plain compiled loops: what a user can write without a library."""
    import numba

    @numba.njit(fastmath=True, error_model="numpy")
    def loglik(y, M, rng):
        x, w, mean, total = np.sqrt(P1) * rng.standard_normal(M), np.empty(M), np.empty(M), 0.0
        for t in range(len(y)):
            force, top, s = 8 * np.cos(1.2 * (t + 1)), -1e300, 0.0
            for i in range(M):
                w[i] = -0.5 / R * (y[t] - 0.05 * x[i] * x[i]) ** 2
                mean[i] = 0.5 * x[i] + 25 * x[i] / (1 + x[i] * x[i]) + force
                top = max(top, w[i])
            for i in range(M):
                s += np.exp(w[i] - top)
                w[i] = s
            total += LOG_NORM + top + np.log(s / M)
            u, j = rng.random(), 0
            for i in range(M):
                while j < M - 1 and w[j] < (i + u) * (s / M):
                    j += 1
                x[i] = mean[j] + rng.standard_normal()
        return total

    report("numba loops", ["numba"], lambda M: lambda i: loglik(Y, M, np.random.default_rng(i)))


def run_reference():
    emit("W1", "grid quadrature", [], loglik=float(growth_grid(Y, 701)[0]))


if __name__ == "__main__":
    main(run_particles, run_scan, run_cuthbert, run_pypomp, run_numba, run_reference)
