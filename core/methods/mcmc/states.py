"""The states of an MCMC job's lead and of its branches."""

from dataclasses import dataclass
from typing import TypeAlias

from core.methods.mcmc.chain import Chain, Kept
from core.methods.mcmc.preparation import Preparing, Setup
from core.state import State


@dataclass(frozen=True)
class Starting(State):
    """The lead before it hands out chains. After an upgrade, `earlier` is what each has stored."""

    preparing: Preparing
    earlier: tuple[Kept | None, ...] = ()


@dataclass(frozen=True)
class Supervising(State):
    """The lead while chains run, to `until` draws each unless the job names their number.

    `inherited` counts the draws that each had from an earlier release. `kept` is what they had when
    last joined, and `cut_short` says that `max_seconds` had shortened any part of the job by then.
    """

    setup: Setup
    until: int
    inherited: tuple[int, ...]
    kept: tuple[Kept, ...] = ()
    cut_short: bool = False


@dataclass(frozen=True)
class Branch(State):
    """One chain with its orders. `lead_seconds` and `seconds` are the time that each has used."""

    setup: Setup
    until: int
    lead_seconds: float
    seconds: float = 0.0
    chain: Chain | None = None
    kept: Kept | None = None

    @property
    def draws(self) -> int:
        return self.kept.count if self.kept else 0

    @property
    def ess(self) -> float | None:
        """A rough ESS of this chain alone."""
        efficiency = self.chain.batches.efficiency() if self.chain and self.chain.batches else None
        return efficiency and efficiency * self.draws

    @property
    def hurried(self) -> bool:
        """Whether `max_seconds` shortened the preparation or the warm-up."""
        return self.setup.hurried or bool(self.chain and self.chain.warmup < self.setup.warmup)


McmcState: TypeAlias = Starting | Supervising | Branch
