"""Quasi-Newton ascent: rounds of limited-memory BFGS, each from a fresh curvature."""

from typing import Literal

import numpy as np

from core.arrays import Vector
from core.forms.linear_gaussian.form import LinearGaussian
from core.methods.base import State
from core.methods.exact.surface import Metric, Spot, Surface

Status = Literal["climbing", "converged", "stuck"]

_MEMORY = 30
_LEAST_DAMPING, _MOST_DAMPING = 1e-12, 1e8
# So many rounds in a row that gain less than the tolerance end the climb.
_IDLE_ROUNDS = 3


class Round:
    """What a round needs that follows from its first θ alone, and so is never saved."""

    def __init__(self, form: LinearGaussian, anchor: Vector) -> None:
        self.anchor, self.surface = anchor, Surface(form, anchor)
        first = self.surface.spot(self.surface.origin)
        if first is None:
            raise FloatingPointError("the likelihood or its gradient is not finite there")
        self.last, self.first_value = first, first.value
        self.metric = Metric(self.surface.curvature(first), self.surface.pinned(first))
        self.promise = self.metric.promise(first.gradient)
        self.safe_promise = self.metric.promise(first.gradient, 1e-3)

    def spot(self, x: Vector) -> Spot:
        if not np.array_equal(x, self.last.x):
            found = self.surface.spot(x)
            assert found is not None
            self.last = found
        return self.last


class Ascent:
    """The state holds `theta` and its `value`, the round's `anchor`, and its BFGS pairs."""

    def __init__(self, form: LinearGaussian, tolerance: float) -> None:
        self.form, self.tolerance = form, tolerance
        self._round: Round | None = None

    def begin(self, theta: Vector, value: float) -> State:
        return self._new_round({"theta": theta, "value": value, "damping": 1e-6, "idle": 0})

    def round_at(self, anchor: Vector) -> Round:
        if self._round is None or not np.array_equal(anchor, self._round.anchor):
            self._round = Round(self.form, anchor)
        return self._round

    def is_maximum(self, theta: Vector) -> bool:
        this = self.round_at(theta)
        here = this.spot(this.surface.origin)
        return this.promise < self.tolerance and not this.surface.escape(here, self.tolerance)

    def iterate(self, state: State) -> tuple[State, Status]:
        """Take one step, if any gains."""
        this = self.round_at(state["anchor"])
        if state["count"] == 0:
            here = this.spot(this.surface.origin)
            if this.promise < self.tolerance or state["idle"] >= _IDLE_ROUNDS:
                if (better := this.surface.escape(here, self.tolerance)) is not None:
                    return state | self.begin(*better), "climbing"
                # A promise that no step keeps is from directions that are far from quadratic.
                return state, "converged" if this.safe_promise < 100 * self.tolerance else "stuck"
            there, damping = self._damped_step(this, here, state["damping"])
            nothing = np.empty((0, len(here.x)))
            state = state | {"damping": damping, "moves": nothing, "changes": nothing}
        else:
            here = this.spot(state["x"])
            there = self._line_search(this, here, self._direction(this, here, state))
        if there is None:
            return self._end_round(state, this), "climbing"
        this.last, state = there, self._remember(state, here, there)
        same_bounds = np.array_equal(this.surface.pinned(there), this.metric.pinned)
        # A curvature costs about as much as a gradient for every few coordinates.
        if not same_bounds or state["count"] >= min(10 + len(here.x) // 6, 80):
            state = self._end_round(state, this)
        return state, "climbing"

    def _new_round(self, state: State) -> State:
        return state | {"anchor": state["theta"], "count": 0}

    def _end_round(self, state: State, this: Round) -> State:
        idle = state["idle"] + 1 if state["value"] - this.first_value < self.tolerance else 0
        damping = max(min(state["damping"], 1.0) / 30, _LEAST_DAMPING)
        return self._new_round(state | {"idle": idle, "damping": damping})

    def _remember(self, state: State, here: Spot, there: Spot) -> State:
        state = state | {"x": there.x, "count": state["count"] + 1}
        if there.value > state["value"]:
            state |= {"theta": there.at.theta, "value": there.value}
        move, change = there.x - here.x, here.gradient - there.gradient
        if move @ change > 1e-3 * abs(move @ here.gradient):
            state["moves"] = np.vstack([state["moves"][1 - _MEMORY :], move])
            state["changes"] = np.vstack([state["changes"][1 - _MEMORY :], change])
        return state

    def _damped_step(self, this: Round, here: Spot, damping: float) -> tuple[Spot | None, float]:
        """Raise the damping until a step gains a fair share of what it promises."""
        while damping < _MOST_DAMPING:
            move = this.metric(here.gradient, damping)
            if (slope := float(here.gradient @ move)) < 1e-4 * self.tolerance:
                break
            there = self._try(this, here, move)
            if there is not None:
                hoped = min(slope, max(float(here.gradient @ (there.x - here.x)), 0.0))
                if there.value - here.value > 0.1 * hoped:
                    return there, damping
            damping *= 10
            while here.gradient @ this.metric(here.gradient, damping) > 0.9 * slope:
                damping *= 10
        return None, damping

    def _direction(self, this: Round, here: Spot, state: State) -> Vector:
        """The two-loop recursion, from the damped inverse curvature."""
        moves, changes, q = state["moves"], state["changes"], here.gradient.copy()
        bends, weights = np.einsum("ij,ij->i", moves, changes), np.empty(len(moves))
        for i in reversed(range(len(moves))):
            weights[i] = moves[i] @ q / bends[i]
            q -= weights[i] * changes[i]
        direction = this.metric(q, state["damping"])
        for i in range(len(moves)):
            direction += (weights[i] - changes[i] @ direction / bends[i]) * moves[i]
        return direction

    def _line_search(self, this: Round, here: Spot, move: Vector) -> Spot | None:
        slope = float(here.gradient @ move)
        if not slope > 0.1 * self.tolerance:
            return None
        length = 1.0
        for _ in range(6):
            there = self._try(this, here, length * move)
            gain = -np.inf if there is None else there.value - here.value
            if there is not None and gain > 1e-3 * length * slope:
                return self._stretch(this, here, there) if length == 1 else there
            length *= max(0.5 * length * slope / (length * slope - gain), 0.15)
        return None

    def _stretch(self, this: Round, here: Spot, there: Spot) -> Spot:
        """Lengthen a step at whose end the surface is as steep as it was."""
        for _ in range(3):
            move = there.x - here.x
            if there.gradient @ move < 0.9 * (here.gradient @ move):
                break
            further = self._try(this, here, 4 * move)
            if further is None or further.value <= there.value:
                break
            there = further
        return there

    def _try(self, this: Round, here: Spot, move: Vector) -> Spot | None:
        return this.surface.spot((here.x + move).clip(this.surface.lower, this.surface.upper))
