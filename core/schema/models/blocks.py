"""A Hammerstein-Wiener model laid out on its channels, and written as a graph.

    v = f(u) - input_level         x' = A x + B v + K w, with A in observer form
    z = level + C x + D v + L w    y = offset + h(z) + e

The process noise w has independent entries, and L is unit lower triangular. The random states are
level + C x + w, and not w: given those, the linear block is an ARMAX model that the outputs say no
more of, so that EM and Gibbs steps are long however precise the sensors are.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from core.data.records import Data
from core.errors import SpecError
from core.language.graph import ONE, ZERO, Node, apply, dot, symbols, total, variable, where
from core.language.laws import Law, gaussian, point
from core.language.model import EXPERIMENT, ROW, Model
from core.schema.models.base import state_shape
from core.schema.models.nonlinearities import (
    Breakpoints,
    Linear,
    Nonlinearity,
    Own,
    PiecewiseLinear,
    Polynomial,
)
from core.schema.parameters import Declared
from core.schema.theta import Parameters

if TYPE_CHECKING:
    from core.schema.models.hammerstein_wiener import HammersteinWienerSpec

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
    there is no process noise; for one z, K is c - a."""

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
                f"The data name {len(names)} {side}s, not {len(given) if listed else 1}.",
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
        arrays += [_by_channel(f"b{k + 1}", data.inputs, plain) for k in range(n * bool(m))]
        arrays += [Declared("C", (p, n))] * (p > 1)
        arrays += [Declared("D", () if p == m == 1 else (p, m))] * (spec.feedthrough and m > 0)
        if noisy := self.lags >= 0:
            several = [("K", (n, p)), ("c0", (p * (p - 1) // 2,))]
            shapes = several if p > 1 else [(f"c{k + 1}", ()) for k in range(self.lags)]
            arrays += [Declared(name, shape, optional=True) for name, shape in shapes]
            arrays.append(_by_channel("process_variance", self.hidden, variance))
        arrays += [array for channel in self.inputs + self.outputs for array in channel.arrays]
        arrays.append(_by_channel("noise_variance", data.outputs, variance))
        if spec.offset:
            arrays.append(_by_channel("offset", data.outputs, level))
            arrays.append(_by_channel("level", self.hidden, level))
            arrays.append(_by_channel("input_level", data.inputs, level))
        if spec.initial_state == "estimate":
            arrays += [Declared("x0", state_shape(data, n), held=noisy, nuisance=True)] * bool(m)
            arrays += [Declared("x0_variance", (n + p,), lower=0.0, held=True)] * noisy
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

    def _predicted(self, x: list[Node]) -> list[Node]:
        """Return level + C x."""
        n, C = self.n, self.nodes("C") or [ONE, *[ZERO] * (self.n - 1)]
        levels = self.nodes("level", len(self.hidden))
        return [level + dot(C[i * n :][:n], x) for i, level in enumerate(levels)]

    def _first_state(self) -> list[Node]:
        n, x0 = self.n, self.nodes("x0", self.n)
        first = x0[:n]
        for i in range(1, len(x0) // n):
            own = apply("==", EXPERIMENT, i)
            first = [where(own, a, b) for a, b in zip(x0[i * n :], first, strict=False)]
        return first

    def _corrected(self, x: list[Node], latent: list[Node]) -> tuple[list[Node], list[Node]]:
        """Return A x + K w, and the noise w that the `latent` signals imply."""
        n, p, a = self.n, len(latent), [self.nodes(f"a{k + 1}")[0] for k in range(self.n)]
        w, shifted = (
            [s - mean for s, mean in zip(latent, self._predicted(x), strict=False)],
            [*x[1:], ZERO],
        )
        if p != 1:
            K = self.nodes("K")
            return [shifted[k] - a[k] * x[0] + dot(K[k * p :][:p], w) for k in range(n)], w
        # Written so, the states are plain delays where c has no coefficient.
        c, seen = (
            [self.nodes(f"c{k + 1}", 1)[0] for k in range(n)],
            latent[0] - self.nodes("level", 1)[0],
        )
        return [shifted[k] - a[k] * seen + c[k] * where(ROW <= 1, 0, w[0]) for k in range(n)], w

    def linear_block(self, noisy: bool) -> tuple[list[Node], list[Node], list[Part]]:
        """Return the inputs, the signals z, and the states."""
        n, m, p, noisy = self.n, len(self.inputs), len(self.hidden), noisy and self.lags >= 0
        u, levels = symbols("input", m), self.nodes("input_level", m)
        v = [self.curve(c, u[c.signal]) - levels[c.signal] for c in self.inputs]
        x, x0 = [variable(f"x[{k}]") for k in range(n)], self._first_state()
        latent = [variable("z" if p == 1 else f"z[{i}]") for i in range(p * noisy)]
        moved, w = self._corrected(x, latent)
        moved = [f + dot(self.nodes(f"b{k + 1}"), v) for k, f in enumerate(moved)]
        doubts = self.nodes("x0_variance", n + p) if noisy else [ZERO] * n
        parts = [(x[k], gaussian(x0[k], doubts[k]), point(moved[k])) for k in range(n)]
        now, then, q = self._predicted(x0), self._predicted(moved), self.nodes("process_variance")
        for i, s in enumerate(latent):
            parts.append((s, gaussian(now[i], q[i] + doubts[n + i]), gaussian(then[i], q[i])))
        z, mixing, D = latent or self._predicted(x), iter(self.nodes("c0")), self.nodes("D", p * m)
        z = [s + total(next(mixing) * other for other in w[:i]) for i, s in enumerate(z)]
        return u, [s + dot(D[i * m :][:m], v) for i, s in enumerate(z)], parts

    def graph(self, noisy: bool = True) -> Model:
        """Return the model; unless `noisy`, without its process noise."""
        u, z, parts = self.linear_block(noisy)
        sensors = zip(self.outputs, self.nodes("noise_variance"), strict=True)
        states, initial, transition = zip(*parts, strict=True)
        return Model(
            parameters=tuple(map(variable, self._layout.names)),
            inputs=tuple(u),
            states=states,
            initial=initial,
            transition=transition,
            outputs=tuple(gaussian(self.curve(c, z[c.signal]), r) for c, r in sensors),
            fields=("model",) * (2 * len(parts)) + tuple(c.field for c in self.outputs),
            mild=True,
            fading=2 * self.n + 2,
        )
