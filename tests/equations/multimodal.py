"""Simulated problems whose start need not lead to the best optimum, and some with only one.

Each function returns a `Case` for a generator, with a start that is drawn apart from the truth.
"""

from typing import NamedTuple

import numpy as np
from scipy.integrate import solve_ivp
from scipy.signal import lfilter

from tests.equations.models import equations


class Case(NamedTuple):
    """`optima` counts those that are equally good by symmetry."""

    columns: dict
    model: dict
    truth: dict
    optima: int = 1

    def from_truth(self):
        block = self.model["parameters"]
        return self.model | {"parameters": {k: block[k] | {"value": self.truth[k]} for k in block}}


def _bounded(rng, **bounds):
    return {k: {"value": rng.uniform(a, b), "min": a, "max": b} for k, (a, b) in bounds.items()}


def _positive(rng, **typical):
    """Starts are off by a factor of about 3, and there is only a lower bound."""
    return {k: {"value": x * rng.lognormal(0, 1), "min": 0} for k, x in typical.items()}


def tone(rng, rows=150):
    """A sinusoid of unknown frequency."""
    truth = {"w": rng.uniform(0.2, 2.8), "a": rng.normal(), "b": 1.0, "s": 1.0}
    t = truth["w"] * np.arange(rows)
    y = truth["a"] * np.sin(t) + np.cos(t) + rng.standard_normal(rows)
    block = _bounded(rng, w=(0.05, 3), a=(-5, 5), b=(-5, 5)) | _positive(rng, s=1)
    outputs = {"y": "normal(a*sin(w*t) + b*cos(w*t), s)"}
    return Case({"y": y}, equations(block, {}, outputs), truth)


def long_tone(rng):
    return tone(rng, rows=5000)


def spring(rng, rows=120):
    """A lightly damped mass on a spring, let go from an unknown place."""
    truth = {"w": rng.uniform(0.3, 1.5), "c": 0.03, "x0": 2.0, "s": 0.3}
    w, t = truth["w"], np.arange(rows)
    x = solve_ivp(
        lambda t, x: [x[1], -w * w * x[0] - 0.03 * x[1]], (0, rows), [2, 0], t_eval=t, rtol=1e-8
    ).y[0]
    block = _bounded(rng, w=(0.1, 2), c=(0, 0.5), x0=(-5, 5)) | _positive(rng, s=0.3)
    states = {"x": {"initial": "x0", "rate": "v"}, "v": {"initial": 0, "rate": "-w^2*x - c*v"}}
    model = equations(block, states, {"y": "normal(x, s)"})
    return Case({"y": x + 0.3 * rng.standard_normal(rows)}, model, truth)


def predators(rng, rows=30):
    """Lotka and Volterra's equations, with a start from the priors."""
    typical = {"a": 0.7, "b": 0.04, "c": 0.7, "d": 0.03, "u0": 30, "v0": 6, "s": 0.2}
    truth = {name: x * rng.lognormal(0, 0.25) for name, x in typical.items()}
    a, b, c, d, *first, s = truth.values()
    x = solve_ivp(
        lambda t, x: [(a - b * x[1]) * x[0], (d * x[0] - c) * x[1]],
        (0, rows), first, t_eval=np.arange(rows), rtol=1e-8,
    ).y * rng.lognormal(0, s, (2, rows))  # fmt: skip
    block = {
        name: {"value": x * rng.lognormal(0, 0.7), "prior": f"lognormal({np.log(x):.3f}, 0.7)"}
        for name, x in typical.items()
    }
    states = {
        "u": {"initial": "u0", "rate": "(a - b*v)*u"},
        "v": {"initial": "v0", "rate": "(d*u - c)*v"},
    }
    outputs = {"prey": "lognormal(log(u), s)", "hunters": "lognormal(log(v), s)"}
    return Case({"prey": x[0], "hunters": x[1]}, equations(block, states, outputs), truth)


def hidden_sign(rng, rows=100):
    """A sensor that squares the state, and so hides the sign of the gain."""
    truth, u = {"a": 0.8, "b": 0.7, "level": 3.0, "s": 0.3}, rng.standard_normal(rows)
    y = lfilter([0, 0.7], [1, -0.8], u) ** 2 + 3 + 0.3 * rng.standard_normal(rows)
    block = _bounded(rng, a=(-1, 1)) | {"b": {"value": rng.normal()}, "level": {"value": 1}}
    model = equations(
        block | _positive(rng, s=0.3), {"x": (0, "a*x + b*u")}, {"y": "normal(x^2 + level, s)"}
    )
    return Case({"u": u, "y": y}, model, truth, 2)


def two_decays(rng, rows=80):
    """Two exponentials, whose labels can be exchanged."""
    truth, t = {"a1": 3.0, "k1": 0.5, "a2": 2.0, "k2": 0.04, "s": 0.05}, np.arange(rows)
    y = 3 * np.exp(-0.5 * t) + 2 * np.exp(-0.04 * t) + 0.05 * rng.standard_normal(rows)
    block = _positive(rng, a1=2, k1=0.2, a2=2, k2=0.2, s=0.1)
    model = equations(block, {}, {"y": "normal(a1*exp(-k1*t) + a2*exp(-k2*t), s)"})
    return Case({"y": y}, model, truth, 2)


def absorption(rng, rows=40):
    """A dose whose rates of absorption and elimination can be exchanged, if the volume follows."""
    truth, t = {"ka": 0.9, "ke": 0.1, "volume": 2.0, "s": 0.1}, np.arange(rows)
    y = 10 / 2 * 0.9 / 0.8 * (np.exp(-0.1 * t) - np.exp(-0.9 * t)) + 0.1 * rng.standard_normal(rows)
    states = {
        "gut": {"initial": 10, "rate": "-ka*gut"},
        "blood": {"initial": 0, "rate": "ka*gut - ke*blood"},
    }
    block = _positive(rng, ka=0.5, ke=0.2, volume=1, s=0.1)
    return Case({"y": y}, equations(block, states, {"y": "normal(blood/volume, s)"}), truth, 2)


def lag(rng, rows=300):
    """A first-order plant, which has one optimum."""
    truth, u = {"a": 0.9, "b": 0.5, "level": 1.0, "s": 0.3}, rng.standard_normal(rows)
    y = lfilter([0, 0.5], [1, -0.9], u) + 1 + 0.3 * rng.standard_normal(rows)
    block = _bounded(rng, a=(0, 1)) | {"b": {"value": 1}, "level": {"value": 0}}
    model = equations(
        block | _positive(rng, s=0.3), {"x": (0, "a*x + b*u")}, {"y": "normal(x + level, s)"}
    )
    return Case({"u": u, "y": y}, model, truth)


def long_lag(rng):
    return lag(rng, rows=20_000)


def logistic(rng, rows=40):
    """Counts of a population that grows to a limit, which have one optimum."""
    truth = {"r": 0.3, "limit": 200.0, "x0": 5.0}
    y = rng.poisson(200 / (1 + 39 * np.exp(-0.3 * np.arange(rows)))).astype(float)
    states = {"x": {"initial": "x0", "rate": "r*x*(1 - x/limit)"}}
    model = equations(_positive(rng, r=0.2, limit=200, x0=5), states, {"y": "poisson(x)"})
    return Case({"y": y}, model, truth)


SEVERAL = (tone, long_tone, spring, predators, hidden_sign, two_decays, absorption)
SINGLE = (lag, long_lag, logistic)
