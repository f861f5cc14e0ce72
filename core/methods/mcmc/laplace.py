"""The posterior's mode and its curvature there: the Laplace approximation, as a preconditioner.

Each round takes the Hessian by differences along the columns of the last round's root, so that it
is accurate in any units and however strong the correlations are. It then whitens by that Hessian,
and lets the optimiser climb. A large Hessian is spread over several steps.
"""

from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Matrix, Vector
from core.forms.density import GRADIENT
from core.methods.mcmc.preconditioner import Preconditioner
from core.methods.mcmc.sampler import STEP_NANOSECONDS
from core.methods.mcmc.scales import moved, width
from core.methods.mcmc.target import Target
from core.numerics.differences import Differences
from core.numerics.optimiser.curvature import Dense
from core.numerics.optimiser.descent import Descent
from core.numerics.optimiser.objective import Constraints, Expansion, Objective, Trial
from core.state import State

# Warm-up mends what is left, so the mode is found only roughly: in at most so many rounds of so
# many iterations, each to this tolerance in the log density.
_ROUNDS, _ITERATIONS, _TOLERANCE = 25, 8, 0.01
# The search ends with a round that gains less than this, and whose whitened curvatures lie within
# these limits, which shows that its differences were taken at about the right scale.
_SETTLED, _LEAST_SETTLED, _MOST_SETTLED = 0.2, 1e-2, 1e3
# A curvature counts as at least this, so that a round widens no direction over a hundredfold.
_LEAST_CURVATURE = 1e-4
# The step of a difference, in standard deviations. It is long enough to difference twice.
_STEP = 0.01


@dataclass(frozen=True)
class Climb(State):
    """Round `round` of at most `last` has done so many `columns` of the root. Round 0 finds the
    scale of each, and later ones a row of the `hessian`."""

    preconditioner: Preconditioner
    hessian: Matrix
    last: int
    round: int = 0
    columns: int = 0


def begin(preconditioner: Preconditioner, newton: bool = True) -> Climb:
    return Climb(preconditioner, np.zeros_like(preconditioner.root), _ROUNDS * newton)


def advance(target: Target, state: Climb) -> tuple[Climb, bool]:
    """Do a step's work, and return whether the climb has ended."""
    if not target.admits(state.preconditioner.centre):
        return state, True
    size = len(state.hessian)
    cost = (target.cost + 2000) * (6 if target.likelihood.smooth else 4 * size)
    affordable = max(int(STEP_NANOSECONDS / cost), 1)
    while affordable:
        columns = range(state.columns, min(state.columns + affordable, size))
        affordable -= len(columns)
        state = (_curvatures if state.round else _scales)(target, state, columns)
        if columns.stop < size:
            return replace(state, columns=columns.stop), False
        found, settled = _climbed(target, state) if state.round else (state.preconditioner, False)
        ended = settled or state.round == state.last
        state = replace(state, preconditioner=found, round=state.round + 1, columns=0)
        if ended:
            return state, True
    return state, False


def _scales(target: Target, state: Climb, columns: range) -> Climb:
    x, root = state.preconditioner.centre, state.preconditioner.root.copy()
    value = target.density(x)
    for j in columns:
        root[:, j] *= width(target, x, value, root[:, j])
    return replace(state, preconditioner=replace(state.preconditioner, root=root))


def _curvatures(target: Target, state: Climb, columns: range) -> Climb:
    """A row that cannot be measured is the identity's, which leaves its scale as it was."""
    cost, hessian = _Whitened(target, state.preconditioner), state.hessian.copy()
    origin, axes = np.zeros(len(hessian)), np.eye(len(hessian))
    here = cost.gradient(origin)
    for j in columns:
        change = origin
        if here is not None:
            change = Differences(cost.gradient, origin, here).change(_STEP * axes[j], central=True)
        hessian[j] = change / _STEP if change.any() else axes[j]
    return replace(state, hessian=hessian)


def _climbed(target: Target, state: Climb) -> tuple[Preconditioner, bool]:
    """Whiten by the Hessian and climb. Return the outcome, and whether it has settled."""
    old = state.preconditioner
    curvatures, axes = np.linalg.eigh((state.hessian + state.hessian.T) / 2)
    curvatures = np.maximum(np.abs(curvatures), _LEAST_CURVATURE)
    new = replace(old, root=old.root @ axes / np.sqrt(curvatures))
    descent = Descent(_Whitened(target, new), _TOLERANCE)
    first = descent.begin(np.zeros(len(curvatures)))
    last = descent.run(first, _ITERATIONS)
    in_scale = curvatures.min() > _LEAST_SETTLED and curvatures.max() < _MOST_SETTLED
    settled = in_scale and first.cost - last.cost < _SETTLED
    return replace(new, centre=moved(new.centre, new.root @ last.point)), bool(settled)


class _Whitened(Objective):
    """Minus the log density at centre + root z. Its curvature is taken to be the identity."""

    def __init__(self, target: Target, preconditioner: Preconditioner) -> None:
        self._target, self._centre, self._root = target, preconditioner.centre, preconditioner.root

    def cost(self, point: Vector) -> float:
        value = self._target.density(moved(self._centre, self._root @ point))
        return -value if np.isfinite(value) else np.inf

    def gradient(self, point: Vector) -> Vector | None:
        """Without derivatives it comes from differences, one-sided beside an edge."""
        density, root = self._target.density, self._root
        x = moved(self._centre, root @ point)
        if self._target.likelihood.smooth:
            inside = np.isfinite(density(x, GRADIENT))
            slope = density.slope[: len(root)] @ root
        else:
            inside = np.isfinite(value := density(x))
            ahead, behind = (
                (np.array([density(moved(x, step * axis)) for axis in root.T]) - value) / step
                for step in (_STEP, -_STEP)
            )
            ahead = np.where(np.isfinite(ahead), ahead, behind)
            slope = (ahead + np.where(np.isfinite(behind), behind, ahead)) / 2
        return -slope if inside and np.isfinite(slope).all() else None

    def expand(self, point: Vector) -> Expansion:
        return _UnitQuadratic(self, point)


class _UnitQuadratic(Expansion):
    """Where there is no gradient it is flat, which ends the climb."""

    def __init__(self, objective: _Whitened, point: Vector) -> None:
        self._objective, gradient = objective, objective.gradient(point)
        self.gradient = np.zeros(len(point)) if gradient is None else gradient
        self.origin = Trial(point, point, objective.cost(point), self.gradient)
        self.curvature = Dense(np.eye(len(point)))

    def trial(self, x: Vector, repair: bool) -> Trial | None:
        cost = self._objective.cost(x)
        return Trial(x, x, cost) if cost < np.inf else None

    def constraints(self, at: Trial) -> Constraints:
        return Constraints(np.empty((0, len(at.x))), np.empty(0))
