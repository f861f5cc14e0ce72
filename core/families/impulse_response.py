"""The impulse-response family. `core.methods.impulse_response` estimates it."""

from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from core.arrays import Array, Indices, Mask, Matrix, Vector
from core.families.base import RngFactory
from core.families.roles import Linear
from core.problem.problem import Problem
from core.schema.models.impulse_response import ImpulseResponseSpec
from core.systems.delay_states import with_delay_lines
from core.systems.linear import LinearSystem
from core.systems.taps import TapPlants, TapSystem, shift_registers

# A delay up to this long is held in the input's states, as taps that are zero.
_SHORT_DELAY = 5


class ImpulseResponse(Linear):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        assert isinstance(problem.model, ImpulseResponseSpec)
        self.nk, self.taps, self.noise_lags = problem.model.sizes(self.data)
        delays = self.nk.min(axis=0)
        self._delays = np.where(delays > _SHORT_DELAY, delays, 0)
        self._sizes = (self.nk + self.taps).max(axis=0) - self._delays - 1
        self._realised: tuple[bytes, TapSystem] | None = None

    @cached_property
    def _registers(self) -> tuple[Matrix, Matrix]:
        return shift_registers(self._sizes)

    @cached_property
    def _places(self) -> tuple[Indices, Indices]:
        """The row and the column of each tap in [D, C]."""
        firsts, rows, columns = len(self._sizes) + np.cumsum(self._sizes) - self._sizes, [], []
        for (i, j), count in np.ndenumerate(self.taps):
            lags = self.nk[i, j] - self._delays[j] + np.arange(count)
            rows.append(np.full(count, i))
            columns.append(np.where(lags == 0, j, firsts[j] + lags - 1))
        return np.concatenate(rows), np.concatenate(columns)

    def plants(self, thetas: Matrix) -> TapPlants:
        (ny, nu), (rows, columns) = self.nk.shape, self._places
        gains = np.zeros((len(thetas), ny, nu + self._sizes.sum()))
        gains[:, rows, columns] = thetas[:, self.parameters.slices["g"]]
        A, B = (np.broadcast_to(part, (len(thetas), *part.shape)) for part in self._registers)
        delays = np.tile(self._delays, (ny, 1)) if self._delays.any() else None
        return TapPlants(A, B, gains[:, :, nu:], gains[:, :, :nu], delays, sizes=self._sizes)

    def _disturbance(self, theta: Vector) -> LinearSystem:
        """Return each output's noise e/D, whose states are its last values."""
        (ny, nu), lags, slices = self.nk.shape, self.noise_lags, self.parameters.slices
        A, K = shift_registers(lags)
        C = np.zeros((ny, len(A)))
        C[np.repeat(np.arange(ny), lags), np.arange(len(A))] = -theta[slices["d"]]
        B, D, noise = (
            np.zeros((len(A), nu)),
            np.zeros((ny, nu)),
            np.diag(theta[slices["noise_variance"]]),
        )
        return LinearSystem(A + K @ C, B, C, D, K, noise, np.zeros(nu), np.zeros(ny))

    def system(self, theta: Vector) -> TapSystem:
        """A report asks many times for the same one, so the last is kept."""
        if self._realised is None or self._realised[0] != theta.tobytes():
            self._realised = theta.tobytes(), self._realise(theta.copy(), whole=True)
        return self._realised[1]

    def dynamics(self, theta: Vector) -> TapSystem:
        """A band runs one for each tap, and none of them reads A."""
        return self._realise(theta, whole=False)

    def _realise(self, theta: Vector, whole: bool) -> TapSystem:
        plant, noise, slices = (
            self.plants(theta[None]),
            self._disturbance(theta),
            self.parameters.slices,
        )
        A, B, C, K = plant.A[0], plant.B[0], plant.C[0], np.zeros(plant.C[0].T.shape)
        if whole:
            A, B = block_diag(A, noise.A), np.vstack([B, noise.B])
            C, K = np.hstack([C, noise.C]), np.vstack([K, noise.K])
        u0, y0 = theta[slices["input_offset"]], theta[slices["offset"]]
        return TapSystem(
            A, B, C, plant.D[0], K, noise.noise, u0, y0, int(self._sizes.sum()), plant.delays,
            sizes=self._sizes, disturbance=noise,
        )  # fmt: skip

    def with_delay_states(self, theta: Vector) -> LinearSystem:
        plant = self.system(theta).plant
        parts = plant.A, plant.B, plant.C, plant.D, plant.K, plant.noise, plant.u0, plant.y0
        return with_delay_lines(LinearSystem(*parts, delays=plant.delays))

    def innovation_covariances(self, thetas: Matrix) -> Array:
        return thetas[:, self.parameters.slices["noise_variance"], None] * np.eye(len(self.nk))

    def unused_by_mean(self, theta: Vector, simulation: bool) -> Mask:
        unused, slices = np.zeros(len(theta), bool), self.parameters.slices
        unused[slices["noise_variance"]], unused[slices["d"]] = True, simulation
        return unused

    def excitation_needed(self, theta: Vector) -> int:
        """The prior holds what the input does not."""
        return 1

    def start(self, index: int, make_rng: RngFactory) -> Vector:
        return self.parameters.impose(np.zeros(self.parameters.size))

    def equation(self, theta: Vector) -> str:
        lines = []
        for i, output in enumerate(self.data.outputs):
            sums = (
                f"Σ g[k] {name}[t-k] for k from {first} to {first + count - 1}"
                for name, first, count in zip(
                    self.data.inputs, self.nk[i], self.taps[i], strict=True
                )
            )
            noise = f"e/D of degree {self.noise_lags[i]}" if self.noise_lags[i] else "e"
            lines.append(f"{output}[t] = {' + '.join(sums)} + offset + {noise}")
        return "\n".join(lines)
