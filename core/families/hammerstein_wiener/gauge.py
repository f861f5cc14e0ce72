"""The scales, levels and signs that no data can determine, and the entries held to fix them."""

from collections.abc import Iterator

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.data.records import Data
from core.families.hammerstein_wiener.curves import is_flexible, offset_is_free, rest_levels
from core.families.hammerstein_wiener.layout import Layout, Static
from core.schema.results import Message
from core.wording import listed

_EXACT = 1e-6


def _imitation(slopes: Matrix, change: Vector) -> Vector | None:
    """Return each parameter's share in making that change of a curve, if they can make it."""
    sizes, norm = np.linalg.norm(slopes, axis=0), np.linalg.norm(change)
    if not (np.isfinite(norm + sizes.sum()) and norm > 0 and len(sizes)):
        return None
    slopes = slopes / (sizes + 1e-300)
    shares = np.linalg.lstsq(slopes, change / norm, rcond=1e-10)[0]
    return shares if np.linalg.norm(slopes @ shares - change / norm) < _EXACT else None


def _pivots(directions: Matrix, free: Mask) -> list[int]:
    """Return the free columns to hold, so that no mixture of the rows keeps all held ones still."""
    rows, pivots = directions / (np.abs(directions).max(axis=1, keepdims=True) + 1e-300), []
    for allowed in (~free, free):
        while (sizes := np.abs(rows) * allowed).max(initial=0.0) > _EXACT:
            i, j = np.unravel_index(sizes.argmax(), sizes.shape)
            rows = rows - np.outer(rows[:, j] / rows[i, j], rows[i])
            pivots += [int(j)] * bool(free[j])
    return pivots


class Gauge:
    """`held` are entries of θ and `notes` say why. `z` is a typical path of the hidden signals."""

    def __init__(self, layout: Layout, theta: Vector, data: Data, z: Matrix) -> None:
        self._layout, self._theta, self._data = layout, theta, data
        self._z, self._free = z[:: len(z) // 2000 + 1], layout.parameters.free.copy()
        self.held, self.notes = list[int](), list[Message]()
        self._fix_input_levels()
        for curve in layout.outputs:
            self._fix_offset(curve)
        for curve in layout.inputs:
            self._fix_input(curve)
        for signal in range(layout.p):
            self._fix_level(signal)
        self._fix_scales([i for i in range(layout.p) if self._scale_is_free(i)])

    def _hold(self, entries: Indices, code: str, reason: str) -> None:
        if len(entries := entries[self._free[entries]]):
            names = self._layout.parameters.names
            held = listed([f"{names[i]} = {self._theta[i]:.6g}" for i in entries])
            self._free[entries] = False
            self.held += entries.tolist()
            self.notes.append(Message(code=code, message=f"{reason} Held: {held}."))

    def _fix_input_levels(self) -> None:
        layout = self._layout
        steady = layout.integrated(self._theta, self._data)
        means = np.setdiff1d(layout.input_level, steady)
        self._free[means] = False
        self.held += means.tolist()
        if self._free[steady].any():
            reason = (
                "The block integrates: the input that holds it steady is estimated, not a level."
            )
            offsets = [curve.offset for curve in layout.outputs if curve.is_identity]
            first = self._free[layout.x0].any()
            entries = np.concatenate([layout.level[:1], *offsets[: int(first)]])
            self._hold(entries, "level_fixed", reason)

    def _fix_offset(self, curve: Static) -> None:
        if offset_is_free(self._layout, curve):
            x, others = self._z[:, curve.signal], self._free.copy()
            others[curve.offset] = False
            if _imitation(curve.linearised(self._theta, x, others)[2], np.ones(len(x))) is None:
                return None
        elif curve.kind.type == "saturation":
            reason = f"Between its breakpoints {curve.name!r} reads z itself, in the same units."
            return self._hold(curve.offset, "level_fixed", reason)
        elif not is_flexible(self._layout, curve) and not self._free[curve.own].any():
            return None
        reason = f"The curve of {curve.name!r} has a level of its own."
        return self._hold(curve.offset, "level_fixed", reason)

    def _fix_input(self, curve: Static) -> None:
        layout, theta = self._layout, self._theta
        u = self._data.u[:: self._data.rows // 2000 + 1, curve.signal]
        entries, v, slopes = curve.linearised(theta, u, self._free)
        gains = np.r_[layout.B[:, curve.signal], layout.D[:, curve.signal :][:, :1].ravel()]
        # A curve that is made to pass through zero ignores its own constant.
        ones = [np.ones(len(u))] * bool(layout.level.size)
        found = [_imitation(slopes, ones[0])] if ones else list(_ignored(slopes))
        if (self._free[gains] | (theta[gains] == 0)).all():
            found.append(_imitation(np.column_stack([slopes, *ones]), v))
        changes = [shares[: len(entries)] for shares in found if shares is not None]
        if changes and len(entries):
            reason = (
                f"The linear block could undo any scale, sign or level of the curve of "
                f"{curve.name!r}. They are those for which it has the mean {v.mean():.3g} and the "
                f"standard deviation {v.std():.3g}, and {_trend(u, v)} the input."
            )
            pivots = _pivots(np.array(changes), np.ones(len(entries), bool))
            self._hold(entries[pivots], "scale_fixed", reason)

    def _absorbs(self, signal: int, weight: Vector | float, shifts: bool = False) -> bool:
        """Whether all of a z's sensors could undo a change of z by `weight`, with the help of
        its level if that `shifts`."""
        x, theta = self._z[:, signal], self._theta

        def can(curve: Static) -> bool:
            slopes = curve.linearised(theta, x, self._free)[2]
            steep = curve.slope(theta, x)
            slopes = np.column_stack([slopes, *[steep] * shifts])
            return _imitation(slopes, weight * steep) is not None

        return all(is_flexible(self._layout, c) or can(c) for c in self._layout.sensors(signal))

    def _fix_level(self, signal: int) -> None:
        layout, theta = self._layout, self._theta
        entry = layout.level[signal : signal + 1]
        if not (self._free[entry].any() and self._absorbs(signal, 1.0)):
            return
        sensors = layout.sensors(signal)
        ends = np.concatenate([c.own for c in sensors if c.kind.type == "dead_zone"] + [entry])
        plain = all(c.kind.type in ("dead_zone", "linear") for c in sensors)
        reason = "The data cannot tell the level of z from that of the curves and offsets after it."
        if plain and layout.open[ends].all():
            shift = rest_levels(layout, theta)[signal] * (len(ends) > 1) - theta[entry]
            theta[ends] += shift
            for curve in (c for c in sensors if c.kind.type == "linear"):
                theta[curve.offset] -= shift * theta[curve.own].prod()
            reason += " It is that for which zero input gives z = 0." * (len(ends) > 1)
        self._hold(entry, "level_fixed", reason)

    def _scale_is_free(self, signal: int) -> bool:
        layout = self._layout
        shifts = bool(self._free[layout.level[signal : signal + 1]].any())
        change = self._z[:, signal] - layout.levels(self._theta)[1][signal]
        return self._absorbs(signal, change, shifts)

    def _directions(self, signals: list[int]) -> Iterator[Vector]:
        """Yield the changes of θ that only rescale a z, or change the basis of the states."""
        layout, theta = self._layout, self._theta
        for signal in signals:
            scaled = theta.copy()
            layout.rescale(scaled, signal, 2.0, layout.levels(theta)[1][signal])
            yield scaled - theta
        A, B, C, _ = layout.matrices(theta)
        for k in range(layout.n if layout.C.size else 0):
            change, power = np.zeros(len(theta)), np.linalg.matrix_power(A, k)
            change[layout.B], change[layout.C] = -power @ B, C @ power
            change[layout.K] = -power @ theta[layout.K]
            yield change

    def _fix_scales(self, signals: list[int]) -> None:
        layout, theta = self._layout, self._theta
        if not (directions := list(self._directions(signals))):
            return
        # Entries are compared by their effect on z; the noise is the last resort.
        _, B, C, _ = layout.matrices(theta)
        sizes, v = np.zeros(len(theta)), layout.driven(theta, self._data.u).std(axis=0)
        sizes[layout.q] = 1e-3 / (theta[layout.q] + 1e-300)
        rows = np.abs(C).max(axis=1, keepdims=True) + 1e-300
        sizes[layout.C] = 2 / rows[: len(layout.C)]
        if layout.m:
            drive = max(np.abs(B * v).max(), 1e-300)
            sizes[layout.B] = v / drive
            sizes[layout.D] = (v / (rows * drive))[:, : layout.D.shape[1]]
        reasons = ["The states could have any basis."] * bool(layout.C.size)
        for signal in signals:
            x, first = self._z[:, signal], layout.sensors(signal)[0]
            reasons.append(
                f"The curve of {first.name!r} could undo any scale or sign of its z. They are "
                f"those for which z has a standard deviation of about {x.std():.2g}, and the "
                f"curve {_trend(x, first(theta, x))} z."
            )
        pivots = np.array(_pivots(np.array(directions) * sizes, self._free), np.int64)
        self._hold(pivots, "scale_fixed", " ".join(reasons))


def _ignored(slopes: Matrix) -> Matrix:
    """Return the mixtures of parameters that change nothing, as rows."""
    if not slopes.size:
        return slopes[:0]
    sizes = np.linalg.norm(slopes, axis=0)
    _, values, rows = np.linalg.svd(slopes / np.where(sizes > 0, sizes, 1.0), full_matrices=False)
    return np.asarray(rows[values < 1e-10][:1])


def _trend(x: Vector, y: Vector) -> str:
    return f"on the whole {'rises' if (x - x.mean()) @ y >= 0 else 'falls'} with"
