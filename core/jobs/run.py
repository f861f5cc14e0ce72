"""All that a worker sees: a run that advances in slices and resumes from a checkpoint.

A job begins as one lead run. It may end alone, or hand out branches (chains, starts) that run in
parallel. When all have finished, the lead resumes with their last checkpoints, and either ends or
hands them out again.

A checkpoint is stale if a release has changed its state, or now chooses another algorithm.
A stale branch ends at once, and leaves the matter to its lead. A lead that is stale, or has a stale
branch, starts again from the spec and the seed, or from the provenance of any stored draws.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any, Literal

import numpy as np

from core.arrays import Matrix
from core.jobs.checkpoint import Checkpoint, Metadata, read_metadata
from core.jobs.codec import StaleError
from core.jobs.timing import stopwatch
from core.methods.base import Analysis, Context, Step
from core.methods.choice import next_method
from core.methods.drawing import Drawing, cannot_continue
from core.methods.refinement import coarsen, integration_of, refine
from core.methods.stages import Stage
from core.numerics.threads import one_thread
from core.problem.resolve import resolve
from core.problem.source import Draws, Source
from core.reports.checks import check, judge
from core.reports.criteria import with_final_criteria
from core.schema.job import JobSpec
from core.schema.models.fitted import FittedSpec
from core.schema.progress import Progress
from core.schema.results import Result, Timing

# A slice ends once it holds this many bytes of draws, whatever the clock says.
SLICE_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Slice:
    """What a worker must commit, in one transaction, after `Run.advance`.

    `paused`: advance this run again. `waiting`: replace the job's branches with `branches`, whose
    stored draws stay, and resume this run when they have all finished. `finished`: a branch has
    reached its end, or the lead has its `result`. `draws` follow this branch's earlier ones.
    A lead that has `restarted` has all of `max_seconds` again, and so have its branches.
    """

    status: Literal["paused", "waiting", "finished"]
    checkpoint: bytes | None
    progress: Progress
    draws: Matrix | None = None
    draw_names: Sequence[str] = ()
    branches: Sequence[bytes] = ()
    result: Result | None = None
    estimate: bytes | None = None
    restarted: bool = False


@functools.cache
def _versions() -> dict[str, str]:
    return {name: version(name) for name in ("sysid", "numpy", "scipy", "numba")}


class Run:
    """The lead run of a job, or one of its branches. Raises `core.errors.JobError`.

    The lead needs `branches` and `draws` when it resumes after `waiting`. To extend a finished
    job, resume its lead from its last checkpoint with the longer `spec`.
    """

    def __init__(
        self,
        spec: JobSpec,
        source: Source,
        checkpoint: bytes | None = None,
        *,
        branch: int | None = None,
        branches: Sequence[bytes] = (),
        draws: Draws | None = None,
    ) -> None:
        if spec.seed is None:
            raise ValueError("a run needs a job whose seed has been recorded")
        self._seed, self._branch, self._draws = spec.seed, branch, draws
        self._saved, self._stale = checkpoint, False
        self._source = spec.model.job if isinstance(spec.model, FittedSpec) else None
        self._provenances = [
            one.provenance if one else None for one in map(read_metadata, branches)
        ]
        with one_thread():
            self._problem = resolve(spec, source)
            try:
                self._resume(checkpoint, branches)
            except StaleError:
                self._stale = True
                if branch is None:
                    self._begin(Checkpoint(self._salvaged([checkpoint or b"", *branches])), [])

    def _resume(self, checkpoint: bytes | None, branches: Sequence[bytes]) -> None:
        own = Checkpoint.from_bytes(checkpoint) if checkpoint else Checkpoint(Metadata())
        # Any further branches date from before a restart.
        handed_out = branches[: own.metadata.branches]
        self._begin(own, [Checkpoint.from_bytes(saved) for saved in handed_out])
        if own.metadata.algorithm not in (None, self._algorithm):
            raise StaleError

    def _salvaged(self, checkpoints: Sequence[bytes]) -> Metadata:
        """Return the metadata to start again with: none, unless there are draws to keep."""
        found = [read_metadata(saved) for saved in checkpoints]
        if self._draws is not None and self._draws.names and None in found:
            raise cannot_continue()
        if not any(self._provenances):
            return Metadata()
        if found[0] is None or found[0].provenance is None:
            raise cannot_continue()
        findings = found[0].findings
        findings.chosen = findings.chosen or found[0].model
        return Metadata(findings=findings, provenance=found[0].provenance)

    def _begin(self, own: Checkpoint, branches: list[Checkpoint]) -> None:
        self._metadata, self._state, self._branches = own.metadata, own.state, branches
        with self._timed("compute"):
            self._method = next_method(own.metadata.findings.applied(self._problem))

    @property
    def _algorithm(self) -> str:
        """The method's name, and those of any estimators that it runs."""
        methods = [self._method]
        while (inner := getattr(methods[-1], "estimator", None)) is not None:
            methods.append(inner)
        return " ".join(type(one).__name__ for one in methods)

    def advance(self, pause: Callable[[], bool]) -> Slice:
        """Take at least one step, and go on until `pause()` or until there is nothing to do."""
        if self._stale and self._branch is not None:
            return Slice("finished", self._saved, Progress())
        restarted, self._stale = self._stale, False
        with one_thread():
            return replace(self._advance(pause), restarted=restarted)

    def _advance(self, pause: Callable[[], bool]) -> Slice:
        draws: list[Matrix] = []
        size = 0
        while True:
            step = self._step()
            if step.draws is not None and len(step.draws):
                draws.append(step.draws)
                size += step.draws.nbytes
            if step.done and isinstance(self._method, Stage) and self._branch is None:
                self._method.conclude(self._state, self._metadata.findings)
                self._metadata.algorithm = None
                self._begin(Checkpoint(self._metadata), [])
                step = replace(step, done=False)
            elif (step.done or step.branches) and self._integrates and self._refined():
                step = replace(step, done=False, branches=())
            elif not (step.done or step.branches) and self._integrates and self._coarsened():
                self._begin(Checkpoint(self._metadata, self._state), [])
            if step.done or step.branches or size >= SLICE_BYTES or pause():
                return self._slice(step, np.concatenate(draws) if draws else None)

    @property
    def _integrates(self) -> bool:
        """A stage has no estimate to judge an integration at, and a search has no family."""
        leads = self._branch is None and not isinstance(self._method, Stage)
        return leads and integration_of(self._method) is not None

    def _coarsened(self) -> bool:
        with self._timed("compute"):
            return coarsen(self._method, self._state, self._metadata.findings)

    def _refined(self) -> bool:
        """Begin the method again if its integration has proved too coarse, and say whether."""
        metadata = self._metadata
        with self._timed("compute"):
            if not refine(self._method, self._state, metadata.findings):
                return False
        metadata.seconds.compute += sum(one.metadata.seconds.compute for one in self._branches)
        kept = Metadata(findings=metadata.findings, steps=metadata.steps, seconds=metadata.seconds)
        self._begin(Checkpoint(kept), [])
        return True

    def _context(self) -> Context:
        own = self._metadata.seconds
        joined = sum(branch.metadata.seconds.compute for branch in self._branches)
        self._metadata.steps += 1
        seconds = own.compute + own.summary + joined
        return Context(self._seed, self._branch, self._metadata.steps, seconds)

    def _first_state(self) -> Any:
        method, provenance = self._method, self._metadata.provenance
        if not (isinstance(method, Drawing) and provenance and self._draws):
            return method.init(self._context())
        return method.recover(provenance, self._provenances, self._draws, self._context())

    def _step(self) -> Step[Any]:
        metadata, method = self._metadata, self._method
        if metadata.waiting:
            with self._timed("summary"):
                states = [branch.state for branch in self._branches]
                step = method.join(self._state, states, self._draws, self._context())
            # A job that ends in `join` returns there if it is extended.
            metadata.waiting = step.done
            if isinstance(method, Stage):
                self._dismiss_branches()
        else:
            with self._timed("compute"):
                if metadata.algorithm is None:
                    self._state, metadata.algorithm = self._first_state(), self._algorithm
                step = method.step(self._state, self._context())
        self._state = step.state
        return step

    def _dismiss_branches(self) -> None:
        """Take over the time of a stage's branches, which are never sent on."""
        own = self._metadata.seconds
        for theirs in (branch.metadata.seconds for branch in self._branches):
            own.compile += theirs.compile
            own.compute += theirs.compute + theirs.summary
        self._metadata.branches, self._branches = 0, []

    def _checkpoint(self, metadata: Metadata, state: Any) -> bytes:
        if isinstance(self._method, Drawing) and state is not None:
            metadata = metadata.model_copy(update={"provenance": self._method.provenance(state)})
            # A `fitted` model is settled by its stored result.
            if metadata.waiting and self._problem.fit is None:
                metadata.model = self._problem.model
        return Checkpoint(metadata, state).to_bytes()

    def _slice(self, step: Step[Any], draws: Matrix | None) -> Slice:
        metadata, progress = self._metadata, step.progress
        if progress.eta_seconds is None and 0 < progress.fraction <= 1:
            progress.eta_seconds = metadata.seconds.compute * (1 / progress.fraction - 1)
        if step.branches:
            return self._hand_out(step.branches, progress)
        if step.done and self._branch is None:
            return self._finish()
        status: Literal["finished", "paused"] = "finished" if step.done else "paused"
        return Slice(status, self._checkpoint(metadata, self._state), progress, draws)

    def _hand_out(self, states: Sequence[Any], progress: Progress) -> Slice:
        metadata = self._metadata
        metadata.waiting, metadata.branches = True, len(states)
        findings = metadata.findings.model_copy(update={"search": None})
        theirs = [branch.metadata for branch in self._branches]
        theirs += [Metadata(findings=findings, algorithm=self._algorithm)] * (
            len(states) - len(theirs)
        )
        branches, names = list(map(self._checkpoint, theirs, states)), self._method.draw_names
        return Slice(
            "waiting", self._checkpoint(metadata, self._state), progress, None, names, branches
        )

    def _finish(self) -> Slice:
        metadata, problem = self._metadata, self._method.problem.original
        with self._timed("compute" if isinstance(self._method, Analysis) else "summary"):
            outcome = self._method.result(self._state, self._draws)
        result = outcome.result
        if problem.method.has_model:
            with self._timed("summary"):
                check(outcome.family or self._method.family, result, outcome.uncertainty)
            result.model = (outcome.family.problem if outcome.family else problem).model
        else:
            judge(result, result.warnings)
        result.channels = problem.channels
        if (integration := integration_of(self._method)) is not None:
            result.integration = integration
        if problem.data.uneven and (result.outputs or result.states):
            result.times = problem.data.times.tolist()
        if self._source is not None and problem.rests_on_fit:
            result.source = self._source
        if problem.start is not None:
            result.notes = problem.start.notes + result.notes
        if metadata.findings.search is not None:
            result.search = with_final_criteria(metadata.findings.search, result.criteria)
        if self._method.reason is not None:
            result.algorithm_reason = self._method.reason
        result.seed, result.versions = self._seed, _versions()
        runs = [metadata.seconds, *(branch.metadata.seconds for branch in self._branches)]
        result.timing = Timing(
            compile_seconds=sum(seconds.compile for seconds in runs),
            compute_seconds=sum(seconds.compute for seconds in runs),
            summary_seconds=sum(seconds.summary for seconds in runs),
        )
        checkpoint = self._checkpoint(metadata, self._state) if metadata.waiting else None
        done = Progress(fraction=1.0, eta_seconds=0.0)
        return Slice("finished", checkpoint, done, result=result, estimate=outcome.estimate)

    @contextmanager
    def _timed(self, account: Literal["compute", "summary"]) -> Iterator[None]:
        # Overflow and NaN are met by checks on values, which NumPy's warnings would only repeat.
        with stopwatch() as spent, np.errstate(all="ignore"):
            yield
        seconds = self._metadata.seconds
        seconds.compile += spent.compiling
        setattr(seconds, account, getattr(seconds, account) + spent.working)
