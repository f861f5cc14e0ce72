"""Which levels move. The output level of an integrating plant is lost in its initial state, while
the input that holds it steady is well determined; both choices give the same set of models."""

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.families.state_space.layout import Layout


class Levels:
    def __init__(self, layout: Layout) -> None:
        self._layout, parameters, data = layout, layout.parameters, layout.data
        stated = ~np.isnan(parameters.given) & ~parameters.inherited
        self._possible = bool(
            len(layout.u0)
            and not layout.at_rest
            and not (parameters.free | stated)[layout.u0].any()
            and parameters.unconstrained("offset")
        )
        start = layout.model.initial_state
        open_start = start == "diffuse" or (
            layout.model.fits_start and parameters.unconstrained("x0")
        )
        # Otherwise the input's level also shapes the transient, so it is freed but never traded.
        self._tradable = open_start and not layout.bilinear
        self._near = min(2 * len(data.experiments) / max(data.rows, 1), 0.05)

    def free_entries(self, theta: Vector) -> Mask:
        layout, free = self._layout, self._layout.parameters.free.copy()
        if self._possible:
            outputs, inputs = self._integrating(theta)
            free[layout.u0[inputs]] = True
            if self._tradable:
                free[layout.y0[outputs]] = False
            else:
                free[layout.u0] |= theta[layout.u0] != layout.data.input_moments[0]
        return free

    def homed(self, theta: Vector) -> Vector:
        """Return the same model with each level that does not move at the mean of its signal."""
        if not (self._possible and self._tradable):
            return theta
        layout, data, n = self._layout, self._layout.data, self._layout.n
        outputs, inputs = self._integrating(theta)
        # The state moves by -c and the levels by δ, where Γ [c; δu] = [c; δy].
        system = theta[layout.gamma] - np.eye(*layout.gamma.shape) * (np.arange(n + layout.m) < n)
        rows, unknown = np.r_[:n, n + outputs], np.r_[:n, n + inputs]
        shift = np.r_[np.zeros(n), data.input_moments[0] - theta[layout.u0]]
        shift[n + inputs] = 0.0
        wanted = np.r_[np.zeros(n), data.output_moments[0] - theta[layout.y0]] - system @ shift
        try:
            shift[unknown] = np.linalg.solve(system[np.ix_(rows, unknown)], wanted[rows])
        except np.linalg.LinAlgError:
            return theta
        moved = theta.copy()
        moved[layout.x0] -= shift[:n]
        moved[layout.y0] += system[n:] @ shift
        moved[layout.y0[outputs]] = data.output_moments[0][outputs]
        moved[layout.u0] = data.input_moments[0]
        moved[layout.u0[inputs]] = theta[layout.u0[inputs]] + shift[n + inputs]
        return moved if np.isfinite(moved).all() else theta

    def _integrating(self, theta: Vector) -> tuple[Indices, Indices]:
        """Return an output and an input for each independent integrator."""
        layout, data, n = self._layout, self._layout.data, self._layout.n
        gamma, none = theta[layout.gamma], np.empty(0, np.int64)
        poles = np.linalg.eigvals(gamma[:n, :n])
        # A chain of k integrators splits into poles whose distances from 1 multiply to a small one.
        gaps = np.sort(np.abs(1 - poles))
        if not (gaps[0] < self._near or (n > 1 and gaps[1] < 5 * self._near)):
            return none, none
        # The directions of the largest steady gains are those that integrate.
        shifted = (1 + 1e-3 * self._near) * np.eye(n) - gamma[:n, :n]
        gain = gamma[n:, :n] @ np.linalg.solve(shifted, gamma[:n, layout.modulated :])
        gain = gain * data.input_moments[1] / data.output_moments[1][:, None]
        return _pivots(gain, max(1, int((gaps < self._near).sum())))


def _pivots(gain: Matrix, most: int) -> tuple[Indices, Indices]:
    """Return the rows and columns that complete pivoting picks while the pivots stay large."""
    rows, columns, first = list[int](), list[int](), np.abs(gain).max()
    while len(rows) < most and np.abs(gain).max() > 1e-4 * first:
        i, j = divmod(int(np.abs(gain).argmax()), gain.shape[1])
        gain = gain - np.outer(gain[:, j], gain[i]) / gain[i, j]
        rows.append(i)
        columns.append(j)
    return np.array(rows, np.int64), np.array(columns, np.int64)
