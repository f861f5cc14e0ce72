"""The linear change of coordinates in which a posterior is roughly a standard normal."""

from dataclasses import dataclass

import numpy as np

from core.arrays import Matrix, Vector
from core.state import State


@dataclass(frozen=True)
class Preconditioner(State):
    """x = `centre` + blockdiag(`root`, diag(`scales`)) z, where z is roughly N(0, I)."""

    centre: Vector
    root: Matrix
    scales: Vector

    def whiten(self, rows: Matrix) -> Matrix:
        """Return z for rows of x."""
        z, dense = rows - self.centre, len(self.root)
        # Rows of one size keep the pivoting free of the parameters' units.
        sizes = np.linalg.norm(self.root, axis=1)
        z[:, :dense] = (z[:, :dense] / sizes) @ np.linalg.inv(self.root / sizes[:, None]).T
        z[:, dense:] /= self.scales
        return z

    def move(self, z: Vector) -> Vector:
        """Return x - `centre` for one z."""
        return np.concatenate([self.root @ z[: len(self.root)], self.scales * z[len(self.root) :]])
