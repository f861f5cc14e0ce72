"""Random effects: theophylline against quadrature, the time by subjects, and coverage."""

import argparse
import json
import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy import stats
from scipy.optimize import minimize

from core.local import Local
from core.schema.results import Result
from tests.equations.populations import (
    ABSORPTION,
    KINETICS,
    absorption_likelihood,
    patients,
    study,
)
from tests.mcmc.posteriors import errors_in_mcse, grid, weights_of
from tests.service.harness import Service


def timed(runner, job):
    began = time.process_time()
    return runner.run(job), time.process_time() - began


AXES = {
    "lKe": np.linspace(-2.72, -2.2, 11),
    "s": np.linspace(0.52, 1.0, 11),
    "lKa": np.linspace(-1.3, 2.3, 21),
    "sa": np.linspace(0.25, 3.2, 30),
    "lCl": np.linspace(-3.65, -2.8, 19),
    "sc": np.linspace(0.06, 0.64, 26),
}


def posterior(records, priors):
    """Return each parameter's weights on its axis, for the normal `priors` of a result."""
    lKa, sa, lCl, sc = (
        x
        for pair in (("lKa", "sa"), ("lCl", "sc"))
        for x in grid(**{n: AXES[n] for n in pair}).values()
    )
    total = [
        absorption_likelihood(records, lKe, lKa, lCl, sa, sc, s)
        for lKe, s in product(AXES["lKe"], AXES["s"])
    ]
    total = np.reshape(total, [len(axis) for axis in AXES.values()])
    for name, x in zip(AXES, np.ix_(*AXES.values()), strict=True):
        total += stats.norm.logpdf(x, 0, float(priors[name].split(",")[1].partition(")")[0]))
    weights = weights_of(total)
    return {name: np.einsum(weights, range(len(AXES)), [i]) for i, name in enumerate(AXES)}


def theophylline(file):
    """The file has `experiments`, each with the times `tt`, the `dose` and the `conc`."""
    subjects = json.loads(file.read_text())["experiments"]
    records = [{"t": one["tt"], "dose": one["dose"], "conc": one["conc"]} for one in subjects]
    with TemporaryDirectory() as folder, Service(Path(folder)) as service:
        fits = {
            method: Result.model_validate(service.run(study(service, records, ABSORPTION, method)))
            for method in ("pe", "em", "mcmc")
        }
    best = minimize(
        lambda p: -absorption_likelihood(records, *p), [*KINETICS.values()], method="Nelder-Mead"
    )
    print(f"The maximum by quadrature: {-best.fun:.4f}")
    for method, fit in fits.items():
        print(method, f"{fit.log_likelihood:.4f}", fit.verdict.level, fit.timing)
    weights = posterior(records, fits["mcmc"].priors)
    print("| Parameter | Mean | sd | Their errors, in Monte Carlo errors |")
    for name in KINETICS:
        found = fits["mcmc"].parameters[name]
        errors = ", ".join(f"{x:.1f}" for x in errors_in_mcse(found, AXES[name], weights[name]))
        print(f"| {name} | {found.value:.4f} | {found.std:.4f} | {errors} |")


def scaling(counts):
    """The first fit only loads the code."""
    (local := Local()).run(
        study(local, patients(np.random.default_rng(0), 4), ABSORPTION, restarts=0)
    )
    print("| Subjects | Seconds | Error in the log-likelihood | Verdict |")
    for count in counts:
        local, records = Local(), patients(np.random.default_rng(count), count)
        fit, seconds = timed(local, study(local, records, ABSORPTION))
        estimate = [fit.parameters[name].value for name in KINETICS]
        error = fit.log_likelihood - absorption_likelihood(records, *estimate)
        print(f"| {count} | {seconds:.1f} | {error:.1g} | {fit.verdict.level} |", flush=True)


def coverage(studies):
    covered, good = [], 0
    for seed in range(studies):
        local, records = Local(), patients(np.random.default_rng(seed), 12)
        fit = local.run(study(local, records, ABSORPTION, restarts=0))
        ends = np.array([fit.parameters[name].interval for name in KINETICS]).T
        covered.append((ends[0] < [*KINETICS.values()]) & (ends[1] > [*KINETICS.values()]))
        good += fit.verdict.level == "good"
    print(dict(zip(KINETICS, np.mean(covered, axis=0).tolist(), strict=True)), good, "good")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--theophylline", type=Path, help="a JSON file of the twelve subjects")
    parser.add_argument("--subjects", type=int, nargs="*", default=[25, 100, 400])
    parser.add_argument("--studies", type=int, default=300)
    options = parser.parse_args()
    if options.theophylline:
        theophylline(options.theophylline)
    if options.subjects:
        scaling(options.subjects)
    if options.studies:
        coverage(options.studies)
