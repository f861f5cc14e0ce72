"""Differential equations as laws from one step to the next."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from core.language import solution
from core.language.calculus import jacobian, tangents
from core.language.graph import (
    ONE,
    ZERO,
    Node,
    apply,
    depends,
    exp,
    sqrt,
    substitute,
    variable,
    where,
)
from core.language.laws import Law, gaussian, law, point
from core.language.model import PHASE, STEP_TIME, TIME, Intersample, within_step
from core.language.routines import PROGRESS, has_jumps

# Below this size, (exp(z) - 1)/z loses more digits than five terms of its series do.
_SMALL_EXPONENT = 0.01


@dataclass(frozen=True)
class Differential:
    """dx = rate dt + diffusion dW, in the sense of Itô. Inputs are held unless `moving`."""

    rates: Mapping[Node, Node]
    diffusions: Mapping[Node, Node]
    moving: Mapping[Node, Intersample]

    def by_runge_kutta(self) -> dict[Node, Law]:
        """Return laws whose mean is a classical Runge-Kutta step. Each state's noise is grown or
        shrunk by the state's own feedback within the step, by Simpson's rule."""
        h, rates, slopes = STEP_TIME, self.rates, [list(self.rates.values())]
        for reach, place in ((h * 0.5, 0), (h * 0.5, 0), (h, 1)):
            ahead = {x: x + reach * slope for x, slope in zip(rates, slopes[-1], strict=True)}
            ahead |= {u: within_step(u)[place] for u in self.moving}
            slopes.append(substitute(slopes[0], ahead | {TIME: TIME + reach}))
        laws = {}
        for x, a, b, c, d in zip(rates, *slopes, strict=True):
            spread = self.diffusions.get(x, ZERO)
            if spread is not ZERO:
                growth = exp(self._feedback(x))
                spread = apply("abs", spread) * sqrt(h / 6 * (1 + growth * (4 + growth)))
            laws[x] = law("normal", x + h / 6 * (a + 2 * (b + c) + d), spread)
        return laws

    def by_solution(self) -> dict[Node, Law]:
        """Return laws whose mean solves the equations without their noise. Each state's noise is
        that of a linear equation with the state's own feedback, however fast that is."""
        laws = {}
        for x, mean in zip(self.rates, self._solved, strict=True):
            spread = self.diffusions.get(x, ZERO)
            if spread is not ZERO:
                spread = apply("abs", spread) * sqrt(STEP_TIME * _exprel(2 * self._feedback(x)))
            laws[x] = law("normal", mean, spread)
        return laws

    def with_covariances(self) -> tuple[dict[Node, Law], dict[tuple[Node, Node], Node]]:
        """Return the exact laws of equations that have `additive_noise`, and their covariances."""
        states, matrix = list(self.rates), solution.linear_part(self._slopes)
        assert matrix is not None
        unit = solution.noise_covariance(matrix, [self.diffusions.get(x, ZERO) for x in states])
        laws = {x: gaussian(self._solved[i], STEP_TIME * unit[i][i]) for i, x in enumerate(states)}
        pairs = [(i, j) for i, j in combinations(range(len(states)), 2) if unit[i][j] is not ZERO]
        return laws, {(states[i], states[j]): STEP_TIME * unit[i][j] for i, j in pairs}

    def _feedback(self, x: Node) -> Node:
        return STEP_TIME * tangents([self.rates[x]], {x: ONE})[0]

    @cached_property
    def _slopes(self) -> solution.Slopes:
        """An input that is band-limited follows a parabola through its three values in the step."""
        changes = {TIME: TIME + STEP_TIME * PROGRESS}
        for u, kind in self.moving.items():
            middle, end = within_step(u)
            bulge = ZERO if kind == "linear" else 4 * middle - 2 * (u + end)
            changes[u] = u + PROGRESS * ((end - u) + bulge * (1 - PROGRESS))
        rates = substitute([*self.rates.values()], changes)
        return {x: STEP_TIME * rate for x, rate in zip(self.rates, rates, strict=True)}

    @cached_property
    def _solved(self) -> list[Node]:
        return solution.at_end(self._slopes)

    @cached_property
    def jacobian(self) -> solution.Square:
        return jacobian([*self.rates.values()], [*self.rates])

    @cached_property
    def is_linear(self) -> bool:
        """Whether matrix exponentials solve the equations without their noise."""
        return all(solution.linear_part(piece) for piece in solution.pieces(self._slopes))

    @cached_property
    def additive_noise(self) -> bool:
        """Whether the equations are linear, with noise of one strength throughout a step."""
        varies = depends(self.diffusions.values(), [*self.rates, *self.moving, TIME])
        return not varies and solution.linear_part(self._slopes) is not None

    @cached_property
    def noise_spreads(self) -> bool:
        """Whether the noise of one state reaches another within a step."""
        noisy = [x for x, diffusion in self.diffusions.items() if diffusion is not ZERO]
        return any(depends([f], set(noisy) - {x}) for x, f in self.rates.items())

    @cached_property
    def switches_in_time(self) -> bool:
        return depends(solution.switches(self._slopes), [TIME])

    @cached_property
    def jumps(self) -> bool:
        return has_jumps([*self.rates.values()], [*self.rates])


def _exprel(z: Node) -> Node:
    """Return (exp(z) - 1)/z, which is 1 at 0."""
    series = 1 + z / 2 * (1 + z / 3 * (1 + z / 4 * (1 + z / 5)))
    return where(apply("abs", z) < _SMALL_EXPONENT, series, (exp(z) - 1) / z)


def once_a_row(x: Node, following: Law, substeps: int) -> dict[Node, Law]:
    """Return laws by which a discrete state moves only at the last of several substeps.

    Its next value is drawn at the first, from the states at the row, and waits in a hidden state.
    """
    drawn, waiting = variable(f"#drawn {x.value}"), variable(f"#waiting {x.value}")
    value = where(apply("==", PHASE, 1), drawn, waiting)
    last = apply("==", PHASE, substeps - 1)
    return {x: point(where(last, value, x)), drawn: following, waiting: point(value)}
