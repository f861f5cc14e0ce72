"""One node of a graph as LLVM instructions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from llvmlite import ir

from core.language.graph import Node, is_comparison, ordered
from core.language.operations import Table
from core.numerics.codegen.elementary import DOUBLE, INTEGER, Arithmetic, Value

_BINARY = {"+": "add", "-": "sub", "*": "mul", "/": "div"}
_INSTRUCTIONS = {"abs": "fabs", "floor": "floor", "sqrt": "sqrt"}
_VECTORISED = ("exp", "log", "log1p", "tanh", "pow")


class Emitter(Arithmetic):
    """Emits nodes on scalars or on vectors, of which the first `used` lanes count.

    `tables` gives the address of a table's `columns`.
    """

    def __init__(
        self,
        builder: Any,
        width: int | None = None,
        used: int = 1,
        tables: Callable[[Table], Value] | None = None,
    ) -> None:
        super().__init__(builder, width)
        self.used, self.tables = used, tables
        self.values: dict[Node, Value] = {}
        self._truths: dict[Node, Value] = {}
        self._shared: dict[tuple[Any, ...], tuple[Value, Value]] = {}

    def get(self, node: Node) -> Value:
        return self.number(node.value) if node.op == "constant" else self.values[node]

    def emit(self, node: Node) -> None:
        """Compute a node whose arguments have values."""
        self.values[node] = self._operation(node, [self.get(arg) for arg in node.args])

    def emit_all(self, roots: Sequence[Node], given: Mapping[Node, Value]) -> list[Value]:
        self.values.update(given)
        for node in ordered(roots):
            if node.args:
                self.emit(node)
        return [self.get(root) for root in roots]

    def _operation(self, node: Node, args: list[Value]) -> Value:
        op = node.op
        if op in _BINARY:
            return getattr(self, _BINARY[op])(*args)
        if op in _INSTRUCTIONS:
            return self.intrinsic(_INSTRUCTIONS[op], *args)
        if is_comparison(node):
            self._truths[node] = self.compare(op, *args)
            return self.select(self._truths[node], 1.0, 0.0)
        match op:
            case "neg":
                return self.builder.fneg(args[0])
            case "where":
                truth = self._truths.get(node.args[0]) or self.compare("!=", args[0], 0.0)
                return self.select(truth, *args[1:])
            case "chain":
                return self.select(self.compare("==", args[0], 0.0), 0.0, self.mul(*args))
            case "table" | "slope":
                key = (node.value, *node.args)
                if key not in self._shared:
                    self._shared[key] = self._interpolate(node.value, args[0])
                return self._shared[key][op == "slope"]
            case "sin" | "cos" if self.used > 1:
                if node.args not in self._shared:
                    self._shared[node.args] = self.sincos(args[0])
                return self._shared[node.args][op == "cos"]
        if self.used > 1 and op in _VECTORISED:
            return getattr(self, op)(*args)
        return self._library(op, args)

    def _library(self, name: str, args: list[Value]) -> Value:
        """Call the C library, lane by lane on vectors."""
        b = self.builder
        function = self.declared(name, DOUBLE, [DOUBLE] * len(args))
        if not self.width:
            return b.call(function, args)
        return self._by_lane(lambda i: b.call(function, [b.extract_element(a, i) for a in args]))

    def _by_lane(self, compute: Callable[[Value], Value]) -> Value:
        result = self.number(0.0)
        for lane in map(INTEGER, range(self.used)):
            result = self.builder.insert_element(result, compute(lane), lane)
        return result

    def load(self, base: Value, index: Value) -> Value:
        address = self.builder.gep(base, [index], source_etype=DOUBLE)
        return self.builder.load(address, typ=DOUBLE)

    def one(self, base: Value, index: Value) -> Value:
        """Return a vector whose first lane is loaded."""
        return self.builder.insert_element(self.number(0.0), self.load(base, index), INTEGER(0))

    def _gather(self, base: Value, index: Value) -> Value:
        return self._by_lane(lambda i: self.load(base, self.builder.extract_element(index, i)))

    def _interpolate(self, table: Table, at: Value) -> tuple[Value, Value]:
        """Return a table's value and slope, by a bisection of a fixed number of steps."""
        assert self.tables is not None
        b, base, size = self.builder, self.tables(table), len(table.x)
        index, left = self.integer(0), size
        while left > 1:
            ahead = b.add(index, self.integer(left // 2))
            index = b.select(self.compare("<=", self._gather(base, ahead), at), ahead, index)
            left -= left // 2
        x, y, slope = (self._gather(base, b.add(index, self.integer(k * size))) for k in range(3))
        slope = self.select(self.compare("<", at, x), 0.0, slope)
        level = self.builder.and_(self.compare("==", slope, 0.0), self.compare("==", at, at))
        return self.select(level, y, self.add(self.mul(slope, self.sub(at, x)), y)), slope

    def broadcast(self, other: Value) -> Value:
        """Return the first lane of another vector in every lane."""
        zeros = ir.Constant(ir.VectorType(ir.IntType(32), self.width), None)
        return self.builder.shuffle_vector(other, other, zeros)
