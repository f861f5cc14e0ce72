"""Models and records that the tests and the benchmarks share, and a grid filter."""

import numpy as np
from scipy.io import loadmat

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
    """Return a job on `columns`, of which those that are not the model's outputs are inputs."""
    outputs = [name for name in columns if name in model["outputs"]]
    data = {
        "dataset": runner.upload(columns, sample_time),
        "inputs": [name for name in columns if name not in outputs],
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


def varves(records):
    y = np.loadtxt(records / "ice_varve.txt")
    model = equations(
        {"phi": {"value": 0.8, "min": -1, "max": 1}, "tau": {"value": 10, "min": 0}},
        {"x": ("normal(0, sqrt(1/(tau*(1 - phi^2))))", "normal(phi*x, sqrt(1/tau))")},
        {"y": "gamma(6.25, 0.256*exp(-x))"},
    )
    return {"y": y.ravel()}, model


def emps(records):
    record = loadmat(records / "nlb_emps_train.mat")
    force = record["gtau"].item() * record["vir"].ravel()
    return {"force": force, "position": record["qm"].ravel()}
