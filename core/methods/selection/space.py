"""The polynomial structures that a search may try: those that the user has left open, and that the
record is long enough for."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from core.data.records import Data
from core.methods.selection.delays import LONGEST_SHARE
from core.methods.selection.polynomials import Channel, Polynomials, from_roots, resized, roots
from core.reports.loops import is_unexcited
from core.schema.models.polynomial import BY_INPUT, ORDERS, PolynomialSpec

# The highest order, and the longest B where there is no denominator; each needs so many rows.
_MOST_ORDER, _ROWS_PER_ORDER = 10, 20
_MOST_LENGTH, _ROWS_PER_LENGTH = 40, 10
# A season is at most so many rows, and the record must hold so many of them.
_LONGEST_SEASON, _LEAST_SEASONS = 200, 3
# Beyond this one iteration on a seasonal model would outlast the search.
_MOST_FILTER_WORK = 3e7
# The pole that stands in for a drift where the user's model may not integrate its noise.
_DRIFT_POLE = 0.95


class Space:
    """`named` is the user's model, or None if everything is to be chosen."""

    def __init__(self, data: Data, named: PolynomialSpec | None) -> None:
        self._data, self._named, inputs = data, named, len(data.inputs)
        self._asked = {
            (name, i): value
            for name in (*ORDERS["polynomial"], "nk")
            for i, value in enumerate(
                named.asked(name, inputs) if named else [None] * (inputs if name in BY_INPUT else 1)
            )
        }
        longest = max(map(len, data.experiments))
        measured = data.observations * longest // data.rows
        order = max(min(_MOST_ORDER, measured // _ROWS_PER_ORDER), 1)
        self._most = dict.fromkeys(ORDERS["polynomial"], order)
        if not (self._may_have("na") or self._may_have("nf")):
            # With no denominator, the numerator must span the whole impulse response.
            self._most["nb"] = max(min(_MOST_LENGTH, measured // _ROWS_PER_LENGTH), 1)
        self._most["nk"] = max(int(LONGEST_SHARE * longest), 1)
        seasonal = self.is_free("nd") or self.is_free("na")
        self.longest_season = min(_LONGEST_SEASON, longest // _LEAST_SEASONS) * seasonal

    def is_free(self, name: str, i: int = 0) -> bool:
        return self._asked[name, i] is None

    def stated(self, name: str, i: int = 0) -> int | None:
        return self._asked[name, i]

    def _may_have(self, name: str) -> bool:
        return any(value != 0 for (other, _), value in self._asked.items() if other == name)

    @property
    def forms(self) -> list[bool]:
        """Whether the poles are shared by all inputs and the noise, for each form that is open."""
        own = self._may_have("nf") or self._may_have("nd") or not self._may_have("na")
        return [False] * own + [True] * self._may_have("na")

    def doubts(self, i: int, channel: Channel) -> bool:
        """Whether it has a feedthrough that the user did not ask for."""
        return channel.nk == 0 and self.is_free("nk", i)

    @cached_property
    def _controlled(self) -> list[bool]:
        """Whether each input follows exactly from the output, so that feedthrough would fit the
        controller with no error at all."""
        return [is_unexcited(self._data, j, noisy=False) for j in range(len(self._data.inputs))]

    def _orders(self, model: Polynomials) -> Iterator[tuple[str, int, int, int]]:
        """Yield each order's name, input, value, and the part of that which is not seasonal."""
        yield "na", 0, len(model.whole_a), len(model.a)
        yield "nc", 0, len(model.whole_c), len(model.c)
        yield "nd", 0, len(model.whole_d), len(model.d)
        for i, channel in enumerate(model.channels):
            yield from ((name, i, n, n) for name, n in zip(BY_INPUT, channel.orders, strict=True))

    def allows(self, model: Polynomials) -> bool:
        for name, i, whole, own in self._orders(model):
            if own > self._most[name] if self.is_free(name, i) else whole != self._asked[name, i]:
                return False
        if any(self.doubts(i, one) and self._controlled[i] for i, one in enumerate(model.channels)):
            return False
        if model.season and model.season <= max(map(len, (model.a, model.c, model.d))):
            return False
        if model.season and self._filter_work(model) > _MOST_FILTER_WORK:
            return False
        if self._named is None:
            return bool(model.channels) or not model.steady
        used = all(len(one.b) or self.stated("nb", i) == 0 for i, one in enumerate(model.channels))
        return used and (model.integrated, model.steady) == self._as_named

    def _filter_work(self, model: Polynomials) -> float:
        """Return the products in a Jacobian of the exact filter, where a fit needs that filter."""
        data = self._data
        needed = model.steady or model.integrated or data.observations < data.rows
        if not needed and model.channels:
            return 0.0
        noise = model.a, model.c, model.d, model.seasonal_a, model.seasonal_c, model.seasonal_d
        return float(data.rows * model.season**2 * sum(map(len, noise)))

    @property
    def _as_named(self) -> tuple[bool, bool]:
        assert self._named is not None
        return self._named.integrate_noise, self._named.initial_state == "steady"

    def conformed(self, model: Polynomials) -> Polynomials:
        """Return the nearest model that has the orders that the user has given."""
        if self._named is None:
            return model
        integrated, steady = self._as_named
        d = from_roots([*roots(model.d), _DRIFT_POLE]) if model.integrated > integrated else model.d
        a, channels = model.a, list(model.channels)
        if not self._may_have("nf") and (poles := [one.f for one in channels if len(one.f)]):
            a = poles[0]
        for i, channel in enumerate(channels):
            b, f = (
                resized(p, self._size(n, i, len(p)))
                for n, p in (("nb", channel.b), ("nf", channel.f))
            )
            channels[i] = Channel(b, f, self._size("nk", i, channel.nk))
        if model.season:
            return replace(model, channels=tuple(channels))
        a, c, d = (
            resized(p, self._size(n, 0, len(p))) for n, p in (("na", a), ("nc", model.c), ("nd", d))
        )
        return replace(
            model, channels=tuple(channels), a=a, c=c, d=d, integrated=integrated, steady=steady
        )

    def _size(self, name: str, i: int, otherwise: int) -> int:
        return otherwise if (stated := self._asked[name, i]) is None else stated

    def rungs(self, nk: tuple[int, ...], shared: bool) -> Iterator[Polynomials]:
        """Yield the structures whose free orders are all 1, all 2, ..., at those delays."""
        for size in range(1, self._most["nb"] + 1):
            own, common = np.zeros(0 if shared else size), np.zeros(size if shared else 0)
            channels = tuple(Channel(np.zeros(size), own, delay) for delay in nk)
            noise = own if not nk else own[:2]
            model = Polynomials(channels, a=common, c=common if shared else noise, d=noise)
            yield self.conformed(model)

    def describe(self, model: Polynomials) -> str:
        orders = (f"{n} {v}" for n, _, v, _ in self._orders(model) if v or n == "nk")
        return f"{self._data.outputs[0]}: {', '.join(orders)}"
