"""The values of expressions, computed by NumPy."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from core.arrays import Array
from core.language.graph import Node, ordered
from core.language.operations import OPERATIONS


def evaluate(
    roots: Sequence[Node],
    values: Mapping[str, ArrayLike],
    solve: Callable[[Node, list[Array]], Array] | None = None,
) -> list[Array]:
    """Return each root for the variables' values by name, which broadcast against each other.

    A root has the shape of the variables in it. Outside a function's domain the value is NaN.
    A transition may have nodes that are `solved`, for which `core.numerics.solvers.linking` has
    `solve`.
    """
    order = ordered(roots)
    last_use = {arg: node for node in order for arg in node.args}
    kept = set(roots)
    known: dict[Node, Array] = {}
    with np.errstate(all="ignore"):
        for node in order:
            args = [known[arg] for arg in node.args]
            value = (
                solve(node, args) if solve and node.op == "solved" else _value(node, args, values)
            )
            known[node] = np.asarray(value, float)
            for arg in set(node.args) - kept:
                if last_use[arg] is node:
                    del known[arg]
    return [known[root] for root in roots]


def _value(node: Node, args: list[Array], values: Mapping[str, ArrayLike]) -> ArrayLike:
    value: ArrayLike
    match node.op:
        case "constant":
            value = node.value
        case "variable":
            value = values[node.value]
        case "table":
            value = node.value.value(*args)
        case "slope":
            value = node.value.slope(*args)
        case _:
            value = OPERATIONS[node.op](*args)
    return value
