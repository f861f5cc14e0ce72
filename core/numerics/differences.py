"""A Hessian from differences of a gradient, with steps that do not depend on the units."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from core.arrays import Matrix, Vector

# The step of a difference, in standard deviations.
STEP = 1e-3
# One-sided curvatures that differ by more than this factor have a corner between them.
_CORNER = 2.0
# A standard deviation is first guessed as this share of the value. It is revised up to so many
# times, growing by at most this factor, until a revision changes it by less than a factor of ten.
_FIRST_SHARE, _REVISIONS, _MOST_GROWTH = 0.01, 4, 1e4


@dataclass(frozen=True)
class Differences:
    """A cost about `x`, where its gradient is `gradient`. `gradient_at` gives None where the cost
    is undefined, and the difference is then taken on the other side."""

    gradient_at: Callable[[Vector], Vector | None]
    x: Vector
    gradient: Vector

    def hessian(self, basis: Matrix, central: bool = False) -> Matrix:
        """Return the Hessian along columns of about one standard deviation."""
        changes = np.zeros(basis.shape)
        for i, column in enumerate(basis.T):
            changes[:, i] = self.change(STEP * column, central) / STEP
        hessian = basis.T @ changes
        return np.asarray((hessian + hessian.T) / 2)

    def change(self, move: Vector, central: bool = False) -> Vector:
        """Return the change of the gradient over `move`."""
        changes = []
        for sign in (1, -1):
            if (other := self.gradient_at(self.x + sign * move)) is not None:
                changes.append(sign * (other - self.gradient))
                if not central:
                    break
        # The gradient jumps at a corner, which lies on one side only and says nothing of width.
        curvatures = np.abs([change @ move for change in changes])
        if len(changes) == 2 and curvatures.max() > _CORNER * curvatures.min():
            return np.asarray(changes[curvatures.argmin()])
        return np.mean(changes, axis=0) if changes else np.zeros(len(move))

    def deviation(self, i: int) -> float:
        """Return a coordinate's standard deviation given the others."""
        size = abs(self.x[i]) or 1.0
        deviation, unit = _FIRST_SHARE * size, np.eye(1, len(self.x), i)[0]
        for _ in range(_REVISIONS):
            step = STEP * deviation
            curvature = abs(self.change(step * unit)[i]) / step
            found = min(curvature**-0.5 if curvature else np.inf, _MOST_GROWTH * deviation)
            if 0.1 < found / deviation < 10:
                return float(found)
            deviation = found
        # The cost is flat in this coordinate.
        return float(min(deviation, size))
