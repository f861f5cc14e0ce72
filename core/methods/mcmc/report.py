"""The result of an MCMC job."""

from collections.abc import Iterator

import numpy as np

from core.arrays import Vector
from core.methods.base import Outcome, State
from core.methods.mcmc import sampler as s
from core.methods.mcmc.chain import acceptance
from core.methods.mcmc.judgement import LEAST_ITERATIONS, R_HAT, Judge, stuck, varies
from core.methods.mcmc.plan import Plan
from core.methods.mcmc.sampler import Sampler
from core.problem.problem import Problem
from core.reports import plots
from core.reports.report import describe, held_notes
from core.schema.results import Covariance, Message, Sampling, Summary
from core.uncertainty.summaries import Diagnostics, summarise
from core.wording import listed

_CURVES = 200
# More divergences than this share of the iterations mean that part of the posterior is missed.
_DIVERGENT = 0.01


def report(problem: Problem, plan: Plan, sampler: Sampler, judge: Judge, state: State) -> Outcome:
    spec, frame, parameters = plan.spec, plan.frame, problem.parameters
    theta, log_likelihood = _representative(plan, judge)
    result = describe(problem, judge.family, theta)
    posterior = judge.posterior(theta, _CURVES)
    plots.add_responses(result, judge.family, posterior)
    result.uncertainty, result.algorithm = "draws", sampler.description
    result.log_likelihood, result.priors = log_likelihood, plan.space.statements()
    watched = _drawn_summaries(judge)
    result.parameters = _all_summaries(judge, theta, watched)
    result.covariance = _covariance(judge, list(watched))
    if derived := _derived_summaries(judge, state["unsure"].splitlines()):
        result.derived = derived
    if judge.free_basis:
        watched = watched | {name: v for name, v in derived.items() if v.std}
    found = {name: _diagnostics(summary) for name, summary in watched.items()}
    ess, r_hat, shortfall = judge.worst(found)
    tallies, (chains, kept) = state["tallies"], judge.draws.shape
    total = tallies.sum(axis=0)
    result.iterations = state["warmed"] + kept * spec.thin
    result.sampling = Sampling(
        sampler=state["sampler"].partition("/")[0],
        chains=chains,
        warmup=state["warmed"],
        draws=kept,
        thin=spec.thin,
        particles=state["particles"] or None,
        acceptance=acceptance(tallies),
        independent_acceptance=total[s.JUMPED] / total[s.JUMPS] if total[s.JUMPS] else None,
        divergences=int(total[s.DIVERGENT]),
        evaluations=int(total[s.EVALUATIONS]),
        ess=ess if found else None,
        r_hat=r_hat if found else None,
    )
    sound = total[s.DIVERGENT] <= _DIVERGENT * total[s.TRIED]
    short = shortfall > 1 or kept < (spec.draws or 0)
    result.converged = bool(sound and not short)
    result.warnings += _about_identifiability(judge)
    result.warnings += _about_trajectories(total)
    if short:
        result.warnings.append(_not_converged(judge, found, state["late"]))
    held = parameters.free & ~frame.moving & ~frame.basis
    result.notes = held_notes(parameters, held, frame.moving & ~parameters.free)
    assumptions = plan.model.assumptions(frame)
    result.notes += [Message(code="prior", message=text) for text in assumptions]
    return Outcome(result, posterior)


def _representative(plan: Plan, judge: Judge) -> tuple[Vector, float | None]:
    """Return the mean if it is a model as good as most draws, else the best draw; and its
    log-likelihood, where that has a closed form."""
    model, mean = plan.model, plan.space.full(judge.moments[0])
    arbitrary = judge.free_basis or (judge.blind & ~plan.space.parameters.nuisance).any()
    if arbitrary or not model.admits(mean):
        theta = _about_mean_variances(plan, judge.best, mean)
        return theta, model.log_likelihood(theta)
    at_best, at_mean = map(model.log_likelihood, (judge.best, mean))
    if at_best is None or at_mean is None or at_mean > at_best - 2 * plan.space.size - 10:
        return mean, at_mean
    return judge.best, at_best


def _about_mean_variances(plan: Plan, best: Vector, mean: Vector) -> Vector:
    """Where part of a covariance is reported by its mean and the rest by the best draw, make the
    two one covariance: the rest keeps its regression on that part."""
    theta = best.copy()
    for block in plan.space.blocks:
        known = ~plan.frame.basis[block.diagonal()]
        if known.any() and not known.all():
            head = block[np.ix_(known, known)]
            gain = np.linalg.solve(best[head], best[block[known]])
            change = gain.T @ (mean[head] - best[head]) @ gain
            theta[block] = best[block] + (change + change.T) / 2
    return theta


def _drawn_summaries(judge: Judge) -> dict[str, Summary]:
    summaries = {}
    for name, column in judge.columns():
        still = np.flatnonzero(column.min(axis=1) == column.max(axis=1))
        if len(still) and column.shape[1] >= LEAST_ITERATIONS:
            raise stuck(f"Chain {still[0]} is stuck: {name!r} never changed in it")
        summaries[name] = summarise(column)
    return summaries


def _all_summaries(judge: Judge, theta: Vector, drawn: dict[str, Summary]) -> dict[str, Summary]:
    parameters, frame, summaries = judge.family.parameters, judge.space.frame, {}
    for entry, (name, value) in enumerate(zip(parameters.names, theta.tolist(), strict=True)):
        if (twin := parameters.names[parameters.mirror[entry]]) in drawn:
            summaries[name] = drawn[twin]
        elif frame.moving[entry] or frame.basis[entry]:
            summaries[name] = Summary(value=value, std=None, interval=None)
        else:
            summaries[name] = Summary(value=value, std=0.0, interval=(value, value), fixed=True)
    return summaries


def _covariance(judge: Judge, names: list[str]) -> Covariance:
    columns = {name: i for i, name in enumerate(judge.draws.names)}
    kept = [columns[name] for name in names]
    return Covariance(names=names, matrix=judge.moments[1][np.ix_(kept, kept)].tolist())


def _derived_summaries(judge: Judge, unsure: list[str]) -> dict[str, Summary]:
    """The `unsure` ones are not identifiable, unless the user's priors have settled all doubts."""
    doubtful = (judge.blind & ~judge.family.parameters.nuisance).any()
    summaries = {}
    for name, draws in judge.derived.items():
        middle = float(np.median(draws))
        if not np.isfinite(middle):
            summaries[name] = Summary(value=None, std=None, interval=None)
        elif not varies(draws):
            summaries[name] = Summary(value=middle, std=0.0, interval=(middle, middle))
        elif doubtful and name in unsure:
            summaries[name] = Summary(value=middle, std=None, interval=None)
        else:
            summaries[name] = summarise(draws)
    return summaries


def _diagnostics(summary: Summary) -> Diagnostics:
    return Diagnostics(*np.array([summary.ess_bulk, summary.ess_tail, summary.r_hat], float))


def _about_identifiability(judge: Judge) -> Iterator[Message]:
    parameters = judge.family.parameters
    blind = judge.blind & parameters.independent & ~parameters.nuisance
    if names := [parameters.names[i] for i in np.flatnonzero(blind)]:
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


def _not_converged(judge: Judge, found: dict[str, Diagnostics], late: bool) -> Message:
    ess, r_hat, _ = judge.worst(found)
    failing = [name for name, one in found.items() if judge.worst({name: one})[2] > 1]
    kept = judge.draws.shape[1]
    cause = "The time ran out" if late else "The chains ended"
    remedy = "Raise max_seconds" if late else "Extend the job"
    message = (
        f"{cause} after {kept} draws each, with a least ESS of {ess:.0f} ({judge.wanted_ess:.0f} "
        f"wanted) and a largest R-hat of {r_hat:.3f} (under {R_HAT} wanted)."
    )
    if failing:
        message += f" The summaries of {listed(failing)} are not yet reliable."
    if 1.1 < r_hat < np.inf and kept >= 1000:
        message += " The chains disagree: the posterior may have several modes."
    return Message(code="not_converged", message=f"{message} {remedy}, or give tighter priors.")
