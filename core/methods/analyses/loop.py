"""One feedback loop around a model: what `margins` and `tune` have in common."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from core.arrays import Array, Mask, Matrix, Vector
from core.errors import SpecError
from core.families.roles import Linear
from core.methods.analyses.quantities import summaries
from core.schema.methods.decisions import Controller, LoopSpec, Pid, Requirements
from core.schema.results import Message, Result, Summary
from core.systems.continuous import ContinuousPlants
from core.systems.controllers import by_tustin, pid
from core.systems.margins import DELAY, GAIN, LOWER_GAIN, NAMES, PEAK, PHASE, STABLE
from core.systems.plants import Plants
from core.systems.transfers import Transfers
from core.uncertainty.propagation import Uncertainty

# An unstable loop falls short by this, which is more than any stable one can, and then by the log
# of the factor to the nearest stable gain, which counts as at most so much.
_UNSTABLE, _FURTHEST = 4.0, 20.0
# The delta method's limits serve while a margin's standard error is below this share of it.
_LINEAR = 0.25


class Loop:
    """A channel of the plant. It is `continuous` if the model is, unless the controller is in z."""

    def __init__(self, family: Linear, spec: LoopSpec, theta: Vector, in_z: bool = False) -> None:
        self.family, self.channel = family, spec.loop(family.data)
        self._has_continuous = family.continuous(theta[None]) is not None
        self.continuous = self._has_continuous and not in_z
        if not self._has_continuous:
            family.plant(theta)

    def plants(self, thetas: Matrix) -> Plants | ContinuousPlants:
        if (own := self.family.continuous(thetas)) is None:
            return self.family.plants(thetas).channel(*self.channel)
        own = own.channel(*self.channel)
        own = replace(own, dead_times=own.dead_times.clip(0))
        return own if self.continuous else own.sampled(self.family.data.sample_time)

    def transfers(self, thetas: Matrix) -> Transfers:
        step = self.family.data.sample_time
        if not self._has_continuous:
            return Transfers.in_z(*self.family.transfer(thetas, *self.channel), step)
        if isinstance(plants := self.plants(thetas), ContinuousPlants):
            return Transfers.in_s(plants)
        return Transfers.in_z(*plants.transfer(0, 0), step)

    def possible(self, thetas: Matrix) -> Mask:
        """Mark the draws within the bounds. A Gaussian has others, such as a lag below zero."""
        layout = self.family.parameters
        return np.asarray(((thetas >= layout.lower) & (thetas <= layout.upper)).all(axis=1))

    def in_own_time(self, top: Vector, bottom: Vector) -> tuple[Vector, Vector]:
        """Return a controller in s as this loop runs it."""
        if self.continuous:
            return top, bottom
        return by_tustin(top, bottom, self.family.data.sample_time)

    def polynomials(self, controller: Controller | Pid, theta: Vector) -> tuple[Vector, Vector]:
        """Return a user's controller as this loop runs it."""
        if isinstance(controller, Pid):
            return self.in_own_time(*pid(**controller.model_dump()))
        top, bottom = (
            np.trim_zeros(np.array(p), "f") for p in (controller.numerator, controller.denominator)
        )
        if controller.domain == "z":
            return top, bottom
        spare = self.transfers(theta[None]).relative_degree() if self.continuous else 0
        if len(top) > len(bottom) + spare:
            raise SpecError(
                "method.controller",
                "The numerator has a higher degree than the denominator, and on this plant the "
                "loop's gain would grow without end with the frequency.",
                'Filter the derivative, as {"kp", "ti", "td", "filter"} does.',
            )
        return self.in_own_time(top, bottom)

    def notes(self) -> list[Message]:
        """Say how a controller in s has met a plant in z."""
        if self.continuous:
            return []
        message = (
            "The model is in discrete time, so the controller is taken to run at its sample time, "
            f"{self.family.data.sample_time:g}, by the trapezoidal (Tustin) rule."
        )
        return [Message(code="controller_sampled", message=message)]


def shortfalls(found: Matrix, require: Requirements | None) -> Vector:
    """Return by how much each loop misses what is required, or is unstable; at most 0 if neither.

    Each requirement is measured about as a distance in the plane of L.
    """
    short, require = np.full(len(found), -1.0), require or Requirements()
    if require.gain_margin is not None:
        short = np.maximum(short, 1 / found[:, GAIN] - 1 / require.gain_margin)
    if require.lower_gain_margin is not None:
        short = np.maximum(short, found[:, LOWER_GAIN] - require.lower_gain_margin)
    if require.phase_margin is not None:
        short = np.maximum(short, np.radians(require.phase_margin - found[:, PHASE]))
    if require.delay_margin is not None:
        short = np.maximum(short, 1 - found[:, DELAY] / require.delay_margin)
    if require.peak_sensitivity is not None:
        short = np.maximum(short, 1 / require.peak_sensitivity - 1 / found[:, PEAK])
    if (unstable := found[:, STABLE] != 1).any():
        factor = np.maximum(found[unstable, LOWER_GAIN], 1 / found[unstable, GAIN])
        short[unstable] = _UNSTABLE + np.fmin(np.log(factor.clip(1)), _FURTHEST)
    return short


def with_margins(
    uncertainty: Uncertainty,
    margins: Callable[[Matrix], Matrix],
    found: Array,
    require: Requirements | None,
) -> Result:
    """Return the margins' summaries and probabilities. `margins` gives them for rows of θ, and has
    `found` (chains, draws, 7) for the draws; one that is not possible has only NaN."""
    named, warnings = summaries(
        NAMES, uncertainty, lambda thetas: _existing(margins(thetas)), lambda: _existing(found)
    )
    result = Result(uncertainty=uncertainty.kind, warnings=warnings)
    for name, summary in named.items():
        setattr(result, name, summary)
    found = found[~np.isnan(found[..., STABLE])]
    if uncertainty.kind == "asymptotic":
        for place in (GAIN, LOWER_GAIN, DELAY, PEAK):
            _mend_interval(named[NAMES[place]], found[:, place], np.inf if place == PEAK else 0.0)
    known = uncertainty.kind == "none" or any(s.std is not None for s in named.values())
    known = len(found) > 0 and (known or all(s.value is None for s in named.values()))
    stable = found[:, STABLE] == 1
    result.probability_stable = float(stable.mean()) if known else None
    counted = known and require is not None
    result.probability_met = float((shortfalls(found, require) <= 0).mean()) if counted else None
    if 2 * stable.sum() < len(stable):
        message = (
            "The closed loop is unstable. The gain margins are the ends of the nearest range "
            "of stable gains, if there is one. Check the sign of the controller: u = -K y."
        )
        result.warnings.append(Message(code="unstable_loop", message=message))
    return result


def _mend_interval(summary: Summary, draws: Vector, if_unstable: float) -> None:
    """A positive margin that is so uncertain is far from linear in θ: its draws give its limits."""
    if summary.value and summary.std and summary.std > _LINEAR * summary.value and len(draws):
        draws = np.where(np.isnan(draws), if_unstable, draws)
        ends = np.quantile(draws, [0.025, 0.975], method="inverted_cdf").tolist()
        low, high = min(ends[0], summary.value), max(ends[1], summary.value)
        summary.interval = low, high if high < np.inf else None


def _existing(found: Array) -> Array:
    """Return the margins alone, NaN where there is none."""
    values = found[..., : len(NAMES)].copy()
    values[np.isinf(values)] = np.nan
    values[..., LOWER_GAIN][values[..., LOWER_GAIN] == 0] = np.nan
    return values
