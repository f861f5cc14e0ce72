"""MCMC as a method: the lead prepares and judges, and each chain is a branch."""

import math
from collections.abc import Sequence

import numpy as np

from core.families.base import Family
from core.families.roles import WithPriors
from core.methods.base import Context, Method, Outcome, State, Step
from core.methods.mcmc import chain
from core.methods.mcmc.judgement import Judge, require_movement
from core.methods.mcmc.posterior import Shape
from core.methods.mcmc.preparation import Preparation
from core.methods.mcmc.report import report
from core.problem.problem import Problem
from core.problem.source import Draws
from core.schema.methods.mcmc import DEFAULT_ESS, McmcSpec
from core.schema.progress import Progress

# The stopping rule is first tested at this many draws in each chain, and then at multiples of it.
_CHECK = 250
# Before the end, a chain has this many iterations in which to show that it can move.
_PATIENCE = 2000


class Mcmc(Method):
    """A chain's state is the lead's with its own added. It runs to `until` draws, unless the job
    names their number. `setup` and `seconds` are the time used by the lead and by the chain."""

    def __init__(self, problem: Problem, family: Family) -> None:
        super().__init__(problem, family)
        assert isinstance(problem.method, McmcSpec) and isinstance(family, WithPriors)
        model = family.bayesian()
        self._spec = problem.method
        self._preparation = Preparation(problem, family, model, problem.method)
        self._names: Sequence[str] = ()

    @property
    def draw_names(self) -> Sequence[str]:
        return self._names

    def init(self, context: Context) -> State:
        return {"phase": "start"}

    def step(self, state: State, context: Context) -> Step:
        if context.branch is not None:
            return self._step_chain(chain.copied(state), context)
        state = self._preparation.advance(state, context)
        if state["phase"] != "ready":
            return Step(state, Progress(phase="start"))
        state |= {"until": _CHECK, "setup": context.seconds}
        return self._send(state, [state] * self._spec.chains, Progress(phase="warm-up", draws=0))

    def _send(self, state: State, chains: list[State], progress: Progress) -> Step:
        drawn = self._preparation.plan(state).space.drawn
        self._names = [self.family.parameters.names[entry] for entry in drawn]
        orders = {key: state[key] for key in ("until", "setup")}
        return Step(state, progress, branches=[old | orders for old in chains])

    def _time_used(self, state: State) -> float:
        """Return the share that a chain has used of its equal part of the time."""
        left = max(self._spec.seconds - state["setup"], 0.1 * self._spec.seconds)
        return float(state["seconds"] * self._spec.chains / left)

    def _step_chain(self, state: State, context: Context) -> Step:
        spec, sampler, draws = self._spec, self._preparation.sampler(state), None
        if "iteration" not in state:
            state |= chain.begin(sampler, Shape.of(state), state["warmup"], context.rng())
        state["seconds"], until = context.seconds, spec.draws or state["until"]
        used = self._time_used(state)
        if state["iteration"] < state["warmup"] and used > 0.6:
            state["warmup"] = state["iteration"]
            chain.end_window(state)
        late = used >= 1 and state["kept"] > 0
        if state["iteration"] < state["warmup"]:
            chain.warm(sampler, state)
        elif state["kept"] < until and not late:
            draws = chain.draw(sampler, state, until, spec.thin)
        done = late or state["kept"] >= until
        return Step(state, self._progress(state, until, used), done, draws)

    def _progress(self, state: State, until: int, used: float) -> Progress:
        spec, kept = self._spec, state["kept"]
        ess = None if state["basis"].any() else chain.running_ess(state)
        ess = ess and ess * spec.chains
        if spec.draws is None and ess:
            until = max(until, kept * (spec.target_ess or DEFAULT_ESS) / ess)
        progress = Progress(
            fraction=min(max(state["iteration"] / (state["warmup"] + until * spec.thin), used), 1),
            phase="warm-up" if state["iteration"] < state["warmup"] else "sampling",
            iteration=state["iteration"],
            draws=kept,
            acceptance=chain.acceptance(state["tally"]),
            ess=ess,
        )
        if progress.acceptance is None and "last_window" in state:
            progress.acceptance = chain.acceptance(state["last_window"])
        return progress

    def join(
        self, state: State, branches: list[State], draws: Draws | None, context: Context
    ) -> Step:
        assert draws is not None
        spec, kept = self._spec, draws.shape[1]
        setup = {"setup": context.seconds - sum(branch["seconds"] for branch in branches)}
        late = any(self._time_used(branch | setup) >= 1 for branch in branches)
        state = state | {
            **setup,
            "tallies": np.array([branch["tally"] for branch in branches]),
            "best": max(branches, key=lambda branch: branch["best_value"])["best"],
            "warmed": min(branch["warmup"] for branch in branches),
            "late": late and kept < (spec.draws or math.inf),
        }
        progress = Progress(phase="sampling", draws=kept)
        if not late and spec.draws is not None and kept < spec.draws:
            return self._send(state, branches, progress)
        most = spec.stored_draws(int(self.family.parameters.independent.sum())) // spec.chains
        if not late and spec.draws is None and kept < most:
            if kept * spec.thin >= _PATIENCE:
                require_movement(state["tallies"], kept * spec.thin)
            progress.ess, shortfall = self._shortfall(state, branches, draws)
            if shortfall > 1:
                growth = min(max(1.1 * shortfall, 1.3), 4.0)
                state["until"] = min(_CHECK * math.ceil(kept * growth / _CHECK), most)
                return self._send(state, branches, progress)
        require_movement(state["tallies"], kept * spec.thin)
        return Step(state, progress, done=True)

    def _shortfall(self, state: State, chains: list[State], draws: Draws) -> tuple[float, float]:
        """The chains' own rough ESS spares reading their draws while the target is far off."""
        judge = self._judge(state, draws)
        if not (state["basis"] | state["blind"]).any():
            ess = sum(chain.running_ess(own) or math.inf for own in chains)
            if ess < 0.6 * judge.wanted_ess:
                return ess, judge.wanted_ess / ess
        return judge.shortfall()

    def _judge(self, state: State, draws: Draws) -> Judge:
        space = self._preparation.plan(state).space
        return Judge(self._spec, self.family, space, draws, space.full(state["best"]))

    def result(self, state: State, draws: Draws | None) -> Outcome:
        assert draws is not None
        plan, sampler = self._preparation.plan(state), self._preparation.sampler(state)
        return report(self.problem, plan, sampler, self._judge(state, draws), state)
