"""Transfer functions of many models at once; the first axis counts the models."""

import numpy as np

from core.arrays import Array, Matrix, Vector


def convolve(first: Matrix, second: Matrix) -> Matrix:
    """Return the product of two polynomials in each row."""
    shape = len(first), first.shape[1] + second.shape[1] - 1
    product = np.zeros(shape, np.result_type(first, second))
    for i in range(second.shape[1]):
        product[:, i : i + first.shape[1]] += first * second[:, i : i + 1]
    return product


def transfer_polynomials(A: Array, b: Matrix, c: Matrix, d: Vector) -> tuple[Matrix, Matrix]:
    """Return the numerator and the denominator of c (zI - A)⁻¹ b + d, each (models, nx + 1)."""
    models, order = b.shape
    bottom = np.ones((models, 1))
    for roots in np.linalg.eigvals(A).T:
        bottom = convolve(bottom, np.column_stack([np.ones(models), -roots]))
    bottom = np.ascontiguousarray(bottom.real)
    # The numerator is the denominator times the impulse response, which keeps a delay exact.
    impulse = np.empty((models, order + 1))
    impulse[:, 0] = d
    for lag in range(order):
        impulse[:, lag + 1], b = np.einsum("mi,mi->m", c, b), np.einsum("mij,mj->mi", A, b)
    return convolve(bottom, impulse)[:, : order + 1].copy(), bottom
