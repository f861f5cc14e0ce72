"""Quasi-Newton ascent: rounds of limited-memory BFGS, each from a fresh curvature."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from core.arrays import Matrix, Vector
from core.forms.linear_gaussian.form import LinearGaussian
from core.methods.base import State
from core.methods.exact.surface import Metric, Spot, Surface

Status = Literal["climbing", "converged", "stuck"]

_MEMORY = 40
_LEAST_DAMPING, _MOST_DAMPING = 1e-12, 1e8
# So many rounds in a row that gain less than the tolerance end the climb.
_IDLE_ROUNDS = 3
_LONGEST = 80
# A curvature is out of date after this gain for each measured value, and as good as new after this
# gain in all.
_STALE, _NEAR = 0.01, 10.0


class Plan(NamedTuple):
    """A move, the gain that the gradient alone foretells, and the constraints that it leans on.

    `pressure` holds their multipliers in the order of the constraints, and is zero for the others.
    """

    move: Vector
    slope: float
    pressure: Vector


def _plan(
    spot: Spot, constraints: tuple[Matrix, Vector], inverse: Callable[[Matrix], Matrix]
) -> Plan:
    """Return the best move of a quadratic model, of that inverse curvature, within the constraints."""
    (normals, slack), move = constraints, inverse(spot.gradient[None])[0]
    pressure = np.zeros(len(slack))
    if (normals @ move > slack).any():
        from scipy.optimize import nnls

        yields = inverse(normals)
        gram = normals @ yields.T
        scale = np.sqrt(np.abs(gram.diagonal())) + 1e-300
        values, vectors = np.linalg.eigh(gram / scale / scale[:, None])
        root, excess = np.sqrt(values.clip(1e-13)), (normals @ move - slack) / scale
        pressure = nnls((vectors * root).T, excess @ vectors / root, maxiter=1000)[0] / scale
        move = move - pressure @ yields
    return Plan(move, float(spot.gradient @ move), pressure)


class Round:
    """What a round needs that follows from its first θ alone, and so is never saved."""

    def __init__(self, form: LinearGaussian, anchor: Vector) -> None:
        self.anchor, self.surface = anchor, Surface(form, anchor)
        first = self.surface.spot(self.surface.origin)
        if first is None:
            raise FloatingPointError("the likelihood or its gradient is not finite there")
        self.first, self.last, self._walls = first, first, self.surface.constraints(first)
        self._last_walls = first, self._walls
        curvature = self.surface.curvature(first)
        self.metric, self.exact = Metric(curvature, self.surface.pinned(first)), curvature.exact

    def spot(self, x: Vector) -> Spot:
        if not np.array_equal(x, self.last.x):
            found = self.surface.spot(x)
            assert found is not None
            self.last = found
        return self.last

    def constraints(self, spot: Spot) -> tuple[Matrix, Vector]:
        if self._last_walls[0] is not spot:
            self._last_walls = spot, self.surface.constraints(spot)
        return self._last_walls[1]

    def newton(self, damping: float) -> Plan:
        return _plan(self.first, self._walls, lambda rows: self.metric(rows, damping))

    def promise(self, damping: float = 0.0) -> float:
        """Return about what a Newton step would gain if the log-likelihood were quadratic."""
        return self.newton(damping).slope / 2


class Ascent:
    """The state holds `theta` and its `value`, the round's `anchor`, and its BFGS pairs."""

    def __init__(self, form: LinearGaussian, tolerance: float) -> None:
        self.form, self.tolerance = form, tolerance
        self._round: Round | None = None

    def begin(self, theta: Vector, value: float) -> State:
        return self._new_round({"theta": theta, "value": value, "damping": 1e-6, "idle": 0})

    def _round_at(self, anchor: Vector) -> Round:
        if self._round is None or not np.array_equal(anchor, self._round.anchor):
            self._round = None
            self._round = Round(self.form, anchor)
        return self._round

    def is_maximum(self, theta: Vector) -> bool:
        this = self._round_at(theta)
        flat = this.promise() < self.tolerance
        return flat and not this.surface.escape(this.first, self.tolerance)

    def iterate(self, state: State) -> tuple[State, Status]:
        """Take one step, if any gains."""
        this = self._round_at(state["anchor"])
        if state["count"] == 0:
            here = this.first
            if this.promise() < self.tolerance or state["idle"] >= _IDLE_ROUNDS:
                if (better := this.surface.escape(here, self.tolerance)) is not None:
                    return state | self.begin(*better), "climbing"
                # A promise that no step keeps is from directions that are far from quadratic.
                return state, "converged" if this.promise(1e-3) < 1e3 * self.tolerance else "stuck"
            there, plan, damping = self._damped_step(this, state["damping"])
            nothing = np.empty((0, len(here.x)))
            state = state | {"damping": damping, "moves": nothing, "changes": nothing}
        else:
            here = this.spot(state["x"])
            plan = _plan(here, this.constraints(here), lambda rows: _two_loops(this, state, rows))
            there = self._line_search(this, here, plan)
        if there is None:
            return self._end_round(state), "climbing"
        this.last, state = there, self._remember(this, state, here, there, plan)
        same_bounds = np.array_equal(this.surface.pinned(there), this.metric.pinned)
        if not same_bounds or state["count"] >= self._round_length(this, state):
            state = self._end_round(state)
        return state, "climbing"

    def _round_length(self, this: Round, state: State) -> int:
        # A curvature costs about as much as a gradient for every few coordinates.
        usual, gain = min(10 + len(state["x"]) // 6, _LONGEST), state["value"] - state["opening"]
        if gain > _STALE * self.form.data.observations:
            return usual // 8
        # What BFGS has learnt of an approximate curvature's faults is worth more than a new one.
        return _LONGEST if gain < _NEAR and not this.exact else usual

    def _new_round(self, state: State) -> State:
        anchor = self.form.conditioned(state["theta"])
        return state | {"anchor": anchor, "opening": state["value"], "count": 0}

    def _end_round(self, state: State) -> State:
        idle = state["idle"] + 1 if state["value"] - state["opening"] < self.tolerance else 0
        damping = max(min(state["damping"], 1.0) / 30, _LEAST_DAMPING)
        return self._new_round(state | {"idle": idle, "damping": damping})

    def _remember(self, this: Round, state: State, here: Spot, there: Spot, plan: Plan) -> State:
        state = state | {"x": there.x, "count": state["count"] + 1}
        if there.value > state["value"]:
            state |= {"theta": there.theta, "value": there.value}
        move, change = there.x - here.x, here.gradient - there.gradient
        if plan.pressure.any():
            # A wall's own bend counts too. Each is followed to the one that faces most like it.
            before = this.constraints(here)[0][plan.pressure > 0]
            if len(after := this.constraints(there)[0]):
                facing = this.metric(after, 1.0)
                likeness = before @ facing.T / np.sqrt(np.einsum("ij,ij->i", after, facing))
                change -= plan.pressure[plan.pressure > 0] @ (before - after[likeness.argmax(1)])
        if move @ change > 1e-3 * abs(move @ here.gradient):
            state["moves"] = np.vstack([state["moves"][1 - _MEMORY :], move])
            state["changes"] = np.vstack([state["changes"][1 - _MEMORY :], change])
        return state

    def _damped_step(self, this: Round, damping: float) -> tuple[Spot | None, Plan, float]:
        """Raise the damping until a step gains a fair share of what it promises."""
        here, plan = this.first, this.newton(damping)
        while damping < _MOST_DAMPING and plan.slope > 1e-4 * self.tolerance:
            there = this.surface.spot_near(here.x + plan.move)
            if there is not None:
                hoped = min(plan.slope, max(float(here.gradient @ (there.x - here.x)), 0.0))
                if there.value - here.value > 0.1 * hoped:
                    return there, plan, damping
            failed = plan.slope
            while plan.slope > 0.9 * failed and damping < _MOST_DAMPING:
                damping *= 10
                plan = this.newton(damping)
        return None, plan, damping

    def _line_search(self, this: Round, here: Spot, plan: Plan) -> Spot | None:
        if not plan.slope > 0.1 * self.tolerance:
            return None
        length = 1.0
        for _ in range(6):
            there, hoped = this.surface.spot_near(here.x + length * plan.move), length * plan.slope
            gain = -np.inf if there is None else there.value - here.value
            if there is not None and gain > 1e-3 * hoped:
                return self._stretch(this, here, there) if length == 1 else there
            length *= max(0.5 * hoped / (hoped - gain), 0.15)
        return None

    def _stretch(self, this: Round, here: Spot, there: Spot) -> Spot:
        """Lengthen a step at whose end the surface is as steep as it was."""
        for _ in range(3):
            move = there.x - here.x
            if there.gradient @ move < 0.9 * (here.gradient @ move):
                break
            further = this.surface.spot_near(here.x + 4 * move)
            if further is None or further.value <= there.value:
                break
            there = further
        return there


def _two_loops(this: Round, state: State, gradients: Matrix) -> Matrix:
    """Multiply each row by BFGS's inverse curvature, which starts from the round's damped one."""
    moves, changes, q = state["moves"], state["changes"], gradients.copy()
    bends, weights = np.einsum("ij,ij->i", moves, changes), np.empty((len(moves), len(q), 1))
    for i in reversed(range(len(moves))):
        weights[i, :, 0] = q @ moves[i] / bends[i]
        q -= weights[i] * changes[i]
    steps = this.metric(q, state["damping"])
    for i in range(len(moves)):
        steps += (weights[i] - (steps @ changes[i])[:, None] / bends[i]) * moves[i]
    return steps
