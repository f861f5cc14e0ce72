"""The exact likelihood of a hidden Markov chain, behind the samplers' calling convention."""

import numpy as np

from core.arrays import Indices, Vector
from core.forms.bayesian import Likelihood
from core.forms.density import GRADIENT, POINT, SLOPE, Density, indices, matrix, stack, vector
from core.forms.nonlinear.densities import CODE, FIRST_OWN, SIGNALS, current_constants
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.forward import forward
from core.numerics.codegen.native import Function, call, padded

# The free entries of θ, and the arrays of `Recursion.differentiate` for a block of rows.
_FREE, _CARRY, _RESULTS, _BY_THETA, _BY_CARRY, _CHANGES = range(FIRST_OWN, FIRST_OWN + 6)
_BLOCK = 512


def summed(handle: int, mode: int, key: int) -> float:
    """Return the sum of a recursion's one result, which begins anew at the first row."""
    constants, slope = current_constants(handle, vector(handle, POINT)), vector(handle, SLOPE)
    code, signals, free = indices(handle, CODE), matrix(handle, SIGNALS), indices(handle, _FREE)
    carry, results, changes = (
        vector(handle, _CARRY),
        matrix(handle, _RESULTS),
        stack(handle, _CHANGES),
    )
    value = 0.0
    for j in range(len(slope)):
        slope[j] = 0.0
    for start in range(0, len(signals), _BLOCK):
        part = signals[start : start + _BLOCK]
        if mode == GRADIENT:
            seeds = matrix(handle, _BY_THETA), matrix(handle, _BY_CARRY)
            arrays = constants, part, part, carry, results, seeds[0], seeds[1], changes
            call(code[1], len(part), changes.shape[2], arrays)
            for j in range(len(free)):
                total = 0.0
                for t in range(len(part)):
                    total += changes[t, 0, j]
                slope[free[j]] += total
        else:
            call(code[0], len(part), 0, (constants, part, part, carry, results))
        for t in range(len(part)):
            value += results[t, 0]
    return value if value < np.inf else -np.inf


def chain_likelihood(
    form: Nonlinear, theta: Vector, free: Indices, smooth: bool
) -> tuple[Likelihood, tuple[Function, ...]]:
    """Also return the compiled code, which must live as long as the likelihood is used."""
    recursion, rows, lanes = forward(form.model).values, form.timeline.rows, padded(len(free))
    by_theta = np.zeros((len(theta), lanes))
    by_theta[free, np.arange(len(free))] = 1.0
    code = np.array([function.address for function in recursion.functions])
    arrays = [code, form.constants(theta), rows, np.array([len(theta)]), free]
    arrays += [np.zeros(recursion.size), np.zeros((_BLOCK, 1)), by_theta]
    arrays += [np.zeros((recursion.size, lanes)), np.zeros((_BLOCK, 1, lanes))]
    cost = len(rows) * recursion.size * (15 + recursion.size)
    return Likelihood(Density(summed, len(theta), arrays), cost, smooth), recursion.functions
