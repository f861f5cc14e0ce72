"""Where Newton's method on a particle likelihood stands."""

from dataclasses import dataclass, replace
from typing import Self

from core.arrays import Mask, Matrix, Vector
from core.methods.particle.curvature import Measurement
from core.methods.particle.filters import Tuning
from core.methods.particle.information import Information, whitening_within
from core.methods.particle.probes import Probing
from core.methods.particle.score import Scores
from core.numerics.optimiser.objective import Termination
from core.state import State

# The filters for one step: at least so many.
LEAST_FILTERS = 6
# An information to steer by.
ROUGH = Measurement(fine=False, observed=False)


@dataclass(frozen=True)
class Measured(State):
    """The information, the θ that it was measured at, and whether that was `fine`."""

    information: Information
    theta: Vector
    fine: bool


@dataclass(frozen=True)
class Spreads(State):
    """The free entries that are `zeroed`, and those that were and must not be again. `releases`
    are moves off zero, to be tried before the end."""

    zeroed: Mask
    released: Mask
    releases: tuple[Vector, ...] = ()


@dataclass(frozen=True)
class Secant(State):
    """The free entries and the score before the last step."""

    x: Vector
    score: Vector


@dataclass(frozen=True)
class Climb(State):
    """Newton's method at θ. It is taking a `measurement`, gathering the `wanted` number of
    `scores`, or `probing` its end. After its `termination` it may still have to measure the
    information.

    If it only `checks`, it never moves, and has stalled if θ is no maximum. The filter is chosen
    anew unless it is `tuned`.
    """

    theta: Vector
    tuning: Tuning
    trace: Vector
    scores: Scores
    spreads: Spreads
    measurement: Measurement | None
    checks: bool = False
    tuned: bool = False
    measured: Measured | None = None
    secant: Secant | None = None
    probing: Probing | None = None
    wanted: int = LEAST_FILTERS
    steps: int = 0
    setbacks: int = 0
    termination: Termination | None = None

    @property
    def done(self) -> bool:
        return self.termination is not None and self.measurement is None

    @property
    def runs_a_filter(self) -> bool:
        """Whether the next unit of work is about one filter, and not many."""
        return self.tuned and not self.done and self.probing is None

    @property
    def information(self) -> Information:
        assert self.measured is not None
        return self.measured.information

    @property
    def basis(self) -> Matrix:
        """Steps of one standard error, as columns, which leave the zeroed spreads alone."""
        return whitening_within(self.information.matrix, ~self.spreads.zeroed, 1e-16)

    def in_another_model(self, theta: Vector, tuning: Tuning, spreads: Spreads) -> Self:
        """Return the climb at a θ where other spreads are zero."""
        return replace(self, theta=theta, tuning=tuning, spreads=spreads, measurement=ROUGH)
