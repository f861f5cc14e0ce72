"""The slopes of a user's equations in their states and inputs, with the noise left out."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from core.errors import SpecError
from core.language.calculus import jacobian
from core.language.delays import delays_in
from core.language.draws import SUBSTEP
from core.language.graph import ZERO, Node, depends, is_affine, substitute, variable, variables
from core.language.lags import lags_in
from core.language.model import EXPERIMENT, ROW, SAMPLE_TIME, TIME
from core.language.written import Written

_CLOCKS = TIME, ROW, SUBSTEP


class Tap(NamedTuple):
    """A `node` that reads a channel some `time` ago. Channels run through the inputs, then the
    measured outputs."""

    node: Node
    channel: int
    time: Node


@dataclass(frozen=True)
class Slopes:
    """`means` are each state's rate or next value, and then the outputs. They read the `states`
    and the `taps`. A draw is replaced by its mean. A row is so many `repeats` of the next value."""

    states: tuple[Node, ...]
    taps: tuple[Tap, ...]
    means: tuple[Node, ...]
    inputs: tuple[Node, ...]
    continuous: bool
    mixed: bool
    repeats: int

    @classmethod
    def of(cls, written: Written) -> Self:
        rates, states = written.differential.rates, tuple(written.initial)
        means = [rates[x] if x in rates else written.following[x].mean for x in states]
        for draw, law in reversed([*written.draws.items()]):
            means = substitute(means, {draw: law.mean})
        means = substitute(means, {SAMPLE_TIME: SAMPLE_TIME / written.repeats})
        means += [law.mean for law in written.outputs.values()]
        inputs, delays = written.inputs, delays_in(means)
        stand_ins = {delay: variable(f"#delay {i}") for i, delay in enumerate(delays)}
        means = substitute(means, stand_ins)
        read = variables(means)
        taps = [Tap(u, j, ZERO) for j, u in enumerate(inputs) if u in read]
        taps += [Tap(lag.node, lag.channel, lag.rows * SAMPLE_TIME) for lag in lags_in(means)]
        taps += [Tap(stand_ins[d], inputs.index(variable(d.value)), d.args[0]) for d in delays]
        mixed = bool(rates and written.following)
        return cls(states, tuple(taps), tuple(means), inputs, bool(rates), mixed, written.repeats)

    @property
    def signals(self) -> list[Node]:
        return [*self.states, *(tap.node for tap in self.taps)]

    @property
    def times(self) -> list[Node]:
        return [tap.time for tap in self.taps]

    @cached_property
    def entries(self) -> list[Node]:
        """The Jacobian of the `means` in the `signals`, row after row."""
        return [entry for row in jacobian(self.means, self.signals) for entry in row]

    @cached_property
    def affine(self) -> bool:
        """Whether the slopes are the same at every operating point."""
        return is_affine(self.means, self.signals) and not depends(self.times, self.inputs)

    @cached_property
    def is_linear(self) -> bool:
        """Whether one linear system is the whole model, but for its noise."""
        if not self.affine or depends(self.means, [*_CLOCKS, EXPERIMENT]):
            return False
        return depends(self.means[len(self.states) :], self.signals) and self._obstacle() is None

    def _obstacle(self) -> tuple[str, str] | None:
        """Return why the equations have no linear system, and a remedy."""
        # A term that only adds to linear equations changes no response.
        shaping = [*(self.entries if self.affine else self.means), *self.times]
        if self.mixed:
            return "Some states have a `rate` and others a `next`.", "Write all in one way."
        if depends(shaping, _CLOCKS):
            return "The dynamics change with time.", "Write the equations without t and k."
        if depends(shaping, [EXPERIMENT]):
            remedy = "State the model with the values of one experiment."
            return "The dynamics differ between experiments.", remedy
        if self.continuous and any(tap.channel >= len(self.inputs) for tap in self.taps):
            return "They feed a measured output back with `lag`.", "Use the state that it measures."
        if self.repeats > 1 and any(tap.node.value.startswith("#delay") for tap in self.taps):
            return "They have both a `delay` and `substeps`.", "Use `lag`, or give rates."
        return None

    def check(self, method: str) -> None:
        """Raise SpecError if there is no linear path from inputs to outputs for `method`."""
        obstacle = self._obstacle()
        if not self.inputs:
            obstacle = "They have no input.", "Use `simulate` or `predict`."
        if obstacle is not None:
            cause = f"{method!r} needs a linear system, and these equations give none."
            raise SpecError("method.type", f"{cause} {obstacle[0]}", obstacle[1])
