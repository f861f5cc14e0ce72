"""The information in a particle likelihood, from differences of each row's share of it.

It is the sum over rows of the outer product of each row's score (Berndt, Hall, Hall and Hausman,
1974). Taking those by differences is our own device: a step that is small for one row is several
standard errors for the record, so the differences stand clear of the filter's noise. Unlike Louis's
formula, this loses nothing when the states hold most of the complete information, and unlike a
Hessian it is semidefinite, and singular along a ridge wherever θ lies.
"""

from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Mask, Matrix, Vector
from core.forms.nonlinear.filter import GAIN
from core.methods.particle.estep import Steps
from core.methods.particle.filters import affordable
from core.state import State

# The change that a difference should make in a row's log-likelihood, from the middle to either end.
# Steps that give ten times as much are shortened, by a quarter each time.
_SIGNAL, _SHORTENINGS = 0.1, 0.25 ** np.arange(6)
# In one revision no direction is stretched by more than this.
_STRETCH, _MOST_REVISIONS = 6.0, 3
# Along a direction in which less than this share of the differences repeats, nothing is known. The
# bend of a ridge gives a quarter.
_REPEATS = 0.35
# Differences are averaged over up to so many rounds before a direction is given up.
_MOST_ROUNDS = 6
# The particle-steps of a filter: to steer Newton's method, and for standard errors.
_ROUGH, _FINE = 300_000, 1_500_000
# An entry is undetermined if it owes this share of its variance to the null space.
_UNDETERMINED = 0.4
# A difference goes at most this share of the way to a bound.
REACH = 0.6


@dataclass(frozen=True)
class Information(State):
    """The `matrix` (free, free) is positive definite. Along the columns of `null_space` the data
    say nothing, and it only holds θ still; they have unit length in it."""

    matrix: Matrix
    null_space: Matrix

    @staticmethod
    def singular(matrix: Matrix, null: Matrix) -> "Information":
        """Return it for a `matrix` that has only noise along the columns of `null`, of unit length.

        A measured null space touches every entry a little, and is cleared of those which owe it
        little of their variance. A move along it is then made as costly as moves of its entries
        alone would be, since a ridge bends and a long step would leave it.
        """
        variances = np.square(whitening(matrix, 1e-16)).sum(axis=1)
        null = null * (np.square(null).sum(axis=1) > _UNDETERMINED * variances)[:, None]
        null, scale = null[:, null.any(axis=0)], np.sqrt(matrix.diagonal())[:, None]
        if not null.size:
            return Information(matrix, null)
        unit = np.linalg.qr(scale * null)[0]
        null, held = unit / scale, scale * unit
        return Information(Information(matrix, null).determined + held @ held.T, null)

    @property
    def determined(self) -> Matrix:
        """The matrix with nothing at all along the null space."""
        dual = self.matrix @ self.null_space
        return np.asarray(self.matrix - dual @ np.linalg.pinv(self.null_space.T @ dual) @ dual.T)


@dataclass(frozen=True)
class RowSlopes(State):
    """A measurement under way, which is `fine` if it is also to find the null space.

    A pass takes one difference along each column of `basis`: so far, the `moves` in θ and their
    `changes` of each row. Until the steps are `settled`, each pass revises them. After that, passes
    with `whole` and `half` steps take turns, and those hold their mean slopes (rows, free).
    """

    basis: Matrix
    fine: bool
    moves: tuple[Vector, ...] = ()
    changes: tuple[Vector, ...] = ()
    revisions: int = 0
    settled: bool = False
    passes: int = 0
    whole: Matrix | None = None
    half: Matrix | None = None


class OuterProducts:
    def __init__(self, steps: Steps) -> None:
        self._form, self._free = steps.form, steps.free
        self._box = replace(steps.box, soft=np.ones(len(steps.free), bool), reach=REACH)

    def begin(self, guess: Matrix, theta: Vector, fine: bool) -> RowSlopes:
        """`guess` is an information that is not too small, so that no step is too long."""
        basis = whitening(guess) * _SIGNAL * np.sqrt(self._form.data.rows)
        return RowSlopes(self._within_bounds(basis, theta), fine)

    def advance(
        self, state: RowSlopes, theta: Vector, count: int, key: int
    ) -> RowSlopes | Information:
        """Take one difference, by filters of at least `count` particles."""
        count = max(count, affordable(self._form, _FINE if state.settled else _ROUGH))
        rounds, halved = divmod(state.passes, 2)
        step = state.basis[:, len(state.moves)] * (0.5 if halved else 1.0)
        move, change = self._difference(theta, step, key, count)
        moves, changes = (*state.moves, move), (*state.changes, change)
        if len(moves) < len(self._free):
            return replace(state, moves=moves, changes=changes)
        # Bounds may have cut the moves short.
        taken = np.linalg.solve(state.basis, np.column_stack(moves))
        slopes = np.column_stack(changes) @ np.linalg.pinv(taken, rcond=1e-6)
        state = replace(state, moves=(), changes=())
        if not state.settled:
            revised = self._revised(state, slopes, theta)
            if state.fine or not revised.settled:
                return revised
            # To steer by, a step that shows nothing counts for half of what was wanted.
            values, vectors = np.linalg.eigh(slopes.T @ slopes)
            least = _SIGNAL**2 * len(slopes) / 2
            matrix = _in_theta(state.basis @ vectors, np.diag(values.clip(least)))
            return Information(matrix, state.basis[:, :0])
        earlier = state.half if halved else state.whole
        mean = slopes if earlier is None else (rounds * earlier + slopes) / (rounds + 1)
        state = replace(state, passes=state.passes + 1)
        if not halved:
            return replace(state, whole=mean)
        assert state.whole is not None
        found = _repeated(state.basis, state.whole, mean)
        # Where filters can lose track, a few rows' noise may hide a direction that the data show.
        last = rounds + 1 >= (1 if self._form.model.mild else _MOST_ROUNDS)
        return found if last or not found.null_space.size else replace(state, half=mean)

    def _revised(self, state: RowSlopes, slopes: Matrix, theta: Vector) -> RowSlopes:
        """Bring the steps closer to giving the wanted signal; within a factor of e will do."""
        values, vectors = np.linalg.eigh(slopes.T @ slopes / len(slopes))
        stretch = (_SIGNAL / np.sqrt(values.clip(1e-300))).clip(1e-3, _STRETCH)
        # A direction with no signal at all would otherwise grow without end.
        stretch[values < 1e-16] = 1.0
        # The symmetric root turns the steps as little as it can.
        basis = self._within_bounds(state.basis @ (vectors * stretch) @ vectors.T, theta)
        changes = np.linalg.svd(np.linalg.solve(state.basis, basis), compute_uv=False)
        settled = np.abs(np.log(changes)).max() < 1 or state.revisions + 1 == _MOST_REVISIONS
        return replace(state, basis=basis, revisions=state.revisions + 1, settled=bool(settled))

    def _within_bounds(self, basis: Matrix, theta: Vector) -> Matrix:
        """Return the basis, shrunk in the directions that have no room: a step that was cut off
        would leave its ridge. An entry with no room for a step of its own is left to be cut."""
        low, high = self._box.room(theta[self._free])
        room = np.minimum(-low, high)
        roomy = room * np.linalg.norm(np.linalg.inv(basis), axis=0) > 1
        shares = basis[roomy] / room[roomy, None]
        values, vectors = np.linalg.eigh(shares.T @ shares)
        return np.asarray(basis @ (vectors / np.sqrt(values.clip(1.0))) @ vectors.T)

    def _difference(
        self, theta: Vector, step: Vector, key: int, count: int
    ) -> tuple[Vector, Vector]:
        """Return half the move in θ and in each row's log-likelihood, from θ - step to θ + step."""
        form, (low, high) = self._form, self._box.room(theta[self._free])
        for share in _SHORTENINGS:
            ends = np.array([theta, theta])
            ends[:, self._free] += np.clip([share * step, -share * step], low, high)
            ahead, behind = (form.filter(end, key, count, sort=True) for end in ends)
            if ahead.failed is None and behind.failed is None:
                change = (ahead.trace - behind.trace)[form.timeline.measured, GAIN] / 2
                move = (ends[0] - ends[1])[self._free] / 2
                if np.sqrt(np.mean(change**2)) < 10 * _SIGNAL:
                    return move, change - change.mean()
        return step, np.zeros(form.data.rows)


def whitening(information: Matrix, floor: float = 1e-6) -> Matrix:
    """Return steps of one standard error, as columns B with B'IB = 1, flattest first. Eigenvalues
    of the correlation form count as at least `floor`."""
    scale = np.sqrt(information.diagonal())
    scale[scale == 0] = 1.0
    values, vectors = np.linalg.eigh(information / np.outer(scale, scale))
    return np.asarray(vectors / scale[:, None] / np.sqrt(values.clip(floor)))


def whitening_within(information: Matrix, moving: Mask, floor: float) -> Matrix:
    """Return such steps of the `moving` entries, with the others held."""
    basis = np.zeros((len(moving), int(moving.sum())))
    basis[moving] = whitening(information[np.ix_(moving, moving)], floor)
    return basis


def _in_theta(basis: Matrix, matrix: Matrix) -> Matrix:
    inverse = np.linalg.inv(basis)
    return np.asarray(inverse.T @ matrix @ inverse)


def _gram(slopes: Matrix) -> Matrix:
    """A direction with no signal at all gets a trace, which keeps the matrix definite."""
    return np.asarray(slopes.T @ slopes + 1e-12 * len(slopes) * np.eye(slopes.shape[1]))


def _repeated(basis: Matrix, whole: Matrix, half: Matrix) -> Information:
    """Return the information that slopes from independent filters share, the second over steps half
    as long. Noise does not repeat between them, and neither does the bend of a ridge."""
    values, vectors = np.linalg.eigh(_gram(whole))
    white = vectors / np.sqrt(values.clip(1e-12 * values.max()))
    cross = (whole @ white).T @ (half @ white)
    repeats, turn = np.linalg.eigh((cross + cross.T) / 2)
    directions, seen = basis @ white @ turn, repeats > _REPEATS
    matrix = _in_theta(directions, np.diag(np.where(seen, repeats, 1.0)))
    return Information.singular(matrix, directions[:, ~seen])
