"""The primitive operations of a graph, each defined by what NumPy computes for it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from core.arrays import Array, Matrix


@dataclass(frozen=True)
class Table:
    """A linear interpolation through rising `x`, level beyond both ends."""

    x: tuple[float, ...]
    y: tuple[float, ...]

    @cached_property
    def columns(self) -> Matrix:
        """The rows x, y, and the slope to the right of each x."""
        x, y = np.array(self.x), np.array(self.y)
        return np.array([x, y, np.append(np.diff(y) / np.diff(x), 0.0)])

    def value(self, at: Array) -> Array:
        return np.asarray(np.interp(at, self.columns[0], self.columns[1]))

    def slope(self, at: Array) -> Array:
        # Below the table the index is -1, which is the zero slope beyond its end.
        x, _, slopes = self.columns
        return np.asarray(slopes[np.searchsorted(x, at, side="right") - 1])


def _lgamma(x: Array) -> Any:
    from scipy.special import gammaln

    return gammaln(x)


def _truth(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: compare(a, b) * 1.0


COMPARISONS = {"<": np.less, "<=": np.less_equal, "==": np.equal, "!=": np.not_equal}

OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "neg": np.negative,
    "pow": np.power,
    **{name: _truth(compare) for name, compare in COMPARISONS.items()},
    "where": lambda condition, a, b: np.where(condition != 0, a, b),
    # A product in the chain rule: what does not move passes on no infinity or NaN.
    "chain": lambda seed, slope: np.where(seed == 0, 0.0, seed * slope),
    "abs": np.abs,
    "floor": np.floor,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "log1p": np.log1p,
    "lgamma": _lgamma,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
}
