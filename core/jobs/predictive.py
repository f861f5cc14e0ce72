"""An MCMC job's data, likelihood by row and replicated data, made when they are asked for.

They are functions of the stored draws, and would take far more room than those.
"""

import math
from dataclasses import replace

import numpy as np

from core.arrays import Array
from core.data.records import Data
from core.errors import SpecError
from core.forms.replicas import Replicas
from core.jobs.checkpoint import read_metadata
from core.methods.replicas import affordable, replicas_of
from core.numerics.threads import one_thread
from core.problem.problem import Problem
from core.problem.resolve import resolve
from core.problem.source import Source
from core.schema.groups import Variable, Variables
from core.schema.job import JobSpec
from core.schema.methods.mcmc import McmcSpec
from core.schema.models.fitted import FittedSpec
from core.uncertainty.posterior import Posterior


def predictive(
    job: str, spec: JobSpec, source: Source, checkpoint: bytes | None, numbers: range
) -> Variables:
    """Return the groups for as many of the draws `numbers` as can be afforded, evenly spaced.

    The job has succeeded, and `checkpoint` is its lead's. Raise SpecError if there can be none.
    """
    assert isinstance(spec.method, McmcSpec)
    problem, posterior = _as_sampled(job, spec, source, checkpoint)
    chains = posterior.draws.shape[0]
    with one_thread(), np.errstate(all="ignore"):
        if (replicas := replicas_of(problem)) is None:
            raise SpecError("model", "This kind of model gives no replicated data.", "")
        if (each := affordable(replicas) // chains) == 0:
            raise SpecError("data", "They are too long to replicate for every chain.", "")
        numbers = numbers[:: math.ceil(len(numbers) / each)]
        outputs, densities = _drawn(replicas, posterior, numbers, spec)
    axes = {"chain": np.arange(chains), "draw": np.array(numbers)}
    return _variables(problem.data, outputs, densities, axes, spec.method.prior_only)


def _as_sampled(
    job: str, spec: JobSpec, source: Source, checkpoint: bytes | None
) -> tuple[Problem, Posterior]:
    """Pose the problem again as the job did, with the model and the findings that it stored.

    If it began from a fit that has since been deleted, its own result stands in for that.
    """
    fit = source.fit(job)
    if fit is None or fit.draws is None or (model := fit.result.model) is None:
        raise SpecError("id", "The job has just been deleted or extended.", "")
    if not isinstance(spec.model, FittedSpec):
        spec = spec.model_copy(update={"model": model})
    elif source.fit(spec.model.job) is None:
        spec = spec.model_copy(update={"model": FittedSpec(type="fitted", job=job)})
    problem = resolve(spec.model_copy(update={"validation": None}), source)
    if (metadata := read_metadata(checkpoint or b"")) is not None:
        problem = metadata.findings.applied(problem)
    layout, summaries = problem.parameters, fit.result.parameters or {}
    if summaries.keys() != set(layout.names):
        raise SpecError("id", "The draws are those of an earlier release's form of this model.", "")
    theta = np.nan_to_num(np.array([summaries[name].value for name in layout.names], float))
    problem = replace(problem, integration=fit.result.integration)
    return problem, Posterior(theta, layout, np.ones(layout.size, bool), fit.draws)


def _drawn(
    replicas: Replicas, posterior: Posterior, numbers: range, spec: JobSpec
) -> tuple[Array, Array | None]:
    """Return the outputs (chains, draws, rows, ny), and any log-likelihoods (chains, draws, rows).

    A draw's random numbers depend on its place alone, whichever others are asked for.
    """
    shape = posterior.draws.shape[0], len(numbers), *replicas.data.y.shape
    outputs, densities = np.empty(shape), np.empty(shape[:3])
    weighed = not getattr(spec.method, "prior_only", False)
    for chain in range(shape[0]):
        for i, theta in enumerate(np.concatenate(list(posterior.numbered(chain, numbers)))):
            rng = np.random.default_rng([spec.seed or 0, chain, numbers[i]])
            outputs[chain, i] = replicas.outputs(theta, rng)
            found = replicas.log_likelihoods(theta, rng) if weighed else None
            densities[chain, i], weighed = found, found is not None
    return outputs, densities if weighed else None


def _variables(
    data: Data, outputs: Array, densities: Array | None, axes: dict[str, Array], prior: bool
) -> Variables:
    """Only measured rows are given, without those that the likelihood takes as they are. An output
    that lacks some of them has a dimension of its own."""
    known, found = ~np.isnan(data.y), []
    if densities is not None:
        known[np.isnan(densities).any(axis=(0, 1))] = False
    rows = np.flatnonzero(known.any(axis=1))
    if densities is not None:
        name = data.outputs[0] if len(data.outputs) == 1 else "outputs"
        found.append(Variable("log_likelihood", name, densities[:, :, rows], axes | {"row": rows}))
    group = "prior_predictive" if prior else "posterior_predictive"
    for j, name in enumerate(data.outputs):
        own = np.flatnonzero(known[:, j])
        axis = {"row" if len(own) == len(rows) else f"row{j}": own}
        found.append(Variable("observed_data", name, data.y[own, j], axis))
        found.append(Variable(group, name, outputs[:, :, own, j], axes | axis))
    return found
