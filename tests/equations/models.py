"""Models and records that the tests and the benchmarks share, and a grid filter."""

import numpy as np

GROWTH = {"a": 0.5, "b": 25.0, "c": 8.0, "d": 0.05, "q": 1.0, "r": 0.1}


def equations(parameters, states, outputs, **more):
    """`states` maps a name to its `initial` and `next`, or to all its fields."""
    full = {
        name: state if isinstance(state, dict) else {"initial": state[0], "next": state[1]}
        for name, state in states.items()
    }
    return {
        "type": "equations",
        "parameters": parameters,
        "states": full,
        "outputs": outputs,
    } | more


def job(runner, columns, model, method, sample_time=None, **options):
    """Return a job on `columns`, of which those that are not the model's outputs are inputs.

    A column `t` has the times of the rows.
    """
    outputs = [name for name in columns if name in model["outputs"]]
    data = {
        "dataset": runner.upload(columns, sample_time, **({"time": "t"} if "t" in columns else {})),
        "inputs": [name for name in columns if name not in (*outputs, "t")],
        "outputs": outputs,
    }
    return {"data": data, "model": model, "method": {"type": method, **options}}


def run(runner, columns, model, method, sample_time=None, seed=0, **options):
    return runner.run(job(runner, columns, model, method, sample_time, **options) | {"seed": seed})


def growth(**values):
    parameters = GROWTH | values
    parameters |= {name: {"value": parameters[name], "min": 0} for name in "qr"}
    moved = "normal(a*x + b*x/(1 + x^2) + c*cos(1.2*k), sqrt(q))"
    return equations(
        parameters, {"x": ("normal(0, sqrt(5))", moved)}, {"y": "normal(d*x^2, sqrt(r))"}
    )


def growth_record(rng, rows=100, q=1.0):
    x = np.empty(rows)
    x[0] = np.sqrt(5) * rng.standard_normal()
    for k in range(1, rows):
        drift = 0.5 * x[k - 1] + 25 * x[k - 1] / (1 + x[k - 1] ** 2) + 8 * np.cos(1.2 * k)
        x[k] = drift + np.sqrt(q) * rng.standard_normal()
    return {"y": 0.05 * x**2 + np.sqrt(0.1) * rng.standard_normal(rows)}


def grid_filter(grid, first, move, measure, rows):
    """Return the log-likelihood and the smoothed means of a scalar state, by quadrature.

    `first` is the initial density on the grid, `move(t)` the density (next, this) of the step after
    row t, and `measure(t)` the likelihood of row t.
    """
    h, total, predicted, filtered = grid[1] - grid[0], 0.0, [], []
    for t in range(rows):
        predicted.append(h * (move(t - 1) @ filtered[-1] if t else first))
        joint = predicted[-1] * measure(t)
        total += np.log(joint.sum())
        filtered.append(joint / joint.sum())
    smoothed = [filtered[-1]]
    for t in range(rows - 2, -1, -1):
        smoothed.append(filtered[t] * h * (smoothed[-1] / (predicted[t + 1] + 1e-300) @ move(t)))
    return total, np.array(smoothed[::-1]) @ grid


def free(value, low=0, high=None):
    return {"value": value, "min": low, "max": high}


def fixed(value):
    return {"value": value, "fixed": True}


def linear(kind, rows=60, seed=0):
    """Return a record and a linear model whose second state is random, a delay or a sum."""
    rng = np.random.default_rng(seed)
    u, x, z, y = rng.standard_normal(rows), rng.standard_normal(), 0.3, np.empty(rows)
    for t in range(rows):
        y[t] = x + 0.5 * z + 0.8 * rng.standard_normal()
        moved = {
            "random": 0.5 * x + 0.4 * rng.standard_normal(),
            "delay": 0.5 * x,
            "sum": 0.6 * z + 0.5 * x,
        }
        x, z = 0.7 * x - 0.2 * z + u[t] + 0.6 * rng.standard_normal(), moved[kind]
    y[[7, 8, 30]] = np.nan
    second = {"random": "normal(g*x, 0.4)", "delay": "g*x", "sum": "0.6*z + g*x"}[kind]
    model = equations(
        {"a": 0.7, "b": 1.0, "g": 0.5, "z0": 0.3, "m": 0.1, "q": 0.36, "s": 0.8},
        {"x": ("normal(m, 1)", "normal(a*x - 0.2*z + b*u, sqrt(q))"), "z": ("z0", second)},
        {"y": "normal(x + 0.5*z, s)"},
    )
    return {"u": u, "y": y}, model
