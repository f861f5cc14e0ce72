"""The posterior's mode and its curvature there, by Newton's method in whitened coordinates.

Each round takes the Hessian by differences along the columns of the last round's root, so that it
is accurate in any units and however strong the correlations are.
"""

import contextlib
from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Mask, Matrix, Vector
from core.forms.density import GRADIENT
from core.language.evaluate import evaluate
from core.language.graph import constant
from core.language.laws import Law
from core.methods.mcmc.preconditioner import Preconditioner
from core.methods.mcmc.sampler import STEP_NANOSECONDS
from core.methods.mcmc.target import Target
from core.numerics.signals import triangle
from core.state import State

_ROUNDS = 25
# The step of a difference, in standard deviations.
_STEP = 0.01


def best_start(target: Target) -> Preconditioner:
    """Return the point estimate, unless the user's values or a prior's mean are more probable: the
    likelihood's maximum may be a spike, or a variance of zero that a prior rules out."""
    sampled, parameters = target.space.sampled, target.space.parameters
    theta = sampled.theta if target.likelihood.has_mode else sampled.inside(parameters)
    own = sampled.moving & ~sampled.basis & ~np.isnan(parameters.given)
    changes: list[tuple[Mask | int, Vector | float]]
    changes = [(own, parameters.given[own])] if own.any() and not sampled.basis.any() else []
    for entry, prior in parameters.priors.items():
        mean = float(evaluate([Law(prior.name, tuple(map(constant, prior.arguments))).mean], {})[0])
        if sampled.moving[entry] and parameters.lower[entry] == 0:
            changes.append((entry, mean if mean < np.inf else prior.arguments[-1]))
    preconditioner = target.first_preconditioner(theta)
    value = target.density(preconditioner.centre) if changes else 0.0
    for where, values in changes:
        trial = theta.copy()
        trial[where] = values
        with contextlib.suppress(np.linalg.LinAlgError):
            other = target.first_preconditioner(trial)
            # The margin keeps the noise of a particle filter from deciding.
            if (better := target.density(other.centre)) > value + 10:
                theta, preconditioner, value = trial, other, better
    return preconditioner


@dataclass(frozen=True)
class Climb(State):
    preconditioner: Preconditioner
    hessian: Matrix
    last: int
    round: int = 0
    done: int = 0


def begin(preconditioner: Preconditioner, newton: bool = True) -> Climb:
    return Climb(preconditioner, np.zeros_like(preconditioner.root), _ROUNDS * newton)


def probed(target: Target, preconditioner: Preconditioner, factor: Matrix) -> Preconditioner:
    """Return a shape where there is no peak to climb, or the density is only an estimate.

    It is the covariance of a point estimate, whose `factor` may have no columns, narrowed to the
    width that the density has along each axis.
    """
    x, space, value = preconditioner.centre, target.space, target.density(preconditioner.centre)
    # A fall of 4 standard deviations stands out from the noise of a particle filter.
    sds = 4.0 if target.likelihood.particles else 1.0
    sizes = [
        width(target, x, value, axis, sds) * axis[j] for j, axis in enumerate(preconditioner.root)
    ]
    widths, theta = np.array(sizes), target.theta(x)
    moves = [space.coordinates(theta + 1e-3 * column) - x for column in factor.T]
    local = 1e3 * np.array(moves).reshape(-1, len(widths)) / widths
    precision = np.linalg.pinv(local.T @ local, 1e-10, hermitian=True)
    precision += np.diag(np.maximum(1 - precision.diagonal(), 0.01))
    root = widths[:, None] * np.linalg.cholesky(np.linalg.inv(precision))
    return Preconditioner(x, root, preconditioner.scales)


def narrowed(preconditioner: Preconditioner, other: Matrix) -> Preconditioner:
    """Return the shape with the precision of the root `other` added to its own."""
    sizes = np.linalg.norm(other, axis=1, keepdims=True)
    inverses = [np.linalg.inv(root / sizes) for root in (preconditioner.root, other)]
    return Preconditioner(
        preconditioner.centre,
        sizes * np.linalg.inv(triangle(np.vstack(inverses))),
        preconditioner.scales,
    )


def advance(target: Target, state: Climb) -> tuple[Climb, bool]:
    """Do a step's work, and return whether the climb has ended. Round 0 finds each scale alone."""
    x, root, hessian = (
        state.preconditioner.centre,
        state.preconditioner.root.copy(),
        state.hessian.copy(),
    )
    size, value, done, rounds = len(root), target.density(x), state.done, state.round
    cost = (target.cost + 2000) * (6 if target.likelihood.smooth else 4 * size)
    ended = not np.isfinite(value)
    for _ in range(max(int(STEP_NANOSECONDS / cost), 1)):
        if ended:
            break
        if rounds == 0:
            root[:, done] *= width(target, x, value, root[:, done])
        else:
            hessian[done] = _curvature(target, x, root, root[:, done])
        done += 1
        if done == size and rounds:
            x, value, root, ended = _newton(target, x, value, root, hessian)
        if done == size:
            done, rounds, ended = 0, rounds + 1, ended or rounds == state.last
    preconditioner = replace(state.preconditioner, centre=x, root=root)
    return Climb(preconditioner, hessian, state.last, rounds, done), ended


def _moved(x: Vector, move: Vector) -> Vector:
    moved = x.copy()
    moved[: len(move)] += move
    return moved


def width(target: Target, x: Vector, value: float, direction: Vector, sds: float = 1.0) -> float:
    """Return the multiple of `direction` that is about a standard deviation, judged at `sds`."""
    length = 1.0
    for _ in range(30):
        changes = [abs(target.density(_moved(x, s * direction)) - value) for s in (length, -length)]
        change = max((c for c in changes if c < np.inf), default=np.inf) / sds**2
        if 0.25 < change < 1:
            break
        length *= min(max((0.5 / max(change, 1e-12)) ** 0.5, 0.03), 30.0)
    return length / sds


def _slope(target: Target, x: Vector, root: Matrix) -> Vector:
    """Return the gradient along the columns of `root`; it is not finite beyond a wall."""
    density = target.density
    if target.likelihood.smooth:
        inside = np.isfinite(density(x, GRADIENT))
        return density.slope[: len(root)] @ root if inside else np.full(len(root), np.nan)
    sides = np.array([[density(_moved(x, s * move)) for move in root.T] for s in (_STEP, -_STEP)])
    if not np.isfinite(sides).all():
        halves = (sides - density(x)) * [[1], [-1]] / _STEP
        return np.asarray(np.where(np.isfinite(halves[0]), halves[0], halves[1]))
    slope: Vector = (sides[0] - sides[1]) / (2 * _STEP)
    return slope


def _curvature(target: Target, x: Vector, root: Matrix, direction: Vector) -> Vector:
    """Return a row of minus the Hessian, from one side if there is a wall on the other."""
    ahead, behind = (_slope(target, _moved(x, s * direction), root) for s in (_STEP, -_STEP))
    if np.isfinite(row := (behind - ahead) / (2 * _STEP)).all():
        return np.asarray(row)
    here = _slope(target, x, root)
    return np.asarray(here - ahead if np.isfinite(ahead).all() else behind - here) / _STEP


def _newton(
    target: Target, x: Vector, value: float, root: Matrix, hessian: Matrix
) -> tuple[Vector, float, Matrix, bool]:
    """Whiten by the Hessian and climb with it; return x, its value, the root, and if it ends."""
    hessian = np.where(np.isfinite(hessian), hessian, np.eye(len(root)))
    curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    curvatures = np.maximum(np.abs(curvatures), 1e-4)
    root, first = root @ axes / np.sqrt(curvatures), value
    for _ in range(8):
        slope = _slope(target, x, root)
        if not slope @ slope > 0.02:
            break
        x, gain = _search(target, x, value, root @ slope)
        value += gain
        if gain < 0.01:
            break
    return x, value, root, value - first < 0.2 and 0.01 < curvatures.min() <= curvatures.max() < 1e3


def _search(target: Target, x: Vector, value: float, move: Vector) -> tuple[Vector, float]:
    """Return the best of a halving or doubling series of moves, and what it gains."""
    best, gain, length = x, 0.0, 1.0
    for _ in range(30):
        trial = _moved(x, length * move)
        if (change := target.density(trial) - value) > gain:
            best, gain = trial, change
            length *= 2.0 if length >= 1 else 0.5
        elif gain > 0:
            break
        else:
            length /= 2
    return best, gain
