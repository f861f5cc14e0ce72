"""A recursion's first result, summed over the steps, for many θ in one call."""

import numpy as np

from core.arrays import Matrix, Vector
from core.numerics.codegen.native import call
from core.numerics.compiled import kernel


@kernel
def totals(
    code: int, constants: Vector, signals: Matrix, carry: Vector, results: Matrix, thetas: Matrix
) -> Vector:
    """`carry` and `results` are work arrays for `code`, the recursion's function of values."""
    sums = np.zeros(len(thetas))
    for i in range(len(thetas)):
        for j in range(thetas.shape[1]):
            constants[j] = thetas[i, j]
        for j in range(len(carry)):
            carry[j] = 0.0
        call(code, len(signals), 0, (constants, signals, signals, carry, results))
        for t in range(len(signals)):
            sums[i] += results[t, 0]
    return sums
