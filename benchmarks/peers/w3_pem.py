"""W3: prediction error and subspace fits, timed from data to model and scored alike."""

import subprocess
import tempfile
from pathlib import Path

from common import SEED, emit, main, repeat, watch_jax

import numpy as np
from scipy.io import loadmat, savemat
from scipy.linalg import solve_discrete_are
from scipy.optimize import least_squares
from scipy.signal import lfilter
from workloads import score_siso, score_state_space, simulate, siso, state_space

MIMO = (10, 3, 3, 5000)
SISO = [(s, N) for N in (1000, 20000) for s in ("oe", "armax", "bj")]
HORIZONS = (6, 10, 20)


def report(peer, packages, case, fit, score, warm=True):
    info, runs = repeat(lambda i: fit(), warm)
    emit("W3", peer, packages, case=case, **score(runs[0][1]), **info)


def report_siso(peer, packages, structure, N, fit, warm=True):
    d = siso(SEED, structure, N)
    report(peer, packages, f"{structure} {N}", lambda: fit(d), lambda m: score_siso(d, *m), warm)


def report_mimo(peer, packages, case, fit, warm=True):
    d = state_space(SEED, *MIMO)
    report(peer, packages, case, lambda: fit(d), lambda m: score_state_space(d, *m), warm)


def kalman_gain(A, C, Q, R, S=None):
    P = solve_discrete_are(A.T, C.T, Q, R, s=S)
    return np.linalg.solve(C @ P @ C.T + R, (A @ P @ C.T + (0 if S is None else S)).T).T


def run_reference():
    for structure, N in SISO:
        d = siso(SEED, structure, N)
        emit("W3", "true system", [], case=f"{structure} {N}", **score_siso(d, d.b, d.f, d.c, d.d))
    d = state_space(SEED, *MIMO)
    emit(
        "W3",
        "true system",
        [],
        case="mimo",
        **score_state_space(d, d.A, d.B, d.C, kalman_gain(d.A, d.C, d.Q, d.R)),
    )


def lags(x, n):
    """Rows are x delayed by 1..n samples."""
    out = np.zeros((n, len(x)))
    for k in range(n):
        out[k, k + 1 :] = x[: -k - 1]
    return out


def scipy_fit(d, structure, analytic=True):
    """ARX start, two Steiglitz-McBride steps, then Levenberg-Marquardt."""
    f = [1.0]
    for _ in range(3):
        u, y = lfilter([1], f, [d.u, d.y])
        X = np.vstack([lags(u, 4), -lags(y, 4)])
        start = np.linalg.solve(X @ X.T, X @ y)
        f = np.r_[1, start[4:]]

    def unpack(p):
        f, c = np.r_[1, p[4:8]], np.r_[1, p[8:10]]
        return np.r_[0, p[:4]], f, c, f if structure == "armax" else np.r_[1, p[10:]]

    def residual(p):
        b, f, c, den = unpack(p)
        v = d.y - lfilter(b, f, d.u)
        return v if structure == "oe" else lfilter(den, c, v)

    def jacobian(p):
        b, f, c, den = unpack(p)
        if structure == "armax":
            u, y, e = lfilter([1], c, [d.u, d.y, residual(p)])
            return np.vstack([-lags(u, 4), lags(y, 4), -lags(e, 2)]).T
        w = lfilter(b, f, d.u)
        uf, wf = lfilter(den, np.convolve(c, f), [d.u, w])
        rows = [-lags(uf, 4), lags(wf, 4)]
        if structure == "bj":
            v = lfilter([1], c, d.y - w)
            rows += [-lags(lfilter(den, c, v), 2), lags(v, 2)]
        return np.vstack(rows).T

    if structure != "oe":
        start = np.r_[start, 0, 0]
    if structure == "bj":
        v = d.y - lfilter(np.r_[0, start[:4]], f, d.u)
        X = -lags(v, 2)
        start = np.r_[start, np.linalg.solve(X @ X.T, X @ v)]
    return unpack(
        least_squares(residual, start, jacobian if analytic else "2-point", method="lm").x
    )


def run_scipy():
    for structure, N in SISO:
        for analytic in (True, False):
            report_siso(
                f"scipy lm ({'analytic' if analytic else 'differences'})",
                ["scipy"],
                structure,
                N,
                lambda d: scipy_fit(d, structure, analytic),
            )


def sippy_subspace(d, horizon=10, order=MIMO[0]):
    from sippy_unipi import system_identification

    m = system_identification(d.y, d.u, "N4SID", SS_fixed_order=order, SS_f=horizon)
    return m.A, m.B, m.C, m.K


def run_scipy_mimo():
    """Fully parametrised innovations form from a SIPPY N4SID start, which is timed too."""
    nx, nu, ny, _ = MIMO

    def fit(d):
        A, B, C, K = sippy_subspace(d, 20)
        z = np.hstack([d.u, d.y])

        def unpack(p):
            F, G, C = np.split(p.reshape(nx, -1), [nx, nx + nu + ny], axis=1)
            return F, G, C.T

        p = least_squares(
            lambda p: (d.y - simulate(*unpack(p), z)).ravel(),
            np.hstack([A - K @ C, B, K, C.T]).ravel(),
            x_scale="jac",
            tr_solver="lsmr",
            ftol=1e-6,
            max_nfev=100,
        ).x
        F, G, C = unpack(p)
        return F + G[:, nu:] @ C, G[:, :nu], C, G[:, nu:]

    report_mimo("scipy trf", ["scipy", "sippy_unipi"], "mimo pem", fit, warm=False)


def run_sippy(structure, N, mode="OPT"):
    from sippy_unipi import system_identification

    orders = {
        "oe": {"OE_orders": [4, 4, 0], "OE_mod": mode},
        "bj": {"BJ_orders": [4, 2, 2, 4, 0]},
        "armax": {"ARMAX_orders": [4, 4, 2, 0], "ARMAX_mod": mode},
    }[structure]

    def polynomials(tf):
        num, den = np.ravel(tf.num[0][0]), np.ravel(tf.den[0][0])
        return np.r_[np.zeros(len(den) - len(num)), num], den

    def fit(d):
        m = system_identification(d.y, d.u, structure.upper(), **orders)
        return polynomials(m.G) + (() if structure == "oe" else polynomials(m.H))

    report_siso(f"sippy {mode}", ["sippy_unipi", "casadi"], structure, N, fit, warm=False)


def run_sarimax(N):
    """ARMAX as a regression on lagged signals with MA(2) errors."""
    from statsmodels.tsa.statespace.sarimax import SARIMAX

    def fit(d):
        X = np.vstack([lags(d.u, 4), -lags(d.y, 4)]).T
        p = SARIMAX(d.y, X, order=(0, 0, 2), concentrate_scale=True).fit(
            disp=0, maxiter=500, return_params=True
        )
        return np.r_[0, p[:4]], np.r_[1, p[4:8]], np.r_[1, p[8:10]], np.r_[1, p[4:8]]

    report_siso("statsmodels SARIMAX", ["statsmodels"], "armax", N, fit, warm=False)


def llsi_data(d):
    import llsi

    def col(v):
        return v.reshape(len(v), -1).T

    y = {f"y{i}": v for i, v in enumerate(col(d.y))}
    u = {f"u{i}": v for i, v in enumerate(col(d.u))}
    return llsi.SysIdData(Ts=1.0, **y, **u), list(y), list(u)


def run_llsi(N, method="BFGS"):
    import llsi

    def fit(d):
        m = llsi.sysid(
            *llsi_data(d), (4, 4, 1), method="oe", settings={"minimizer_kwargs": {"method": method}}
        )
        return np.r_[0, np.ravel(m.b)], np.ravel(m.a)

    report_siso(f"llsi {method}", ["llsi"], "oe", N, fit, warm=False)


def run_jax_sysid(structure, N=0, start="default"):
    """Noise models are fitted in predictor form, with y as an extra input."""
    from jax_sysid.models import LinearModel

    watch_jax()
    d = state_space(SEED, *MIMO) if structure == "mimo" else siso(SEED, structure, N)
    u, y = d.u.reshape(len(d.u), -1), d.y.reshape(len(d.y), -1)
    nx, nu = {"oe": 4, "armax": 4, "bj": 6, "mimo": MIMO[0]}[structure], u.shape[1]
    z = u if structure == "oe" else np.hstack([u, y])

    def fit():
        initial = None
        if start == "n4sid":
            A, B, C, K = sippy_subspace(d, 20, nx)
            initial = [A, B, C] if structure == "oe" else [A - K @ C, np.hstack([B, K]), C]
        model = LinearModel(nx, y.shape[1], z.shape[1], ss=initial)
        model.loss(rho_th=1e-8, train_x0=False)
        model.optimization(
            adam_epochs=1000 if start == "adam" else 0,
            lbfgs_epochs=2000,
            iprint=-1,
            lbfgs_tol=1e-10,
        )
        model.fit(y, z)
        A, B, C, _ = (np.asarray(m) for m in model.ssdata())
        return (A, B, C) if structure == "oe" else (A + B[:, nu:] @ C, B[:, :nu], C, B[:, nu:])

    report(
        f"jax-sysid ({start} start)",
        ["jax-sysid", "jax"],
        f"{structure} {N or 'pem'}",
        fit,
        lambda m: score_state_space(d, *m),
    )


def run_subspace():
    import llsi
    import pandas as pd
    from nfoursid.nfoursid import NFourSID

    nx = MIMO[0]

    def nfoursid(d, horizon):
        frame = pd.DataFrame(np.hstack([d.u, d.y]), columns=list("abcxyz"))
        n4 = NFourSID(frame, list("xyz"), list("abc"), horizon)
        n4.subspace_identification()
        m, cov = n4.system_identification(rank=nx)
        return m.a, m.b, m.c, kalman_gain(m.a, m.c, cov[3:, 3:], cov[:3, :3], cov[3:, :3]), m.d

    def moesp(d):
        m = llsi.sysid(*llsi_data(d), nx, method="po-moesp")
        return m.A, m.B, m.C, None, m.D

    for h in HORIZONS:
        report_mimo(
            f"sippy N4SID h={h}", ["sippy_unipi"], "mimo subspace", lambda d: sippy_subspace(d, h)
        )
        report_mimo(f"nfoursid h={h}", ["nfoursid"], "mimo subspace", lambda d: nfoursid(d, h))
    report_mimo("llsi po-moesp (no noise model)", ["llsi"], "mimo subspace", moesp)


OCTAVE = """pkg load control; load data.mat; dat = iddata(y, u, 1); wall = cpu = inf;
for i = 0:3
  c = cputime; tic; [sys, ~, info] = {method}(dat, {nx}, 's', {horizon}); w = toc; c = cputime - c;
  if i > 0, wall = min(wall, w); cpu = min(cpu, c); end
end
[A, B, C, D] = ssdata(sys); K = info.K; p = pkg('list', 'control');
about = ['Octave ' version() ', control ' p{{1}}.version ', ' version('-blas')];
save -v6 model.mat A B C D K wall cpu about
"""


def run_octave():
    d = state_space(SEED, *MIMO)
    with tempfile.TemporaryDirectory() as folder:
        savemat(Path(folder, "data.mat"), {"u": d.u, "y": d.y})
        for method in ("n4sid", "moen4"):
            for h in (11, 20):
                script = OCTAVE.format(method=method, nx=MIMO[0], horizon=h)
                subprocess.run(["octave-cli", "-q", "--eval", script], cwd=folder, check=True)
                m = loadmat(Path(folder, "model.mat"))
                emit(
                    "W3",
                    f"octave {method} h={h}",
                    [],
                    case="mimo subspace",
                    about=str(m["about"][0]),
                    wall_s=m["wall"].item(),
                    cpu_s=m["cpu"].item(),
                    **score_state_space(d, *(m[k] for k in "ABCKD")),
                )


if __name__ == "__main__":
    main(
        run_reference,
        run_scipy,
        run_scipy_mimo,
        run_sippy,
        run_sarimax,
        run_llsi,
        run_jax_sysid,
        run_subspace,
        run_octave,
    )
