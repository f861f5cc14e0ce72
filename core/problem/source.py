"""What `core` reads from whoever stores datasets and jobs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from core.arrays import Array, Matrix, Vector
from core.data.clocks import Clock
from core.schema.results import Result

# Stored draws end with the sampler's statistics, whose names begin with what no parameter's can.
STATISTIC = "#"


def parameters_among(columns: Sequence[str]) -> list[str]:
    return [name for name in columns if not name.startswith(STATISTIC)]


class Table(Protocol):
    """A stored dataset. Columns are read only when asked for."""

    @property
    def rows(self) -> int: ...

    @property
    def sample_time(self) -> float | None: ...

    @property
    def clock(self) -> Clock | None: ...

    @property
    def names(self) -> Sequence[str]: ...

    def column(self, name: str) -> Vector:
        """Return a whole column, NaN where a value is missing."""


class Draws(Protocol):
    """The parameters' draws that a job has stored, with its chains cut to the shortest."""

    @property
    def names(self) -> Sequence[str]: ...

    @property
    def shape(self) -> tuple[int, int]:
        """The number of chains, and of draws in each."""

    def column(self, name: str) -> Array:
        """Return one parameter's draws, (chains, draws)."""

    def blocks(self, chain: int) -> Iterator[Matrix]:
        """Yield one chain in order, a few MB at a time, as (draws, names)."""


@dataclass(frozen=True)
class Fit:
    """A job that has succeeded: its result, the `estimate` that came with it, and its draws.

    The result may lack its `covariance`, which follows from either.
    """

    result: Result
    estimate: bytes | None
    draws: Draws | None


class Source(Protocol):
    """The datasets and jobs that one owner may use."""

    def table(self, dataset: str) -> Table | None:
        """Return a dataset, or None if there is none with that ID."""

    def fit(self, job: str) -> Fit | None:
        """Return a job's outcome, or None if no job with that ID has succeeded."""
