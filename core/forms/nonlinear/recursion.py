"""A deterministic recursion over the steps, and its exact sensitivities along many directions."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.forms.nonlinear.timeline import Symbolic
from core.forms.nonlinear.totals import totals
from core.language.calculus import tangents
from core.language.graph import Node, symbols
from core.numerics.codegen.loops import Slot
from core.numerics.codegen.native import Function


class Recursion:
    """carried ← `following`, giving `results` at each step. `given` are read from a series.

    A `carry` (carried) holds the values before the first step, and is left with those after the
    last, so that a record can be taken in parts.
    """

    def __init__(
        self,
        step: Symbolic,
        carried: Sequence[Node],
        following: Sequence[Node],
        results: Sequence[Node],
        given: Sequence[Node] = (),
        extras: Sequence[Node] = (),
    ) -> None:
        """`extras` follow the results, and are not differentiated."""
        self._step, self.size = step, len(carried)
        self._results, self._moving = [*results, *extras], results
        self.width = len(self._results)
        self._carry = Slot(carried, following)
        self._common = step.signals, Slot(given, moves=True), self._carry

    @cached_property
    def values(self) -> Function:
        return self._step.compile(*self._common, Slot(writes=self._results, moves=True))

    @cached_property
    def _tangents(self) -> Function:
        theta, carry = self._step.model.parameters, self._carry
        by_theta, by_carry = symbols("dtheta", len(theta)), symbols("dcarry", self.size)
        seeds = dict(zip([*theta, *carry.reads], [*by_theta, *by_carry], strict=True))
        changes = tangents([*carry.writes, *self._moving], seeds)
        return self._step.compile(
            *self._common,
            Slot(writes=self._results, moves=True),
            Slot(by_theta, lanes=True),
            Slot(by_carry, changes[: self.size], lanes=True),
            Slot(writes=changes[self.size :], lanes=True, moves=True),
        )

    @property
    def functions(self) -> tuple[Function, Function]:
        """Those behind `run` and `differentiate`, for a kernel to call."""
        return self.values, self._tangents

    def run(
        self, constants: Vector, signals: Matrix, carry: Vector, series: Matrix | None = None
    ) -> Matrix:
        """Return the results, (steps, results)."""
        results = np.empty((len(signals), len(self._results)))
        series = signals if series is None else series
        self.values(len(signals), 0, constants, signals, series, carry, results)
        return results

    def totals(self, constants: Vector, signals: Matrix, thetas: Matrix) -> Vector:
        """Return the sum of the first result, from a carry of zeros, for each row of `thetas`."""
        work = np.empty(self.size), np.empty((len(signals), len(self._results)))
        return totals(self.values.address, constants.copy(), signals, *work, thetas)

    def differentiate(
        self,
        constants: Vector,
        signals: Matrix,
        carry: Vector,
        by_theta: Matrix,
        by_carry: Matrix,
        series: Matrix | None = None,
    ) -> tuple[Matrix, Array]:
        """Return the results and their changes (steps, results, lanes), where in each lane θ and
        the carry change by a column of `by_theta` and `by_carry`. The latter is carried too."""
        results = np.empty((len(signals), len(self._results)))
        changes = np.empty((len(signals), len(self._moving), lanes := by_theta.shape[1]))
        series = signals if series is None else series
        arrays = signals, series, carry, results, by_theta, by_carry, changes
        self._tangents(len(signals), lanes, constants, *arrays)
        # What decays would end among the subnormal numbers, which are slow, and stay there.
        by_carry[np.abs(by_carry) < 1e-200] = 0.0
        return results, changes
