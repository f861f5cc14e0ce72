"""Jobs run to their end in this process, on arrays in memory: for tests, benchmarks and warm-up."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from core.arrays import Array, Matrix, Vector
from core.data.clocks import Clock, first_break, usual_step
from core.jobs.run import Run, Slice
from core.problem.source import Fit, parameters_among
from core.schema.job import JobSpec
from core.schema.results import Result


@dataclass(frozen=True)
class ArrayTable:
    columns: Mapping[str, Vector]
    sample_time: float | None = None
    clock: Clock | None = None

    @property
    def rows(self) -> int:
        return len(next(iter(self.columns.values())))

    @property
    def names(self) -> Sequence[str]:
        return list(self.columns)

    def column(self, name: str) -> Vector:
        return self.columns[name]


@dataclass
class ArrayDraws:
    names: Sequence[str] = ()
    chains: list[list[Matrix]] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.chains), min((sum(map(len, chain)) for chain in self.chains), default=0)

    def column(self, name: str) -> Array:
        i, values = self.names.index(name), np.empty(self.shape)
        for chain, row in enumerate(values):
            if row.size:
                np.concatenate([block[:, i] for block in self.blocks(chain)], out=row)
        return values

    def blocks(self, chain: int) -> Iterator[Matrix]:
        left = self.shape[1]
        for block in self.chains[chain]:
            if left > 0:
                yield block[:left, : len(self.names)]
            left -= len(block)


class Local:
    """A `Source` that runs jobs itself. With `resume`, every step starts from a checkpoint."""

    def __init__(self, resume: bool = False) -> None:
        self.tables: dict[str, ArrayTable] = {}
        self.fits: dict[str, Fit] = {}
        self.last_job = ""
        self._resume = resume

    def table(self, dataset: str) -> ArrayTable | None:
        return self.tables.get(dataset)

    def fit(self, job: str) -> Fit | None:
        return self.fits.get(job)

    def upload(
        self,
        columns: Mapping[str, ArrayLike],
        sample_time: float | None = None,
        time: str | None = None,
    ) -> str:
        """Store a dataset, whose rows have the times in the column `time` if that is given."""
        arrays = {name: np.asarray(values, dtype=float) for name, values in columns.items()}
        table = ArrayTable(arrays, sample_time)
        if time is not None:
            clock = Clock(column=time, scale=1.0, even=first_break(arrays[time]) is None)
            table = ArrayTable(arrays, usual_step(arrays[time]), clock)
        self.tables[dataset := f"dataset-{len(self.tables)}"] = table
        return dataset

    def run(self, job: Mapping[str, Any]) -> Result:
        """Run a job, seed 0 by default, and keep its outcome under the ID `last_job`."""
        spec = JobSpec.model_validate({"seed": 0, **job})
        draws, branches = ArrayDraws(), list[bytes]()
        lead = self._drive(spec, None, None, branches, draws)
        while lead.status == "waiting":
            draws.names = parameters_among(lead.draw_names)
            if draws.names:
                draws.chains += [[] for _ in lead.branches[len(draws.chains) :]]
            ends = [self._drive(spec, saved, i, (), draws) for i, saved in enumerate(lead.branches)]
            branches = [end.checkpoint for end in ends if end.checkpoint]
            lead = self._drive(spec, lead.checkpoint, None, branches, draws)
        assert lead.result is not None
        self.last_job = f"job-{len(self.fits)}"
        self.fits[self.last_job] = Fit(lead.result, lead.estimate, draws if draws.names else None)
        return lead.result

    def _drive(
        self,
        spec: JobSpec,
        checkpoint: bytes | None,
        branch: int | None,
        branches: Sequence[bytes],
        draws: ArrayDraws,
    ) -> Slice:
        run = None
        while True:
            if run is None or self._resume:
                run = Run(spec, self, checkpoint, branch=branch, branches=branches, draws=draws)
            piece = run.advance(lambda: self._resume)
            if piece.draws is not None and branch is not None:
                draws.chains[branch].append(piece.draws)
            if piece.status != "paused":
                return piece
            checkpoint = piece.checkpoint
