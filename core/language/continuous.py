"""Differential equations as laws from one step to the next."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations

from core.language import delays, solution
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
    """dx = rate dt + diffusion dW, in the sense of Itô. Inputs are held unless `moving`.

    Where rows are `uneven`, a delayed input may change any number of times within a step.
    """

    rates: Mapping[Node, Node]
    diffusions: Mapping[Node, Node]
    moving: Mapping[Node, Intersample]
    uneven: bool = False

    def by_runge_kutta(self) -> dict[Node, Law]:
        """Return laws whose mean is a classical Runge-Kutta step. Each state's noise is grown or
        shrunk by the state's own feedback within the step, by Simpson's rule."""
        h, laws = STEP_TIME, {}
        means = self._at_end(solution.runge_kutta) if self.delayed else self._uncut_step()
        for x, mean in zip(self.rates, means, strict=True):
            spread = self.diffusions.get(x, ZERO)
            if spread is not ZERO:
                growth = exp(self._feedback(x))
                spread = apply("abs", spread) * sqrt(h / 6 * (1 + growth * (4 + growth)))
            laws[x] = law("normal", mean, spread)
        return laws

    def _uncut_step(self) -> list[Node]:
        """Return `solution.runge_kutta` of a whole step, which reads moving inputs as they are."""
        h, rates, slopes = STEP_TIME, self.rates, [list(self.rates.values())]
        for reach, place in ((h * 0.5, 0), (h * 0.5, 0), (h, 1)):
            ahead = {x: x + reach * slope for x, slope in zip(rates, slopes[-1], strict=True)}
            ahead |= {u: within_step(u)[place] for u in self.moving}
            slopes.append(substitute(slopes[0], ahead | {TIME: TIME + reach}))
        return [
            x + h / 6 * (a + 2 * (b + c) + d) for x, a, b, c, d in zip(rates, *slopes, strict=True)
        ]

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
        states, matrix = list(self.rates), jacobian([*self._slopes.values()], [*self.rates])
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
        courses = {u: (kind, u, *within_step(u)) for u, kind in self.moving.items()}
        for delay in self.delayed.keys() - self._cutting.keys():
            kind, times = self.delayed[delay], (TIME + share * STEP_TIME for share in (0, 0.5, 1))
            begin, middle, end = (delays.value_at(delay, kind, time) for time in times)
            courses[delay] = kind, begin, middle, end
        for signal, (kind, u, middle, end) in courses.items():
            bulge = ZERO if kind == "linear" else 4 * middle - 2 * (u + end)
            changes[signal] = u + PROGRESS * ((end - u) + bulge * (1 - PROGRESS))
        rates = substitute([*self.rates.values()], changes)
        return {x: STEP_TIME * rate for x, rate in zip(self.rates, rates, strict=True)}

    @cached_property
    def _solved(self) -> list[Node]:
        return self._at_end(solution.solve)

    @cached_property
    def delayed(self) -> delays.Delays:
        found = delays.delays_in(self.rates.values())
        return {node: self.moving.get(variable(node.value), "hold") for node in found}

    @cached_property
    def _cutting(self) -> delays.Delays:
        """The delays of inputs that have jumps or corners."""
        return {node: kind for node, kind in self.delayed.items() if kind != "band_limited"}

    def _at_end(self, method: Callable[[solution.Slopes], list[Node]]) -> list[Node]:
        """Cuts that are written out are the same in all steps, which share their exponentials."""
        slopes, cutting = self._slopes, self._cutting
        many = len(cutting) + len(solution.switches(slopes)) > solution.MOST_SWITCHES
        if cutting and (self.uneven or many):
            return delays.piece_by_piece(slopes, cutting, partial(solution.at_end, method=method))
        return solution.at_end(delays.with_switches(slopes, cutting), method)

    @cached_property
    def jacobian(self) -> solution.Square:
        return jacobian([*self.rates.values()], [*self.rates])

    @cached_property
    def is_linear(self) -> bool:
        """Whether matrix exponentials solve the equations without their noise."""
        slopes = (
            delays.next_piece(self._slopes, self._cutting)[0] if self._cutting else self._slopes
        )
        return all(solution.linear_part(piece) for piece in solution.pieces(slopes))

    @cached_property
    def additive_noise(self) -> bool:
        """Whether the equations are linear, with noise of one strength throughout a step."""
        shaping = [*self.diffusions.values(), *(slope for row in self.jacobian for slope in row)]
        varies = depends(shaping, [*self.rates, *self.moving, TIME]) or delays.delays_in(shaping)
        return not varies and self.is_linear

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
