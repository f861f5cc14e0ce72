"""A user's equations as a linear system: exactly, or for small moves about an operating point."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from core.arrays import Array, Indices, Mask, Matrix, Vector
from core.errors import SpecError
from core.families.base import Family, RngFactory
from core.families.equations.realisation import in_continuous_time, in_discrete_time
from core.families.equations.steady import eventual_rest, nearest_rest
from core.families.roles import Tangent
from core.language.delays import undelayed
from core.language.evaluate import evaluate
from core.language.graph import ZERO, Node, variables
from core.language.model import SAMPLE_TIME
from core.language.slopes import Slopes
from core.language.written import Written
from core.schema.methods.base import LinearAnalysisSpec
from core.systems.continuous import ContinuousPlants
from core.systems.dynamics import Dynamics
from core.systems.linear import LinearSystem
from core.systems.plants import Plants, reaching

# Linear equations rest at their levels if no more than this share of their constant terms is left.
_ROUNDING = 1e-9


class EquationsTangent(Tangent):
    """A `point` (models, states + channels) holds a value for each state, input and output.

    The rest at `theta` is found first, and that of any other θ is the one nearest to it.
    """

    def __init__(self, family: Family, written: Written, slopes: Slopes, theta: Vector) -> None:
        super().__init__(family.problem)
        self._family, self._written, self._slopes, self._theta = family, written, slopes, theta
        n, m = len(slopes.states), len(slopes.inputs)
        self._n, self._size = n, n + m + len(self.data.outputs)
        self._channels = np.array([tap.channel for tap in slopes.taps], np.int64)
        # The place in a point of each signal, and of what each mean must equal at rest.
        self._read, self._set = np.r_[:n, n + self._channels], np.r_[:n, n + m : self._size]

    def start(self, index: int, make_rng: RngFactory) -> Vector:
        return self._family.start(index, make_rng)

    def dynamics(self, theta: Vector) -> Dynamics:
        return self._family.dynamics(theta)

    def _values(self, nodes: Sequence[Node], thetas: Matrix, points: Matrix) -> Matrix:
        """Return (models, nodes). The clocks stand at zero."""
        slopes, found = self._slopes, np.empty((len(thetas), len(nodes)))
        known: dict[str, Vector | float] = {node.value: 0.0 for node in variables(nodes)}
        known[SAMPLE_TIME.value] = self.data.sample_time
        known |= zip(self.parameters.names, thetas.T, strict=True)
        known |= zip((u.value for u in slopes.inputs), points.T[self._n :], strict=False)
        known |= zip((signal.value for signal in slopes.signals), points.T[self._read], strict=True)
        for i, value in enumerate(evaluate(nodes, known)):
            found[:, i] = value
        return found

    def _jacobians(self, thetas: Matrix, points: Matrix) -> Array:
        shape = len(thetas), len(self._set), len(self._read)
        return self._values(self._slopes.entries, thetas, points).reshape(shape)

    def _imbalance(self, thetas: Matrix, points: Matrix) -> tuple[Matrix, Array]:
        """Return what is zero at rest, and its Jacobian in the point."""
        unit, own = np.eye(self._size), np.eye(self._size)[self._set]
        own[: self._n] *= not self._slopes.continuous
        F = self._values(self._slopes.means, thetas, points) - points @ own.T
        return F, self._jacobians(thetas, points) @ unit[self._read] - own

    @cached_property
    def _resting(self) -> Indices:
        """The means that must balance: of whatever the slopes depend on, and of what moves that.

        So a position that nothing reads may go on changing.
        """
        slopes, links = self._slopes, np.zeros((self._size, self._size), bool)
        entries = np.array([entry is not ZERO for entry in slopes.entries])
        for place, column in zip(self._read, entries.reshape(len(self._set), -1).T, strict=True):
            links[self._set, place] |= column
        read, needed = variables(slopes.entries), np.zeros(self._size, bool)
        needed[self._read[[signal in read for signal in slopes.signals]]] = True
        settling: Mask = reaching(links, needed[None])[0]
        return np.flatnonzero(settling[self._set])

    def _drift(self, thetas: Matrix, points: Matrix, z: Matrix) -> tuple[Matrix, Array]:
        rows, points = self._resting, points.copy()
        points[:, self._set[rows]] = z
        F, J = self._imbalance(thetas, points)
        return F[:, rows], J[:, rows][:, :, self._set[rows]]

    @cached_property
    def _asked(self) -> Mapping[str, float]:
        method = self.problem.method
        return method.operating_point if isinstance(method, LinearAnalysisSpec) else {}

    def _steady_inputs(self) -> list[float]:
        """Return those that are asked for, or else their means in the fit's data or the job's."""
        fit, data = self.problem.fit, self.data
        means = dict(zip(data.inputs, data.input_moments[0], strict=True)) if data.rows else {}
        known = {**means, **((fit and fit.result.operating_point) or {}), **self._asked}
        for name in (name for name in data.inputs if name not in known):
            cause = f"The fit has not recorded the mean of the input {name!r}."
            raise SpecError("method.operating_point", cause, "Give its steady value.")
        return [known[name] for name in data.inputs]

    @cached_property
    def _centre(self) -> Matrix:
        """The point of rest at the central θ. A state that is asked for says where to look."""
        point, theta, states = np.zeros((1, self._size)), self._theta[None], self._slopes.states
        if self.exact:
            return point
        inputs = self._steady_inputs()
        point[0, self._n : self._n + len(inputs)] = inputs
        first = undelayed([law.mean for law in self._written.initial.values()])
        first_values = np.nan_to_num(self._values(first, theta, point)[0])
        point[0, : self._n] = [
            self._asked.get(x.value, value) for x, value in zip(states, first_values, strict=True)
        ]
        if len(places := self._set[self._resting]):
            drift, start = partial(self._drift, theta, point), point[:, places]
            if self._asked.keys() & {x.value for x in states}:
                point[:, places] = nearest_rest(drift, start)
            else:
                step = self.data.sample_time if self._slopes.continuous else 1.0
                point[:, places] = eventual_rest(drift, start, 0.01 * step)
        if not np.isfinite(self._jacobians(theta, point)).all() or np.isnan(point).any():
            where = ", ".join(map("{} = {:.6g}".format, self.data.inputs, inputs))
            raise SpecError(
                "method.operating_point",
                f"No steady state at which the equations have slopes was found for {where}.",
                "Give other inputs; or add states, by name, near which to look for one.",
            )
        return point

    def _points(self, thetas: Matrix) -> Matrix:
        points = np.repeat(self._centre, len(thetas), axis=0)
        if not self.exact and len(places := self._set[self._resting]):
            points[:, places] = nearest_rest(
                partial(self._drift, thetas, points), points[:, places]
            )
        return points

    @property
    def exact(self) -> bool:
        return self._slopes.affine

    @property
    def operating_point(self) -> dict[str, float]:
        names = [node.value for node in (*self._slopes.states, *self._slopes.inputs)]
        places = [*range(self._n, len(names)), *self._resting[self._resting < self._n]]
        return {names[i]: float(self._centre[0, i]) for i in places}

    def _parts(self, thetas: Matrix) -> tuple[Array, Matrix, Indices, tuple[int, int]]:
        points = self._points(thetas)
        times = self._values(self._slopes.times, thetas, points)
        counts = self._n, len(self.data.inputs)
        return self._jacobians(thetas, points), times, self._channels, counts

    def continuous(self, thetas: Matrix) -> ContinuousPlants | None:
        return in_continuous_time(*self._parts(thetas)) if self._slopes.continuous else None

    def plants(self, thetas: Matrix) -> Plants:
        if self._slopes.continuous:
            return super().plants(thetas)
        J, times, channels, counts = self._parts(thetas)
        rows = times / self.data.sample_time
        return in_discrete_time(J, rows, channels, counts, self._slopes.repeats)

    def transfer(self, thetas: Matrix, output: int, input: int) -> tuple[Matrix, Matrix]:
        return self.plants(thetas).channel(output, input).transfer(0, 0)

    def _levels(self, theta: Vector) -> tuple[Vector, bool]:
        """Return the point about which `system` holds, and whether the equations rest there.

        That of linear equations has no input if it can do without.
        """
        point, n, m = self._points(theta[None]), self._n, len(self.data.inputs)
        F, J = (part[0] for part in self._imbalance(theta[None], point))
        if not self.exact:
            return point[0] + np.r_[np.zeros(n + m), F[n:]], True
        levels, scale = np.zeros(self._size), np.abs(J).max(axis=1, initial=1e-300)
        for free in (self._set, np.arange(self._size)) if np.isfinite(J).all() else ():
            levels[free] = np.linalg.lstsq(J[:, free] / scale[:, None], -F / scale, rcond=None)[0]
            if np.abs((J @ levels + F) / scale).max() <= _ROUNDING * np.abs(F / scale).max():
                return levels, True
        return levels, False

    def system(self, theta: Vector) -> LinearSystem:
        u0, y0 = np.split(self._levels(theta)[0][self._n :], [len(self.data.inputs)])
        noise = np.full((len(y0), len(y0)), np.nan)
        if (own := self.continuous(theta[None])) is not None:
            return own.system(self.data.sample_time, noise, u0, y0)
        plants = self.plants(theta[None])
        A, B, C, D = (part[0].copy() for part in (plants.A, plants.B, plants.C, plants.D))
        K = np.zeros((len(A), len(C)))
        return LinearSystem(A, B, C, D, K, noise, u0, y0, delays=plants.delays)

    def deviation(self, theta: Vector, state: Vector) -> Vector | None:
        levels, rests = self._levels(theta)
        return state[: self._n] - levels[: self._n] if rests else None
