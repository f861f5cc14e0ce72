"""Fits to frequency responses: coverage, the choice of orders, and time against the lines."""

import time

import harness
import numpy as np

from core.local import Local
from tests import responses
from tests.responses import FUNCTION, RAO_GARNIER

TRUE = {"b0": 1600, "b1": -6400, "a0": 1600, "a1": 416, "a2": 408, "a3": 5}
NOISES = {
    "even": lambda w, G: np.full(len(w), 0.2),
    "5% of the response": lambda w, G: 0.05 * np.abs(G),
    "5% and a floor": lambda w, G: np.hypot(0.05 * np.abs(G), 0.05),
    "rising 30 times": lambda w, G: 0.03 * (w / w[0]) ** (np.log(30) / np.log(w[-1] / w[0])),
    "10 times in one octave": lambda w, G: np.where((w > 2) & (w < 4), 1.0, 0.1),
}


def coverage(rng, records):
    """Rao and Garnier's plant with its orders given, on lines from 0.1 to 100 rad/s."""
    model, local = FUNCTION | {"poles": 4, "zeros": 1}, Local()
    harness.table(["noise", "lines", "std", "covered, %", "least of 6", "good, %"], [], end="")
    cases = [(name, 200, False) for name in NOISES] + [("5% and a floor", 200, True)]
    for name, lines, told in [*cases, *(("5% and a floor", 40, told) for told in (False, True))]:
        G = responses.ratio(*RAO_GARNIER, w := np.geomspace(0.1, 100, lines))
        std, hits, good = NOISES[name](w, G), [], 0
        for _ in range(records):
            data = responses.data(local, w, responses.noisy(rng, G, std), std if told else None)
            result = local.run({"data": data, "model": model})
            ends = ((result.parameters[k].interval or (0, 0), v) for k, v in TRUE.items())
            hits.append([low <= value <= high for (low, high), value in ends])
            good += result.verdict.level == "good"
        shares = 100 * np.mean(hits, axis=0)
        harness.row(
            [name, lines, "given" * told, shares.mean(), shares.min(), 100 * good / records]
        )
    print()


def random_plant(rng):
    """Return 1 to 6 poles that are an octave apart or more, fewer zeros, and maybe a dead time."""
    places, order, poles = list(rng.permutation(8)), rng.integers(1, 7), []
    while len(poles) < order:
        size, zeta = 0.3 * 2.0 ** places.pop(), rng.uniform(0.02, 0.7)
        pair = size * (-zeta + np.array([1j, -1j]) * np.sqrt(1 - zeta**2))
        poles += list(pair) if order - len(poles) > 1 and rng.random() < 0.6 else [-size]
    count = rng.integers(min(order, 3))
    zeros = [0.3 * 2.0 ** places.pop() * rng.choice([-1, -1, 1]) for _ in range(count)]
    return np.atleast_1d(np.poly(zeros)), np.poly(poles).real, rng.choice([0, rng.uniform(0.02, 2)])


def choice(rng, records):
    """No model is given. 200 lines from 0.05 to 100 rad/s have 3% of noise."""
    w, local, rows = np.geomspace(0.05, 100, 200), Local(), []
    for _ in range(records):
        top, bottom, dead_time = random_plant(rng)
        G = responses.ratio(top * bottom[-1] / top[-1], bottom, w, dead_time)
        result = local.run(
            {"data": responses.data(local, w, responses.noisy(rng, G, 0.03 * abs(G)))}
        )
        found, level = result.continuous.model_dump(), result.verdict.level
        error = np.sqrt(np.mean(np.abs(responses.response_of(found, w)[:, 0, 0] / G - 1) ** 2))
        low, high = result.derived["gain[y,u]"].interval or (1, 1)
        right = len(found["A"]) == len(bottom) - 1
        rows.append([right, error < 0.015, low <= 1 <= high, level == "good"])
        rows[-1].append(level == "good" and error >= 0.015)
    header = ["order right, %", "error under 1.5%", "gain covered", "good", "good and wrong"]
    harness.table(header, [list(100 * np.mean(rows, axis=0))])


def scaling(rng, records):
    """Six poles. The time is the processor's, for the whole job."""
    local, rows = Local(), []
    for lines in (1000, 1000, 10_000, 100_000, 1_000_000):
        G = responses.resonances(np.random.default_rng(0), 3, w := np.linspace(1, 100, lines))[0]
        data, began = responses.data(local, w, responses.noisy(rng, G, 0.02)), time.process_time()
        local.run({"data": data, "model": FUNCTION | {"poles": 6, "zeros": 6}})
        rows.append([lines, time.process_time() - began])
    harness.table(["lines", "seconds"], rows[1:])


def main():
    args = harness.options(__doc__, records=200, only="coverage choice scaling")
    for name in args.only.split():
        globals()[name](np.random.default_rng(args.seed), args.records)


if __name__ == "__main__":
    main()
