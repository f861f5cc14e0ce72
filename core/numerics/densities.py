"""The log densities of `core.language.laws` for kernels, chosen by a distribution's code."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from core.arrays import Indices, Matrix, Vector
from core.language.calculus import gradient
from core.language.distributions import CODES, DISTRIBUTIONS, Prior
from core.language.graph import symbols
from core.language.laws import Law
from core.numerics.codegen.elementary import DOUBLE, INTEGER
from core.numerics.codegen.emit import Emitter
from core.numerics.compiled import kernel

# The code of a flat prior, whose log density is 0 everywhere.
FLAT = -1


def _generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    x, *arguments = unknowns = symbols("density", 4)
    end = builder.append_basic_block()
    cases, ends = builder.switch(args[0], end), [(builder.block, [DOUBLE(0.0)] * 2)]
    for name, code in CODES.items():
        cases.add_case(INTEGER(code), block := builder.append_basic_block())
        builder.position_at_end(block)
        value = Law(name, tuple(arguments[: len(DISTRIBUTIONS[name].arguments)])).log_density(x)
        given = dict(zip(unknowns, args[1:], strict=True))
        ends.append((block, Emitter(builder).emit_all([value, *gradient(value, [x])], given)))
        builder.branch(end)
    builder.position_at_end(end)
    results = [builder.phi(DOUBLE), builder.phi(DOUBLE)]
    for block, values in ends:
        for result, value in zip(results, values, strict=True):
            result.add_incoming(value, block)
    return context.make_tuple(builder, signature.return_type, results)


def _typed(context: Any, code: Any, x: Any, a: Any, b: Any, c: Any) -> Any:
    real = types.float64
    return types.UniTuple(real, 2)(types.int64, real, real, real, real), _generate


_density = intrinsic(_typed)


@kernel
def log_density(code: int, x: float, a: float, b: float, c: float) -> tuple[float, float]:
    """Return log p(x) and its derivative in x, for as many of a, b, c as the law takes."""
    both: tuple[float, float] = _density(code, x, a, b, c)
    return both


@kernel
def log_prior(codes: Indices, arguments: Matrix, x: Vector, slopes: Vector) -> float:
    """Return Σ log p(x[i]) for the arrays of `encode`, and write each derivative to `slopes`."""
    total = 0.0
    for i in range(len(codes)):
        a, b, c = arguments[i, 0], arguments[i, 1], arguments[i, 2]
        value, slopes[i] = log_density(codes[i], x[i], a, b, c)
        total += value
    return total


def encode(priors: Sequence[Prior | None]) -> tuple[Indices, Matrix]:
    """Return the codes and the (n, 3) arguments of priors, where None is flat."""
    codes, arguments = np.full(len(priors), FLAT, np.int64), np.zeros((len(priors), 3))
    for i, prior in enumerate(priors):
        if prior is not None:
            codes[i], arguments[i, : len(prior.arguments)] = CODES[prior.name], prior.arguments
    return codes, arguments
