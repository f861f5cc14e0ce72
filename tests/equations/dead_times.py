"""Plants with a long dead time, each with a model that knows only its bounds."""

import numpy as np
from scipy import signal

from tests.equations.models import equations, free


def _excitation(rng, kind, rows):
    if kind == "step":
        return (np.arange(rows) >= rows // 10) * 1.0
    hold = {"white": 1, "binary": 25}[kind]
    return np.sign(rng.standard_normal(rows // hold + 1)).repeat(hold)[:rows]


def lag_and_delay(rng, kind="binary", rows=1000, longest=300, discrete=False):
    """Return the columns, the model and the true values. The gain may have either sign."""
    truth = {"g": rng.choice([-2.0, 2.0]), "T": rng.uniform(2, 15)}
    truth |= {"tau": rng.uniform(0.1, 0.95) * longest}
    u, (whole, share) = _excitation(rng, kind, rows), divmod(truth["tau"], 1)
    a, late = np.exp(-1 / truth["T"]), np.exp(-(1 - share) / truth["T"])
    taps = truth["g"] * np.r_[np.zeros(int(whole) + 1), 1 - late, late - a]
    y = signal.lfilter(taps, [1, -a], u - u[0]) + truth["g"] * u[0] * (1 - a ** np.arange(rows))
    state = {"rate": "(g*delay(u, tau) - x)/T"}
    if discrete:
        state = {"next": "x + (1 - exp(-1/T))*(g*delay(u, tau) - x)"}
    parameters = {"g": 1.0, "T": free(5.0, 0.1), "tau": {"min": 0, "max": longest}}
    model = equations(parameters, {"x": {"initial": "0", **state}}, {"y": "x"})
    return {"u": u, "y": y + 0.2 * rng.standard_normal(rows)}, model, truth


def two_delays(rng, rows=1000, longest=200):
    """Two such plants of one time constant, whose outputs add."""
    one, _, first = lag_and_delay(rng, "binary", rows, longest)
    second = {"h": rng.choice([-1.0, 1.0]), "theta": float(rng.integers(20, longest))}
    v, a = _excitation(rng, "binary", rows), np.exp(-1 / first["T"])
    late = v[(np.arange(rows) - int(second["theta"])).clip(0)]
    y = one["y"] + second["h"] * signal.lfilter([0, 1 - a], [1, -a], late)
    bounds = {"min": 0, "max": longest}
    model = equations(
        {"g": 1.0, "h": 1.0, "T": free(5.0, 0.1), "tau": bounds, "theta": bounds},
        {"x": {"initial": "0", "rate": "(g*delay(u, tau) + h*delay(v, theta) - x)/T"}},
        {"y": "x"},
    )
    return {"u": one["u"], "v": v, "y": y}, model, first | second


PROBLEMS = {
    "Binary input, up to 300 rows": lag_and_delay,
    "White input": lambda rng: lag_and_delay(rng, "white"),
    "A step": lambda rng: lag_and_delay(rng, "step"),
    "White input, by `next`": lambda rng: lag_and_delay(rng, "white", discrete=True),
    "White input, up to 2,000 of 10,000 rows": lambda rng: lag_and_delay(
        rng, "white", 10_000, 2000
    ),
    "Two inputs, each with its delay": two_delays,
}
