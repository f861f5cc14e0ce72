"""All that a worker sees: a run that advances in slices and resumes from a checkpoint.

A job begins as one lead run. It may end alone, or hand out branches (chains, starts) that run in
parallel. When all have finished, the lead resumes with their last checkpoints, and either ends or
hands them out again.
"""

import functools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any, Literal

import numpy as np
from numba.core import event

from core.arrays import Matrix
from core.jobs.codec import decode, encode
from core.methods.base import Analysis, Context, Method, Step
from core.methods.choice import next_method
from core.methods.stages import Findings, Stage
from core.numerics.threads import one_thread
from core.problem.resolve import resolve
from core.problem.source import Draws, Source
from core.reports.checks import checked
from core.reports.criteria import with_final_criteria
from core.schema.job import JobSpec
from core.schema.progress import Progress
from core.schema.results import Result, Timing
from core.state import State

# A slice ends once it holds this many bytes of draws, whatever the clock says.
SLICE_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Slice:
    """What a worker must commit, in one transaction, after `Run.advance`.

    `paused`: advance this run again. `waiting`: replace the job's branches with `branches`, whose
    stored draws stay, and resume this run when they have all finished. `finished`: a branch has
    reached its end, or the lead has its `result`. `draws` follow this branch's earlier ones.
    """

    status: Literal["paused", "waiting", "finished"]
    checkpoint: bytes | None
    progress: Progress
    draws: Matrix | None = None
    draw_names: Sequence[str] = ()
    branches: Sequence[bytes] = ()
    result: Result | None = None
    estimate: bytes | None = None


class _Metadata(Findings):
    """What a checkpoint holds beside the method's state."""

    steps: int = 0
    started: bool = False
    waiting: bool = False
    compile: float = 0.0
    compute: float = 0.0
    summary: float = 0.0


@dataclass(frozen=True)
class _Checkpoint(State):
    metadata: str
    state: Any


def _save(book: _Metadata, state: Any) -> bytes:
    return encode(_Checkpoint(book.model_dump_json(), state))


def _load(checkpoint: bytes) -> tuple[_Metadata, Any]:
    saved = decode(checkpoint)
    assert isinstance(saved, _Checkpoint)
    return _Metadata.model_validate_json(saved.metadata), saved.state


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
        self._book, self._state = _load(checkpoint) if checkpoint else (_Metadata(), {})
        self._branches = [_load(saved) for saved in branches]
        with one_thread():
            self._problem = resolve(spec, source)
            with self._timed("compute"):
                self._method = self._choose_method()

    def advance(self, pause: Callable[[], bool]) -> Slice:
        """Take at least one step, and go on until `pause()` or until there is nothing to do."""
        with one_thread():
            return self._advance(pause)

    def _advance(self, pause: Callable[[], bool]) -> Slice:
        draws: list[Matrix] = []
        size = 0
        while True:
            step = self._step()
            if step.draws is not None and len(step.draws):
                draws.append(step.draws)
                size += step.draws.nbytes
            if step.done and isinstance(self._method, Stage):
                self._method.conclude(self._state, self._book)
                self._book.started, self._state = False, {}
                with self._timed("compute"):
                    self._method = self._choose_method()
                step = replace(step, done=False)
            if step.done or step.branches or size >= SLICE_BYTES or pause():
                return self._slice(step, np.concatenate(draws) if draws else None)

    def _choose_method(self) -> Method:
        return next_method(self._book.applied(self._problem))

    def _tick(self) -> Context:
        own = self._book.compute + self._book.summary
        seconds = own + sum(book.compute for book, _ in self._branches)
        self._book.steps += 1
        return Context(self._seed, self._branch, self._book.steps, seconds)

    def _step(self) -> Step:
        book, method = self._book, self._method
        if book.waiting:
            with self._timed("summary"):
                states = [state for _, state in self._branches]
                step = method.join(self._state, states, self._draws, self._tick())
            # A job that ends in `join` returns there if it is extended.
            book.waiting = step.done
        else:
            with self._timed("compute"):
                if not book.started:
                    self._state, book.started = method.init(self._tick()), True
                step = method.step(self._state, self._tick())
        self._state = step.state
        return step

    def _slice(self, step: Step, draws: Matrix | None) -> Slice:
        book, progress = self._book, step.progress
        if progress.eta_seconds is None and 0 < progress.fraction <= 1:
            progress.eta_seconds = book.compute * (1 / progress.fraction - 1)
        if step.branches:
            book.waiting = True
            books = [old for old, _ in self._branches]
            fresh = _Metadata(started=True, chosen=book.chosen, start=book.start)
            books += [fresh] * (len(step.branches) - len(books))
            branches = list(map(_save, books, step.branches))
            names = self._method.draw_names
            return Slice("waiting", _save(book, self._state), progress, None, names, branches)
        if step.done and self._branch is None:
            return self._finish()
        status: Literal["finished", "paused"] = "finished" if step.done else "paused"
        return Slice(status, _save(book, self._state), progress, draws)

    def _finish(self) -> Slice:
        book, problem = self._book, self._method.problem
        with self._timed("compute" if isinstance(self._method, Analysis) else "summary"):
            outcome = self._method.result(self._state, self._draws)
        with self._timed("summary"):
            warnings = checked(self._method.family, outcome.result, outcome.uncertainty)
        books = [book, *(old for old, _ in self._branches)]
        result = outcome.result
        result.model, result.channels = problem.model, problem.channels
        result.warnings = warnings
        if problem.start is not None:
            result.notes = problem.start.notes + result.notes
        if book.search is not None:
            result.search = with_final_criteria(book.search, result.criteria)
        if self._method.reason is not None:
            result.algorithm_reason = self._method.reason
        result.seed, result.versions = self._seed, _versions()
        result.timing = Timing(
            compile_seconds=sum(b.compile for b in books),
            compute_seconds=sum(b.compute for b in books),
            summary_seconds=sum(b.summary for b in books),
        )
        checkpoint = _save(book, self._state) if book.waiting else None
        done = Progress(fraction=1.0, eta_seconds=0.0)
        return Slice("finished", checkpoint, done, result=result, estimate=outcome.estimate)

    @contextmanager
    def _timed(self, account: Literal["compute", "summary"]) -> Iterator[None]:
        """Charge processor time to an account, except what Numba spends compiling or loading."""
        began = time.thread_time()
        # Overflow and NaN are met by checks on values, which NumPy's warnings would only repeat.
        with (
            np.errstate(all="ignore"),
            event.install_listener("numba:compiler_lock", compiling := _Compiling()),
        ):
            yield
        spent = time.thread_time() - began - compiling.seconds
        self._book.compile += compiling.seconds
        setattr(self._book, account, getattr(self._book, account) + spent)


class _Compiling(event.Listener):  # type: ignore[misc]
    """Sums the processor time that is spent under Numba's compiler lock, which is re-entrant."""

    seconds, _depth = 0.0, 0

    def on_start(self, _: object) -> None:
        self.seconds -= 0.0 if self._depth else time.thread_time()
        self._depth += 1

    def on_end(self, _: object) -> None:
        self._depth -= 1
        self.seconds += 0.0 if self._depth else time.thread_time()
