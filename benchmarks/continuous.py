"""The accuracy of the models in continuous time, and how their time grows with the rows.

rao_garnier: their benchmark at 10 dB. An optimum is global if its errors are no larger than those
of the true system. Spreads are over the Cramér-Rao bound, for a known start and no offset;
beside them are those that an efficient estimator has on the same draws of the noise.
steps: random plants of one or two lags, each stepped once, with `lags` given and all else left to
the default. scaling: processor time for a default process model of two lags.
Jobs go over HTTP, or with --local through `core`.
"""

import json
import tempfile
from contextlib import ExitStack

import harness
import numpy as np
from races.process import TRUTH, in_closed_form

from core.local import Local
from tests.continuous import plants
from tests.service.harness import Service


def fit(runner, columns, model, sample_time=None):
    result = runner.run({"data": plants.data(runner, columns, sample_time), "model": model})
    return result if isinstance(result, dict) else json.loads(result.to_json())


def seconds(result):
    return result["timing"]["compute_seconds"] + result["timing"]["summary_seconds"]


def sensitivities(truth):
    def slope(name):
        up, down = (plants.rao_garnier(truth | {name: truth[name] * f})[1] for f in (1.001, 0.999))
        return (up - down) / (0.002 * truth[name])

    return np.array([slope(name) for name in truth])


def rao_garnier(runner, args):
    truth, (u, clean) = plants.RAO_GARNIER, plants.rao_garnier()
    size, model = clean.std() / np.sqrt(10), {"type": "transfer_function", "poles": 4, "zeros": 1}
    J, rng, rows, errors = sensitivities(truth), np.random.default_rng(args.seed), [], []
    for _ in range(args.records):
        noise = size * rng.standard_normal(len(u))
        result = fit(runner, {"u": u, "y": clean + noise}, model, 0.01)
        reached = result["fit"]["estimation"]["y"]["simulation_rmse"] <= np.sqrt(np.mean(noise**2))
        rows.append([reached, seconds(result)])
        own = [result["parameters"][name]["value"] - value for name, value in truth.items()]
        errors.append([own, np.linalg.solve(J @ J.T, J @ noise)])
    bound = size * np.sqrt(np.linalg.inv(J @ J.T).diagonal())
    (own, ideal), rows = np.sqrt(np.mean(np.square(errors), axis=0)) / bound, np.array(rows)
    reached, median = f"{rows[:, 0].sum():.0f} of {len(rows)}", float(np.median(rows[:, 1]))
    lines = [["sysid", reached, median, *own], ["efficient", None, None, *ideal]]
    harness.table(["", "global", "seconds", *truth], lines)


def steps(runner, args):
    names, table = ("gain", "tau1", "tau2", "dead_time"), []
    for noise in args.noises.split():
        rng, rows = np.random.default_rng([args.seed, *noise.encode()]), []
        for _ in range(args.plants):
            columns, truth = plants.random_step_test(rng, noise)
            result = fit(runner, columns, {"type": "process", "lags": 1 + ("tau2" in truth)})
            ends = {k: result["parameters"][k]["interval"] or (np.nan, np.nan) for k in truth}
            inside = [ends[k][0] <= truth[k] <= ends[k][1] if k in truth else np.nan for k in names]
            rows.append([*inside, result["verdict"]["level"] == "good", seconds(result)])
        rows = np.array(rows, float)
        table.append(
            [noise, *(100 * np.nanmean(rows[:, :5], axis=0)), float(np.median(rows[:, 5]))]
        )
    harness.table(["noise", *(f"{name}, %" for name in names), "good, %", "seconds"], table)


def scaling(_, args):
    rng, times = np.random.default_rng(args.seed), []
    for rows in (1000, 100_000, 1_000_000):
        u = plants.switching(rng, rows, 100)
        y = in_closed_form(u, *TRUTH.values()) + 0.05 * rng.standard_normal(rows)
        times.append(seconds(fit(Local(), {"u": u, "y": y}, {"type": "process", "lags": 2})))
    harness.table(["100,000 rows", "1,000,000", "ratio"], [[*times[1:], times[2] / times[1]]])


def main():
    studies = {study.__name__: study for study in (rao_garnier, steps, scaling)}
    more = {"records": 100, "plants": 200, "noises": "white coloured drifting", "local": False}
    args = harness.options(__doc__, only=" ".join(studies), **more)
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        runner = Local() if args.local else stack.enter_context(Service(folder, workers=1))
        for name in args.only.split():
            studies[name](runner, args)


if __name__ == "__main__":
    main()
