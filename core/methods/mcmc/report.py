"""The result of an MCMC job."""

from collections.abc import Iterator

import numpy as np

from core.arrays import Vector
from core.families import family_for
from core.methods.base import Outcome
from core.methods.mcmc import modes
from core.methods.mcmc import sampler as s
from core.methods.mcmc.chain import acceptance
from core.methods.mcmc.convergence import LEAST_ITERATIONS, R_HAT, Convergence, stuck, varies
from core.methods.mcmc.factory import SamplerFactory, public_name
from core.methods.mcmc.prior_predictive import add_predictive
from core.methods.mcmc.states import Supervising
from core.numerics.optimiser.objective import Termination
from core.problem.problem import Problem
from core.reports import plots
from core.reports.derived import restates_a_pole
from core.reports.overlay import add_spectrum
from core.reports.report import describe, held_notes
from core.reports.scores import tracks
from core.schema.results import Covariance, Message, Result, Sampling, Summary
from core.schema.theta import with_block
from core.uncertainty.summaries import Diagnostics, summarise
from core.wording import listed

_CURVES = 200
# With more values of random effects, the covariance in a result leaves them out.
_MOST_EFFECTS = 500
# More divergences than this share of the iterations mean that part of the posterior is missed.
_DIVERGENT = 0.01
_PRIOR_ONLY = Message(
    code="prior_only",
    message="These are draws of the priors, and no fit. For the posterior, leave out prior_only.",
)


def report(
    problem: Problem,
    factory: SamplerFactory,
    algorithm: str,
    convergence: Convergence,
    state: Supervising,
) -> Outcome:
    theta, log_likelihood = _representative(factory, convergence)
    family = family_for(problem.original) if problem.delayed else convergence.family
    derived = _derived_summaries(convergence, state.setup.undetermined)
    run = tracks(family, theta, problem.original.data, own=True)
    result = describe(problem.original, family, theta, derived, run)
    posterior = convergence.posterior(theta, _CURVES)
    plots.add_responses(result, family, posterior)
    add_spectrum(result, family, theta, problem.original.data, run)
    result.log_likelihood = log_likelihood and log_likelihood * problem.likelihood_scale
    if (evidence := convergence.evidence) is not None and evidence.mcse < np.inf:
        result.log_evidence = evidence.value * problem.likelihood_scale
        result.log_evidence_mcse = evidence.mcse * problem.likelihood_scale
    result.algorithm = algorithm
    _describe_draws(result, factory, convergence, state, theta)
    return Outcome(result, posterior)


def prior_report(
    problem: Problem,
    factory: SamplerFactory,
    algorithm: str,
    convergence: Convergence,
    state: Supervising,
) -> Outcome:
    """The priors are not held against the data, but shown beside them."""
    theta = _representative(factory, convergence)[0]
    result = Result(algorithm=f"{algorithm}, on the priors alone", warnings=[_PRIOR_ONLY], notes=[])
    if derived := _derived_summaries(convergence, ()):
        result.derived = derived
    _describe_draws(result, factory, convergence, state, theta)
    posterior = convergence.posterior(theta, _CURVES)
    add_predictive(result, problem.original, posterior)
    if factory.space.defaults.any():
        names = [problem.parameters.names[i] for i in np.flatnonzero(factory.space.defaults)]
        message = f"The priors of {listed(names)} are the defaults, which are scaled to the data."
        result.notes.append(Message(code="prior", message=message))
    return Outcome(result, posterior)


def _describe_draws(
    result: Result,
    factory: SamplerFactory,
    convergence: Convergence,
    state: Supervising,
    theta: Vector,
) -> None:
    """Add the summaries, and how the sampler fared."""
    spec, sampled, parameters = factory.spec, factory.sampled, convergence.family.parameters
    result.uncertainty, result.priors = "draws", factory.space.statements()
    watched, derived = _drawn_summaries(convergence, state.cut_short), result.derived or {}
    result.parameters = _all_summaries(convergence, theta, watched)
    result.modes = modes.listing(convergence, watched)
    result.covariance = _covariance(convergence, list(watched))
    if convergence.free_basis:
        watched = watched | {n: v for n, v in derived.items() if v.std and not restates_a_pole(n)}
    found = {name: _diagnostics(summary) for name, summary in watched.items()}
    found |= convergence.shares.diagnostics()
    ess, r_hat, shortfall = convergence.worst(found)
    total, (chains, kept) = (
        np.sum([one.tally for one in state.kept], axis=0),
        convergence.draws.shape,
    )
    warmup = min(one.warmup for one in state.kept)
    result.iterations = warmup + kept * spec.thin
    result.sampling = Sampling(
        sampler=public_name(state.setup.sampler),
        chains=chains,
        warmup=warmup,
        draws=kept,
        thin=spec.thin,
        particles=state.setup.particles or None,
        acceptance=acceptance(total),
        independent_acceptance=total[s.JUMPED] / total[s.JUMPS] if total[s.JUMPS] else None,
        divergences=int(total[s.DIVERGENT]),
        evaluations=int(total[s.EVALUATIONS]),
        ess=ess if found else None,
        r_hat=r_hat if found else None,
    )
    sound = total[s.DIVERGENT] <= _DIVERGENT * total[s.TRIED]
    unweighed = modes.unweighed(convergence, state.setup)
    sound = sound and unweighed is None
    short = max(shortfall, convergence.evidence_shortfall) > 1 or kept < (spec.draws or 0)
    result.converged = bool(sound and not short)
    result.termination = _termination(short, bool(sound), state.cut_short)
    result.warnings += [unweighed] if unweighed else modes.cautions(result.modes, state.setup)
    result.warnings += _about_identifiability(convergence)
    result.warnings += _about_trajectories(total)
    if short:
        result.warnings.append(_not_converged(convergence, found, state.cut_short))
    held = parameters.free & ~sampled.moving & ~sampled.basis
    result.notes += held_notes(parameters, held, sampled.moving & ~parameters.free)
    assumptions = factory.model.assumptions(sampled)
    result.notes += [Message(code="prior", message=text) for text in assumptions]
    result.notes += _about_upgrade(state.inherited, kept)


def _termination(short: bool, sound: bool, cut_short: bool) -> Termination:
    """Chains that diverge, or miss a mode, have stalled: more draws would not mend them."""
    if cut_short and (short or not sound):
        return "max_seconds"
    return "stalled" if not sound else "max_iterations" if short else "converged"


def _representative(
    factory: SamplerFactory, convergence: Convergence
) -> tuple[Vector, float | None]:
    """Return the mean if it is a model as good as most draws, else the best draw; and its
    log-likelihood, where that has a closed form. Of several modes, the mean is the heaviest's."""
    model, draws, groups = factory.model, convergence.draws, convergence.shares.groups
    mean = convergence.moments[0]
    if len(groups) > 1:
        mean = np.array([draws.column(name)[groups[0]].mean() for name in draws.names])
    mean = factory.space.full(mean)
    arbitrary = (
        convergence.free_basis
        or (convergence.unidentified & ~factory.space.parameters.nuisance).any()
    )
    if arbitrary or not model.admits(mean):
        theta = _about_mean_variances(factory, convergence.best, mean)
        return theta, model.log_likelihood(theta)
    at_best, at_mean = map(model.log_likelihood, (convergence.best, mean))
    if at_best is None or at_mean is None or at_mean > at_best - 2 * factory.space.size - 10:
        return mean, at_mean
    return convergence.best, at_best


def _about_mean_variances(factory: SamplerFactory, best: Vector, mean: Vector) -> Vector:
    """Where part of a covariance is reported by its mean and the rest by the best draw, make the
    two one covariance: the rest keeps its regression on that part."""
    theta = best.copy()
    for block in factory.space.blocks:
        known = ~factory.sampled.basis[block.diagonal()]
        if known.any() and not known.all():
            theta[block] = with_block(best[block], known, mean[block[np.ix_(known, known)]])
    return theta


def _drawn_summaries(convergence: Convergence, cut_short: bool) -> dict[str, Summary]:
    summaries = {}
    for name, column in convergence.columns():
        still = np.flatnonzero(column.min(axis=1) == column.max(axis=1))
        if len(still) and column.shape[1] >= LEAST_ITERATIONS and not cut_short:
            raise stuck(f"Chain {still[0]} is stuck: {name!r} never changed in it")
        alone = Summary(value=float(column[0, 0]), std=None, interval=None)
        summaries[name] = summarise(column) if np.ptp(column) else alone
    return summaries


def _all_summaries(
    convergence: Convergence, theta: Vector, drawn: dict[str, Summary]
) -> dict[str, Summary]:
    parameters, sampled, summaries = convergence.family.parameters, convergence.space.sampled, {}
    for entry, (name, value) in enumerate(zip(parameters.names, theta.tolist(), strict=True)):
        if (twin := parameters.names[parameters.mirror[entry]]) in drawn:
            summaries[name] = drawn[twin]
        elif sampled.moving[entry] or sampled.basis[entry]:
            summaries[name] = Summary(value=value, std=None, interval=None)
        else:
            summaries[name] = Summary(value=value, std=0.0, interval=(value, value), fixed=True)
    return summaries


def _covariance(convergence: Convergence, names: list[str]) -> Covariance:
    columns = {name: i for i, name in enumerate(convergence.draws.names)}
    if (p := convergence.space.parameters).effects.sum() > _MOST_EFFECTS:
        names = [name for name in names if not p.effects[p.index[name]]]
    kept = [columns[name] for name in names]
    return Covariance(names=names, matrix=convergence.moments[1][np.ix_(kept, kept)].tolist())


def _derived_summaries(
    convergence: Convergence, undetermined: tuple[str, ...]
) -> dict[str, Summary]:
    """The `undetermined` ones have no spread, unless the user's priors have settled all doubts."""
    doubtful = (convergence.unidentified & ~convergence.family.parameters.nuisance).any()
    summaries = {}
    for name, draws in convergence.derived.items():
        middle = float(np.median(draws))
        if not np.isfinite(middle):
            summaries[name] = Summary(value=None, std=None, interval=None)
        elif not varies(draws):
            # Draws that are all the same say nothing of any spread.
            exact = convergence.moments[1].any()
            std, interval = (0.0, (middle, middle)) if exact else (None, None)
            summaries[name] = Summary(value=middle, std=std, interval=interval)
        elif doubtful and name in undetermined:
            summaries[name] = Summary(value=middle, std=None, interval=None)
        else:
            summaries[name] = summarise(draws)
    return summaries


def _diagnostics(summary: Summary) -> Diagnostics:
    return Diagnostics(*np.array([summary.ess_bulk, summary.ess_tail, summary.r_hat], float))


def _about_identifiability(convergence: Convergence) -> Iterator[Message]:
    parameters = convergence.family.parameters
    unidentified = convergence.unidentified & parameters.independent & ~parameters.nuisance
    if names := [parameters.names[i] for i in np.flatnonzero(unidentified)]:
        yield Message(
            code="not_identifiable",
            message=f"The data do not determine {listed(names)}: their draws follow the default "
            "priors, and are not summarised. Fix some of them, give them priors, lower the order, "
            "or use richer inputs.",
        )


def _about_trajectories(total: Vector) -> Iterator[Message]:
    if total[s.DIVERGENT]:
        yield Message(
            code="divergences",
            message=f"{total[s.DIVERGENT]:.0f} of {total[s.TRIED]:.0f} trajectories diverged, so a "
            "narrow part of the posterior may be under-sampled. Raise target_acceptance towards "
            "0.99, give tighter priors, or lower the order.",
        )
    if total[s.DEEP] > 0.1 * total[s.TRIED]:
        yield Message(
            code="long_trajectories",
            message=f"{total[s.DEEP]:.0f} of {total[s.TRIED]:.0f} trajectories were cut at the "
            "greatest length, which slows the chains but does not bias them. Use a longer warmup "
            "or tighter priors.",
        )


def _about_upgrade(inherited: tuple[int, ...], length: int) -> Iterator[Message]:
    if any(inherited):
        counts = ", ".join(str(min(count, length)) for count in inherited)
        yield Message(
            code="upgraded",
            message="The service was upgraded during this job. The chains kept their first "
            f"{counts} draws, and warmed up again from the last before drawing any more of the "
            "same posterior. A new job with the same seed would give other draws.",
        )


def _not_converged(convergence: Convergence, found: dict[str, Diagnostics], late: bool) -> Message:
    ess, r_hat, _ = convergence.worst(found)
    failing = [name for name, one in found.items() if convergence.worst({name: one})[2] > 1]
    kept = convergence.draws.shape[1]
    cause = "The time ran out" if late else "The chains ended"
    remedy = "Raise max_seconds" if late else "Extend the job"
    message = (
        f"{cause} after {kept} draws each, with a least ESS of {ess:.0f} "
        f"({convergence.wanted_ess:.0f} wanted) and a largest R-hat of {r_hat:.3f} "
        f"(under {R_HAT} wanted)."
    )
    if convergence.evidence is not None and convergence.evidence_shortfall > 1:
        _, mcse, passes = convergence.evidence
        message += f" The evidence rests on only {passes} passes, with an error of {mcse:.2g}."
    if failing:
        message += f" The summaries of {listed(failing)} are not yet reliable."
    if 1.1 < r_hat < np.inf and kept >= 1000:
        message += " The chains disagree: the posterior may have several modes."
    return Message(code="not_converged", message=f"{message} {remedy}, or give tighter priors.")
