"""Records whose truth is known, and a count of the 95% intervals that cover it.

A case takes a runner and a generator, and yields the kind, the interval and the true value of each
quantity of one fit. Every fit counts, whatever its warnings.
"""

from collections import defaultdict
from functools import partial

import numpy as np
from scipy.signal import lfilter

from core.local import Local
from tests import plants
from tests.equations import models
from tests.hammerstein_wiener import systems as blocks
from tests.state_space import systems as states


def coverage(case, rng, fits):
    """Return by kind, and for "all", the percentage that cover and its standard error. A quantity
    with no interval is a miss."""
    counts = defaultdict(lambda: np.zeros((fits, 2)))
    for i in range(fits):
        for kind, interval, truth in case(Local(), rng):
            hit = interval is not None and interval[0] <= truth <= interval[1]
            counts[kind][i] += hit, 1
            counts["all"][i] += hit, 1
    return {kind: share(*both.T) for kind, both in counts.items()}


def share(hits, counts):
    """The intervals of one fit miss together, so the standard error is over fits."""
    mean = hits.sum() / counts.sum()
    return 100 * mean, 100 * np.linalg.norm(hits - mean * counts) / counts.sum()


def named(result, truth, kind="coefficients"):
    for name, value in truth.items():
        yield kind, result.parameters[name].interval, value


def noise(rng, rows, colour=0.0):
    """Unit variance, and the correlation `colour` between neighbours."""
    white = rng.standard_normal(rows + 200)
    return lfilter([np.sqrt(1 - colour**2)], [1, -colour], white)[200:]


# Subject 1 of Boeckmann, Sheiner and Beal's theophylline data: the times, and the fit to them.
TIMES = np.array([0, 0.25, 0.57, 1.12, 2.02, 3.82, 5.1, 7.03, 9.05, 12.12, 24.37])
DOSE = {"ka": 1.777, "ke": 0.054, "Vd": 0.369}
CURVE = "4.02*ka/(Vd*(ka - ke))*(exp(-ke*tt) - exp(-ka*tt))"


def concentration(t, ka, ke, Vd):
    return 4.02 * ka / (Vd * (ka - ke)) * (np.exp(-ke * t) - np.exp(-ka * t))


def dose_fit(local, t, y, output=CURVE, **more):
    model = models.equations({"ka": 1.5, "ke": 0.08, "Vd": 0.5} | more, {}, {"y": output})
    return models.run(local, {"tt": t, "y": y}, model, "pe")


def dose(local, rng, rows, colour=0.0):
    t = np.interp(np.linspace(0, 10, rows), np.arange(11), TIMES)
    y = concentration(t, **DOSE) + 0.732 * noise(rng, rows, colour)
    result = dose_fit(local, t, y, f"normal({CURVE}, s)", s=models.free(1.0))
    yield from named(result, DOSE)
    yield from named(result, {"s": 0.732}, "noise")
    method = {"type": "functional", "expressions": {"half_life": "log(2)/ke", "clearance": "ke*Vd"}}
    values = analysis(local, local.last_job, method).values
    yield "functional", values["half_life"].interval, np.log(2) / DOSE["ke"]
    yield "functional", values["clearance"].interval, DOSE["ke"] * DOSE["Vd"]


def proportional(local, rng, rows):
    t = np.interp(np.linspace(1, 10, rows), np.arange(11), TIMES)
    y = concentration(t, **DOSE) * (1 + 0.1 * noise(rng, rows))
    result = dose_fit(local, t, y, f"normal({CURVE}, s*{CURVE})", s=models.free(0.2))
    yield from named(result, DOSE)
    yield from named(result, {"s": 0.1}, "noise")


def counts(local, rng, rows):
    u = np.linspace(0, 1, rows)
    model = models.equations({"a": 1.0, "b": 0.0}, {}, {"y": "poisson(exp(a + b*u))"})
    result = models.run(local, {"u": u, "y": rng.poisson(np.exp(2 - u))}, model, "pe")
    yield from named(result, {"a": 2.0, "b": -1.0})


def two_sensors(local, rng, rows):
    """The second is read in every fourth row."""
    u = np.linspace(0, 3, rows)
    y, z = 2 * np.exp(-u) + 0.1 * noise(rng, rows), 1 + 0.5 * u + 0.3 * noise(rng, rows)
    z[np.arange(rows) % 4 > 0] = np.nan
    spreads = {"s": models.free(1.0), "r": models.free(1.0)}
    outputs = {"y": "normal(a*exp(-b*u), s)", "z": "normal(c + d*u, r)"}
    model = models.equations(dict.fromkeys("abcd", 0.8) | spreads, {}, outputs)
    result = models.run(local, {"u": u, "y": y, "z": z}, model, "pe")
    yield from named(result, {"a": 2.0, "b": 1.0, "c": 1.0, "d": 0.5})
    yield from named(result, {"s": 0.1, "r": 0.3}, "noise")


def hidden(local, rng, rows, start):
    """The first state has the standard deviation `start`. If that is 0, the likelihood has a second
    peak where the sensor's noise is the first row's alone."""
    u, w, e = rng.standard_normal((3, rows))
    x = lfilter([0, 1], [1, -0.8], u + 0.5 * w)
    y = x + 0.5 * e + (start * rng.standard_normal() * 0.8 ** np.arange(rows) if start else 0)
    parameters = {"a": 0.5, "b": 0.5, "q": models.free(1.0), "r": models.free(1.0)}
    state = {"x": (f"normal(0, {start})" if start else "0", "normal(a*x + b*u, sqrt(q))")}
    model = models.equations(parameters, state, {"y": "normal(x, sqrt(r))"})
    result = models.run(local, {"u": u, "y": y}, model, "pe")
    yield from named(result, {"a": 0.8, "b": 1.0})
    yield from named(result, {"q": 0.25, "r": 0.25}, "noise")


def analysis(local, job, method, **more):
    return local.run({"model": {"type": "fitted", "job": job}, "method": method, **more})


B, F = np.array([0, 1, 0.5]), np.array([1, -1.2, 0.6])
CONTROLLER = {"numerator": [0.1], "denominator": [1]}
# The orders of each model, and the numerator and denominator of its noise.
POLYNOMIALS = {
    "arx": ({"na": 2}, [1], F),
    "oe": ({"nf": 2}, [1], [1]),
    "armax": ({"na": 2, "nc": 1}, [1, 0.4], F),
    "bj": ({"nf": 2, "nc": 1, "nd": 1}, [1, 0.4], [1, -0.6]),
}


def linear_record(rng, rows, kind, e):
    u, (_, c, d) = rng.standard_normal(rows + 100), POLYNOMIALS[kind]
    return {"u": u[100:], "y": (lfilter(B, F, u) + lfilter(c, d, e))[100:]}


def of_plant(local, result, u="u", y="y"):
    """The quantities of B/F: those in the result, and those that analyses find from it."""
    job, derived, pole = local.last_job, result.derived, np.roots(F)[0]
    yield "gain", derived[f"gain[{y},{u}]"].interval, B.sum() / F.sum()
    for part in ("real", "imag"):
        found = derived.get(f"pole[0].{part}")
        yield "poles", found and found.interval, getattr(pole, part)
    step = analysis(local, job, {"type": "step_response", "steps": 7}).step_response.channels[y][u]
    for t in (2, 6):
        yield "responses", (step.lower[t], step.upper[t]), lfilter(B, F, np.ones(7))[t]
    method = {"type": "frequency_response", "frequencies": [0.6, 2.0]}
    channel = analysis(local, job, method).frequency_response.channels[y][u]
    for i, z in enumerate(np.exp([0.6j, 2j])):
        true, size, phase = np.polyval(B, z) / np.polyval(F, z), channel.magnitude, channel.phase
        yield "responses", (size.lower[i], size.upper[i]), abs(true)
        yield "responses", (phase.lower[i], phase.upper[i]), np.degrees(np.angle(true)) % -360
    found = analysis(local, job, {"type": "margins", "controller": CONTROLLER, "output": y})
    # The closed loop's pair of poles has the product F[2] + 0.1 k B[2].
    yield "margins", found.gain_margin.interval, (1 - F[2]) / (0.1 * B[2])


def polynomial(local, rng, rows, kind, colour=0.0, tails=None, **method):
    white = noise(rng, rows + 100, colour) if tails is None else rng.standard_t(tails, rows + 100)
    orders, c, d = POLYNOMIALS[kind]
    model = {"type": kind, "nb": 2, "nk": 1} | orders
    result = plants.fit(local, linear_record(rng, rows, kind, 0.3 * white), model, **method)
    pole = "a" if "na" in orders else "f"
    truth = {"b1": B[1], "b2": B[2], f"{pole}1": F[1], f"{pole}2": F[2]}
    truth |= {f"{name}1": p[1] for name, p in (("c", c), ("d", d)) if f"n{name}" in orders}
    yield from named(result, truth)
    job = local.last_job
    yield from of_plant(local, result)
    if not colour and tails is None:
        yield from named(result, {"noise_variance": 0.09}, "noise")
        fresh = linear_record(rng, 40, kind, 0.3 * noise(rng, 140))
        columns = fresh | {"y": np.r_[fresh["y"][:-1], np.nan]}
        data = {"dataset": local.upload(columns), "inputs": ["u"], "outputs": ["y"]}
        band = analysis(local, job, {"type": "predict"}, data=data).outputs["y"]
        yield "forecast", (band.lower[-1], band.upper[-1]), fresh["y"][-1]


def series(local, rng, rows):
    y = 3 + lfilter([1], [1, -0.6], rng.standard_normal(rows + 100))[100:]
    result = plants.fit(local, {"y": y}, {"type": "arx", "na": 1})
    yield from named(result, {"a1": -0.6, "offset": 3.0})
    yield from named(result, {"noise_variance": 1.0}, "noise")


def state_space(local, rng, rows, outputs, method):
    """B/F in innovations form; a second sensor sees the other state."""
    A, K = np.array([[-F[1], 1], [-F[2], 0]]), np.array([[0.7, 0.1], [-0.4, 0.2]])[:, :outputs]
    R = np.array([[0.09, 0.03], [0.03, 0.04]])[:outputs, :outputs]
    system = states.SimpleNamespace(
        A=A, B=B[1:, None], C=np.eye(outputs, 2), Q=K @ R @ K.T, S=K @ R, R=R
    )
    result = states.run(local, *states.record(rng, system, rows), {"order": 2}, method)
    yield from of_plant(local, result, "u0", "y0")
    for i, j in zip(*np.triu_indices(outputs), strict=True):
        yield "noise", result.derived[f"innovation_covariance[y{i},y{j}]"].interval, R[i, j]


def random_polynomial(local, rng, rows, kind):
    plant = plants.random_plant(rng, kind, rows)
    result = plants.fit(local, plant.columns, plant.model)
    yield from named(result, plant.truth)
    top, bottom = (sum(v for n, v in plant.truth.items() if n[0] in p) for p in ("b", "af"))
    yield "gain", result.derived["gain[y,u]"].interval, top / (1 + bottom)


def step_record(rng):
    """A gain of 2 and a time constant of 40 rows, in white noise."""
    u, pole = 1.0 * (np.arange(300) >= 20), np.exp(-1 / 40)
    return {"u": u, "y": 20 + lfilter([0, 2 - 2 * pole], [1, -pole], u) + 0.05 * noise(rng, 300)}


def step_test(local, rng, start):
    model = {"type": "state_space", "order": 1, "initial_state": start}
    derived = plants.fit(local, step_record(rng), model).derived
    yield "gain", derived["gain[y,u]"].interval, 2.0
    yield "poles", derived["pole[0].real"].interval, np.exp(-1 / 40)


def two_curves(local, rng, rows):
    result = local.run(blocks.job(local, blocks.both_record(rng, rows), {"order": 2} | blocks.BOTH))
    yield from named(result, blocks.BOTH_TRUTH)


SHORT = {
    "equations, 11 rows": partial(dose, rows=11),
    "equations, 40 rows": partial(dose, rows=40),
    "equations, proportional noise, 15 rows": partial(proportional, rows=15),
    "equations, counts, 15 rows": partial(counts, rows=15),
    "equations, two sensors, 40 and 10 rows": partial(two_sensors, rows=40),
    "equations, a hidden state, 60 rows": partial(hidden, rows=60, start=2),
    "equations, a hidden state from zero, 60 rows": partial(hidden, rows=60, start=0),
    "AR, 50 rows": partial(series, rows=50),
    "ARX, 30 rows": partial(polynomial, rows=30, kind="arx"),
    "OE, 30 rows": partial(polynomial, rows=30, kind="oe"),
    "ARMAX, 60 rows": partial(polynomial, rows=60, kind="armax"),
    "ARMAX, random plants, 100 rows": partial(random_polynomial, rows=100, kind="armax"),
    "BJ, 60 rows": partial(polynomial, rows=60, kind="bj"),
    "state space, 60 rows": partial(state_space, rows=60, outputs=1, method="pe"),
    "state space, two outputs, 60 rows": partial(state_space, rows=60, outputs=2, method="em"),
    "state space, a step test": partial(step_test, start="auto"),
    "state space, a step test from rest": partial(step_test, start="steady"),
    "Hammerstein-Wiener, 100 rows": partial(two_curves, rows=100),
    "OE, Huber, t(3) noise, 50 rows": partial(
        polynomial, rows=50, kind="oe", tails=3, loss="huber"
    ),
    "OE, absolute, t(3) noise, 50 rows": partial(
        polynomial, rows=50, kind="oe", tails=3, loss="absolute"
    ),
}
COLOURED = {
    f"{name}, correlation {colour}, {rows} rows": partial(case, rows=rows, colour=colour)
    for name, case in (("equations", dose), ("OE", partial(polynomial, kind="oe")))
    for colour, rows in ((0.5, 40), (0.5, 100), (0.8, 100), (0.9, 400), (-0.5, 100))
}
