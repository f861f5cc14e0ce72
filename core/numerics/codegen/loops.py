"""A set of expressions as one LLVM function that loops over steps, and within each over lanes."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from core.language.graph import Node, ordered
from core.language.operations import Table
from core.language.routines import identity
from core.numerics.codegen.calls import Caller, calls_in
from core.numerics.codegen.elementary import DOUBLE, INTEGER, Value
from core.numerics.codegen.emit import Emitter

# Lanes are computed this many at a time, on any processor.
WIDTH = 8
ENTRY = "run"

_ONCE, _EACH_STEP, _EACH_LANE = range(3)


@dataclass(frozen=True)
class Slot:
    """An array argument whose entry i is read into the variable `reads[i]` or set to `writes[i]`.

    With `lanes` an entry is a row with one value for each lane. If it `moves`, the array has a
    first axis more, for steps. In a step all reading comes before any writing, so an array that
    is both read and written carries values from one step to the next.
    """

    reads: Sequence[Node] = ()
    writes: Sequence[Node] = ()
    lanes: bool = False
    moves: bool = False


class Loops:
    """`void run(steps, lanes, arrays)`, where `arrays` holds an address and a stride for each.

    The first array has the `fixed` variables and then the columns of the `tables`; the others are
    the `slots`. Each node is computed in the outermost loop in which its arguments are known.
    """

    def __init__(self, fixed: Sequence[Node], tables: Sequence[Table], slots: Sequence[Slot]):
        self.slots = [Slot(fixed), *slots]
        self.order = ordered(node for slot in slots for node in slot.writes)
        self.calls = calls_in(self.order)
        self.places = {
            v: (s, i) for s, slot in enumerate(self.slots) for i, v in enumerate(slot.reads)
        }
        self.offsets, end = {}, len(fixed)
        for table in tables:
            self.offsets[table], end = end, end + table.columns.size

    def digest(self) -> str:
        """Return a key that is the same for all that compile to the same code."""
        index = {node: i for i, node in enumerate(self.order)}
        parts: list[Any] = [(s.lanes, s.moves, [index[n] for n in s.writes]) for s in self.slots]
        for node in self.order:
            value = self.places[node] if node.op == "variable" else identity(node)
            if isinstance(value, Table):
                value = self.offsets[value], len(value.x)
            parts.append((node.op, value, [index[arg] for arg in node.args]))
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]

    def module(self) -> str:
        """Return the LLVM assembly."""
        module = ir.Module()
        kind = ir.FunctionType(ir.VoidType(), [INTEGER, INTEGER, ir.PointerType()])
        _Body(self, ir.Function(module, kind, ENTRY)).build()
        return str(module)


class _Body:
    def __init__(self, loops: Loops, function: Any) -> None:
        self.loops, self.builder = loops, ir.IRBuilder(function.append_basic_block())
        self.steps, self.lanes, self.arrays = function.args
        # A choice between scalars would pass through the processor's flags, or be a branch. In a
        # vector of two it is one instruction, and derivatives are full of choices.
        self.scalar = Emitter(self.builder, 2, 1, self._table)
        self.vector = Emitter(self.builder, WIDTH, WIDTH, self._table)
        self.caller = Caller(self.builder, loops.calls)
        self.bases: list[Value] = []
        self.held: dict[tuple[int, int], Value] = {}
        self.levels: dict[Node, int] = {}
        for node in loops.order:
            level = max((self.levels[arg] for arg in node.args), default=_ONCE)
            if node.op == "variable" and (slot := loops.places[node][0]):
                level = _EACH_LANE if loops.slots[slot].lanes else _EACH_STEP
            self.levels[node] = level

    def build(self) -> None:
        b, slots = self.builder, self.loops.slots
        starts = [self._argument(2 * s, ir.PointerType()) for s in range(len(slots))]
        strides = [self._argument(2 * s + 1, INTEGER) for s in range(len(slots))]
        self.bases = starts
        self._compute(_ONCE)
        carried = [
            (s, i)
            for s, slot in enumerate(slots)
            if not (slot.lanes or slot.moves)
            for i in range(min(len(slot.reads), len(slot.writes)))
        ]
        firsts = [self.scalar.one(starts[s], INTEGER(i)) for s, i in carried]
        entry = b.block
        with self._loop(self.steps, 1) as step:
            # What one step hands to the next stays in a register, since the next waits for it.
            self.held = {place: b.phi(self.scalar.real) for place in carried}
            self.bases = [
                b.gep(start, [b.mul(step, stride)], source_etype=ir.IntType(8))
                if s.moves
                else start
                for s, start, stride in zip(slots, starts, strides, strict=True)
            ]
            self._compute(_EACH_STEP)
            if any(slot.lanes for slot in slots):
                self._lanes()
            for s, slot in enumerate(slots):
                for i, node in enumerate(() if slot.lanes else slot.writes):
                    value = b.extract_element(self.scalar.get(node), INTEGER(0))
                    b.store(value, self._address(s, INTEGER(i)))
            for (s, i), first in zip(carried, firsts, strict=True):
                self.held[s, i].add_incoming(first, entry)
                self.held[s, i].add_incoming(self.scalar.get(slots[s].writes[i]), b.block)
        b.ret_void()

    def _argument(self, index: int, kind: Any) -> Value:
        place = self.builder.gep(self.arrays, [INTEGER(index)], source_etype=INTEGER)
        return self.builder.load(place, typ=kind)

    def _address(self, slot: int, index: Value) -> Value:
        return self.builder.gep(self.bases[slot], [index], source_etype=DOUBLE)

    def _table(self, table: Table) -> Value:
        return self._address(0, INTEGER(self.loops.offsets[table]))

    @contextmanager
    def _loop(self, end: Value, by: int) -> Iterator[Value]:
        b = self.builder
        before, body, after = b.block, b.append_basic_block(), b.append_basic_block()
        b.cbranch(b.icmp_signed(">", end, INTEGER(0)), body, after)
        b.position_at_end(body)
        index = b.phi(INTEGER)
        index.add_incoming(INTEGER(0), before)
        yield index
        index.add_incoming(following := b.add(index, INTEGER(by)), b.block)
        b.cbranch(b.icmp_signed("<", following, end), body, after)
        b.position_at_end(after)

    def _at(self, level: int) -> list[Node]:
        return [n for n in self.loops.order if self.levels[n] == level and n.op != "constant"]

    def _compute(self, level: int) -> None:
        for node in self._at(level):
            if node.op == "solved":
                self.caller.emit(node, self.scalar)
            elif node.args:
                self.scalar.emit(node)
            elif self.loops.places[node] in self.held:
                self.scalar.values[node] = self.held[self.loops.places[node]]
            else:
                slot, i = self.loops.places[node]
                self.scalar.values[node] = self.scalar.one(self.bases[slot], INTEGER(i))

    def _lanes(self) -> None:
        b, vector, nodes = self.builder, self.vector, self._at(_EACH_LANE)
        stores = [
            (node, s, i)
            for s, slot in enumerate(self.loops.slots)
            for i, node in enumerate(slot.writes if slot.lanes else ())
        ]
        for node in [*(arg for n in nodes for arg in n.args), *(store[0] for store in stores)]:
            if node in self.scalar.values and node not in vector.values:
                vector.values[node] = vector.broadcast(self.scalar.values[node])
        with self._loop(self.lanes, WIDTH) as lane:

            def address(slot: int, row: int) -> Value:
                return self._address(slot, b.add(b.mul(self.lanes, INTEGER(row)), lane))

            for node in nodes:
                if node.op == "solved":
                    self.caller.emit(node, vector)
                elif node.args:
                    vector.emit(node)
                else:
                    place = address(*self.loops.places[node])
                    vector.values[node] = b.load(place, align=8, typ=vector.real)
            for node, slot, row in stores:
                b.store(vector.get(node), address(slot, row), align=8)
