"""The criterion as a function of a continuous model's own coefficients."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.data.responses import Complex
from core.forms.frequency.criterion import Criterion, Weighted, whitener
from core.forms.frequency.rational import FASTEST, SLOWEST, least_decay
from core.numerics.optimiser.objective import Constraints
from core.schema.models.continuous import ABSENT, PROCESS, STATE_SPACE, TRANSFER_FUNCTION, Block

# The derivatives of so many values are held at once, but for no fewer than so many lines.
_AT_ONCE, _FEWEST = 2**16, 256
# A pole counts as stable up to this share of the largest, which is its rounding.
_ROUNDING = 1e-13
# A step keeps this share of the lowest frequency from the edge, which is curved.
_MARGIN = 1e-5
# The coefficients of a process.
GAIN, TAU1, TAU2, TAU3, OMEGA, ZETA, TAU_ZERO, DEAD_TIME = range(8)


class Path(NamedTuple):
    """One channel: the sum of some `blocks`, from an `input` of each to an `output`, and later by
    a `wait` that is no parameter."""

    blocks: Sequence[Block]
    output: int = 0
    input: int = 0
    wait: float = 0.0

    def dead_time(self, theta: Vector) -> float:
        place = self._delay_place
        return self.wait + (0.0 if place == ABSENT else float(theta[place]))

    @property
    def _delay_place(self) -> int:
        first = self.blocks[0]
        return first.places[self.input - len(first.inputs)]

    def response(self, theta: Vector, frequencies: Vector) -> Complex:
        parts = (self.with_slopes(theta, frequencies[at], None) for at in self.spans(frequencies))
        return np.concatenate([response for response, _ in parts])

    def spans(self, frequencies: Vector) -> Iterator[slice]:
        """Yield the lines that are worked on at once."""
        width = sum(len(block.places) for block in self.blocks)
        size = max(_AT_ONCE // width, _FEWEST)
        return (slice(at, at + size) for at in range(0, len(frequencies), size))

    def with_slopes(
        self, theta: Vector, frequencies: Vector, entries: Indices | None
    ) -> tuple[Complex, Complex]:
        """Return the response, and its derivatives by any `entries` of θ as (entries, lines)."""
        s: Complex = 1j * frequencies.astype(complex)
        padded, wanted = np.append(theta, 0.0), entries is not None
        # The last row of derivatives takes those that are not asked for.
        count, rows = (0, None) if entries is None else (len(entries), np.full(len(padded), -1))
        if rows is not None:
            rows[entries] = np.arange(count)
        total, slopes = np.zeros(len(s), complex), np.zeros((count + wanted, len(s)), complex)
        for block in self.blocks:
            own, by_place = _KINDS[block.kind](self, block, padded[block.places], s, wanted)
            total += own
            if rows is not None:
                slopes[rows[block.places[: len(by_place)]]] = by_place
        if rows is not None:
            slopes[rows[self._delay_place]] = -s * total
        if delay := self.dead_time(theta):
            turn = np.exp(-delay * s)
            total, slopes = total * turn, slopes * turn
        return total, slopes[:count]


_NONE = np.empty((0, 0), complex)


def _transfer_function(
    path: Path, block: Block, values: Vector, s: Complex, slopes: bool
) -> tuple[Complex, Complex]:
    n = block.states
    powers = np.ones((n + 1, len(s)), complex)
    for k in range(n):
        powers[k + 1] = powers[k] * s
    inverse = 1 / (values[n + 1 : -1] @ powers[:n] + powers[n])
    response = values[: n + 1] @ powers * inverse
    if not slopes:
        return response, _NONE
    powers *= inverse
    return response, np.vstack([powers, -response * powers[:n]])


def _process(
    path: Path, block: Block, values: Vector, s: Complex, slopes: bool
) -> tuple[Complex, Complex]:
    """A lag or a zero that is absent has a time of 0."""
    lags = 1 / (1 + values[TAU1:OMEGA, None] * s)
    unit, paired = lags.prod(axis=0), block.places[OMEGA] != ABSENT
    ratio = s / values[OMEGA] if paired else 0 * s
    pair = 1 / (1 + ratio * (2 * values[ZETA] + ratio))
    unit *= pair / s if integrates(block) else pair
    by_gain = unit * (1 + values[TAU_ZERO] * s)
    response = values[GAIN] * by_gain
    if not slopes:
        return response, _NONE
    by_zeta = -2 * response * pair * ratio
    by_omega = -by_zeta * (values[ZETA] + ratio) / (values[OMEGA] or 1.0)
    by_zero = values[GAIN] * unit * s
    return response, np.vstack([by_gain, -response * s * lags, by_omega, by_zeta, by_zero])


def integrates(block: Block) -> bool:
    lags = sum(place != ABSENT for place in block.places[TAU1:TAU_ZERO])
    return block.kind == PROCESS and block.states > lags


def _matrices(block: Block, values: Vector) -> Matrix:
    """Return [[A, B], [C, D]]."""
    return values[: -len(block.inputs)].reshape(block.states + len(block.outputs), -1)


def _state_space(
    path: Path, block: Block, values: Vector, s: Complex, slopes: bool
) -> tuple[Complex, Complex]:
    """With R = (sI - A)⁻¹, the derivative by [[A, B], [C, D]] is [c R, eᵢ]' [R b, eⱼ]."""
    n, M = block.states, _matrices(block, values)
    b, c = M[:n, n + path.input], M[n + path.output, :n]
    pencils = s[:, None, None] * np.eye(n) - M[:n, :n]
    left, right = (np.zeros((size, len(s)), complex) for size in M.shape)
    right[:n], right[n + path.input] = np.linalg.solve(pencils, b).T, 1.0
    response = M[n + path.output] @ right
    if not slopes:
        return response, _NONE
    left[:n], left[n + path.output] = np.linalg.solve(pencils.transpose(0, 2, 1), c).T, 1.0
    return response, (left[:, None] * right).reshape(-1, len(s))


_KINDS = {PROCESS: _process, TRANSFER_FUNCTION: _transfer_function, STATE_SPACE: _state_space}


def poles_of(block: Block, theta: Vector) -> Complex:
    values, n = np.append(theta, 0.0)[block.places], block.states
    if block.kind == STATE_SPACE:
        return np.linalg.eigvals(_matrices(block, values)[:n, :n]).astype(complex)
    if block.kind == TRANSFER_FUNCTION:
        return np.roots([1.0, *values[-2:n:-1]]).astype(complex)
    lags, omega = values[TAU1:OMEGA], values[OMEGA]
    pair = np.roots([1.0, 2 * values[ZETA] * omega, omega**2]) if omega else np.empty(0)
    return np.array([*(-1 / lags[lags != 0]), *pair, *[0.0] * integrates(block)], complex)


def is_stable(block: Block, theta: Vector) -> bool:
    """A process is kept so by its bounds. An integrator counts as stable."""
    if block.kind == PROCESS:
        return True
    if block.kind == TRANSFER_FUNCTION and block.states <= 2:
        return bool((theta[block.places[block.states + 1 : -1]] >= 0).all())
    poles = poles_of(block, theta)
    return bool(poles.real.max() <= _ROUNDING * np.abs(poles).max())


def _pole_slopes(block: Block, theta: Vector) -> tuple[Complex, Complex]:
    """Return the poles of a block that is no process, and their derivatives by its values."""
    values, n = np.append(theta, 0.0)[block.places], block.states
    slopes = np.zeros((n, len(values)), complex)
    if block.kind == STATE_SPACE:
        M = _matrices(block, values)
        poles, right = np.linalg.eig(M[:n, :n])
        by_entry = np.zeros((n, *M.shape), complex)
        by_entry[:, :n, :n] = np.linalg.pinv(right)[:, :, None] * right.T[:, None]
        slopes[:, : M.size] = by_entry.reshape(n, -1)
        return poles.astype(complex), slopes
    poles = poles_of(block, theta)
    rates = np.polyval(np.polyder(np.array([1.0, *values[-2:n:-1]])), poles)
    slopes[:, n + 1 : -1] = -(poles[:, None] ** np.arange(n)) / rates[:, None]
    return poles, slopes


def limits(block: Block, band: tuple[float, float]) -> tuple[Vector, Vector]:
    """Return the bounds of a block's values that keep it stable and its matrices finite."""
    lower, upper = np.full(len(block.places), -np.inf), np.full(len(block.places), np.inf)
    lower[-len(block.inputs) :] = 0.0
    if block.kind == PROCESS:
        slowest, fastest = SLOWEST * band[0], FASTEST * band[1]
        lower[TAU1:OMEGA], upper[TAU1:OMEGA] = 1 / fastest, 1 / slowest
        lower[OMEGA], upper[OMEGA], lower[ZETA] = slowest, fastest, SLOWEST
    return lower, upper


class Coefficients(Criterion):
    """Channels whose `paths` share their blocks. A point is some `entries` of θ, within `bounds`
    that are laid out like θ; the others stay as in `theta`, whose point is the `origin`."""

    def __init__(
        self,
        channels: Sequence[Weighted],
        paths: Sequence[Path],
        theta: Vector,
        entries: Indices,
        bounds: tuple[Vector, Vector],
        stable: bool,
    ) -> None:
        self.channels, self.paths, self.entries, self._theta = channels, paths, entries, theta
        self.lower, self.upper = (bound[entries] for bound in bounds)
        self.origin, self.stable = theta[entries], stable
        self._last: tuple[Vector, list[Complex]] | None = None

    def theta(self, point: Vector) -> Vector:
        theta = self._theta.copy()
        theta[self.entries] = point
        return theta

    def response(self, point: Vector, channel: int) -> Complex:
        if self._last is None or self._last[0] is not point:
            theta, pairs = self.theta(point), zip(self.channels, self.paths, strict=True)
            self._last = point, [path.response(theta, own.lines.frequencies) for own, path in pairs]
        return self._last[1][channel]

    def errors(self, point: Vector) -> list[Complex] | None:
        theta = self.theta(point)
        try:
            if self.stable and not all(is_stable(one, theta) for one in self.paths[0].blocks):
                return None
            return [
                channel.weights * (channel.lines.values - self.response(point, i))
                for i, channel in enumerate(self.channels)
            ]
        except np.linalg.LinAlgError:
            return None

    def constraints(self, point: Vector) -> Constraints:
        """Each pole stays a little inside the edge of stability, or comes no nearer to it."""
        found, theta = super().constraints(point), self.theta(point)
        bands = np.array([channel.lines.band for channel in self.channels])
        for block in self.paths[0].blocks if self.stable else ():
            if block.kind != PROCESS:
                poles, slopes = _pole_slopes(block, theta)
                normals = np.zeros((len(poles), len(theta) + 1))
                normals[:, block.places] = slopes.real
                margins = _MARGIN * bands.min() + least_decay(np.abs(poles), bands.max())
                kept = (poles.imag >= 0) & np.isfinite(normals).all(axis=1)
                slack = np.maximum(-poles.real - margins, 0.0)
                found = found.joined(Constraints(normals[kept][:, self.entries], slack[kept]))
        return found

    def slopes(self, point: Vector, channel: int) -> Iterator[tuple[Matrix, Vector]]:
        """The real and imaginary parts of a line are side by side, and the lines are in order."""
        theta, own = self.theta(point), self.channels[channel]
        for at in self.paths[channel].spans(own.lines.frequencies):
            frequencies, weights = own.lines.frequencies[at], own.weights[at]
            response, slopes = self.paths[channel].with_slopes(theta, frequencies, self.entries)
            errors = weights * (own.lines.values[at] - response)
            yield (slopes * weights).view(float), errors.view(float)

    def leverages(self, point: Vector, channel: int) -> Vector:
        root = whitener(np.sum([rows @ rows.T for rows, _ in self.slopes(point, channel)], axis=0))
        parts = [np.square(root @ rows).sum(axis=0) for rows, _ in self.slopes(point, channel)]
        return np.asarray(np.concatenate(parts).reshape(-1, 2).mean(axis=1))
