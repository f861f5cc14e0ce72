"""A particle's move and the change in its weight, compiled."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from core.arrays import Indices
from core.forms.nonlinear.timeline import Symbolic, by_structure
from core.language.calculus import gradient
from core.language.distributions import CODES
from core.language.graph import (
    ZERO,
    Node,
    constant,
    depends,
    dot,
    is_affine,
    is_known,
    log,
    sqrt,
    substitute,
    symbols,
    total,
    variable,
    where,
)
from core.language.laws import Law
from core.language.model import Model
from core.numerics.codegen.loops import Slot
from core.numerics.codegen.native import Function

# Above this many, conditioning the noises on an output costs more than it gains.
_MOST_GUIDED_STATES = 12
# A leaning draw of three standard deviations is as far out as the noise's own would be.
_TAILS = 1 / 9
# A standard noise, the values besides zero at which its mode is sought, and the steps from there.
_KICK, _STARTS, _TANGENTS = variable("#kick"), (-3.0, -2.0, -1.0, 1.0, 2.0, 3.0), 2


@dataclass(frozen=True)
class Proposal:
    """`code` is what kernels take: the addresses of the functions that move particles and that
    give the arguments of draws, the numbers of normals and of forecast rows, and for each other
    draw its distribution at an experiment's first step and at later ones, or -1."""

    code: Indices
    guided: bool
    functions: tuple[Function, ...]


def _is_drawn(law: Law) -> bool:
    """Whether a kernel must draw from the law, since no formula makes it of a normal."""
    return law.random and law.from_normal(ZERO) is None


class Variates:
    """The random numbers of a move, by state: a standard normal `z`, or one of the `draws`."""

    def __init__(self, model: Model) -> None:
        self.step = Symbolic(model)
        self._laws = list(zip(model.initial, model.transition, strict=True))
        pairs = list(enumerate(self._laws))
        normal = [i for i, laws in pairs if any(law.random and not _is_drawn(law) for law in laws)]
        drawn = [i for i, laws in pairs if any(map(_is_drawn, laws))]
        self.z = dict(zip(normal, symbols("z", len(normal)), strict=True))
        self.draws = dict(zip(drawn, symbols("draw", len(drawn)), strict=True))

    def centre(self, law: Law, i: int) -> Node:
        """Return state i, but for a normal law's noise."""
        if law.name in ("normal", "point"):
            return law.mean
        return self.draws[i] if _is_drawn(law) else law.from_normal(self.z[i]) or ZERO

    def compile(
        self,
        signals: Slot,
        before: Slot,
        after: list[Node],
        moments: list[Node],
        guided: bool,
        source: Callable[[Law, int], Law] = lambda law, _: law,
    ) -> Proposal:
        """Return the move from `before` to `after`; a draw is made from the `source` of its law."""
        step, noise = self.step, Slot([*self.z.values(), *self.draws.values()], lanes=True)
        written = Slot(writes=after, lanes=True), Slot(writes=moments, lanes=True)
        move = arguments = step.compile(signals, before, noise, *written)

        def column(place: int) -> list[Node]:
            return step.entering(lambda law, i: (*source(law, i).args, ZERO, ZERO)[place])

        if self.draws:
            columns = [column(place) for place in range(3)]
            writes = [column[i] for i in self.draws for column in columns]
            arguments = step.compile(signals, before, Slot(writes=writes, lanes=True))
        laws = [law for i in self.draws for law in self._laws[i]]
        codes = [CODES[law.name] if _is_drawn(law) else -1 for law in laws]
        code = np.array([move.address, arguments.address, len(self.z), len(moments), *codes])
        return Proposal(code, guided, (move, arguments))


@by_structure
def proposal(model: Model, guide: bool = True, forecast: bool = False) -> Proposal:
    """With `guide`, normal states are drawn given each normal output that is linear in them.

    With `forecast` there is no guide, and a move also gives each output's mean and variance.
    """
    variates = Variates(model)
    step, z = variates.step, variates.z
    mean = step.entering(variates.centre)
    sd = step.entering(lambda law, _: _checked(law.args[1]) if law.name == "normal" else ZERO)
    noisy = [i for i in z if sd[i] is not ZERO]
    linear = _linear_outputs(model, noisy) if guide and not forecast else []
    leans = guide and not forecast and model.mild and len(linear) < len(model.outputs)
    if leans:
        linear, (kicks, gain) = [], _leaning(step, noisy, mean, sd, z)
    else:
        kicks, gain = _conditioned(step, linear, noisy, mean, sd, [z[i] for i in noisy])
    states = list(mean)
    for i, kick in zip(noisy, kicks, strict=True):
        states[i] += sd[i] * kick
    outputs, weight = step.outputs(states), variable("#weight")
    # x - x is NaN for a state that has overflowed, which marks its particle as broken.
    gain += step.measured(outputs, skip=linear) + total(x - x for x in states)
    moments = [law.mean for law in outputs] + [law.variance for law in outputs] if forecast else []
    before = Slot([*model.states, weight], lanes=True)
    after = [*states, weight + gain]
    return variates.compile(step.signals, before, after, moments, leans or bool(linear))


def _checked(sd: Node) -> Node:
    return sd if sd.op == "sqrt" else where(sd < 0, math.nan, sd)


def _linear_outputs(model: Model, noisy: list[int]) -> list[int]:
    states = [model.states[i] for i in noisy]
    return [
        i
        for i, law in enumerate(model.outputs if len(states) <= _MOST_GUIDED_STATES else ())
        if law.name == "normal"
        and depends([law.mean], states)
        and is_affine([law.mean], states)
        and not depends([law.variance], states)
    ]


def _leaning(
    step: Symbolic, noisy: list[int], mean: list[Node], sd: list[Node], z: dict[int, Node]
) -> tuple[list[Node], Node]:
    """Return the standard noises, each drawn towards the outputs that it is the last to reach, and
    the log ratio of their own density to the one that they were drawn from.

    The outputs' tangents give a normal law. Its tails are stretched to those of the noise itself,
    which keeps the weights bounded where a tangent misleads.
    """
    model, states, kicks, gain = step.model, list(mean), {}, ZERO
    led = [i for i in noisy if model.transition[i].random]
    reach = [[j for j in led if depends([law.mean], [model.states[j]])] for law in model.outputs]
    for i in sorted(noisy, key=led.__contains__):
        pairs = zip(model.outputs, reach, strict=True)
        own = [j for j, (law, r) in enumerate(pairs) if law.name == "normal" and r[-1:] == [i]]
        kicks[i] = z[i]
        if own:
            outputs = step.outputs([*states[:i], states[i] + sd[i] * _KICK, *states[i + 1 :]])
            mode, precision = _mode([(outputs[j], step.y[j]) for j in own])
            width = 1 / sqrt(precision)
            stretch = (1 - width) * _TAILS * z[i] * z[i]
            kicks[i] = mode + (width + stretch) * z[i]
            gain += 0.5 * (z[i] * z[i] - kicks[i] * kicks[i]) + log(width + 3 * stretch)
        states[i] += sd[i] * kicks[i]
    return [kicks[i] for i in noisy], gain


def _mode(measured: list[tuple[Law, Node]]) -> tuple[Node, Node]:
    """Return about the most probable `_KICK` given normal outputs, and its precision there.

    Gauss-Newton steps begin at the best of a few values, since none could cross a flat stretch.
    """
    misfit, precision, pull = _KICK * _KICK, ZERO + 1, -_KICK
    for law, y in measured:
        slope, error = gradient(law.mean, [_KICK])[0], where(is_known(y), y, 0) - law.mean
        weight = where(is_known(y), 1 / law.variance, 0)
        misfit += weight * error * error
        precision += weight * slope * slope
        pull += weight * slope * error
    mode, (least,) = ZERO, substitute([misfit], {_KICK: ZERO})
    for start in map(constant, _STARTS):
        (value,) = substitute([misfit], {_KICK: start})
        mode, least = where(value < least, start, mode), where(value < least, value, least)
    sharpness = ZERO + 1
    for _ in range(_TANGENTS):
        moved, there = substitute([_KICK + pull / precision, precision], {_KICK: mode})
        # A step may have left the domain of a curve.
        sound = is_known(moved + there)
        mode, sharpness = where(sound, moved, mode), where(sound, there, sharpness)
    return mode, sharpness


def _conditioned(
    step: Symbolic,
    linear: list[int],
    noisy: list[int],
    mean: list[Node],
    sd: list[Node],
    z: list[Node],
) -> tuple[list[Node], Node]:
    """Return the standard noises given the `linear` outputs, and those outputs' log density.

    The noises are `shift + root z`, updated one output at a time by Potter's square root.
    """
    size, outputs, gain = len(noisy), step.outputs(mean), ZERO
    shift = [ZERO] * size
    root = [[ZERO + (i == j) for j in range(size)] for i in range(size)]
    for index in linear:
        law, y = outputs[index], step.y[index]
        slopes = gradient(step.model.outputs[index].mean, [step.model.states[i] for i in noisy])
        h = [slope * sd[i] for slope, i in zip(step.at(slopes, mean), noisy, strict=True)]
        f = [dot(h, column) for column in zip(*root, strict=True)]
        variance = dot(f, f) + _checked(law.args[1]) ** 2
        error = where(is_known(y), y - law.mean - dot(h, shift), 0)
        pull = error * (1 / variance)
        level = -0.5 * log(2 * math.pi * variance)
        gain += where(is_known(y), level - 0.5 * error * pull, 0)
        shrink = where(is_known(y), 1 / (variance + sqrt(variance) * law.args[1]), 0)
        for i, row in enumerate(root):
            reach = dot(row, f)
            shift[i] += reach * pull
            root[i] = [entry - shrink * reach * part for entry, part in zip(row, f, strict=True)]
    return [s + dot(row, z) for s, row in zip(shift, root, strict=True)], gain
