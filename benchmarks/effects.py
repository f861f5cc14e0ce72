"""Random effects: theophylline against quadrature, the time by subjects, and coverage."""

import argparse
import json
import time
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


def posterior(records, priors):
    """Return a grid over the six parameters and its weights, for the `priors` of a result."""
    spreads = {"sa": np.linspace(0.3, 2.7, 25), "sc": np.linspace(0.07, 0.55, 25)}
    inner = grid(lKa=np.linspace(-0.9, 1.9, 15), lCl=np.linspace(-3.55, -2.9, 14), **spreads)
    outer = grid(lKe=np.linspace(-2.7, -2.22, 9), s=np.linspace(0.54, 0.96, 9))
    total = np.concatenate(
        [
            absorption_likelihood(records, lKe, *inner.values(), s)
            for lKe, s in zip(*outer.values(), strict=True)
        ]
    )
    points = {name: np.tile(x, len(outer["s"])) for name, x in inner.items()}
    points |= {name: x.repeat(len(inner["sa"])) for name, x in outer.items()}
    for name, x in points.items():
        total += stats.norm.logpdf(x, 0, float(priors[name].split(",")[1].partition(")")[0]))
    return points, weights_of(total)


def theophylline(file):
    """The file has `experiments`, each with the times `tt`, the `dose` and the `conc`."""
    subjects = json.loads(file.read_text())["experiments"]
    records = [{"t": one["tt"], "dose": one["dose"], "conc": one["conc"]} for one in subjects]
    with TemporaryDirectory() as folder, Service(Path(folder)) as service:
        fits = {
            method: Result.model_validate(service.run(study(service, records, ABSORPTION, method)))
            for method in ("pe", "em", "mcmc")
        }
    best = minimize(lambda p: -absorption_likelihood(records, *p)[0], [*KINETICS.values()])
    print(f"The maximum by quadrature: {-best.fun:.4f}")
    for method, fit in fits.items():
        print(method, f"{fit.log_likelihood:.4f}", fit.verdict.level, fit.timing)
    points, weights = posterior(records, fits["mcmc"].priors)
    print("| Parameter | Mean | sd | Their errors, in Monte Carlo errors |")
    for name in KINETICS:
        found = fits["mcmc"].parameters[name]
        errors = ", ".join(f"{x:.1f}" for x in errors_in_mcse(found, points[name], weights))
        print(f"| {name} | {found.value:.4f} | {found.std:.4f} | {errors} |")


def scaling(counts):
    print("| Subjects | pe, s | Its error in log-likelihood | mcmc, s | Least ESS | Verdicts |")
    for count in counts:
        local, records = Local(), patients(np.random.default_rng(count), count)
        fit, seconds = timed(local, study(local, records, ABSORPTION))
        estimate = [fit.parameters[name].value for name in KINETICS]
        error = fit.log_likelihood - absorption_likelihood(records, *estimate)[0]
        drawn, longer = timed(local, study(local, records, ABSORPTION, "mcmc"))
        figures = f"{seconds:.1f} | {error:.1g} | {longer:.1f} | {drawn.sampling.ess:.0f}"
        print(f"| {count} | {figures} | {fit.verdict.level}, {drawn.verdict.level} |", flush=True)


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
    parser.add_argument("--studies", type=int, default=100)
    options = parser.parse_args()
    if options.theophylline:
        theophylline(options.theophylline)
    if options.subjects:
        scaling(options.subjects)
    if options.studies:
        coverage(options.studies)
