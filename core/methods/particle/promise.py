"""What a Newton step on a noisy score promises, and what the last step showed of the curvature.

With a score g of covariance Σ and the information I, a step promises the gain g'I⁻¹g / 2, and its
error costs tr(I⁻¹Σ) / 2 on average: the `noise`. Both are taken within the bounds.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from core.arrays import Vector
from core.methods.particle.climb import Climb, Secant
from core.methods.particle.estep import Steps
from core.methods.particle.information import whitening
from core.methods.particle.score import Pooled
from core.numerics.optimiser.scoring import Quadratic

# The scatter of no more filters than this tells nothing.
_TOO_FEW = 3
# After a step that overshot, the next is cut to no less than this share.
_SLOWEST = 0.5
# A step has met more curvature than was measured if it is this multiple and so many errors more.
_STIFFER, _STIFFER_ERRORS = 1.3, 2.0


class Promise(NamedTuple):
    score: Pooled
    model: Quadratic
    gain: float
    noise: float

    @property
    def most_noise(self) -> float:
        """A few filters may agree by chance."""
        filters = self.score.filters
        return self.noise * (1 + 2 / math.sqrt(filters)) if filters > _TOO_FEW else math.inf


def bounded_step(steps: Steps, climb: Climb, model: Quadratic, reach: float = 1.0) -> Vector:
    """Return the optimiser's step. A spread goes at most `reach` of the way to its bound."""
    x, box = climb.theta[steps.free], steps.box
    box = replace(box, upper=np.where(climb.spreads.zeroed, x, box.upper), reach=reach)
    return box.step(model, x)


def promise(steps: Steps, climb: Climb, score: Pooled, resolving: float) -> Promise:
    """Directions that `resolving` filters could not resolve are damped, as is the null space."""
    matrix, null = climb.information.matrix, climb.information.null_space
    # That of one filter's score.
    covariance = score.filters * score.errors.T @ score.errors
    dual = matrix @ null
    matrix = matrix + covariance / resolving + dual @ (null.T @ covariance @ null) @ dual.T
    model = Quadratic(0.0, score.score, matrix)
    step = bounded_step(steps, climb, model)
    # Each principal error of the score, with either sign, moves the bounded step.
    basis = whitening(matrix, 1e-16)
    _, sizes, directions = np.linalg.svd(score.errors @ basis, full_matrices=False)
    errors = (sizes[:, None] * directions) @ basis.T @ matrix
    shifts = (
        error @ (bounded_step(steps, climb, model._replace(gradient=score.score + error)) - step)
        for error in np.vstack([errors, -errors])
    )
    return Promise(score, model, model.gain(step), sum(shifts) / 4)


def pace(climb: Climb, x: Vector, found: Promise) -> float:
    """Return the share of a step to take from `x`: less than all if the last one overshot."""
    if climb.secant is None:
        return 1.0
    step = x - climb.secant.x
    expected = step @ found.model.information @ step
    fall = step @ (climb.secant.score - found.score.score)
    return max(float(expected / fall), _SLOWEST) if fall > expected > 0 else 1.0


def stiffened(climb: Climb, x: Vector, found: Promise) -> Climb:
    """Where the last step met plainly more curvature than was measured, update it by BFGS."""
    score, measured = found.score, climb.measured
    assert measured is not None
    if climb.secant is not None and not measured.fine:
        H, step = measured.information.matrix, x - climb.secant.x
        fall, expected = climb.secant.score - score.score, H @ step
        doubt = _STIFFER_ERRORS * math.sqrt(2) * np.linalg.norm(score.errors @ step)
        if step @ fall > _STIFFER * step @ expected + doubt and step @ expected > 0:
            H = H + np.outer(fall, fall) / (step @ fall)
            H -= np.outer(expected, expected) / (step @ expected)
            measured = replace(measured, information=replace(measured.information, matrix=H))
    return replace(climb, measured=measured, secant=Secant(x, score.score))
