"""Expressions as a graph in which equal subexpressions are one object."""

import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from core.language.operations import COMPARISONS, OPERATIONS, Table

Operand: TypeAlias = "Node | float"

_LARGEST_UNROLLED_POWER = 32


class Node:
    """An operation on `args`. `value` is a constant's number, the name of a variable or of a
    delayed input, a `Table`, or the `routines.Entry` of a node that is `solved`.

    Build nodes with the operators and the functions of this module; compare them with `is`.
    """

    __slots__ = ("__weakref__", "args", "op", "value")
    # NumPy's scalars must leave `2.0 * node` to the node.
    __array_ufunc__ = None

    def __init__(self, op: str, args: tuple["Node", ...], value: Any) -> None:
        self.op, self.args, self.value = op, args, value

    def __add__(self, other: Operand) -> "Node":
        return apply("+", self, other)

    def __radd__(self, other: float) -> "Node":
        return apply("+", other, self)

    def __sub__(self, other: Operand) -> "Node":
        return apply("-", self, other)

    def __rsub__(self, other: float) -> "Node":
        return apply("-", other, self)

    def __mul__(self, other: Operand) -> "Node":
        return apply("*", self, other)

    def __rmul__(self, other: float) -> "Node":
        return apply("*", other, self)

    def __truediv__(self, other: Operand) -> "Node":
        return apply("/", self, other)

    def __rtruediv__(self, other: float) -> "Node":
        return apply("/", other, self)

    def __pow__(self, other: Operand) -> "Node":
        return apply("pow", self, other)

    def __neg__(self) -> "Node":
        return apply("neg", self)

    def __lt__(self, other: Operand) -> "Node":
        return apply("<", self, other)

    def __le__(self, other: Operand) -> "Node":
        return apply("<=", self, other)

    def __gt__(self, other: Operand) -> "Node":
        return apply("<", other, self)

    def __ge__(self, other: Operand) -> "Node":
        return apply("<=", other, self)

    def __repr__(self) -> str:
        return f"Node({self.op if self.args else self.value!r})"


_nodes: "weakref.WeakValueDictionary[tuple[Any, ...], Node]" = weakref.WeakValueDictionary()
_lock = threading.Lock()


def _node(op: str, args: tuple[Node, ...], value: Any = None) -> Node:
    key = (op, value.hex() if op == "constant" else value, *map(id, args))
    with _lock:
        if (node := _nodes.get(key)) is None:
            node = _nodes[key] = Node(op, args, value)
    return node


def constant(value: Operand) -> Node:
    """Return a number as a node, and a node as it is."""
    return value if isinstance(value, Node) else _node("constant", (), float(value) + 0.0)


def variable(name: str) -> Node:
    return _node("variable", (), name)


def symbols(stem: str, count: int) -> list[Node]:
    """Return variables whose names no user can write."""
    return [variable(f"#{stem}{i}") for i in range(count)]


ZERO, ONE = constant(0), constant(1)


def apply(op: str, *operands: Operand) -> Node:
    """Return one of `OPERATIONS` on the operands, simplified."""
    args = tuple(map(constant, operands))
    if all(arg.op == "constant" for arg in args):
        with np.errstate(all="ignore"):
            return constant(float(OPERATIONS[op](*(np.float64(arg.value) for arg in args))))
    return _simplified(op, *args) or _node(op, args)


def _simplified(op: str, a: Node, b: Node = ZERO, c: Node = ZERO) -> Node | None:
    match op:
        case "+" if a is ZERO or b is ZERO:
            return a if b is ZERO else b
        case "-" if a is ZERO or b is ZERO:
            return a if b is ZERO else -b
        case "*" | "chain" if a is ZERO or b is ZERO:
            return ZERO
        case "*" | "chain" if a is ONE or b is ONE:
            return a if b is ONE else b
        case "chain" if "constant" in (a.op, b.op):
            return a * b
        case "/" if a is ZERO or b is ONE:
            return a
        case "neg" if a.op == "neg":
            return a.args[0]
        case "abs" if a.op == "sqrt":
            return a
        case "log" if a.op == "exp":
            return a.args[0]
        case "pow" if b.op == "constant":
            return _power(a, b.value)
        case "where" if a.op == "constant" or b is c:
            return c if a is ZERO else b
    return None


def _power(base: Node, exponent: float) -> Node | None:
    if not (abs(exponent) <= _LARGEST_UNROLLED_POWER and exponent.is_integer()):
        return sqrt(base) if exponent == 0.5 else None
    if exponent <= 0:
        return 1 / base**-exponent if exponent else ONE
    half = base ** (exponent // 2)
    return half * half * base if exponent % 2 else half * half


def lookup(table: Table, at: Node, op: str = "table") -> Node:
    """Return a table's value at a point, or with the op `slope` its slope."""
    return _node(op, (at,), table)


def solved(entry: Any, args: tuple[Node, ...]) -> Node:
    """Return an entry of a routine's answer: see `core.language.routines`."""
    return _node("solved", args, entry)


def delayed(name: str, time: Node) -> Node:
    """Return an input that long ago, which `core.language.delays` must yet write out."""
    return _node("delay", (time,), name)


def where(condition: Operand, a: Operand, b: Operand) -> Node:
    return apply("where", condition, a, b)


def maximum(a: Operand, b: Operand) -> Node:
    a, b = _constant_last(a, b)
    return where(a <= b, b, a)


def minimum(a: Operand, b: Operand) -> Node:
    a, b = _constant_last(a, b)
    return where(a >= b, b, a)


def _constant_last(a: Operand, b: Operand) -> tuple[Node, Node]:
    """A tie goes to the last, so that sqrt(max(0, h)) has a finite slope at h = 0."""
    a, b = constant(a), constant(b)
    return (b, a) if a.op == "constant" else (a, b)


def clip(x: Operand, low: Operand, high: Operand) -> Node:
    return minimum(maximum(x, low), high)


def sign(x: Node) -> Node:
    return (x > 0) - (x < 0)


def sqrt(x: Operand) -> Node:
    return apply("sqrt", x)


def exp(x: Operand) -> Node:
    return apply("exp", x)


def log(x: Operand) -> Node:
    return apply("log", x)


def square(x: Node) -> Node:
    """Return x², where the square of a root is what stands under it."""
    return x.args[0] if x.op == "sqrt" else x * x


def is_known(x: Node) -> Node:
    """Return 1 unless x is NaN, which stands for a missing value."""
    return apply("==", x, x)


def total(terms: Iterable[Operand]) -> Node:
    result = ZERO
    for term in terms:
        result += term
    return result


def dot(a: Iterable[Node], b: Iterable[Node]) -> Node:
    return total(x * y for x, y in zip(a, b, strict=True))


def ordered(roots: Iterable[Node]) -> list[Node]:
    """Return every node under the roots once, each after its arguments."""
    done: dict[Node, None] = {}
    stack = list(roots)[::-1]
    while stack:
        if waiting := [arg for arg in stack[-1].args if arg not in done]:
            stack += waiting[::-1]
        else:
            done[stack.pop()] = None
    return list(done)


def variables(roots: Iterable[Node]) -> set[Node]:
    return {node for node in ordered(roots) if node.op == "variable"}


def depends(roots: Iterable[Node], on: Iterable[Node]) -> bool:
    return not variables(roots).isdisjoint(on)


def reached_from(sources: Iterable[Node], order: Iterable[Node]) -> set[Node]:
    """Return the sources, and those of the `ordered` nodes that depend on one."""
    reached = set(sources)
    for node in order:
        if not reached.isdisjoint(node.args):
            reached.add(node)
    return reached


def substitute(roots: Sequence[Node], changes: Mapping[Node, Node]) -> list[Node]:
    """Return the roots with nodes replaced, all at once."""
    new = dict(changes)
    for node in ordered(roots):
        if node not in new:
            args = tuple(new[arg] for arg in node.args)
            if args == node.args:
                new[node] = node
            elif node.op in OPERATIONS:
                new[node] = apply(node.op, *args)
            else:
                new[node] = _node(node.op, args, node.value)
    return [new[root] for root in roots]


def is_affine(roots: Sequence[Node], unknowns: Iterable[Node]) -> bool:
    """Whether each root is a sum of the unknowns times factors that do not depend on them."""
    moving = set(unknowns)
    for node in ordered(roots):
        moves = [arg in moving for arg in node.args]
        if any(moves):
            moving.add(node)
            linear = {"*": not all(moves), "/": not moves[-1], "where": not moves[0]}
            if node.op == "solved":
                linear["solved"] = node.value.routine.is_affine_in(moves)
            if not linear.get(node.op, node.op in ("+", "-", "neg")):
                return False
    return True


def is_comparison(node: Node) -> bool:
    return node.op in COMPARISONS


def is_corner(node: Node) -> bool:
    """Whether it is the lesser or the greater of two values."""
    if node.op != "where" or node.args[0].op not in ("<", "<="):
        return False
    return set(node.args[0].args) == set(node.args[1:])
