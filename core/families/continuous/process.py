"""Process models."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector, row_norms
from core.families.continuous.channels import ByChannel, Scan, signed
from core.families.continuous.family import LINEAR
from core.families.continuous.instruments import Channel
from core.families.continuous.realisation import DEAD_TIME, GAIN, OMEGA, TAU1, TAU3, TAU_ZERO, ZETA
from core.families.continuous.records import Records
from core.numerics.information import invert_information
from core.problem.problem import Problem
from core.schema.models.continuous import ABSENT, Block
from core.schema.models.process import LAGS
from core.systems.plants import Complex

# A lag that moves is at most this share of the one before: equal ones have no slope to part by.
_APART = 0.999
# A lag lies between this share of a row and so many times the record.
_BRIEFEST, _LONGEST = 1e-3, 1e3
# In a guess, a later lag is between these shares of the one before.
_LEAST_GUESSED, _MOST_GUESSED = 0.15, 0.6
# The standard error of a gap between lags is first found where it is at least this share of them.
_FIRST_GAP = 0.02


def lags_of(block: Block) -> list[int]:
    return [at for at in block.places[TAU1 : TAU3 + 1] if at != ABSENT]


def nearest_lags(poles: Complex, paired: bool) -> tuple[list[float], float, float]:
    """Return the lags, longest first, and the omega and zeta of a process with about these poles.

    Where there is to be no pair, a complex one becomes two lags of the same product.
    """
    times, omega, zeta = sorted(-1 / poles, key=lambda t: (not t.imag, -abs(t))), 0.0, 0.0
    if paired:
        first, second, *times = times
        omega = float(abs(first * second) ** -0.5)
        zeta = float((first + second).real * omega / 2)
    return sorted((abs(t) * (1 + 0.2 * np.sign(t.imag)) for t in times), reverse=True), omega, zeta


class Process(ByChannel):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        pairs = (pair for block in self.blocks for pair in pairwise(lags_of(block)))
        self._pairs = [pair for pair in pairs if self.parameters.free[list(pair)].any()]
        self.order_pairs = np.array(self._pairs, np.int64).reshape(-1, 2)

    def _orders(self, block: Block) -> tuple[int, int]:
        paired, zero = (block.places[at] != ABSENT for at in (OMEGA, TAU_ZERO))
        return len(lags_of(block)) + 2 * paired, int(zero)

    @cached_property
    def numerators(self) -> Mask:
        return self.entries("gain")

    def plant_scales(self, theta: Vector) -> Vector:
        scales = np.where(self.entries(*LAGS, "tau_zero", "dead_time"), self.duration, 0.0)
        scales[self.entries("omega")], scales[self.entries("zeta")] = 1 / self.data.sample_time, 0.2
        for block in self.blocks:
            # An integrator's gain is a rate, at most that of a move within some ten rows.
            time = 10 * self.data.sample_time if self._orders(block)[0] < block.states else 1.0
            scales[block.places[GAIN]] = self.usual_gain(block) / time
        return scales

    def plant_sizes(self) -> Vector:
        sizes = 0.1 * self.data.sample_time * self.entries(*LAGS) + 0.1 * self.entries("zeta")
        linear = self.entries("gain", "tau_zero")
        return np.where(linear, LINEAR * self.plant_scales(sizes), sizes)

    def own_limits(self) -> dict[str, tuple[float, float]]:
        least, most = _BRIEFEST * self.data.sample_time, _LONGEST * self.duration
        return (
            super().own_limits()
            | dict.fromkeys(LAGS, (least, most))
            | {"omega": (1 / most, 1 / least)}
        )

    def guesses(self, wide: bool) -> Iterator[Vector]:
        """A scan is guess enough for lags alone."""
        plain = not self.entries("omega", "tau_zero").any()
        if wide == plain:
            yield from self.instrumented()
        if wide or plain:
            for scan in self.scans:
                for share in (0.1, 0.9) if wide else (0.5,):
                    yield self._from_scan(scan, share)

    def _from_scan(self, scan: Scan, share: float) -> Vector:
        """The later lags take that `share` of the scan's dead time, which had stood in for them."""
        theta = np.zeros(self.parameters.size)
        for number, block in enumerate(self.blocks):
            (first, dead_time), count = scan.times(number), self._orders(block)[0]
            lags, dead_time = [first][:count], dead_time + first * (not count)
            while len(lags) < count:
                lags.append(
                    min(max(share * dead_time, _LEAST_GUESSED * lags[-1]), _MOST_GUESSED * lags[-1])
                )
                dead_time = max(dead_time - lags[-1], 0.0)
            self._put(theta, block, Channel(-1 / np.array(lags, complex), dead_time, np.ones(1)))
        return theta

    def _rates(self, scan: Scan, number: int) -> Sequence[float]:
        return [factor / scan.times(number)[0] for factor in (0.3, 2.0)]

    def _put(self, theta: Vector, block: Block, channel: Channel) -> None:
        lags, omega, zeta = nearest_lags(channel.poles, block.places[OMEGA] != ABSENT)
        theta[lags_of(block)], top = lags, channel.numerator
        zero = top[1] / top[0] if len(top) > 1 and top[0] else 0.0
        values = {GAIN: self.usual_gain(block), OMEGA: omega, ZETA: zeta, TAU_ZERO: zero}
        for at, value in (values | {DEAD_TIME: channel.dead_time}).items():
            if block.places[at] != ABSENT:
                theta[block.places[at]] = value

    def scattered(self, theta: Vector, rng: np.random.Generator) -> Vector:
        moved = self.entries(*LAGS, "omega", "zeta", "tau_zero", "dead_time")
        return np.where(moved, theta * rng.lognormal(0.0, 0.7, len(theta)), theta)

    def admits(self, theta: Vector) -> bool:
        return all(theta[longer] >= theta[shorter] for longer, shorter in self._pairs)

    @cached_property
    def order_normals(self) -> Matrix:
        normals = np.zeros((len(self._pairs), self.parameters.size))
        for normal, (longer, shorter) in zip(normals, self._pairs, strict=True):
            normal[longer], normal[shorter] = -_APART, 1.0
        return normals

    def ordered(self, theta: Vector) -> Vector:
        theta, (lower, upper), free = theta.copy(), self.search_limits, self.parameters.free
        for longer, shorter in (*self._pairs, *self._pairs[::-1]):
            if free[shorter] and theta[shorter] > theta[longer]:
                theta[shorter] = max(_MOST_GUESSED * theta[longer], lower[shorter])
            if free[longer] and theta[shorter] > theta[longer]:
                theta[longer] = min(theta[shorter] / _MOST_GUESSED, upper[longer])
        return theta

    def regular(self, theta: Vector, records: Records, moving: Mask, variances: Vector) -> Vector:
        """Return θ with its lags far enough apart, and from zero, for the delta method.

        The response depends on the square of a small gap g between two lags. So the standard error
        s of g grows as 1/g, where the likelihood's own interval stays finite. Both agree if the
        Jacobian is taken where g = s, which is at √(g s). The same holds for a last lag or a
        tau_zero that is small, since the dead time makes up its first-order effect. The rule is
        our own.
        """
        chains = [own for b in self.blocks if len(own := lags_of(b)) > 1 and moving[own].all()]
        zeros = np.flatnonzero(self.entries("tau_zero") & moving)
        if not (chains or len(zeros)):
            return theta
        found = self._parted(theta, chains, zeros, None)
        for _ in range(2):
            entries, factor = np.flatnonzero(moving), np.zeros((len(theta), moving.sum()))
            J = records.slopes(found, entries)[0] / np.sqrt(variances)[:, None]
            J = J.reshape(len(entries), -1)
            root = invert_information(J @ J.T, self.parameters.nuisance[entries]).factor
            factor[entries, : root.shape[1]] = root
            if (parted := self._parted(found, chains, zeros, factor)) is found:
                break
            found = parted
        return found

    def _parted(
        self, theta: Vector, chains: list[list[int]], zeros: Indices, factor: Matrix | None
    ) -> Vector:
        """Widen the gaps by a `factor` of the covariance, or else just enough to find one."""
        parted = theta.copy()
        for own in chains:
            gaps, least = -np.diff(theta[own], append=0.0), _FIRST_GAP * theta[[*own[:-1], own[-2]]]
            if factor is not None:
                stds = row_norms(np.diff(factor[own], axis=0, append=0.0))
                least = np.minimum(np.sqrt(gaps * stds), theta[own].sum() / (2 * len(own)))
            lags = np.maximum(gaps, least)[::-1].cumsum()[::-1]
            parted[own] = lags * (theta[own].sum() / lags.sum())
        sizes, least = np.abs(theta[zeros]), np.full(len(zeros), _FIRST_GAP * self.data.sample_time)
        least = least if factor is None else np.sqrt(sizes * row_norms(factor[zeros]))
        parted[zeros] = np.copysign(np.maximum(sizes, least), theta[zeros])
        return theta if np.allclose(parted, theta, rtol=1e-6, atol=0) else parted

    def block_text(self, theta: Vector, block: Block) -> str:
        gain, *_, omega, zeta, zero, _ = theta[block.places].tolist()
        below = ["s"] * (self._orders(block)[0] < block.states)
        below += [f"(1 + {lag:.4g} s)" for lag in theta[lags_of(block)]]
        if block.places[OMEGA] != ABSENT:
            below.append(f"(1 + {2 * zeta / omega:.4g} s + {omega**-2:.4g} s^2)")
        above = f" (1 {signed(zero)} s)" if block.places[TAU_ZERO] != ABSENT else ""
        return f"{gain:.4g}{above}/" + (below[0] if len(below) == 1 else f"({' '.join(below)})")
