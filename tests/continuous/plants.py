"""Records of continuous plants, made from closed forms and SciPy alone."""

import numpy as np
from scipy import signal

WHITE = {"coloured_noise": False, "integrate_noise": False}
RAO_GARNIER = {"b0": 1600, "b1": -6400, "a0": 1600, "a1": 416, "a2": 408, "a3": 5}


def response(times, u, top, bottom, dead_time=0.0, before=None):
    """Return that of top(s)/bottom(s), which has distinct poles, to an input that is held: a sum of
    step responses, each by partial fractions."""
    residues, poles, _ = signal.residue(top, np.r_[bottom, 0], tol=1e-9)
    moves, y = np.diff(u, prepend=u[0] if before is None else before), np.zeros(len(times))
    for row in np.flatnonzero(moves):
        since = times - times[row] - dead_time
        y[since >= 0] += moves[row] * (np.exp(np.outer(since[since >= 0], poles)) @ residues).real
    return y


def lagged(times, u, gain, lags, dead_time, before=None):
    bottom = np.prod(lags) * np.poly(-1 / np.array(lags, float))
    return response(times, u, [gain], bottom, dead_time, before)


def switching(rng, rows, hold):
    return np.repeat(rng.choice([-1.0, 1.0], rows // hold + 1), hold)[:rows]


def random_step_test(rng, noise="white"):
    """Return the columns and the parameters of one or two lags, stepped once, on rows 1 apart."""
    first = rng.uniform(15, 60)
    lags = [first, first * rng.uniform(0.15, 0.6)][: rng.integers(1, 3)]
    gain, dead_time = rng.choice([-1, 1]) * 10 ** rng.uniform(-1, 1), rng.uniform(2, 30)
    times, e = np.arange(500.0), abs(gain) * rng.uniform(0.005, 0.03) * rng.normal(size=(2, 600))
    u = 20.0 + (times >= rng.integers(20, 80))
    slow = {"white": 0 * e[1], "coloured": signal.lfilter([0.4], [1, -0.9], e[1])}
    slow["drifting"] = 0.15 * e[1].cumsum()
    y = 50 + lagged(times, u, gain, lags, dead_time) + (e[0] + slow[noise])[100:]
    truth = {"gain": gain, "dead_time": dead_time} | dict(zip(("tau1", "tau2"), lags, strict=False))
    return {"u": u, "y": y}, truth


def rao_garnier(values=RAO_GARNIER):
    """Return the input and the clean output of their benchmark, on rows 0.01 s apart."""
    u = np.repeat(2.0 * signal.max_len_seq(10)[0] - 1, 7)
    bottom = [1, *(values[f"a{k}"] for k in (3, 2, 1, 0))]
    (top,), bottom, _ = signal.cont2discrete(([values["b1"], values["b0"]], bottom), 0.01)
    return u, signal.lfilter(top, bottom, u)


def data(runner, columns, sample_time=None, **more):
    """Columns named u... are inputs, y... outputs, and t the time."""
    options = (
        {"time": "t"} if "t" in columns else {"sample_time": sample_time} if sample_time else {}
    )
    names = {
        part: [n for n in columns if n[0] == c] for part, c in (("inputs", "u"), ("outputs", "y"))
    }
    return {"dataset": runner.upload(columns, **options), **names, **more}


def assert_near(result, truth, errors=4.0):
    for name, value in truth.items():
        found = result.parameters.get(name) or result.derived[name]
        assert abs(found.value - value) < errors * found.std < 0.5 * max(abs(value), 4), (
            name,
            found,
        )
