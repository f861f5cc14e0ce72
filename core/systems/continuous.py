"""The continuous-time plants of many values of θ at once; the first axis of each array counts them.

With its input held over each row, a plant is sampled exactly (Åström and Wittenmark, 1997, §2.3).
Let Φ(t) = exp(A t) and Γ(t) = ∫₀ᵗ Φ B. A dead time L is d whole rows of length T, less a lead
m = d T - L that is shorter than a row. So the output is that of the undelayed plant, m after row
k - d, and in the coordinates ξ[k] = x(k T) - Γ(m) u[k-d] the lead costs no state:

    ξ[k+1] = Φ(T) ξ[k] + Φ(m) Γ(T) u[k-d],    y[k] = C ξ[k] + (D + C Γ(m)) u[k-d]
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import expm

from core.arrays import Array, Indices, Matrix, Vector
from core.systems.linear import LinearSystem
from core.systems.plants import Complex, Plants, eigenvalues, reaching

# A dead time this near to a whole number of rows is that number.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class ContinuousPlants:
    """dx/dt = A x + B u, y = C x + D u; then output i sees input j later by `dead_times[:, i, j]`.

    Time is in the dataset's unit.
    """

    A: Array
    B: Array
    C: Array
    D: Array
    dead_times: Array

    def __getitem__(self, models: slice | Indices) -> Self:
        parts = self.A, self.B, self.C, self.D, self.dead_times
        return type(self)(*(part[models] for part in parts))

    def poles(self) -> Complex:
        """Return the poles in s as (models, nx), slowest first."""
        poles = eigenvalues(self.A)
        return np.take_along_axis(poles, np.lexsort((-poles.imag, -poles.real)), axis=1)

    def gains(self) -> Array:
        """Return the steady-state gains (models, ny, nu), NaN for a channel that integrates."""
        gains = self.response(np.zeros(1, complex))[:, 0].real
        if gains[0].size > 1:
            for i, j in np.argwhere(~np.isfinite(gains).all(axis=0)):
                gains[:, i, j] = self.channel(i, j).gains()[:, 0, 0]
        return np.where(np.isfinite(gains), gains, np.nan)

    def channel(self, output: int, input: int) -> Self:
        """Return the path from one input to one output, with only the states that lie on it."""
        own = Plants(self.A, self.B, self.C, self.D).channel(output, input)
        dead_times = self.dead_times[:, output, input, None, None]
        return type(self)(own.A, own.B, own.C, own.D, dead_times)

    def response(self, s: Complex) -> Complex:
        """Return (C (sI - A)⁻¹ B + D) exp(-s dead_times) as (models, points, ny, nu)."""
        out = Plants(self.A, self.B, self.C, self.D).response(s)
        if self.dead_times.any():
            out *= np.exp(-s[:, None, None] * self.dead_times[:, None])
        return out

    def steps(self, rows: Indices, interval: float) -> Array:
        """Return the response to a unit step at the rising times `rows * interval`, as
        (models, rows, ny, nu)."""
        return self.sampled(interval).steps(rows)

    def sampled(self, sample_time: float) -> Plants:
        """Return the plants as they are seen at each row, with the inputs held in between.

        Where dead times differ between outputs, each output has its own copy of the states that
        reach it. Where whole delays differ between models, `delays` has a first axis for them.
        """
        delays = np.ceil(self.dead_times / sample_time - _ROUNDING).astype(np.int64)
        leads = delays * sample_time - self.dead_times
        leads[np.abs(leads) < _ROUNDING * sample_time] = 0.0
        groups, (models, _, inputs) = self._groups(), self.D.shape
        edges = np.cumsum([0, *(len(states) for _, states in groups)])
        A, B = np.zeros((models, edges[-1], edges[-1])), np.zeros((models, edges[-1], inputs))
        C, D = np.zeros((models, self.D.shape[1], edges[-1])), self.D.copy()
        for (outputs, states), first, last in zip(groups, edges, edges[1:], strict=False):
            own, seen = slice(first, last), self.C[:, outputs][:, :, states]
            rates, drives = self.A[:, states][:, :, states], self.B[:, states]
            A[:, own, own], B[:, own] = _held(rates, drives, np.full(models, sample_time))
            C[:, outputs, own] = seen
            for j in np.flatnonzero(leads[:, outputs.start].any(axis=0)):
                ahead, pushed = _held(rates, drives[:, :, [j]], leads[:, outputs.start, j])
                B[:, own, j] = np.einsum("mij,mj->mi", ahead, B[:, own, j])
                D[:, outputs, j] += (seen @ pushed)[:, :, 0]
        return Plants.delayed(A, B, C, D, delays)

    def system(self, sample_time: float, noise: Matrix, u0: Vector, y0: Vector) -> LinearSystem:
        """Return the first model, sampled, about those levels and with white output noise."""
        first = self[:1]
        plants, groups = first.sampled(sample_time), first._groups()
        A, B, C, D = (np.array(part[0]) for part in (plants.A, plants.B, plants.C, plants.D))
        owners = None
        if len(groups) > 1 and plants.delays is not None:
            owners = np.repeat(np.arange(len(groups)), [len(states) for _, states in groups])
        K = np.zeros((len(A), len(C)))
        return LinearSystem(A, B, C, D, K, noise, u0, y0, delays=plants.delays, owners=owners)

    def _groups(self) -> list[tuple[slice, Indices]]:
        """Return the outputs that share their dead times, all or one each, with their states."""
        outputs = self.D.shape[1]
        if (self.dead_times == self.dead_times[:, :1]).all():
            return [(slice(0, outputs), np.arange(self.A.shape[1]))]
        seen = reaching((self.A != 0).any(axis=0), (self.C != 0).any(axis=0))
        return [(slice(i, i + 1), np.flatnonzero(seen[i])) for i in range(outputs)]


def _held(A: Array, B: Array, times: Vector) -> tuple[Array, Array]:
    """Return Φ and Γ after each model's time, from one exponential (Van Loan, 1978)."""
    (models, n, m), size = B.shape, sum(B.shape[1:])
    if not n:
        return A, B
    # The units of the inputs must not decide how finely the exponential is scaled.
    units = np.abs(B).max(axis=1, keepdims=True)
    units[units == 0] = 1.0
    whole = np.zeros((models, size, size))
    whole[:, :n, :n], whole[:, :n, n:] = A * times[:, None, None], B / units
    finite = np.isfinite(whole).all(axis=(1, 2))
    whole[finite], whole[~finite] = expm(whole[finite]), np.nan
    return whole[:, :n, :n], whole[:, :n, n : n + m] * units * times[:, None, None]
