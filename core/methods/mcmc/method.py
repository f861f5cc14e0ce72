"""MCMC as a method: the lead prepares and tests for convergence, and each chain is a branch."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from core.arrays import Matrix
from core.families.base import Family
from core.families.roles import WithPriors
from core.forms.bayesian import SampledParameters
from core.methods.base import Context, Outcome, Step
from core.methods.drawing import Drawing, cannot_continue
from core.methods.mcmc import chain
from core.methods.mcmc.chain import Chain
from core.methods.mcmc.convergence import Convergence, require_movement
from core.methods.mcmc.evidence import pooled
from core.methods.mcmc.factory import public_name
from core.methods.mcmc.folding import Folded
from core.methods.mcmc.preparation import Candidate, Estimating, Preparation, Setup, Trial
from core.methods.mcmc.prior import PriorAlone
from core.methods.mcmc.provenance import ChainRecord, PosteriorRecord
from core.methods.mcmc.report import prior_report, report
from core.methods.mcmc.shares import Shares
from core.methods.mcmc.states import Branch, McmcState, Starting, Supervising
from core.numerics.random import key_from
from core.problem.problem import Problem
from core.problem.source import STATISTIC, Draws
from core.schema.methods.mcmc import DEFAULT_ESS, McmcSpec
from core.schema.progress import Progress

# The stopping rule is first tested at this many draws in each chain, and then at multiples of it.
_CHECK = 250
# Chains are sent a tenth further than they seem to need, and their length grows by a factor within
# these limits: less would test too often, and more would trust an ESS from too few draws.
_MARGIN, _LEAST_GROWTH, _MOST_GROWTH = 1.1, 1.3, 4.0
# While the chains' own rough ESS is under this share of the target, their draws are not read.
_FAR_OFF = 0.6
# Before the end, a chain has this many iterations in which to show that it can move.
_PATIENCE = 2000
# The chains have at least this share of `max_seconds`, and warm up in at most this share of theirs.
_CHAINS_SHARE, _WARMUP_SHARE = 0.1, 0.6
# The standard deviations from its centre at which a posterior's tails are tried: to refine an
# integration, and to coarsen one.
_TAILS, _FAR_TAILS = 3.0, 6.0


class Mcmc(Drawing[McmcState]):
    def __init__(self, problem: Problem, family: Family) -> None:
        super().__init__(problem, family)
        assert isinstance(problem.method, McmcSpec) and isinstance(family, WithPriors)
        self._spec = problem.method
        model = PriorAlone(family.bayesian()) if self._spec.prior_only else family.bayesian()
        self._preparation = Preparation(problem, family, model, problem.method)
        self._names: Sequence[str] = ()

    @property
    def draw_names(self) -> Sequence[str]:
        return self._names

    def init(self, context: Context) -> Starting:
        return Starting(Estimating())

    def provenance(self, state: McmcState) -> str | None:
        if isinstance(state, Branch):
            return ChainRecord.of(state.kept).model_dump_json() if state.kept else None
        holder = state.preparing if isinstance(state, Starting) else state
        if not isinstance(holder, Candidate | Supervising):
            return None
        setup = holder.setup
        sampler = public_name(setup.sampler)
        return PosteriorRecord.of(setup.sampled, setup.undetermined, sampler).model_dump_json()

    def recover(
        self, lead: str, branches: Sequence[str | None], draws: Draws, context: Context
    ) -> Starting:
        record = PosteriorRecord.model_validate_json(lead)
        sampled, parameters = record.sampled(), self.family.parameters
        if len(sampled.theta) != parameters.size or self._drawn(sampled) != list(draws.names):
            raise cannot_continue()
        earlier = (ChainRecord.model_validate_json(one).kept() if one else None for one in branches)
        preparing = self._preparation.again(sampled, record.undetermined, record.sampler, context)
        return Starting(preparing, tuple(earlier))

    def _drawn(self, sampled: SampledParameters) -> list[str]:
        return [
            self.family.parameters.names[i] for i in self._preparation.factory(sampled).space.drawn
        ]

    def step(self, state: McmcState, context: Context) -> Step[McmcState]:
        if isinstance(state, Branch):
            return self._step_chain(replace(state, seconds=context.seconds), context)
        assert isinstance(state, Starting)
        setup = self._preparation.advance(state.preparing, context)
        if not isinstance(setup, Setup):
            return Step(replace(state, preparing=setup), Progress(phase="start"))
        earlier = state.earlier or (None,) * self._spec.chains
        branches = [Branch(setup, 0, 0.0, kept=kept) for kept in earlier]
        counts = tuple(branch.draws for branch in branches)
        until = min(_CHECK * math.ceil(max(*counts, 1) / _CHECK), max(self._most_draws, _CHECK))
        progress = Progress(phase="warm-up", draws=min(counts))
        return self._send(Supervising(setup, until, counts), branches, context.seconds, progress)

    def arrival(self, state: McmcState) -> Matrix | None:
        if not isinstance(state, Supervising) or state.kept or any(state.inherited):
            return None
        return self._tails(state.setup, _TAILS)

    def extent(self, state: McmcState) -> Matrix | None:
        if not isinstance(state, Starting) or state.earlier:
            return None
        candidate = state.preparing
        if not (isinstance(candidate, Candidate) and candidate.phase == Trial()):
            return None
        return self._tails(candidate.setup, _FAR_TAILS)

    def _tails(self, setup: Setup, deviations: float) -> Matrix:
        target, shape = self._preparation.sampler(setup).target, setup.preconditioner
        root = shape.root[: target.space.size]
        moves = deviations * (root / np.linalg.norm(root, axis=1, keepdims=True)) @ root.T
        points = np.tile(shape.centre, (1 + 2 * len(root), 1))
        points[1:, : len(root)] += np.vstack([moves, -moves])
        return np.array([*map(target.theta, points), *(one.theta for one in setup.modes)])

    @property
    def _most_draws(self) -> int:
        columns = int(self.family.parameters.independent.sum())
        return self._spec.stored_draws(columns) // self._spec.chains

    def _send(
        self, state: Supervising, branches: list[Branch], seconds: float, progress: Progress
    ) -> Step[McmcState]:
        statistics = "lp", *self._preparation.sampler(state.setup).statistics
        self._names = [*self._drawn(state.setup.sampled), *(STATISTIC + one for one in statistics)]
        sent = [replace(branch, until=state.until, lead_seconds=seconds) for branch in branches]
        return Step(state, progress, branches=sent)

    def _time_used(self, seconds: float, lead_seconds: float) -> float:
        """Return the share that a chain has used of its equal part of the time."""
        left = max(self._spec.seconds - lead_seconds, _CHAINS_SHARE * self._spec.seconds)
        return seconds * self._spec.chains / left

    def _step_chain(self, state: Branch, context: Context) -> Step[McmcState]:
        spec, kept, draws = self._spec, state.kept, None
        until, used = spec.draws or state.until, self._time_used(state.seconds, state.lead_seconds)
        if kept is None or (kept.count < until and used < 1):
            sampler = self._preparation.sampler(state.setup)
            own = state.chain or self._begin(state, context)
            if own.warming and used > _WARMUP_SHARE:
                own = chain.end_warmup(own)
            if own.warming:
                own = chain.warm(sampler, own)
            else:
                # A chain whose time has run out before its first draw keeps its next point.
                more, thin = (until - state.draws, spec.thin) if used < 1 else (1, 1)
                own = own if used < 1 else replace(own, sampler=sampler.cut_short(own.sampler))
                own, kept, draws = chain.draw(sampler, own, kept, more, thin)
            state = replace(state, chain=own, kept=kept)
        done = state.draws >= (until if used < 1 else 1)
        return Step(state, self._progress(state, until, used), done, draws)

    def _begin(self, state: Branch, context: Context) -> Chain:
        setup, rng, last = state.setup, context.rng(), None
        if state.kept is not None:
            # The random numbers that gave the stored draws would give the same draws again.
            rng, last = np.random.default_rng([key_from(rng), state.draws]), state.kept.last
        return chain.begin(
            self._preparation.sampler(setup), setup.preconditioner, setup.warmup, rng, last
        )

    def _progress(self, state: Branch, until: float, used: float) -> Progress:
        spec, own, kept = self._spec, state.chain, state.draws
        if own is None:
            return Progress(fraction=1.0, phase="sampling", draws=kept)
        ess = None if state.setup.sampled.basis.any() else state.ess
        ess = ess and ess * spec.chains
        if spec.draws is None and ess:
            until = max(until, kept * (spec.target_ess or DEFAULT_ESS) / ess)
        iteration = min(own.iteration, own.warmup) + kept * spec.thin + own.skipped
        acceptance = chain.acceptance(own.sampler.tally)
        if acceptance is None and own.last_tally is not None:
            acceptance = chain.acceptance(own.last_tally)
        return Progress(
            fraction=min(max(iteration / (own.warmup + until * spec.thin), used), 1),
            phase="warm-up" if own.warming else "sampling",
            iteration=iteration,
            draws=kept,
            acceptance=acceptance,
            ess=ess,
        )

    def join(
        self, state: McmcState, branches: list[McmcState], draws: Draws | None, context: Context
    ) -> Step[McmcState]:
        assert isinstance(state, Supervising) and draws is not None
        chains = [branch for branch in branches if isinstance(branch, Branch)]
        spec, length = self._spec, draws.shape[1]
        seconds = context.seconds - sum(one.seconds for one in chains)
        late = any(self._time_used(one.seconds, seconds) >= 1 for one in chains)
        unfinished = length < (spec.draws or self._most_draws)
        cut_short = (late and unfinished) or any(one.hurried for one in chains)
        state = replace(
            state, kept=tuple(one.kept for one in chains if one.kept), cut_short=cut_short
        )
        progress = Progress(phase="sampling", draws=length)
        if unfinished and not late:
            if spec.draws is not None:
                return self._send(state, chains, seconds, progress)
            if length * spec.thin >= _PATIENCE and not cut_short:
                require_movement(state.kept)
            progress.ess, shortfall = self._shortfall(state, chains, draws)
            # No number of draws makes up for modes that were left out.
            if shortfall > 1 and state.setup.doubt != "too_many":
                growth = min(max(_MARGIN * shortfall, _LEAST_GROWTH), _MOST_GROWTH)
                until = min(_CHECK * math.ceil(length * growth / _CHECK), self._most_draws)
                return self._send(replace(state, until=until), chains, seconds, progress)
        # A chain that had no time to tune itself may well stand still, and is told as cut short.
        if not cut_short:
            require_movement(state.kept)
        return Step(state, progress, done=True)

    def _shortfall(
        self, state: Supervising, chains: list[Branch], draws: Draws
    ) -> tuple[float, float]:
        convergence, sampled = self._convergence(state, draws), state.setup.sampled
        if not (sampled.basis | sampled.unidentified).any():
            ess = sum(one.ess or math.inf for one in chains)
            if ess < _FAR_OFF * convergence.wanted_ess:
                return ess, convergence.wanted_ess / ess
        return convergence.shortfall()

    def _convergence(self, state: Supervising, draws: Draws) -> Convergence:
        setup = state.setup
        space = self._preparation.factory(setup.sampled, setup.modes).space
        folded = bool(setup.modes) and isinstance(self._preparation.sampler(setup).target, Folded)
        shares = Shares(setup.modes, folded, space, draws)
        best = max(state.kept, key=lambda kept: kept.best_value).best
        return Convergence(
            self._spec,
            self.family,
            space,
            draws,
            space.full(best),
            shares,
            pooled([kept.tally for kept in state.kept]),
        )

    def result(self, state: McmcState, draws: Draws | None) -> Outcome:
        assert isinstance(state, Supervising) and draws is not None
        factory = self._preparation.factory(state.setup.sampled, state.setup.modes)
        algorithm = self._preparation.sampler(state.setup).description
        write = prior_report if self._spec.prior_only else report
        return write(self.problem, factory, algorithm, self._convergence(state, draws), state)
