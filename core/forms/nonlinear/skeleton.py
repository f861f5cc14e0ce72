"""The model without its noise: simulation, and the state from which it best follows the data."""

import numpy as np

from core.arrays import Matrix, Vector
from core.forms.nonlinear.recursion import Recursion
from core.forms.nonlinear.timeline import Symbolic, by_structure
from core.language.graph import ZERO, Node, variable, where
from core.language.laws import Law
from core.language.model import Model
from core.numerics.codegen.native import padded
from core.numerics.optimiser.scoring import Box, Quadratic, maximise

# The last entry of a carry: 1 if the rest is the state at the first step, and not the one before.
HOLD = variable("#hold")
# A state is forgotten once a change in it has shrunk by this factor.
_FORGOTTEN, _FIRST_STRETCH = 1e-30, 256


def typical(law: Law) -> Node:
    """Return the mean, or the mode of a law whose mean may be infinite."""
    return law.args[1] / (law.args[0] + 1) if law.name == "inv_gamma" else law.mean


def noiseless(step: Symbolic) -> list[Node]:
    pairs = zip(step.model.states, step.entering(lambda law, _: typical(law)), strict=True)
    return [where(HOLD, x, moved) for x, moved in pairs]


@by_structure
def skeleton(model: Model) -> Recursion:
    """The results are the outputs' means, and the extras their variances."""
    step = Symbolic(model)
    outputs = step.outputs(states := noiseless(step))
    means, variances = [law.mean for law in outputs], [law.variance for law in outputs]
    return Recursion(step, [*model.states, HOLD], [*states, ZERO], means, extras=variances)


def carry_of(model: Model, state: Vector | None) -> Vector:
    """Return the carry that starts from `state`, or else from the model's own initial state."""
    return np.zeros(len(model.states) + 1) if state is None else np.append(state, 1.0)


def own_state(model: Model, constants: Vector, signals: Matrix) -> Vector:
    skeleton(model).run(constants, signals[:1], carry := carry_of(model, None))
    return carry[:-1]


def by_state(
    model: Model, constants: Vector, signals: Matrix, state: Vector
) -> tuple[Matrix, Matrix, Matrix]:
    """Return the errors (steps, ny) from `state` on, minus their slopes (steps · ny, n) in it, and
    the slopes (n, n) of the last state."""
    n, ny = len(state), len(model.outputs)
    by_theta, by_carry = np.zeros((len(model.parameters), padded(n))), np.eye(n + 1, padded(n))
    by_carry[n] = 0.0
    carry = carry_of(model, state)
    results, slopes = skeleton(model).differentiate(constants, signals, carry, by_theta, by_carry)
    return signals[:, -ny:] - results[:, :ny], slopes[:, :, :n].reshape(-1, n), by_carry[:n, :n]


def growth(transition: Matrix) -> float:
    """Return the factor by which a small change of state grows, in whatever units."""
    if not np.isfinite(transition).all():
        return np.inf
    return float(np.abs(np.linalg.eigvals(transition)).max(initial=0.0))


def growth_along(model: Model, constants: Vector, signals: Matrix, state: Vector) -> float:
    """Return the `growth` from `state` over all the steps. Slopes end where it is forgotten."""
    steps = _FIRST_STRETCH * model.substeps
    while (grown := growth(by_state(model, constants, signals[:steps], state)[2])) < np.inf:
        if steps >= len(signals):
            break
        if grown < _FORGOTTEN:
            skeleton(model).run(constants, signals, carry := carry_of(model, state))
            return grown if np.isfinite(carry).all() else np.inf
        # Long strides would take a slope that is fading fast into the slow, subnormal numbers.
        steps = 2 * steps if grown < 0.5 else 16 * steps
    return grown


def fit_state(
    model: Model, constants: Vector, signals: Matrix, guess: Vector, scale: Vector, most: int = 30
) -> Vector:
    """Return the first state whose simulation has the least squared errors, in units of `scale`.

    The stretch that is fitted grows, so that an unstable or oscillating model is never far off,
    until the state is forgotten within it. Each takes at `most` so many iterations.
    """
    n, ny, state = len(guess), len(scale), guess
    box = Box(np.full(n, -np.inf), np.full(n, np.inf), np.zeros(n, bool))
    known = ~np.isnan(signals[:, -ny:])
    weights, seen = (known / scale).ravel(), known.sum(axis=1).cumsum()
    if not n or not known.any():
        return guess

    def evaluate(x: Vector) -> Quadratic:
        errors, J, _ = by_state(model, constants, signals[:steps], x)
        used = np.flatnonzero(weights[: errors.size])
        e, J = errors.ravel()[used] * weights[used], J[used] * weights[used, None]
        # The errors' own scale is unknown, so gains are measured as in a concentrated likelihood.
        variance = float(e @ e) / len(e) + 1e-26
        return Quadratic(-0.5 * len(e) * np.log(variance), e @ J / variance, J.T @ J / variance)

    wanted = 20 * n
    while True:
        steps = min(int(np.searchsorted(seen, wanted)) + 1, len(signals))
        last = steps == len(signals) or (
            growth_along(model, constants, signals[:steps], state) < _FORGOTTEN
        )
        climb = maximise(evaluate, box, state, 1e-2 + 1e-5 * steps if last else 1.0, most)
        if not climb.model.finite:
            return state
        state, wanted = climb.x, 8 * wanted
        if last:
            return state
