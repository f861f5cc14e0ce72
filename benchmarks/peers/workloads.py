"""Seeded benchmark problems and peer-independent scoring (numpy and scipy only)."""

from types import SimpleNamespace as NS

import numpy as np
from scipy import stats
from scipy.signal import lfilter

# ---- W1, W6: nonlinear growth model ----------------------------------------
GROWTH_P1, GROWTH_Q, GROWTH_R = 5.0, 1.0, 0.1  # variances


def growth_drift(x, t):
    """Mean of x[t+1] given x[t]; the first sample is t = 1."""
    return 0.5 * x + 25 * x / (1 + x * x) + 8 * np.cos(1.2 * t)


def growth(seed, T):
    rng = np.random.default_rng(seed)
    x = np.empty(T)
    x[0] = np.sqrt(GROWTH_P1) * rng.standard_normal()
    for t in range(1, T):
        x[t] = growth_drift(x[t - 1], t) + np.sqrt(GROWTH_Q) * rng.standard_normal()
    return NS(x=x, y=0.05 * x * x + np.sqrt(GROWTH_R) * rng.standard_normal(T))


def growth_grid(y, points=2001):
    """Log-likelihood and smoothed means by quadrature on a grid."""
    g, h = np.linspace(-35, 35, points, retstep=True)

    def pdf(e, v):
        return np.exp(-0.5 * e * e / v) / np.sqrt(2 * np.pi * v)

    def kernel(t):
        return h * pdf(g[:, None] - growth_drift(g, t), GROWTH_Q)

    predicted, filtered, loglik = [h * pdf(g, GROWTH_P1)], [], 0.0
    for t, yt in enumerate(y, 1):
        p = predicted[-1] * pdf(yt - 0.05 * g * g, GROWTH_R)
        loglik += np.log(p.sum())
        filtered.append(p / p.sum())
        predicted.append(kernel(t) @ filtered[-1])
    p, means = filtered[-1], [g @ filtered[-1]]
    for t in range(len(y) - 1, 0, -1):
        p = filtered[t - 1] * ((p / (predicted[t] + 1e-300)) @ kernel(t))
        means.append(g @ p)
    return loglik, np.array(means[::-1])


# ---- W2, W3: linear state space --------------------------------------------
def simulate(A, B, C, u):
    """Zero-state response of a diagonalisable strictly proper system; u is (N, nu)."""
    poles, V = np.linalg.eig(A)
    z = np.linalg.solve(V, B) @ u.T
    for i, p in enumerate(poles):
        z[i] = lfilter([0, 1], [1, -p], z[i])
    return (C @ V @ z).real.T


def state_space(seed, nx, nu, ny, N):
    """x' = Ax + Bu + w, y = Cx + v with unit noise-free output variance; nx is even."""
    rng = np.random.default_rng(seed)
    A = np.zeros((nx, nx))
    for i, w in enumerate(np.linspace(0.15, 2.0, nx // 2)):
        c, s = rng.uniform(0.7, 0.95) * np.array([np.cos(w), np.sin(w)])
        A[2 * i : 2 * i + 2, 2 * i : 2 * i + 2] = [[c, s], [-s, c]]
    rotation = np.linalg.qr(rng.standard_normal((nx, nx)))[0]
    A = rotation @ A @ rotation.T
    B, C = rng.standard_normal((nx, nu)), rng.standard_normal((ny, nx))
    u, u_val = rng.standard_normal((2, N, nu))
    C /= simulate(A, B, C, u).std(0)[:, None]
    Q, R = 0.05 * np.eye(nx), 0.05 * np.eye(ny)
    w = np.sqrt(0.05) * rng.standard_normal((N, nx))
    y = simulate(A, np.hstack([B, np.eye(nx)]), C, np.hstack([u, w]))
    y = y + np.sqrt(0.05) * rng.standard_normal((N, ny))

    def jitter(X):
        return X * (1 + 0.1 * rng.standard_normal(X.shape))

    start = NS(A=0.9 * A, B=jitter(B), C=jitter(C), Q=2 * Q, R=2 * R)
    return NS(
        A=A,
        B=B,
        C=C,
        Q=Q,
        R=R,
        u=u,
        y=np.ascontiguousarray(y),
        start=start,
        u_val=u_val,
        y_val=simulate(A, B, C, u_val),
    )


def fit_percent(y, y_hat):
    """100 (1 - NRMSE), averaged over outputs."""
    ratio = np.linalg.norm(y - y_hat, axis=0) / np.linalg.norm(y - y.mean(0), axis=0)
    return float(np.mean(100 * (1 - ratio)))


def score_state_space(d, A, B, C, K=None, D=None):
    """Mean squared one-step error (zero initial state) and noise-free validation fit."""

    def col(v):
        return v.reshape(len(v), -1)

    u, y, u_val = col(d.u), col(d.y), col(d.u_val)
    D = np.zeros((len(C), u.shape[1])) if D is None else D
    K = np.zeros(C.T.shape) if K is None else K
    e = y - simulate(A - K @ C, np.hstack([B - K @ D, K]), C, np.hstack([u, y])) - u @ D.T
    y_sim = simulate(A, B, C, u_val) + u_val @ D.T
    return {"loss": float(np.mean(e * e)), "fit": fit_percent(col(d.y_val), y_sim)}


# ---- W3, W4: polynomial models ---------------------------------------------
def siso(seed, structure, N):
    """y = B/F u + C/D e, one sample of delay; structure is 'oe', 'armax' or 'bj'."""
    rng = np.random.default_rng(seed)
    poles = np.array([0.9 * np.exp(0.3j), 0.8 * np.exp(1.0j)])
    f = np.poly(np.r_[poles, poles.conj()]).real
    zero = 0.8 * np.exp(0.65j)  # between the resonances, so that neither is cancelled
    b = np.r_[0, np.poly([zero, zero.conj(), -0.5]).real]
    b /= np.linalg.norm(lfilter(b, f, np.eye(1, 500)[0]))
    c, d = {
        "oe": ([1.0], [1.0]),
        "armax": ([1, 0.5, 0.2], f),
        "bj": ([1, 0.5, 0.2], [1, -1.2, 0.5]),
    }[structure]
    sigma = 0.3 / np.linalg.norm(lfilter(c, d, np.eye(1, 500)[0]))
    u, u_val, e = rng.standard_normal((3, N))
    return NS(
        b=b,
        f=f,
        c=c,
        d=d,
        u=u,
        y=lfilter(b, f, u) + lfilter(c, d, sigma * e),
        u_val=u_val,
        y_val=lfilter(b, f, u_val),
    )


def score_siso(data, b, f, c=(1.0,), d=(1.0,)):
    e = lfilter(d, c, data.y - lfilter(b, f, data.u))
    return {
        "loss": float(np.mean(e * e)),
        "fit": fit_percent(data.y_val, lfilter(b, f, data.u_val)),
    }


def first_order_uniform(seed):
    """y = 0.2 / (1 - 0.8 q^-1) u + uniform noise of variance 0.01."""
    u, bound = np.r_[np.ones(10), np.zeros(10)], np.sqrt(0.03)
    noise = np.random.default_rng(seed).uniform(-bound, bound, 20)
    return NS(u=u, y=lfilter([0.2], [1, -0.8], u) + noise, bound=bound)


# ---- W5: stochastic volatility ---------------------------------------------
def volatility(seed, T=500, mu=-1.0, phi=0.95, sigma=0.25):
    """Priors: mu ~ N(0, 2^2), phi ~ U(-1, 1), sigma ~ Gamma(shape 2, rate 4)."""
    rng = np.random.default_rng(seed)
    w = sigma * rng.standard_normal(T)
    w[0] /= np.sqrt(1 - phi * phi)
    x = mu + lfilter([1], [1, -phi], w)
    return NS(x=x, y=np.exp(x / 2) * rng.standard_normal(T), theta=np.array([mu, phi, sigma]))


# ---- W8: regressions whose evidence is known -------------------------------
EVIDENCE_PRIOR_SD = 3.0


def regressions(seed):
    """y = X gains(θ) + noise. In the bimodal one, the first gain is the square of its parameter."""
    rng, sd = np.random.default_rng(seed), 0.5
    X = rng.standard_normal((50, 4))
    y = X @ [4, 1, -1, 0] + sd * rng.standard_normal(50)
    gains = {
        "linear": lambda theta: theta,
        "bimodal": lambda theta: theta ** np.array([2, 1, 1, 1]),
    }
    return {name: NS(X=X, y=y, sd=sd, gains=one) for name, one in gains.items()}


def log_evidence(d):
    """The last three parameters are integrated out exactly, and the first by quadrature."""
    first, step = np.linspace(-10, 10, 20_001, retstep=True)
    gain = d.gains(np.pad(first[:, None], ((0, 0), (0, 3))))[:, :1]
    covariance = EVIDENCE_PRIOR_SD**2 * d.X[:, 1:] @ d.X[:, 1:].T + d.sd**2 * np.eye(len(d.y))
    logs = stats.multivariate_normal(cov=covariance).logpdf(d.y - gain * d.X[:, 0])
    return np.logaddexp.reduce(logs + stats.norm.logpdf(first, 0, EVIDENCE_PRIOR_SD)) + np.log(step)
