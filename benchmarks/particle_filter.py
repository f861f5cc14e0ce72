"""The particle filter beside plain Numba loops: the peers' W1, and models with exp and four states.

Times are a job's `compute_seconds` in nanoseconds a particle-step, and include the states' moments,
which the loops leave out. Accuracy is the median log-likelihood over seeds.
"""

import harness
import numba
import numpy as np

from core.local import Local
from tests.equations.models import equations, growth, job

ROWS, COUNTS, SEEDS = 1000, (100, 1000, 10_000), 9
VOLATILITY = equations(
    {"mu": -1, "phi": 0.95, "s": 0.25},
    {"x": ("normal(mu, s/sqrt(1 - phi^2))", "normal(mu + phi*(x - mu), s)")},
    {"y": "normal(0, exp(x/2))"},
)
RING = equations(
    {"a": 0.8, "b": 0.5},
    {f"x{i}": ("normal(0, 1)", f"normal(a*x{i} + b*sin(x{(i + 1) % 4}), 0.3)") for i in range(4)},
    {"y": "normal(exp(x0/2) + x1*x2, 0.5)"},
)
plain = numba.njit(fastmath=True, error_model="numpy")


@plain
def resample(w, parents, rng):
    """Turn log weights into systematic parents; return the log of their mean."""
    top, total, count = w.max(), 0.0, len(w)
    for i in range(count):
        total += np.exp(w[i] - top)
        w[i] = total
    u, j = rng.random(), 0
    for i in range(count):
        while j < count - 1 and w[j] < (i + u) * total / count:
            j += 1
        parents[i] = j
    return top + np.log(total / count)


@plain
def volatility_loops(y, count, rng):
    x = -1 + 0.25 / np.sqrt(1 - 0.95**2) * rng.standard_normal(count)
    moved, w, parents, total = np.empty(count), np.empty(count), np.empty(count, np.int64), 0.0
    for value in y:
        for i in range(count):
            w[i] = -0.5 * (x[i] + value * value * np.exp(-x[i]))
        total += resample(w, parents, rng) - 0.5 * np.log(2 * np.pi)
        for i in range(count):
            moved[i] = -1 + 0.95 * (x[parents[i]] + 1) + 0.25 * rng.standard_normal()
        x, moved = moved, x
    return total


@plain
def ring_loops(y, count, rng):
    x, moved = rng.standard_normal((count, 4)), np.empty((count, 4))
    w, parents, total = np.empty(count), np.empty(count, np.int64), 0.0
    for value in y:
        for i in range(count):
            w[i] = -2 * (value - np.exp(x[i, 0] / 2) - x[i, 1] * x[i, 2]) ** 2
        total += resample(w, parents, rng) - 0.5 * np.log(0.5 * np.pi)
        for i in range(count):
            for j in range(4):
                drift = 0.8 * x[parents[i], j] + 0.5 * np.sin(x[parents[i], (j + 1) % 4])
                moved[i, j] = drift + 0.3 * rng.standard_normal()
        x, moved = moved, x
    return total


def ring_record(rng):
    x, y = rng.standard_normal(4), np.empty(ROWS)
    for t in range(ROWS):
        y[t] = np.exp(x[0] / 2) + x[1] * x[2] + 0.5 * rng.standard_normal()
        x = 0.8 * x + 0.5 * np.sin(np.roll(x, -1)) + 0.3 * rng.standard_normal(4)
    return y


def ours(y, model, count):
    local = Local()
    spec = job(local, {"y": y}, model, "filter", particles=count)
    results = [local.run(spec | {"seed": seed}) for seed in range(SEEDS)]
    seconds = min(result.timing.compute_seconds for result in results)
    return 1e9 * seconds / (count * ROWS), float(np.median([r.log_likelihood for r in results]))


def theirs(loops, y, count):
    seconds, _ = harness.best_of(lambda: loops(y, count, np.random.default_rng(0)))
    values = [loops(y, count, np.random.default_rng(seed)) for seed in range(SEEDS)]
    return 1e9 * seconds / (count * ROWS), float(np.median(values))


def main():
    args, workloads, rows = harness.options(__doc__), harness.workloads(), []
    harness.one_core()
    w1 = {
        row["M"]: (row["ns_cpu"], float(np.median(row["loglik"])))
        for row in harness.peer(args, "jax", "w1_filter.py", "numba")
    }
    cases = [
        ("W1", workloads.growth(args.seed, ROWS).y, growth(), None),
        ("volatility", workloads.volatility(args.seed, ROWS).y, VOLATILITY, volatility_loops),
        ("four states", ring_record(np.random.default_rng(args.seed)), RING, ring_loops),
    ]
    for name, y, model, loops in cases:
        for count in COUNTS:
            time, value = ours(y, model, count)
            other, found = theirs(loops, y, count) if loops else w1.get(count, (None, None))
            rows.append(
                [
                    name,
                    count,
                    time,
                    other,
                    other and other / time,
                    f"{value:.1f}",
                    found and f"{found:.1f}",
                ]
            )
    header = ["model", "particles", "ns", "ns, loops", "ratio", "log-likelihood", "the loops'"]
    harness.table(header, rows)


if __name__ == "__main__":
    main()
