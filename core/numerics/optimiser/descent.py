"""The optimiser: Levenberg-Marquardt steps within constraints, on any curvature.

A round begins with a fresh gradient and curvature, and takes one damped Newton step. Where the
curvature is dear, quasi-Newton steps then reuse it. A descent has converged when the undamped model
promises less than the tolerance, or when `poll` shows that its promise cannot be kept. Damping
alone never ends it, since enough damping makes any step small.

The thresholds were set on `benchmarks/regression.py` and `tests/optimiser`.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from core.arrays import Matrix, Vector
from core.numerics.optimiser.curvature import Secant
from core.numerics.optimiser.line_search import UNDERVALUED, doubled, line_search
from core.numerics.optimiser.objective import (
    LEAST_DAMPING,
    Constraints,
    Expansion,
    Objective,
    Termination,
    Trial,
)
from core.numerics.optimiser.poll import poll
from core.numerics.optimiser.step import Proposal, newton_step
from core.state import State

# A step is taken if it gains this share of its predicted reduction.
_ACCEPTED_RATIO = 0.01
# Damping that a failure calls for starts here, since less changes next to nothing, and ends here.
_FIRST_DAMPING, _MOST_DAMPING = 1e-7, 1e10
# A step that is predicted to gain less than this share of the tolerance is not worth a retry.
_NEGLIGIBLE = 1e-3
# After so many rounds in a row that each gain less than the tolerance, the model is doubted.
_SLOW_ROUNDS = 3
# A descent of this many iterations is crawling, and is extrapolated after each leg of so many more.
_CRAWLING, _LEG, _MOST_LEAPS = 15, 2, 10
# Secant steps remember so many pairs, of those whose curvature is this share of their slope. They
# end when one would gain less than this share of the tolerance.
_MEMORY, _LEAST_SECANT_CURVATURE, _SECANT_TOLERANCE = 40, 1e-3, 0.05


@dataclass(frozen=True, slots=True)
class Round(State):
    """Secant steps in the coordinates about `anchor`, where the cost was `opening`."""

    anchor: Vector
    opening: float
    x: Vector
    steps: Matrix
    changes: Matrix
    taken: int = 0


@dataclass(frozen=True, slots=True)
class Iterate(State):
    """A point, and how to go on from it.

    `constrained` says that the last step met a constraint. `slow` counts the rounds in a row that
    gained less than the tolerance. `marks` are the points that ended the last two legs.
    """

    point: Vector
    cost: float
    damping: float
    iterations: int = 0
    constrained: bool = False
    slow: int = 0
    marks: tuple[Vector, ...] = ()
    round: Round | None = None
    termination: Termination | None = None


class _Damped(NamedTuple):
    """A step that was taken, the damping that it had, and the damping for the next."""

    trial: Trial
    proposal: Proposal
    damping: float
    next_damping: float


def update_damping(damping: float, gain_ratio: float) -> float:
    """Return the damping after an accepted step (Nielsen, 1999, with a floor of 1/10 for his 1/3).

    `gain_ratio` is the actual reduction in the cost over the predicted one.
    """
    damping *= max(0.1, 1 - (2 * min(gain_ratio, 1.0) - 1) ** 3)
    return damping if damping > _FIRST_DAMPING / 10 else LEAST_DAMPING


class Descent:
    """Raises FloatingPointError where the objective's derivatives are not finite."""

    def __init__(self, objective: Objective, tolerance: float) -> None:
        self.objective, self.tolerance = objective, tolerance
        # What the round under way has computed, which follows from its state and is never saved.
        self._expanded: tuple[Vector, Expansion] | None = None
        self._latest: Trial | None = None

    def begin(self, point: Vector) -> Iterate:
        return Iterate(point, self.objective.cost(point), self.objective.first_damping)

    def run(self, at: Iterate, most_iterations: int) -> Iterate:
        while at.termination is None:
            if at.iterations >= most_iterations:
                return replace(at, termination="max_iterations")
            at = self.iterate(at)
        return at

    def iterate(self, at: Iterate) -> Iterate:
        """Take one step, or end a round, or end the descent."""
        if at.round is not None:
            return self._secant_step(at, at.round)
        model = self._expansion(at.point)
        found = None
        if at.slow < _SLOW_ROUNDS:
            known = model.constraints(model.origin) if at.constrained else None
            found = self._damped_step(model, at.damping, known)
        if found is None:
            return self._examine(model, at)
        trial, proposal = found.trial, found.proposal
        slow = model.origin.cost - trial.cost < self.tolerance
        at = Iterate(
            trial.point,
            model.accept(trial),
            found.next_damping,
            at.iterations + 1,
            proposal.multipliers is not None,
            at.slow + 1 if slow else 0,
            at.marks,
        )
        if slow and proposal.predicted < self.tolerance:
            undamped = found.damping == LEAST_DAMPING
            if undamped or self._newton(model)[0].predicted < self.tolerance:
                return self._end(model, at, "converged")
        if model.secant_steps(model.origin.cost - trial.cost):
            assert self._expanded is not None
            nothing = np.empty((0, len(trial.x)))
            first = Round(self._expanded[0], model.origin.cost, trial.x, nothing, nothing)
            return replace(at, round=self._learn(model, first, model.origin, trial, proposal))
        return self._extrapolated(at) if at.iterations > _CRAWLING - 2 * _LEG else at

    def is_minimum(self, point: Vector) -> bool:
        """Whether the undamped model promises less than the tolerance, and it is no saddle."""
        model = self._expansion(point)
        flat = self._newton(model)[0].predicted < self.tolerance
        return flat and model.escape(self.tolerance) is None

    def _expansion(self, point: Vector) -> Expansion:
        if self._expanded is None or self._expanded[0] is not point:
            # The old one is let go first, since two may not fit in memory.
            self._expanded = self._latest = None
            self._expanded = point, self.objective.expand(point)
        return self._expanded[1]

    def _newton(self, model: Expansion) -> tuple[Proposal, Constraints]:
        constraints = model.constraints(model.origin)
        return newton_step(model.gradient, model.curvature, LEAST_DAMPING, constraints), constraints

    def _damped_step(
        self, model: Expansion, damping: float, constraints: Constraints | None
    ) -> _Damped | None:
        """Raise the damping until a step gains. Constraints are found only if one is broken."""
        here, growth = model.origin, 4.0
        while damping < _MOST_DAMPING:
            proposal = newton_step(model.gradient, model.curvature, damping, constraints)
            trial = model.trial(here.x + proposal.step, repair=constraints is not None)
            if trial is None and constraints is None:
                constraints = model.constraints(here)
                continue
            if trial is not None and proposal.predicted > 0:
                ratio = (here.cost - trial.cost) / proposal.predicted
                if ratio > _ACCEPTED_RATIO:
                    if ratio > UNDERVALUED:
                        trial = doubled(model, here, proposal.step, trial)
                    return _Damped(trial, proposal, damping, update_damping(damping, ratio))
            if abs(proposal.predicted) < _NEGLIGIBLE * self.tolerance:
                break
            damping, growth = max(damping * growth, _FIRST_DAMPING), 2 * growth
        return None

    def _examine(self, model: Expansion, at: Iterate) -> Iterate:
        """Steps have stopped gaining: find a way on, or say whether the point is a minimum."""
        newton, constraints = self._newton(model)
        if abs(newton.predicted) < self.tolerance:
            return self._end(model, at, "converged")
        best, blocked, at_edge = poll(model, constraints, newton, self.tolerance)
        # A damping that has grown against the blocked coordinates would hold the others back too.
        found = self._damped_step(model, LEAST_DAMPING, constraints.joined(blocked))
        if found is not None and found.trial.cost < best.cost:
            best = found.trial
        if model.origin.cost - best.cost < self.tolerance:
            return self._end(model, at, "stalled" if at_edge else "converged")
        return self._moved(at, best.point, model.accept(best))

    def _end(self, model: Expansion, at: Iterate, termination: Termination) -> Iterate:
        better = model.escape(self.tolerance)
        return replace(at, termination=termination) if better is None else self._moved(at, *better)

    def _moved(self, at: Iterate, point: Vector, cost: float) -> Iterate:
        return Iterate(point, cost, self.objective.first_damping, at.iterations + 1, at.constrained)

    def _extrapolated(self, at: Iterate) -> Iterate:
        """Go on along the line of the last two legs for as long as that gains.

        Gauss-Newton steps zigzag or crawl where errors are large, or where their weights move. This
        is the pattern move of Hooke and Jeeves (1961).
        """
        if at.iterations % _LEG or not self.objective.extrapolates:
            return at
        point, cost = at.point, at.cost
        if len(at.marks) == 2:
            move = (point - at.marks[0]) / 2
            for _ in range(_MOST_LEAPS):
                if not (there := self.objective.cost(trial := point + move)) < cost:
                    break
                point, cost, move = trial, there, 2 * move
        slow = at.slow if at.cost - cost < self.tolerance else 0
        return replace(at, point=point, cost=cost, slow=slow, marks=(*at.marks[-1:], point))

    def _secant_step(self, at: Iterate, this: Round) -> Iterate:
        model, here = self._expansion(this.anchor), self._latest
        if here is None or here.x is not this.x:
            here = model.trial(this.x, repair=False)
        assert here is not None and here.gradient is not None
        inverse = Secant(model.curvature, this.steps, this.changes)
        proposal = newton_step(here.gradient, inverse, at.damping, model.constraints(here))
        slope = -float(here.gradient @ proposal.step)
        if slope / 2 > _SECANT_TOLERANCE * self.tolerance and (
            there := line_search(model, here, proposal.step, slope)
        ):
            this = self._learn(model, this, here, there, proposal)
            at = replace(at, point=there.point, cost=there.cost, iterations=at.iterations + 1)
            if this.taken <= model.secant_steps(this.opening - at.cost):
                return replace(at, round=this)
        slow = at.slow if this.opening - at.cost < self.tolerance else 0
        return replace(at, round=None, slow=slow, damping=update_damping(min(at.damping, 1.0), 1.0))

    def _learn(
        self, model: Expansion, this: Round, here: Trial, there: Trial, proposal: Proposal
    ) -> Round:
        """Remember how a step changed the gradient of the Lagrangian."""
        assert here.gradient is not None and there.gradient is not None
        self._latest, step, change = there, there.x - here.x, there.gradient - here.gradient
        if (multipliers := proposal.multipliers) is not None:
            # A constraint's own curvature counts. Each is followed to the one that faces most like
            # it.
            before = model.constraints(here).normals[multipliers > 0]
            if len(after := model.constraints(there).normals):
                facing = model.curvature.solve_rows(after, 1.0)
                sizes = np.sqrt(np.einsum("ij,ij->i", after, facing)) + 1e-300
                likest = (before @ facing.T / sizes).argmax(axis=1)
                change += multipliers[multipliers > 0] @ (after[likest] - before)
        steps, changes = this.steps, this.changes
        if step @ change > _LEAST_SECANT_CURVATURE * abs(step @ here.gradient):
            steps = np.vstack([steps[1 - _MEMORY :], step])
            changes = np.vstack([changes[1 - _MEMORY :], change])
        return Round(this.anchor, this.opening, there.x, steps, changes, this.taken + 1)
