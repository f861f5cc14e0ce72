"""Distributions as expressions: log densities, moments and information, written once."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from core.language.graph import (
    ONE,
    ZERO,
    Node,
    apply,
    constant,
    exp,
    log,
    sqrt,
    square,
    substitute,
    where,
)

_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)

Terms: TypeAlias = list[tuple[Node, Node]]


def _lgamma(x: Node) -> Node:
    return constant(math.lgamma(x.value)) if _is_moderate(x) else apply("lgamma", x)


def _is_moderate(x: Node) -> bool:
    return x.op == "constant" and 0 < x.value < 1e300


def _times_log(count: Node, x: Node) -> Node:
    """Return count · log x, which is 0 for a count of 0 even at x = 0."""
    return where(apply("==", count, 0) * (x <= 0), 0, count * log(x))


def _normal(x: Node, mean: Node, sd: Node) -> Node:
    z = (x - mean) * (1 / sd)
    return (-_LOG_ROOT_2PI - log(sd)) - 0.5 * z * z


def _student_t(x: Node, df: Node, loc: Node, scale: Node) -> Node:
    z = (x - loc) * (1 / scale)
    level = _lgamma((df + 1) / 2) - _lgamma(df / 2) - 0.5 * log(df * math.pi) - log(scale)
    return level - (df + 1) / 2 * apply("log1p", z * z / df)


def _binomial(x: Node, n: Node, p: Node) -> Node:
    ways = _lgamma(n + 1) - _lgamma(x + 1) - _lgamma(n - x + 1)
    return ways + _times_log(x, p) + _times_log(n - x, 1 - p)


def _neg_binomial(x: Node, mean: Node, r: Node) -> Node:
    ways = _lgamma(x + r) - _lgamma(r) - _lgamma(x + 1)
    return ways - r * apply("log1p", mean / r) + _times_log(x, mean / (mean + r))


@dataclass(frozen=True)
class _Rules:
    """Functions of the arguments. `density` and `outside` take x before them."""

    density: Callable[..., Node]
    outside: Callable[..., Node]
    moments: Callable[..., tuple[Node, Node]]
    information: Callable[..., Terms]


def _not_count(x: Node) -> Node:
    return (x < 0) + (apply("floor", x) < x)


_RULES = {
    "normal": _Rules(
        _normal,
        lambda x, *_: ZERO,
        lambda mean, sd: (mean, square(sd)),
        lambda mean, sd: [(1 / square(sd), mean), (2 / square(sd), sd)],
    ),
    "student_t": _Rules(
        _student_t,
        lambda x, *_: ZERO,
        lambda df, loc, s: (loc, square(s) * where(df > 2, df / (df - 2), math.inf)),
        lambda df, loc, s: [
            ((df + 1) / (df + 3) / square(s), loc),
            (2 * df / (df + 3) / square(s), s),
            (3.5 / (df * df * (df + 1) * (df + 2)), df),
        ],
    ),
    "laplace": _Rules(
        lambda x, loc, s: -log(2 * s) - apply("abs", x - loc) / s,
        lambda x, *_: ZERO,
        lambda loc, s: (loc, 2 * square(s)),
        lambda loc, s: [(1 / square(s), loc), (1 / square(s), s)],
    ),
    "uniform": _Rules(
        lambda x, low, high: -log(high - low),
        lambda x, low, high: (x < low) + (x > high),
        lambda low, high: ((low + high) / 2, (high - low) ** 2 / 12),
        lambda low, high: [(6 / (high - low) ** 2, end) for end in (low, high)],
    ),
    "lognormal": _Rules(
        lambda x, mu, sd: _normal(log(x), mu, sd) - log(x),
        lambda x, *_: x <= 0,
        lambda mu, sd: (exp(mu + sd * sd / 2), (exp(sd * sd) - 1) * exp(2 * mu + sd * sd)),
        lambda mu, sd: [(1 / square(sd), mu), (2 / square(sd), sd)],
    ),
    "half_normal": _Rules(
        lambda x, sd: _normal(x, ZERO, sd) + math.log(2),
        lambda x, *_: x < 0,
        lambda sd: (sd * math.sqrt(2 / math.pi), square(sd) * (1 - 2 / math.pi)),
        lambda sd: [(2 / square(sd), sd)],
    ),
    "exponential": _Rules(
        lambda x, rate: log(rate) - rate * x,
        lambda x, *_: x < 0,
        lambda rate: (1 / rate, 1 / (rate * rate)),
        lambda rate: [(1 / (rate * rate), rate)],
    ),
    "gamma": _Rules(
        lambda x, a, rate: (_times_log(a - 1, x) - _lgamma(a)) + a * log(rate) - rate * x,
        lambda x, *_: x < 0,
        lambda a, rate: (a / rate, a / (rate * rate)),
        lambda a, rate: [(a, log(a / rate)), ((a + 2) / (a + 1) / (2 * a * a), a)],
    ),
    "inv_gamma": _Rules(
        lambda x, a, s: a * log(s) - _lgamma(a) - (a + 1) * log(x) - s / x,
        lambda x, *_: x <= 0,
        lambda a, s: (
            where(a > 1, s / (a - 1), math.inf),
            where(a > 2, (s / (a - 1)) ** 2 / (a - 2), math.inf),
        ),
        lambda a, s: [(a, log(a / s)), ((a + 2) / (a + 1) / (2 * a * a), a)],
    ),
    "beta": _Rules(
        lambda x, a, b: (
            (_lgamma(a + b) - _lgamma(a) - _lgamma(b))
            + _times_log(a - 1, x)
            + _times_log(b - 1, 1 - x)
        ),
        lambda x, *_: (x < 0) + (x > 1),
        lambda a, b: (a / (a + b), a * b / ((a + b) ** 2 * (a + b + 1))),
        lambda a, b: [(a * b / (a + b) + 0.5, log(a / b)), (constant(0.7), log(a + b))],
    ),
    "poisson": _Rules(
        lambda x, rate: where(rate < 0, math.nan, _times_log(x, rate) - rate - _lgamma(x + 1)),
        lambda x, *_: _not_count(x),
        lambda rate: (rate, rate),
        lambda rate: [(1 / rate, rate)],
    ),
    "binomial": _Rules(
        lambda x, n, p: where((p < 0) + (p > 1), math.nan, _binomial(x, n, p)),
        lambda x, n, p: _not_count(x) + (x > n),
        lambda n, p: (n * p, n * p * (1 - p)),
        lambda n, p: [(1 / (n * p * (1 - p)), n * p)],
    ),
    "neg_binomial": _Rules(
        lambda x, mean, r: where(mean < 0, math.nan, _neg_binomial(x, mean, r)),
        lambda x, *_: _not_count(x),
        lambda mean, r: (mean, mean + mean * mean / r),
        lambda mean, r: [
            (1 / (mean + mean * mean / r), mean),
            (0.5 * (mean / (r * (mean + r))) ** 2, r),
        ],
    ),
}

# The places of the centre and the spread of the laws that shrink to a point with their spread.
_CENTRE_AND_SPREAD = {"normal": (0, 1), "student_t": (1, 2), "laplace": (0, 1), "lognormal": (0, 1)}


@dataclass(frozen=True)
class Law:
    """One of `DISTRIBUTIONS` with expressions for arguments, or a `point`: a plain expression."""

    name: str
    args: tuple[Node, ...]

    @property
    def random(self) -> bool:
        return self.name != "point"

    def log_density(self, x: Node) -> Node:
        """Return log p(x): -inf outside the support, NaN for arguments that are not allowed."""
        rules = _RULES[self.name]
        return where(rules.outside(x, *self.args), -math.inf, rules.density(x, *self.args))

    @property
    def mean(self) -> Node:
        return _RULES[self.name].moments(*self.args)[0] if self.random else self.args[0]

    @property
    def variance(self) -> Node:
        return _RULES[self.name].moments(*self.args)[1] if self.random else ZERO

    @property
    def information(self) -> Terms:
        """Pairs (w, g) for which Σ w ∇g ∇g' is the Fisher information, or close to it."""
        return _RULES[self.name].information(*self.args) if self.random else []

    @property
    def spread(self) -> Node | None:
        """The argument that only widens the law, if it has one."""
        places = _CENTRE_AND_SPREAD.get(self.name)
        return self.args[places[1]] if places else None

    @property
    def other_than_spread(self) -> tuple[Node, ...]:
        return self.args if self.spread is None else self.args[:-1]

    @property
    def centre(self) -> Node:
        """The point to which a law shrinks with its spread; the mean of the others."""
        if self.name not in _CENTRE_AND_SPREAD:
            return self.mean
        centre = self.args[_CENTRE_AND_SPREAD[self.name][0]]
        return exp(centre) if self.name == "lognormal" else centre

    def from_normal(self, z: Node) -> Node | None:
        """Return a draw made of a standard normal z, if it is a smooth function of one."""
        if self.name not in ("normal", "lognormal"):
            return None
        draw = self.args[0] + self.args[1] * z
        return draw if self.name == "normal" else exp(draw)


def point(value: Node) -> Law:
    return Law("point", (value,))


def law(name: str, *args: Node) -> Law:
    """Return a distribution; one with no spread is a point."""
    made = Law("student_t", (ONE, *args)) if name == "cauchy" else Law(name, args)
    return point(made.centre) if made.spread is ZERO else made


def gaussian(mean: Node, variance: Node) -> Law:
    return law("normal", mean, sqrt(variance))


def substituted(laws: Sequence[Law], changes: Mapping[Node, Node]) -> tuple[Law, ...]:
    args = iter(substitute([arg for old in laws for arg in old.args], changes))
    return tuple(law(old.name, *(next(args) for _ in old.args)) for old in laws)
