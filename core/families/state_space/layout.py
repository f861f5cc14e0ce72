"""Where the matrices lie in θ."""

from functools import cached_property

import numpy as np

from core.arrays import Array, Indices, Mask, Matrix, Vector
from core.data.records import Data
from core.families.state_space import mapping
from core.families.state_space.rest import for_guessing
from core.numerics.kalman.steady import Steady, steady_state
from core.numerics.signals import semidefinite_factor
from core.schema.models.state_space import StateSpaceSpec
from core.schema.models.state_space_freedom import has_free_basis, has_free_noise, noise_places
from core.schema.theta import Parameters

# The variance always added to an estimated output, as a share of that output's own: errors this
# small are rounding. One that others determine exactly gets more, to keep its likelihood regular.
_FLOOR, _REDUNDANT_FLOOR = 1e-16, 1e-6


class Layout:
    """The places in θ of Γ = [[A, F, B], [C, G, D]], of Π, and of the levels and initial states.

    Γ's first `modulated` columns act on the state. Absent arrays have no places. `estimated` says
    that the values come from this job or an earlier one, and not from the user.
    """

    def __init__(
        self, model: StateSpaceSpec, parameters: Parameters, data: Data, estimated: bool
    ) -> None:
        self.model, self.parameters, self.data, self.estimated = model, parameters, data, estimated
        self.n, self.m, self.p = model.states or 1, len(data.inputs), len(data.outputs)
        self.bilinear = model.type == "bilinear"
        names = ("AFB", "CGD") if self.bilinear else ("AB", "CD")
        blocks = [np.hstack([*map(parameters.indices, row)]) for row in names]
        self.gamma: Indices = np.ascontiguousarray(np.vstack(blocks))
        self.modulated = self.gamma.shape[1] - self.m
        self.G = np.ascontiguousarray(self.gamma[:, : self.n])
        self.noise = noise_places(parameters)
        self.y0, self.u0 = self._places("offset"), self._places("input_offset")
        self.x0 = self._places("x0").reshape(-1, self.n)
        self.at_rest = model.initial_state == "steady"
        self.free_noise = has_free_noise(parameters)
        self.free_basis = has_free_basis(parameters)

    @cached_property
    def guessing_data(self) -> Data:
        """The data for subspace estimates."""
        return for_guessing(self.data) if self.at_rest else self.data

    def _places(self, name: str) -> Indices:
        place = self.parameters.slices.get(name, slice(0, 0))
        return np.arange(place.start, place.stop)

    def output_offset(self, theta: Vector) -> Vector:
        return theta[self.y0] if len(self.y0) else np.zeros(self.p)

    def input_offset(self, theta: Vector) -> Vector:
        return theta[self.u0] if len(self.u0) else np.zeros(self.m)

    def linear_part(self, theta: Array) -> tuple[Array, Array, Array, Array]:
        """Return A, B, C and D of θ, or of each row of a stack."""
        n, gamma = self.n, theta[..., self.gamma]
        states, inputs = gamma[..., :n], gamma[..., self.modulated :]
        return states[..., :n, :], inputs[..., :n, :], states[..., n:, :], inputs[..., n:, :]

    def regressors(self, theta: Vector, u: Matrix) -> Matrix:
        """Return [1, ũ] for each row."""
        v = np.ones((len(u), 1 + self.m))
        np.subtract(u, self.input_offset(theta), out=v[:, 1:])
        return v

    def transitions(self, theta: Vector, v: Matrix) -> Array:
        return mapping.transitions(theta[self.gamma], v, self.n)

    def drive(self, theta: Vector, v: Matrix) -> Matrix:
        return mapping.drive(theta[self.gamma], theta[self.y0], v)

    def signals(self, x: Matrix, v: Matrix) -> Matrix:
        """Return [z, 1] for each row."""
        return np.concatenate([self.modulate(x, v), v[:, 1:], v[:, :1]], axis=1)

    def modulate(self, x: Matrix, v: Matrix) -> Matrix:
        """Return x, or [x, ũ ⊗ x] for a bilinear model."""
        return (v[:, :, None] * x[:, None, :]).reshape(len(x), -1) if self.bilinear else x

    @cached_property
    def redundant(self) -> Mask:
        """The outputs that are constant, or that the inputs and earlier outputs determine."""
        data = self.data
        z = np.hstack([data.u - data.input_moments[0], data.y - data.output_moments[0]])
        if data.observations < data.y.size:
            whole = ~np.isnan(z).any(axis=1)
            z = z[whole] if whole.sum() > 2 * z.shape[1] else np.nan_to_num(z)
        return np.asarray(semidefinite_factor(z.T @ z, 1e-11).diagonal()[self.m :] == 0)

    @cached_property
    def floor(self) -> Matrix:
        """What estimation adds to Π, so that no output can have an infinite likelihood."""
        floor = np.zeros(self.n + self.p)
        if self.estimated and self.data.observations:
            shares = np.where(self.redundant, _REDUNDANT_FLOOR, _FLOOR)
            floor[self.n :] = shares * self.data.output_moments[1] ** 2
        return np.diag(floor * self.parameters.free[self.noise.diagonal()])

    def steady(self, theta: Vector) -> Steady | None:
        """Return the steady filter of the linear part, if it has one."""
        found = steady_state(theta[self.G], theta[self.noise] + self.floor)
        return found if abs(found.P.trace() + found.K.sum()) < 1e200 else None

    def hides_unstable_state(self, theta: Vector) -> bool:
        """Whether no gain makes the predictor stable."""
        steady = self.steady(theta)
        K = np.zeros((self.n, self.p)) if steady is None else steady.K
        return self.radius(theta, K) > 1.01

    def innovations(self, theta: Vector, trusted: bool = False) -> tuple[Matrix, Matrix]:
        """Return K and Λ of the innovations form, without the floor. If there is none, K is 0.

        A Π in that form is read off, after a check of its predictor's stability unless `trusted`.
        """
        n, noise = self.n, theta[self.noise]
        (K, read_off), R = mapping.innovations_gain(noise, n), noise[n:, n:].copy()
        if read_off and (trusted or self.radius(theta, K) <= 1 + 1e-9):
            return K, R
        if (steady := self.steady(theta)) is None:
            return np.zeros_like(K), R
        return steady.K, (steady.F + steady.F.T) / 2 - self.floor[n:, n:]

    def radius(self, theta: Vector, K: Matrix) -> float:
        """Return the size of the predictor's largest pole."""
        G = theta[self.G]
        closed = G[: self.n] - K @ G[self.n :]
        finite = np.isfinite(closed).all()
        return float(np.abs(np.linalg.eigvals(closed)).max()) if finite else np.inf

    def in_basis(self, theta: Vector, T: Matrix) -> Vector:
        """Return the same model with the states T x."""
        n, moved, gamma = self.n, theta.copy(), theta[self.gamma]
        left = np.eye(len(gamma))
        left[:n, :n] = T
        blocks = gamma[:, : self.modulated].reshape(len(gamma), -1, n) @ np.linalg.inv(T)
        gamma[:, : self.modulated] = blocks.reshape(len(gamma), -1)
        noise = left @ theta[self.noise] @ left.T
        moved[self.gamma], moved[self.noise] = left @ gamma, (noise + noise.T) / 2
        moved[self.x0] = theta[self.x0] @ T.T
        return moved

    @cached_property
    def basis_entries(self) -> Mask | None:
        """The entries of θ that have no meaning of their own because the basis is free.

        If too few entries are fixed to tie the basis down, none are marked, and the information
        shows which ones. If enough are, this is None.
        """
        parameters, mask = self.parameters, np.zeros(self.parameters.size, bool)
        mask[self.gamma[: self.n]] = mask[self.gamma[:, : self.modulated]] = True
        mask[self.noise[: self.n]] = mask[self.x0] = True
        if self.free_basis:
            return mask & parameters.free
        ties = mask & ~parameters.free & (parameters.mirror == np.arange(len(mask)))
        for place in parameters.slices.values():
            ties[place] &= parameters.free[place].any() or parameters.given[place].any()
        return np.zeros_like(mask) if ties.sum() < self.n**2 else None
