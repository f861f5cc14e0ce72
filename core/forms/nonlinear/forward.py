"""The exact filter and smoother of a hidden Markov chain, as recursions over rows (Rabiner, 1989).

With the probabilities P_ij of a move, and the density b_j of a row's outputs in regime j,

    π_j = Σ_i α_i P_ij,    c = Σ_j π_j b_j,    α_j ← π_j b_j / c

The log-likelihood is Σ log c. Backwards, the smoothed probabilities are γ_i ← α_i Σ_j P_ij γ_j/π_j.
"""

import math
from functools import cached_property, reduce

import numpy as np

from core.arrays import Matrix, Vector
from core.errors import EstimationError
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.recursion import Recursion
from core.forms.nonlinear.timeline import FIRST, Symbolic, by_structure
from core.language.chain import chain_of
from core.language.graph import (
    ZERO,
    Node,
    constant,
    depends,
    dot,
    exp,
    is_known,
    log,
    maximum,
    minimum,
    symbols,
    total,
    where,
)
from core.language.model import Model
from core.numerics.codegen.loops import Slot
from core.numerics.codegen.native import Function

# A regime of no probability may fit a row far better than any other. Its log density counts as at
# most this much higher, which keeps the slope at a bound finite.
_MOST_LEAD = 200.0
# A probability counts as at least this in the information, which is infinite at zero.
_LEAST_CHANCE = 1e-8
# A regime is a spike if its spread is below this share of another's, and it holds so many rows.
_NARROW, _FEW_ROWS = 0.01, (0.5, 3.5)


class Forward:
    """One row: `before` are the α that it is given, `predicted` π, `filtered` α, `value` log c."""

    def __init__(self, model: Model) -> None:
        chain, step = chain_of(model), Symbolic(model)
        assert chain is not None
        self.step, self.before = step, symbols("chance", len(chain.regimes))
        self.moves = [step.earlier(row) for row in chain.moves]
        self.predicted = [
            where(FIRST, first, dot(self.before, column))
            for first, column in zip(chain.first, zip(*self.moves, strict=True), strict=True)
        ]
        self._outputs = [step.outputs([*map(constant, regime)]) for regime in chain.regimes]
        logs, level = [step.measured(laws) for laws in self._outputs], constant(-math.inf)
        for chance, own in zip(self.predicted, logs, strict=True):
            level = maximum(where(chance > 0, own, -math.inf), level)
        # An output's law need not be defined in a regime that cannot be.
        logs = [
            where((chance > 0) + is_known(own), own, -math.inf)
            for chance, own in zip(self.predicted, logs, strict=True)
        ]
        pairs = zip(self.predicted, logs, strict=True)
        weights = [chance * exp(minimum(own - level, _MOST_LEAD)) for chance, own in pairs]
        self.filtered = [weight * (1 / total(weights)) for weight in weights]
        self.value = level + log(total(weights))

    def _recursion(self, results: list[Node], extras: list[Node] | None = None) -> Recursion:
        return Recursion(self.step, self.before, self.filtered, results, extras=extras or ())

    @cached_property
    def values(self) -> Recursion:
        """The one result is log c."""
        return self._recursion([self.value])

    @cached_property
    def informed(self) -> Recursion:
        """As `likelihood.scored`, with the information that a row and its regime would hold."""
        terms = [(1 / (chance + _LEAST_CHANCE), chance) for chance in self.predicted]
        for chance, laws in zip(self.filtered, self._outputs, strict=True):
            for law, y in zip(laws, self.step.y, strict=True):
                counts = is_known(y) * (chance > 0)
                terms += [
                    (where(counts, chance * weight, 0), where(counts, argument, 0))
                    for weight, argument in law.information
                ]
        weights, moving = map(list, zip(*terms, strict=True))
        return self._recursion([self.value, *moving], 2 * weights)

    @cached_property
    def tracker(self) -> Recursion:
        """The results are log c, and then α."""
        return self._recursion([self.value, *self.filtered])

    @cached_property
    def narrowness(self) -> Recursion | None:
        """For each regime and each output whose spread it may have to itself: α, and α again if
        that spread is far below another regime's. None if there is no such output."""
        results = []
        for y, laws in zip(self.step.y, zip(*self._outputs, strict=True), strict=True):
            spreads = [law.spread for law in laws if law.spread is not None]
            if len(set(spreads)) > 1 and depends(spreads, self.step.model.parameters):
                widest = reduce(maximum, spreads)
                for chance, law in zip(self.filtered, laws, strict=True):
                    held = where(is_known(y), chance, 0)
                    results += [held, held * ((law.spread or ZERO) < _NARROW * widest)]
        return self._recursion(results) if results else None

    @cached_property
    def forecaster(self) -> Recursion:
        """The results are the means and then the variances of outputs before they are measured."""

        def expected(values: list[Node]) -> Node:
            pairs = zip(self.predicted, values, strict=True)
            return total(where(chance, chance * value, 0) for chance, value in pairs)

        means, variances = [], []
        for laws in zip(*self._outputs, strict=True):
            means.append(mean := expected([law.mean for law in laws]))
            variances.append(expected([law.variance + (law.mean - mean) ** 2 for law in laws]))
        return self._recursion(means + variances)

    @cached_property
    def backward(self) -> Function:
        """`f(rows, 0, constants, signals, α, carry, γ)`, to run from the last row to the second.
        α and γ are those of the row before each row of signals, and the carry is the last γ."""
        later = symbols("smoothed", len(self.before))
        ratios = [where(p, g / p, 0) for g, p in zip(later, self.predicted, strict=True)]
        pairs = zip(self.before, self.moves, strict=True)
        earlier = [where(FIRST, own, own * dot(row, ratios)) for own, row in pairs]
        slots = Slot(self.before, moves=True), Slot(later, earlier)
        return self.step.compile(self.step.signals, *slots, Slot(writes=earlier, moves=True))


forward = by_structure(Forward)


def filtered(form: Nonlinear, theta: Vector) -> tuple[Vector, Matrix]:
    """Return each row's log-likelihood given those before, and its α (rows, regimes)."""
    tracker = forward(form.model).tracker
    results = tracker.run(form.constants(theta), form.timeline.rows, np.zeros(tracker.size))
    return results[:, 0], results[:, 1:].copy()


def has_spike(form: Nonlinear, theta: Vector) -> bool:
    """Whether a regime has shrunk onto a few measurements.

    The likelihood grows without bound that way, so the estimate is the best maximum that has no
    such regime (after Hathaway, 1985).
    """
    if (recursion := forward(form.model).narrowness) is None:
        return False
    results = recursion.run(form.constants(theta), form.timeline.rows, np.zeros(recursion.size))
    rows, narrow = results.sum(axis=0).reshape(-1, 2).T
    return bool(((narrow > _FEW_ROWS[0]) & (rows < _FEW_ROWS[1])).any())


def smoothed(form: Nonlinear, theta: Vector, chances: Matrix) -> Matrix:
    """Return γ for the α that are `filtered`."""
    found, rows = chances.copy(), form.timeline.rows
    arrays = rows[:0:-1], chances[-2::-1], chances[-1].copy(), found[-2::-1]
    forward(form.model).backward(len(rows) - 1, 0, form.constants(theta), *arrays)
    return found


def failure(form: Nonlinear, theta: Vector) -> EstimationError:
    """Return the error for a θ at which the likelihood, or its slope, is not finite."""
    for row in np.flatnonzero(~np.isfinite(filtered(form, theta)[0]))[:1].tolist():
        return EstimationError(
            "model",
            f"At {form.data.row_name(row)} no value that the states may have can give the "
            "measurement, or an equation is undefined.",
            "Mark the value as missing if it is wrong, and keep each probability from 0 to 1.",
        )
    return EstimationError(
        "model.parameters",
        "The likelihood has no finite slope at the starting values.",
        "Start every spread above zero, and every probability between 0 and 1.",
    )
