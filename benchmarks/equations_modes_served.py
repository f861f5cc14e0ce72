"""Default jobs over HTTP on problems with several optima, each beside an answer from elsewhere."""

import tempfile

import harness
import numpy as np

from tests.equations import published
from tests.equations.models import run
from tests.mcmc.test_modes import SQUARED, squared
from tests.mcmc.test_smc import regression, two_signs
from tests.service.harness import Service

PELT_STARTS, STAT5_SEEDS, SEEDS = 50, 10, 3


def pelts(service, seed):
    if not (record := published.pelts(seed)).real:
        return ["Lynx and hare", "left out: the record is absent"]
    rng, errors, converged = np.random.default_rng(seed), [], 0
    columns = {name: record.columns[name] for name in ("hare", "lynx")}
    for i in range(PELT_STARTS):
        result = run(service, columns, published.pelt_model(rng), "mcmc", seed=seed + i)
        found, converged = result["parameters"], converged + result["converged"]
        reference = published.PELT_REFERENCE.items()
        errors.append(max(abs(found[name]["value"] - mean) / sd for name, (mean, sd) in reference))
    within = f"{np.sum(np.array(errors) < 0.15)} of {PELT_STARTS} within 0.15 sd"
    return ["Lynx and hare", f"{within}, at worst {max(errors):.3f}; {converged} converged"]


def stat5(service, seed):
    if not (record := published.stat5(seed)).real:
        return ["Boehm", "left out: the record is absent"]
    errors, seconds = [], []
    for i in range(STAT5_SEEDS):
        result = run(service, record.columns, published.stat5_model(), "pe", seed=seed + i)
        logs = [one["value"] for one in result["parameters"].values()]
        both = result["log_likelihood"], published.stat5_log_likelihood(record.columns, logs)
        errors.append(np.abs(np.array(both) - published.STAT5_BEST).max())
        seconds.append(result["timing"]["compute_seconds"])
    within = f"{np.sum(np.array(errors) < 0.01)} of {STAT5_SEEDS} within 0.01, by SciPy too"
    return ["Boehm", f"{within}, at worst {max(errors):.4f}; {np.mean(seconds):.2f} s each"]


def halves(service, seed):
    model = squared(value=1, prior="normal(0, 3)")
    results = [run(service, SQUARED, model, "mcmc", seed=seed + i) for i in range(SEEDS)]
    worst = max(abs(mode["share"] - 0.5) for result in results for mode in result["modes"])
    return ["Two equal modes", f"each half within {100 * worst:.1f} points"]


def evidence(service, seed, make):
    columns, model, exact, *_ = make()
    results = [
        run(service, columns, model, "mcmc", seed=seed + i, sampler="smc") for i in range(SEEDS)
    ]
    errors = (f"{r['log_evidence'] - exact:+.3f} ± {r['log_evidence_mcse']:.3f}" for r in results)
    return [f"Evidence, {make.__name__}", f"errors {', '.join(errors)}"]


def main():
    seed = harness.options(__doc__).seed
    harness.table(["problem", "found"], [], end="")
    with tempfile.TemporaryDirectory() as folder, Service(folder, workers=1) as service:
        for study in (pelts, stat5, halves):
            harness.row(study(service, seed))
        for make in (regression, two_signs):
            harness.row(evidence(service, seed, make))


if __name__ == "__main__":
    main()
