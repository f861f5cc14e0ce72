"""Symbolic derivatives of a graph, forwards and in reverse."""

from collections.abc import Callable, Mapping, Sequence

from core.language.graph import (
    ONE,
    ZERO,
    Node,
    apply,
    log,
    lookup,
    ordered,
    reached_from,
    sign,
    solved,
    sqrt,
    total,
    where,
)
from core.language.lookup import Lookup


def digamma(x: Node) -> Node:
    """Return ψ(x) for x > 0, by eight steps of its recurrence and then its asymptotic series."""
    z = x + 8
    w = 1 / (z * z)
    series = w * (1 / 12 - w * (1 / 120 - w * (1 / 252 - w * (1 / 240 - w / 132))))
    return log(z) - 0.5 / z - series - total(1 / (x + i) for i in range(8))


# The slope of f(x), given f and x.
_SLOPES: dict[str, Callable[[Node, Node], Node]] = {
    "abs": lambda f, x: sign(x),
    "sqrt": lambda f, x: 0.5 / f,
    "exp": lambda f, x: f,
    "log": lambda f, x: 1 / x,
    "log1p": lambda f, x: 1 / (1 + x),
    "lgamma": lambda f, x: digamma(x),
    "sin": lambda f, x: apply("cos", x),
    "cos": lambda f, x: -apply("sin", x),
    "tan": lambda f, x: 1 + f * f,
    "asin": lambda f, x: 1 / sqrt(1 - x * x),
    "acos": lambda f, x: -1 / sqrt(1 - x * x),
    "atan": lambda f, x: 1 / (1 + x * x),
    "sinh": lambda f, x: apply("cosh", x),
    "cosh": lambda f, x: apply("sinh", x),
    "tanh": lambda f, x: 1 - f * f,
    "asinh": lambda f, x: 1 / sqrt(x * x + 1),
    "acosh": lambda f, x: 1 / sqrt(x * x - 1),
    "atanh": lambda f, x: 1 / (1 - x * x),
    "table": lambda f, x: lookup(f.value, x, "slope"),
}


def _slope(node: Node, i: int) -> Node:
    if node.op == "solved":
        flat = isinstance(node.value.routine, Lookup)
        return ZERO if flat else solved(node.value.differentiated(i), node.args)
    a, b = node.args[0], node.args[-1]
    match node.op:
        case "*" | "chain":
            return node.args[1 - i]
        case "/":
            return -node * (1 / b) if i else 1 / b
        case "pow":
            return apply("chain", node, log(a)) if i else apply("chain", b, a ** (b - 1))
        case "atan2":
            return (-a if i else b) / (a * a + b * b)
    return _SLOPES[node.op](node, a) if node.op in _SLOPES else ZERO


def _carry(node: Node, i: int, seed: Node) -> Node:
    """Return `seed` times the derivative of a node in its argument i."""
    match node.op, i:
        case ("+", _) | ("-", 0):
            return seed
        case ("-", 1) | ("neg", _):
            return -seed
        case "where", _:
            return where(node.args[0], seed if i == 1 else 0, seed if i == 2 else 0)
        case "chain", 1:
            return apply("chain", node.args[0], seed)
    return apply("chain", seed, _slope(node, i))


def _push(order: Sequence[Node], seeds: Mapping[Node, Node]) -> dict[Node, Node]:
    moved = {node: seed for node, seed in seeds.items() if seed is not ZERO}
    for node in order:
        if node in seeds or not any(arg in moved for arg in node.args):
            continue
        if node.op == "where":
            change = where(node.args[0], *(moved.get(arg, ZERO) for arg in node.args[1:]))
        else:
            change = total(_carry(node, i, moved[a]) for i, a in enumerate(node.args) if a in moved)
        if change is not ZERO:
            moved[node] = change
    return moved


def tangents(roots: Sequence[Node], seeds: Mapping[Node, Node]) -> list[Node]:
    """Return the change of each root when each variable in `seeds` changes by its seed."""
    moved = _push(ordered(roots), seeds)
    return [moved.get(root, ZERO) for root in roots]


def gradient(root: Node, unknowns: Sequence[Node]) -> list[Node]:
    """Return the derivatives of one expression, at a few times its own cost in all."""
    order = ordered([root])
    moving = reached_from(unknowns, order)
    adjoint = {root: ONE}
    for node in reversed(order):
        if (seed := adjoint.get(node, ZERO)) is not ZERO:
            for i, arg in enumerate(node.args):
                if arg in moving:
                    adjoint[arg] = adjoint.get(arg, ZERO) + _carry(node, i, seed)
    return [adjoint.get(unknown, ZERO) for unknown in unknowns]


def jacobian(roots: Sequence[Node], unknowns: Sequence[Node]) -> list[list[Node]]:
    """Return ∂roots[i]/∂unknowns[j] as rows; an entry that is always zero is `ZERO`."""
    return [gradient(root, unknowns) for root in roots]
