"""exp and log for kernels: unlike NumPy's, they let the loop around them be vectorised."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import intrinsic

from core.numerics.codegen.elementary import Arithmetic


def _unary(name: str) -> Any:
    def typed(context: Any, x: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value = getattr(Arithmetic(builder), name)(args[0])
            if isinstance(value, tuple):
                return context.make_tuple(builder, signature.return_type, value)
            return value

        returns = types.UniTuple(types.float64, 2) if "sincos" in name else types.float64
        return returns(types.float64), generate

    return intrinsic(typed)


# Only kernels can call these. `exp` is 0 below e⁻⁷⁰⁷; `log_of_normal` checks nothing.
exp: Callable[[float], float] = _unary("exp")
log: Callable[[float], float] = _unary("log")
log1p: Callable[[float], float] = _unary("log1p")
log_of_normal: Callable[[float], float] = _unary("log_of_normal")
sincos_of_turns: Callable[[float], tuple[float, float]] = _unary("sincos_of_turns")
