"""A Hammerstein-Wiener model laid out on its channels, and written as a graph.

    v = f(u) - input_level                x' = A x + B v, with A in observer form
    z = level + C x + D v + c(q) s        a(q) s = w, where w is the process noise
    y = offset + h(z) + e

The noise has states of its own, a chain of delays, so that particle smoothers can work on it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from core.data import Data
from core.errors import SpecError
from core.language.graph import ONE, ZERO, Node, apply, clip, dot, symbols, total, variable, where
from core.language.laws import Law, gaussian, point
from core.language.model import EXPERIMENT, ROW, Model
from core.parameters import Parameters
from core.spec.models.base import state_shape
from core.spec.models.nonlinearities import (
    Breakpoints,
    Linear,
    Nonlinearity,
    Own,
    PiecewiseLinear,
    Polynomial,
)
from core.spec.parameters import Declared

if TYPE_CHECKING:
    from core.spec.models.hammerstein_wiener import HammersteinWienerSpec

# The first states of an unstable noise model are spread as those of a very slow one.
_SLOWEST = 0.99999
# A state with its initial law and its transition.
Part = tuple[Node, Law, Law]


@dataclass(frozen=True)
class Channel:
    """An input or output with its curve. `signal` numbers its v or z, and `field` is in the job."""

    name: str
    kind: Nonlinearity
    signal: int
    field: str

    @property
    def arrays(self) -> list[Declared]:
        return [replace(a, name=f"{self.name}.{a.name}") for a in self.kind.arrays()]


def _by_channel(name: str, channels: tuple[str, ...], like: Declared) -> Declared:
    shape = () if len(channels) == 1 else (len(channels),)
    return replace(like, name=name, shape=shape, labels=channels if shape else ())


class Blocks:
    """`n` is the order, `hidden` names the signals z, and `lags` is the degree of c(q), or -1 if
    there is no process noise. Without inputs there is no x."""

    def __init__(self, spec: "HammersteinWienerSpec", data: Data) -> None:
        self.spec, self.data, self.n = spec, data, spec.order
        self.hidden = ("z",) if spec.shared_output else data.outputs
        self.inputs, self.outputs = self._channels("input"), self._channels("output")
        bent = any(not isinstance(channel.kind, Linear) for channel in self.outputs)
        usual = self.n if spec.feedthrough or (bent and self.inputs) else self.n - 1
        self.lags = usual if spec.noise_order is None else spec.noise_order
        if not (not self.inputs if spec.process_noise is None else spec.process_noise):
            self.lags = -1

    def _channels(self, side: str) -> list[Channel]:
        field, names = f"model.{side}_nonlinearity", getattr(self.data, f"{side}s")
        given = getattr(self.spec, f"{side}_nonlinearity")
        listed = isinstance(given, list)
        if (listed and len(given) != len(names)) or (given and not names):
            raise SpecError(
                field,
                f"The data name {len(names)} {side}s, and this is for {len(given) if listed else 1}.",
                f"Give one for all {side}s, or a list with one for each, null where there is none.",
            )
        kinds = given if listed else [given] * len(names)
        shared = side == "output" and self.spec.shared_output
        # One sensor must give the hidden signal its unit; the other linear ones have a gain.
        has_unit, channels = any(isinstance(kind, Breakpoints) for kind in kinds), []
        for i, (name, kind) in enumerate(zip(names, kinds, strict=True)):
            place = f"{field}[{i}]" if listed else field
            own = kind or Linear(gain=shared and has_unit)
            channels.append(Channel(name, own, 0 if shared else i, place))
            has_unit |= kind is None
        return channels

    @cached_property
    def declared(self) -> list[Declared]:
        spec, data, n, p, m = self.spec, self.data, self.n, len(self.hidden), len(self.inputs)
        plain, level = Declared(""), Declared("", nuisance=True)
        variance = Declared("", lower=0.0, optional=True)
        arrays = [Declared(f"a{k}") for k in range(1, n + 1)]
        if m:
            arrays += [_by_channel(f"b{k}", data.inputs, plain) for k in range(1, n + 1)]
            arrays += [Declared("C", (p, n))] * (p > 1)
            arrays += [Declared("D", () if p == m == 1 else (p, m))] * spec.feedthrough
        if self.lags >= 0:
            square, noise = (p, p) * (p > 1), Declared("", optional=True)
            arrays += [replace(noise, name="c0", shape=(p * (p - 1) // 2,))] * (p > 1)
            arrays += [replace(noise, name=f"c{k + 1}", shape=square) for k in range(self.lags)]
            arrays.append(_by_channel("process_variance", self.hidden, variance))
        arrays += [array for channel in self.inputs + self.outputs for array in channel.arrays]
        arrays.append(_by_channel("noise_variance", data.outputs, variance))
        if spec.offset:
            arrays.append(_by_channel("offset", data.outputs, level))
            arrays.append(_by_channel("level", self.hidden, level))
            arrays.append(_by_channel("input_level", data.inputs, replace(level, held=True)))
        if m and spec.initial_state == "estimate":
            arrays.append(Declared("x0", state_shape(data, n), nuisance=True))
        return arrays

    @cached_property
    def _layout(self) -> Parameters:
        return Parameters(self.declared, {})

    def nodes(self, name: str, size: int = 0) -> list[Node]:
        """Return an array's entries, or `size` zeros if the model has no such array."""
        if name not in self._layout.slices:
            return [ZERO] * size
        return list(map(variable, self._layout.names[self._layout.slices[name]]))

    def own(self, channel: Channel) -> Own:
        return {a.name: self.nodes(f"{channel.name}.{a.name}") for a in channel.kind.arrays()}

    def curve(self, channel: Channel, x: Node) -> Node:
        """Return f(x) of an input, or offset + h(x) of an output."""
        kind, own = channel.kind, self.own(channel)
        curve = kind.formula(x, own, channel.field)
        if channel in self.outputs:
            return curve + self.nodes("offset", len(self.outputs))[self.outputs.index(channel)]
        if isinstance(kind, Polynomial | PiecewiseLinear) and not self.spec.offset:
            return curve - kind.formula(ZERO, own, channel.field)
        return curve

    @property
    def _a(self) -> list[Node]:
        return [self.nodes(f"a{k}")[0] for k in range(1, self.n + 1)]

    def linear_block(self, noisy: bool) -> tuple[list[Node], list[Node], list[Part]]:
        """Return the inputs, the signals z, and the states."""
        u = symbols("input", len(self.inputs))
        z, parts = self.nodes("level", len(self.hidden)), list[Part]()
        if self.inputs:
            z = [a + b for a, b in zip(z, self._plant(u, parts), strict=True)]
        if noisy and self.lags >= 0:
            z = [a + b for a, b in zip(z, self._disturbance(parts), strict=True)]
        return u, z, parts

    def graph(self, noisy: bool = True) -> Model:
        """Return the model; unless `noisy`, without its process noise."""
        u, z, parts = self.linear_block(noisy)
        sensors = zip(self.outputs, self.nodes("noise_variance"), strict=True)
        states, initial, transition = zip(*parts, strict=True) if parts else ((), (), ())
        return Model(
            parameters=tuple(map(variable, self._layout.names)),
            inputs=tuple(u),
            states=states,
            initial=initial,
            transition=transition,
            outputs=tuple(gaussian(self.curve(c, z[c.signal]), r) for c, r in sensors),
            fields=("model",) * (2 * len(parts)) + tuple(c.field for c in self.outputs),
        )

    def _plant(self, u: list[Node], parts: list[Part]) -> list[Node]:
        """Add the states x to `parts`, and return C x + D v."""
        n, m, p = self.n, len(u), len(self.hidden)
        levels = self.nodes("input_level", m)
        v = [self.curve(c, u[c.signal]) - levels[c.signal] for c in self.inputs]
        x, x0 = [variable(f"x[{k}]") for k in range(n)], self.nodes("x0", n)
        for k, (a, later) in enumerate(zip(self._a, [*x[1:], ZERO], strict=True)):
            first = x0[k]
            for i, entry in enumerate(x0[n + k :: n], 1):
                first = where(apply("==", EXPERIMENT, i), entry, first)
            moved = later - a * x[0] + dot(self.nodes(f"b{k + 1}"), v)
            parts.append((x[k], point(first), point(moved)))
        C, D = self.nodes("C") or [ONE, *[ZERO] * (n - 1)], self.nodes("D", p * m)
        return [dot(C[i * n :][:n], x) + dot(D[i * m :][:m], v) for i in range(p)]

    def _disturbance(self, parts: list[Part]) -> list[Node]:
        """Add the delays of s to `parts`, and return c(q) s.

        Initial laws are independent, so in the first row each delay holds only its deviation from
        what the later ones predict of it. That makes s stationary from the start.
        """
        p, size, a = len(self.hidden), max(self.n, self.lags + 1), self._a
        predictors, shares = _step_down(a)
        chains, first = [], ROW <= 1
        for j, variance in enumerate(self.nodes("process_variance")):
            s = [variable(f"s[{j},{k}]" if p > 1 else f"s[{k}]") for k in range(size)]
            chain: list[Node] = []
            for k, state in enumerate(s):
                weights = [where(first, w, 0) for w in predictors[min(k, self.n)]]
                chain.append(state - dot(weights, chain[::-1][: len(weights)]))
            moves = [gaussian(-dot(a, chain[: self.n]), variance), *map(point, chain)]
            for k, state in enumerate(s):
                start = gaussian(ZERO, variance * shares[min(k, self.n)])
                parts.append((state, start, moves[k]))
            chains.append(chain)
        mixing, found = iter(self.nodes("c0")), []
        for i, chain in enumerate(chains):
            terms = [chain[0], *(next(mixing) * other[0] for other in chains[:i])]
            for k in range(1, self.lags + 1):
                terms.append(dot(self.nodes(f"c{k}")[i * p :][:p], [c[k] for c in chains]))
            found.append(total(terms))
        return found


def _step_down(a: list[Node]) -> tuple[list[list[Node]], list[Node]]:
    """Return the best predictors of orders 0 to n of a(q) s = w, as the coefficients after the
    leading 1, and the variances of their errors over that of w: Levinson's recursion, backwards."""
    predictors, shares = [a], [ONE]
    while a:
        reflection = clip(a[-1], -_SLOWEST, _SLOWEST)
        gain = 1 / (1 - reflection * reflection)
        a = [(x - reflection * y) * gain for x, y in zip(a[:-1], a[-2::-1], strict=True)]
        predictors.insert(0, a)
        shares.insert(0, shares[0] * gain)
    return predictors, shares
