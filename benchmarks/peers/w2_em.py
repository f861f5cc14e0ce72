"""W2: seconds per EM iteration for a linear Gaussian model with inputs."""

from common import SEED, emit, main, repeat, watch_jax

import numpy as np
from workloads import simulate, state_space

CASES = [(4, 1, 1, 1000), (10, 3, 3, 10000), (48, 4, 4, 5000)]


def report(peer, packages, case, run, iterations=1, warm=True):
    info, runs = repeat(run, warm)
    emit(
        "W2",
        peer,
        packages,
        case=list(case),
        iter_cpu_s=info["cpu_s"] / iterations,
        iter_wall_s=info["wall_s"] / iterations,
        loglik=runs[0][1],
        **info,
    )


def run_dynamax():
    import jax
    import jax.numpy as jnp
    from dynamax.linear_gaussian_ssm import LinearGaussianSSM

    watch_jax()
    for case, iterations in zip(CASES, (20, 5, 2), strict=False):
        nx, nu, ny, _ = case
        d = state_space(SEED, *case)
        s = {k: jnp.asarray(v) for k, v in vars(d.start).items()}
        model = LinearGaussianSSM(nx, ny, nu, has_dynamics_bias=False, has_emissions_bias=False)
        params, props = model.initialize(
            initial_mean=jnp.zeros(nx),
            initial_covariance=jnp.eye(nx),
            dynamics_weights=s["A"],
            dynamics_input_weights=s["B"],
            dynamics_covariance=s["Q"],
            emission_weights=s["C"],
            emission_input_weights=jnp.zeros((ny, nu)),
            emission_covariance=s["R"],
        )
        u = np.vstack([np.zeros((1, nu)), d.u[:-1]])  # dynamax drives x[t] with u[t]
        fit = jax.jit(
            lambda p, y, u: model.fit_em(p, props, y, u, num_iters=iterations, verbose=False)
        )
        report(
            "dynamax",
            ["dynamax", "jax"],
            case,
            lambda i: np.asarray(fit(params, d.y, u)[1])[[0, -1]].tolist(),
            iterations,
        )


def run_pykalman():
    """pykalman cannot estimate B: the input enters as a known offset."""
    from pykalman import KalmanFilter

    for case in CASES:
        d, nx = state_space(SEED, *case), case[0]
        s = d.start

        def run(i):
            KalmanFilter(
                s.A,
                s.C,
                s.Q,
                s.R,
                d.u[:-1] @ s.B.T,
                np.zeros(case[2]),
                np.zeros(nx),
                np.eye(nx),
                em_vars=[
                    "transition_matrices",
                    "observation_matrices",
                    "transition_covariance",
                    "observation_covariance",
                ],
            ).em(d.y, n_iter=1)

        report("pykalman", ["pykalman"], case, run, warm=False)


def run_statsmodels():
    """One smoother pass with lag-one covariances: a lower bound on an iteration.

    Subtracting the input response makes the model time invariant, which lets the filter
    switch to its steady state; the subtraction is timed.
    """
    from statsmodels.tsa.statespace import kalman_smoother as ks

    output = ks.SMOOTHER_STATE | ks.SMOOTHER_STATE_COV | ks.SMOOTHER_STATE_AUTOCOV
    for case in CASES:
        d, nx = state_space(SEED, *case), case[0]
        s = d.start
        for mode in ("intercept", "steady state"):
            model = ks.KalmanSmoother(case[2], nx, nx)
            model.bind(d.y.copy() if mode == "intercept" else d.y - simulate(s.A, s.B, s.C, d.u))
            model["design"], model["obs_cov"], model["transition"] = s.C, s.R, s.A
            model["selection"], model["state_cov"] = np.eye(nx), s.Q
            model.initialize_known(np.zeros(nx), np.eye(nx))

            def run(i):
                if mode == "intercept":
                    model["state_intercept"] = s.B @ d.u.T
                else:
                    model.endog[:] = (d.y - simulate(s.A, s.B, s.C, d.u)).T
                return float(model.smooth(smoother_output=output).llf)

            report(f"statsmodels smoother ({mode})", ["statsmodels"], case, run)


if __name__ == "__main__":
    main(run_dynamax, run_pykalman, run_statsmodels)
