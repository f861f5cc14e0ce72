"""The plants of the model matrix: each with its records, their noise-free outputs and its jobs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy.signal import lfilter, ss2tf

from core.schema.models import FAMILIES
from tests.state_space.systems import random_system, respond

B, F = [0, 1, 0.5], [1, -1.5, 0.7]
BJ = {"type": "bj", "nb": 2, "nf": 2, "nc": 1, "nd": 1}
OE = {"type": "oe", "nb": 2, "nf": 2}
CHAIN = {"a": 0.6, "b": 0.5}
SATURATION = {"type": "saturation"}


@dataclass
class Plant:
    """`run(u, rng)` gives the outputs, without noise if `rng` is None. `channel` is the transfer
    function from the first input to the first output."""

    run: Callable
    states: int
    inputs: int = 1
    outputs: int = 1
    channel: tuple | None = None


@dataclass
class Case:
    """A model of a plant that `make(rng)` draws, and the jobs to run: `method` or `method:option`.

    `fit` is the job whose estimate the analyses use.
    """

    make: Callable
    model: dict
    jobs: tuple
    rows: int = 1000
    gaps: float = 0.0
    experiments: int = 1
    particles: bool = False
    fit: str = "pe"
    functional: dict = field(default_factory=dict)

    def record(self, plant, rng, rows):
        """Return the inputs, outputs and noise-free outputs of a plant that is not at rest."""
        u = rng.standard_normal((rows + 100, plant.inputs))
        y, clean = plant.run(u, rng)[100:], plant.run(u, None)[100:]
        y[rng.random(y.shape) < self.gaps] = np.nan
        return u[100:], y, clean


def transfer(rng, f=F, c=(1, 0.4), d=(1, -0.8), inputs=1, noise="normal"):
    gains = np.r_[1, rng.uniform(0.5, 1.5, inputs - 1)]
    poles = [f, *([1, -1.2 * a, 0.7 * a] for a in rng.uniform(0.3, 1, inputs - 1))]

    def run(u, rng):
        y = sum(g * lfilter(B, p, x) for g, p, x in zip(gains, poles, u.T, strict=True))
        if rng is not None:
            draw = {
                "normal": rng.standard_normal,
                "student_t": partial(rng.standard_t, 3),
                "laplace": partial(rng.laplace, 0, 1),
                "uniform": partial(rng.uniform, -1, 1),
                "drift": lambda n: rng.standard_normal(n) + 0.1 * rng.standard_normal(n).cumsum(),
            }[noise]
            y = y + 0.5 * lfilter(c, d, draw(len(u)))
        return y[:, None]

    return Plant(run, 2 * inputs + len(d) - 1, inputs, channel=(B, f))


def linear(rng, n=4, m=2, p=2, bilinear=0.0, slowest=None):
    system = random_system(rng, n, m, p, bilinear)
    if slowest:
        system.A *= slowest / np.abs(np.linalg.eigvals(system.A)).max()
    b, a = ss2tf(system.A, system.B[:, :1], system.C[:1], [[0]])
    return Plant(partial(respond, system), n, m, p, (b[0], a))


def blocks(rng, process=0.0, inputs=1):
    def run(u, rng):
        w, e = np.zeros((2, len(u))) if rng is None else rng.standard_normal((2, len(u)))
        z = lfilter(B, F, np.clip(u, -1, 1.2).sum(axis=1) + process * w)
        return (np.clip(z, -5 * inputs, 6 * inputs) + 0.3 * e)[:, None]

    return Plant(run, 2, inputs, channel=(B, F))


def chain(rng, n=1, process=0.0, counts=False):
    def run(u, rng):
        w = np.zeros((len(u), n)) if rng is None else process * rng.standard_normal((len(u), n))
        x = u[:, 0]
        for i in range(n):
            x = lfilter([0, 1], [1, -CHAIN["a"]], CHAIN["b"] * np.tanh(x) + w[:, i])
        if counts:
            return (np.exp(2 + x) if rng is None else 1.0 * rng.poisson(np.exp(2 + x)))[:, None]
        return (x if rng is None else x + 0.1 * rng.standard_normal(len(u)))[:, None]

    return Plant(run, n)


def equations(n=1, process=False, counts=False):
    """The model of `chain`: x_i' = a x_i + b tanh(x_(i-1)), of which the first is the input."""
    parameters, states = {"a": 0.5, "b": 0.6}, {}
    for i in range(n):
        mean = f"a*x{i} + b*tanh({f'x{i - 1}' if i else 'u0'})"
        states[f"x{i}"] = {"initial": "normal(0, 1)", "next": f"normal({mean}, q)"}
        if not process:
            parameters[f"s{i}"], states[f"x{i}"] = 0.0, {"initial": f"s{i}", "next": mean}
    spreads = ["q"] * process + ["r"] * (not counts)
    parameters |= {name: {"value": 0.2, "min": 0} for name in spreads}
    output = f"poisson(exp(2 + x{n - 1}))" if counts else f"normal(x{n - 1}, r)"
    model = {"type": "equations", "parameters": parameters, "states": states}
    return model | {"outputs": {"y0": output}}


def every(family, *without):
    jobs = [job for job in FAMILIES[family].methods if job != "mcmc"]
    jobs += [f"mcmc:{sampler}" for sampler in FAMILIES[family].samplers]
    return tuple(job for job in jobs if job not in without)


def _polynomial():
    white = partial(transfer, c=[1], d=[1])
    usual = ("pe", "mcmc", "simulate", "predict")
    robust = ("pe:huber", "pe:absolute")
    arx, armax = {"type": "arx", "na": 2, "nb": 2}, {"type": "armax", "na": 2, "nb": 2, "nc": 1}
    jobs = (*every("polynomial"), "pe:simulation", "predict:20")
    yield "plain", Case(transfer, BJ, jobs, functional={"f1": -1.5, "(b1+b2)/(1+f1+f2)": 7.5})
    yield "posterior", Case(transfer, BJ, every("polynomial")[1:-2], fit="mcmc:settled")
    yield "arx", Case(partial(transfer, c=[1], d=F), arx, ("pe",))
    yield "armax", Case(partial(transfer, d=F), armax, ("pe",))
    yield "oe", Case(white, OE, ("pe", "mcmc"))
    yield "needless-noise", Case(white, BJ, ("pe",))
    yield "gaps", Case(transfer, BJ, (*usual, "pe:huber", "mcmc:nuts", "predict:20"), gaps=0.05)
    yield "oe-gaps", Case(white, OE, ("pe",), gaps=0.05)
    slow = partial(transfer, f=np.poly([0.995, 0.5]))
    yield "slow", Case(slow, BJ, (*usual, "step_response"))
    yield "experiments", Case(transfer, BJ, usual, experiments=10)
    yield "inputs", Case(partial(transfer, inputs=8), BJ, (*usual, "frequency_response"))
    for noise, more in (("student_t", robust), ("laplace", ()), ("uniform", ())):
        model = OE | {"noise": {"distribution": noise}}
        yield noise, Case(partial(white, noise=noise), model, ("pe", "mcmc", *more))
    search = {"type": "armax", "nk": "auto"}
    yield "search", Case(partial(transfer, d=F), search, ("pe",))
    yield "search-bj", Case(transfer, {"type": "bj", "nk": "auto"}, ("pe",))
    yield "search-oe", Case(transfer, {"type": "oe", "nk": "auto"}, ("pe",))
    yield "search-gaps", Case(partial(transfer, d=F), search, ("pe",), gaps=0.05)
    yield "search-drift", Case(partial(white, noise="drift"), search, ("pe",))


def _state_space():
    def order(n, **more):
        return {"type": "state_space", "order": n, **more}

    fits, usual = ("pe", "em"), ("pe", "em", "smooth", "predict")
    jobs = (*every("state_space"), "pe:huber", "pe:simulation", "predict:20")
    yield "plain", Case(linear, order(4), jobs)
    analyses = ("simulate", "predict", "frequency_response", "step_response", "margins")
    yield "posterior", Case(partial(linear, n=2), order(2), analyses, fit="mcmc:settled")
    yield "gaps", Case(linear, order(4), (*usual, "pe:huber", "mcmc", "predict:20"), gaps=0.05)
    yield "slow", Case(partial(linear, slowest=0.999), order(4), (*usual, "step_response"))
    yield "diffuse", Case(linear, order(4, initial_state="diffuse"), fits)
    yield "experiments", Case(linear, order(4), usual, experiments=10)
    yield "inputs", Case(partial(linear, m=12), order(4), (*usual, "frequency_response"))
    yield "outputs", Case(partial(linear, p=24), order(4), usual)
    yield "states", Case(partial(linear, n=16, m=3, p=3), order(16), (*usual, "step_response"))
    yield "search", Case(linear, order("auto"), fits)


def _bilinear():
    model, plant = {"type": "bilinear", "order": 2}, partial(linear, n=2, m=1, bilinear=0.15)
    yield "plain", Case(plant, model, every("bilinear"), rows=500)
    yield "gaps", Case(plant, model, ("pe", "em"), rows=500, gaps=0.05)


def _hammerstein_wiener():
    model = {"type": "hammerstein_wiener", "order": 2}
    model |= {"input_nonlinearity": SATURATION, "output_nonlinearity": SATURATION}
    jobs = every("hammerstein_wiener", "em", "mcmc:pmmh", "mcmc:pgas")
    yield "plain", Case(blocks, model, jobs, rows=500)
    yield "gaps", Case(blocks, model, ("pe",), rows=500, gaps=0.05)
    yield "experiments", Case(blocks, model, ("pe",), rows=500, experiments=5)
    jobs = ("pe", "em", "mcmc:pmmh", "mcmc:pgas", "filter", "smooth", "simulate", "predict")
    noisy = model | {"process_noise": True}
    yield "hidden", Case(partial(blocks, process=0.1), noisy, jobs, rows=200, particles=True)


def _equations():
    jobs = every("equations", "em", "mcmc:pmmh", "mcmc:pgas")
    yield "plain", Case(chain, equations(), jobs, functional={"a": 0.6, "b/(1-a)": 1.25})
    yield "gaps", Case(chain, equations(), ("pe",), gaps=0.05)
    yield "states", Case(partial(chain, n=10), equations(10), ("pe", "mcmc", "simulate"))
    hidden = partial(Case, rows=200, particles=True)
    jobs = ("pe", "em", "mcmc:pmmh", "mcmc:pgas", "filter", "smooth", "simulate", "predict")
    noisy = partial(chain, process=0.1)
    yield "hidden", hidden(noisy, equations(1, True), jobs)
    yield "hidden-gaps", hidden(noisy, equations(1, True), ("pe", "em"), gaps=0.05)
    yield "hidden-states", hidden(partial(noisy, n=10), equations(10, True), ("pe", "em", "smooth"))
    counts = partial(noisy, counts=True)
    yield "hidden-counts", hidden(counts, equations(1, True, True), ("pe", "em", "smooth"))


CASES = {
    f"{cases.__name__[1:]}/{name}": case
    for cases in (_polynomial, _state_space, _bilinear, _hammerstein_wiener, _equations)
    for name, case in cases()
}
