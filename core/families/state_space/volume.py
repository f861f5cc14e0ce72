"""The term that makes a diffuse likelihood comparable between values of A and C."""

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.families.state_space.layout import Layout
from core.numerics.signals import triangle
from core.systems.linear import free_response


class ObservedVolume:
    """½ log det O'O for each experiment, where O stacks C Aᵗ over the first rows.

    A flat prior is flat in some units, so Durbin and Koopman's likelihood grows without bound as
    C shrinks or a state becomes unobservable. This term restates the prior in the units of the
    outputs. It is left out if A and C are fixed, or if C is fixed and shows every state.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout, n, parameters = layout, layout.n, layout.parameters
        free, given = parameters.free[layout.G], np.nan_to_num(parameters.given[layout.G])
        self._weights = 1 / layout.data.output_moments[1][:, None]
        self._scale = np.log(layout.data.output_moments[1]).mean() * n
        shown = not free[n:].any() and np.linalg.matrix_rank(given[n:]) == n
        typical = np.where(free, np.random.default_rng(0).normal(size=free.shape) / n**0.5, given)
        response = free_response(typical[:n], typical[n:], n).reshape(-1, n)
        observable = free.all() or np.linalg.matrix_rank(response) == n
        self._count = len(layout.data.experiments) if free.any() and observable and not shown else 0

    def __bool__(self) -> bool:
        return self._count > 0

    def _response(self, theta: Vector) -> Array:
        n, G = self._layout.n, theta[self._layout.G]
        return free_response(G[:n], self._weights * G[n:], n)

    def value(self, theta: Vector) -> float:
        R = triangle(self._response(theta).reshape(-1, self._layout.n))
        return self._count * float(np.log(np.abs(R.diagonal())).sum() + self._scale)

    def gradient(self, theta: Vector) -> Matrix:
        """Return the gradient in [A; C]."""
        n, response = self._layout.n, self._response(theta)
        A, (Q, R) = theta[self._layout.G[:n]], np.linalg.qr(response.reshape(-1, n))
        if not R.diagonal().all():
            return np.full(self._layout.G.shape, np.nan)
        pulls = np.linalg.solve(R, Q.T).T.reshape(response.shape)
        by_A, pull = np.zeros((n, n)), pulls[-1]
        for t in range(n - 2, -1, -1):
            by_A += response[t].T @ pull
            pull = pulls[t] + pull @ A.T
        return self._count * np.vstack([by_A, self._weights * pull])
