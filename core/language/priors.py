"""A prior or bounds that name other parameters, and the way to coordinates that have neither.

A value x between its limits is first an unbounded u: itself, a logarithm or a logit. Its prior is
about normal(m, s) in u. The coordinate z is given by

    u = m + s w,    w = r z + r² s (g - a m),    r² = 1 / (1 + a s²)

which makes z standard normal, whatever m and s are, if the data say of u what exp(g u - a u²/2)
does. Any stiffness a and pull g give the same posterior. With a = 0 this is the non-centred form,
and as a grows it becomes the centred one (Papaspiliopoulos, Roberts and Sköld, 2007).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from core.errors import SpecError
from core.language.distributions import DISTRIBUTIONS, SPELLINGS, Prior, parse_prior
from core.language.graph import (
    ONE,
    ZERO,
    Node,
    apply,
    constant,
    exp,
    log,
    maximum,
    minimum,
    sqrt,
    variable,
    where,
)
from core.language.laws import Law
from core.language.parser import mentioned, parse, parse_law

# erfc(x) = t exp(-x² + Σ c t^k) for t = 1 / (1 + x/2) and x ≥ 0, within a relative 1.2e-7 (Press
# and others, 1992, section 6.2).
_ERFC = (
    -1.26551223, 1.00002368, 0.37409196, 0.09678418, -0.18628806,
    0.27886807, -1.13520398, 1.48851587, -0.82215223, 0.17087277,
)  # fmt: skip
_LOG_HALF = math.log(0.5)
# These are numbers that a prior cannot take, and not the names of parameters.
_NO_NAMES = ("inf", "nan")
# The variance of the logit of a uniform variable.
_LOGIT_VARIANCE = math.pi**2 / 3


def named(text: str) -> dict[str, Node]:
    """Return a variable for each name in the text of a prior or a bound."""
    names = ("".join(name.split()) for name in mentioned(text))
    return {name: variable(name) for name in names if name != "pi"}


def read_bound(text: str) -> Node:
    """Raise ValueError with the cause and the remedy."""
    try:
        return parse(text, named(text), "")
    except SpecError as error:
        raise ValueError(" ".join(error.args[1:])) from None


def read_prior(text: str) -> Prior | Law:
    """Return a `Law` if the prior names parameters; raise ValueError with the cause and remedy."""
    try:
        return parse_prior(text)
    except ValueError as error:
        signature = SPELLINGS.get(text.partition("(")[0].strip())
        if signature is None or signature.discrete or not named(text).keys().isdisjoint(_NO_NAMES):
            raise
        try:
            law = parse_law(text, named(text), "")
        except SpecError as other:
            raise ValueError(" ".join(other.args[1:])) from None
        if not law.random:
            raise ValueError("the spread of a prior must be positive") from error
    if any(arg.op != "constant" for arg in law.args):
        return law
    return parse_prior(f"{law.name}({', '.join(repr(arg.value) for arg in law.args)})")


class Placed(NamedTuple):
    """The value x that a coordinate stands for, its u, and the log density of the coordinate."""

    value: Node
    unbounded: Node
    log_density: Node


@dataclass(frozen=True)
class Rule:
    """What the `parents` say of an entry of θ: its prior, and bounds below and above.

    `lower` and `upper` are its limits whatever the parents are. The prior is normalised within
    `cut`, which are the bounds that were stated as numbers.
    """

    parents: tuple[Node, ...]
    prior: Law | None
    below: tuple[Node, ...]
    above: tuple[Node, ...]
    cut: tuple[float, float]
    lower: float
    upper: float

    @property
    def floors(self) -> tuple[Node, ...]:
        """The expressions that the entry must not be under."""
        return self.below + (self.prior.args[:1] if self._is_uniform and self.prior else ())

    @property
    def ceilings(self) -> tuple[Node, ...]:
        return self.above + (self.prior.args[1:] if self._is_uniform and self.prior else ())

    @property
    def _is_uniform(self) -> bool:
        return self.prior is not None and self.prior.name == "uniform"

    @property
    def low(self) -> Node | None:
        ends = [*self.floors, *[constant(self.lower)] * math.isfinite(self.lower)]
        return reduce(maximum, ends) if ends else None

    @property
    def high(self) -> Node | None:
        ends = [*self.ceilings, *[constant(self.upper)] * math.isfinite(self.upper)]
        return reduce(minimum, ends) if ends else None

    @property
    def is_cut(self) -> bool:
        return self.prior is not None and self.cut != DISTRIBUTIONS[self.prior.name].support

    def log_mass(self, up_to: Node | None = None) -> Node | None:
        """Return the log of the prior's share between the ends of `cut`, or `up_to` a value; None
        if that has no closed form."""
        assert self.prior is not None
        support = DISTRIBUTIONS[self.prior.name].support
        low, high = (
            None if a == b else constant(a) for a, b in zip(self.cut, support, strict=True)
        )
        return _log_mass(self.prior, low, up_to or high)

    def log_density(self, x: Node) -> Node:
        """Return that of the value itself, which is -inf beyond its bounds."""
        density = ZERO if self.prior is None else self.prior.log_density(x) - self._log_share
        for outside in (*(x < end for end in self.floors), *(x > end for end in self.ceilings)):
            density = where(outside, -math.inf, density)
        return density

    @property
    def _log_share(self) -> Node:
        share = self.log_mass()
        assert share is not None
        return share

    def bounded(self, u: Node) -> tuple[Node, Node]:
        """Return x, and the log of |dx/du|."""
        low, high = self.low, self.high
        if low is not None and high is not None:
            size, width = where(u < 0, -u, u), high - low
            gap = width / (1 + exp(size))
            log_slope = log(width) - size - 2 * apply("log1p", exp(-size))
            return where(u < 0, low + gap, high - gap), log_slope
        if low is not None:
            return low + exp(u), u
        return (u, ZERO) if high is None else (high - exp(-u), -u)

    def unbounded(self, x: Node, margin: float = 0.0) -> Node:
        """Return u, for x at least the share `margin` of its size or its range from each limit."""
        low, high = self.low, self.high
        if low is None and high is None:
            return x
        size = high - low if low and high else where(x * x > 0, apply("abs", x), 1)
        u = ZERO if low is None else log(maximum(x - low, margin * size))
        return u if high is None else u - log(maximum(high - x, margin * size))

    def shape(self) -> tuple[Node, Node]:
        """Return m and s. Where the prior is not normal in u, they need be only roughly right."""
        law, low, high = self.prior, self.low, self.high
        if law is None or self._is_uniform:
            return ZERO, ONE if law is None else constant(math.sqrt(_LOGIT_VARIANCE))
        if self._standard is not None:
            return law.args[-2], law.args[-1]
        centre, width = _typical(law)
        m, slope = ZERO, ZERO
        for end, sign in ((low, 1), (high, -1)):
            if end is not None:
                # This is the distance to the limit, kept above zero where the centre is beyond it.
                distance = sign * (centre - end)
                gap = (distance + sqrt(distance * distance + width * width)) / 2
                m, slope = m + sign * log(gap), slope + width / gap
        return m, slope / sqrt(1 + slope * slope / _LOGIT_VARIANCE)

    @property
    def _standard(self) -> Law | None:
        """The law of w, if it owes nothing to m and s. Then s may be zero."""
        law = self.prior
        if law is None or law.spread is None or self.below or self.above:
            return None
        if (self.lower, self.upper) != DISTRIBUTIONS[law.name].support:
            return None
        return Law("normal" if law.name == "lognormal" else law.name, (*law.args[:-2], ZERO, ONE))

    def placed(self, z: Node, stiffness: Node = ZERO, pull: Node = ZERO) -> Placed:
        m, s = self.shape()
        kept = 1 / (1 + stiffness * (s * s))
        w = sqrt(kept) * z + (kept * s) * (pull - stiffness * m)
        x, density = self.bounded(u := m + s * w)
        if (standard := self._standard) is not None:
            density = where(s < 0, -math.inf, standard.log_density(w))
        elif self.prior is not None:
            density += self.prior.log_density(x) - self._log_share + log(s)
        return Placed(x, u, density + 0.5 * log(kept))

    def coordinate(self, u: Node, stiffness: Node, pull: Node) -> Node:
        """Return the z that `placed` takes to u."""
        m, s = self.shape()
        kept = 1 / (1 + stiffness * (s * s))
        return ((u - m) / s - (kept * s) * (pull - stiffness * m)) / sqrt(kept)


def _typical(law: Law) -> tuple[Node, Node]:
    """Return a centre and a width that are finite for all arguments."""
    if law.name == "inv_gamma":
        return (centre := law.args[1] / law.args[0]), centre / sqrt(law.args[0])
    if law.spread is None:
        return law.mean, sqrt(law.variance)
    return law.centre, law.spread * law.centre if law.name == "lognormal" else law.spread


def _normal_tail(w: Node) -> Node:
    x = w * math.sqrt(0.5)
    t = 1 / (1 + x / 2)
    return log(t / 2) - x * x + reduce(lambda total, c: total * t + c, _ERFC[::-1], ZERO)


# The log of the share beyond w ≥ 0 of each symmetric law in its standard form.
_TAILS: dict[str, Callable[[Node], Node]] = {
    "normal": _normal_tail,
    "laplace": lambda w: _LOG_HALF - w,
    "cauchy": lambda w: log(apply("atan2", ONE, w) / math.pi),
}


def _log_rest(log_share: Node) -> Node:
    return apply("log1p", -exp(log_share))


def _log_shares(law: Law, x: Node) -> tuple[Node, Node] | None:
    """Return the logs of the shares below and above x."""
    name, args = law.name, law.args
    if name == "uniform":
        below = minimum(maximum((x - args[0]) / (args[1] - args[0]), 0), 1)
        return log(below), log(1 - below)
    if name in ("exponential", "half_normal"):
        above = -args[0] * x if name == "exponential" else _normal_tail(x / args[0]) - _LOG_HALF
        return _log_rest(above), above
    if name == "lognormal":
        name, x = "normal", log(x)
    if name == "student_t" and args[0] is ONE:
        name = "cauchy"
    if name not in _TAILS:
        halved = name == "student_t" and x is args[1]
        return (constant(_LOG_HALF),) * 2 if halved else None
    w = (x - args[-2]) / args[-1]
    tail = _TAILS[name](where(w < 0, -w, w))
    return where(w < 0, tail, _log_rest(tail)), where(w < 0, _log_rest(tail), tail)


def _log_mass(law: Law, low: Node | None, high: Node | None) -> Node | None:
    nothing = constant(-math.inf)
    first = (nothing, ZERO) if low is None else _log_shares(law, low)
    last = (ZERO, nothing) if high is None else _log_shares(law, high)
    if first is None or last is None:
        return None
    if low is None or high is None:
        return last[0] if low is None else first[1]
    # The difference is taken in the tail that the limits lie in.
    from_above = first[1] + _log_rest(last[1] - first[1])
    return where(first[1] < _LOG_HALF, from_above, last[0] + _log_rest(first[0] - last[0]))
