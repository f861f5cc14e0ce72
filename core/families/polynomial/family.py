"""The polynomial family."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from core.arrays import Array, Mask, Matrix, Vector
from core.families.base import RngFactory
from core.families.polynomial import realisation
from core.families.polynomial.bayesian import PolynomialBayesian
from core.families.polynomial.cancellation import (
    NOISE_IN_DOUBT,
    has_own_noise,
    noise_cancellations,
    plant_cancellations,
)
from core.families.polynomial.coordinates import noise_drifts
from core.families.polynomial.guess import Guesser
from core.families.polynomial.predictor import PolynomialPredictor
from core.families.polynomial.replicas import PolynomialReplicas
from core.families.polynomial.restriction import PolynomialRestriction
from core.families.polynomial.stationary import StationaryStart
from core.families.polynomial.structure import Record, Structure, records
from core.families.roles import Linear, Replicated, WithPriors
from core.forms.predictor import Predictor
from core.forms.replicas import Replicas
from core.numerics.optimiser.restarts import Restarts
from core.numerics.roots import radius
from core.problem.problem import Problem
from core.schema.methods.pe import PeSpec
from core.schema.models.polynomial import PolynomialSpec
from core.schema.models.polynomial_series import differencing
from core.schema.results import Message
from core.systems.dynamics import Dynamics
from core.systems.linear import LinearSystem
from core.systems.plants import Plants
from core.systems.rest import Resting
from core.uncertainty.edge import about_edge
from core.uncertainty.propagation import Uncertainty


class Polynomial(Linear, WithPriors, Replicated):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        assert isinstance(problem.model, PolynomialSpec)
        self.model = problem.model
        self.structure = Structure(self.model.orders(len(self.data.inputs)), self.parameters)
        self._realised: tuple[bytes, LinearSystem] | None = None

    @cached_property
    def records(self) -> list[Record]:
        return records(self.data)

    @cached_property
    def _start(self) -> StationaryStart | None:
        if self.model.initial_state != "stationary":
            return None
        differenced = differencing(self.model, self.parameters, self.problem.method)
        return StationaryStart(self.structure, differenced, self.parameters.given, self.records)

    @cached_property
    def _guesser(self) -> Guesser:
        return Guesser(self.structure, self.parameters, self.data, self.records, self._start)

    @cached_property
    def _prediction(self) -> PolynomialPredictor:
        s, free, model = self.structure, self.parameters.free, self.model
        predictor = self._predictor(free)
        noisy = free[s.c].any() and not model.integrate_noise
        if noisy and PolynomialRestriction.suits(self.problem):
            level = bool(free[s.levels].any())
            predictor.restriction = PolynomialRestriction(self.data, level, s.c)
        return predictor

    @cached_property
    def _simulation(self) -> tuple[PolynomialPredictor, PolynomialPredictor]:
        """The plant from the simulation error, then the noise model from what that leaves."""
        s, free = self.structure, self.parameters.free
        plant, rest = free.copy(), free.copy()
        plant[s.c.start : s.d.stop] = False
        rest[: s.c.start] = False
        rest[self.parameters.nuisance] = False
        rest[s.x0] = free[s.x0]
        return self._predictor(plant, simulation=True), self._predictor(rest)

    def _predictor(self, free: Mask, simulation: bool = False) -> PolynomialPredictor:
        s, parameters = self.structure, self.parameters
        return PolynomialPredictor(
            s, parameters, self.data, self.records, free, simulation, self._start
        )

    def predictors(self, method: PeSpec) -> Sequence[Predictor]:
        return self._simulation if method.focus == "simulation" else (self._prediction,)

    def bayesian(self) -> PolynomialBayesian:
        noise = self.model.noise.distribution
        return PolynomialBayesian(
            self.structure, self.parameters, self.data, self.records, noise, self._start
        )

    def replicas(self) -> Replicas:
        noise = self.model.noise.distribution, partial(self.noise_draws, one_step=True)
        return PolynomialReplicas(self.structure, self.data, *noise, self.records, self._start)

    def start(self, index: int, make_rng: RngFactory) -> Vector:
        simulation = getattr(self.problem.method, "focus", None) == "simulation"
        return self._guesser.guess(index, make_rng, simulation)

    def restarts(self, theta: Vector, tried: int, iterations: int) -> Restarts:
        return self._guesser.restarts(theta, tried, iterations, self.problem.candidate)

    def system(self, theta: Vector) -> LinearSystem:
        """A report asks many times for the same one, so the last is kept."""
        if self._realised is None or self._realised[0] != theta.tobytes():
            self._realised = theta.tobytes(), realisation.realise(self.structure, theta.copy())
        return self._realised[1]

    def with_delay_states(self, theta: Vector) -> LinearSystem:
        return realisation.with_delay_states(self.structure, theta)

    def delay_states(self, theta: Vector) -> int:
        n = self.structure.orders
        return realisation.plant_order(n) - realisation.plant_order(n.undelayed)

    def dynamics(self, theta: Vector) -> Dynamics:
        if self._start is None or not self._start.exists(theta):
            return Resting(self.system(theta), self._floats(theta))
        return realisation.series(self.structure, theta, self._start)

    def _floats(self, theta: Vector) -> bool:
        """Whether a drift leaves the output's level for each record's measurements to tell."""
        rows = self.data.rows / len(self.data.experiments)
        return noise_drifts(self.structure, theta.tolist(), rows)

    def plants(self, thetas: Matrix) -> Plants:
        return realisation.plants(self.structure, thetas)

    def innovation_covariances(self, thetas: Matrix) -> Array:
        return thetas[:, self.structure.variance, None, None]

    def transfer(self, thetas: Matrix, output: int, input: int) -> tuple[Matrix, Matrix]:
        return realisation.transfer(self.structure, thetas, input)

    def noise_draws(
        self, theta: Vector, rng: np.random.Generator, size: int, one_step: bool
    ) -> Vector:
        n, distribution = self.structure.orders, self.model.noise.distribution
        if distribution == "gaussian" or (n.na + n.nc + n.nd and not one_step):
            return rng.standard_normal(size)
        if distribution == "student_t":
            df = theta[self.structure.variance + 1]
            return np.asarray(rng.standard_t(df, size) * np.sqrt(1 - 2 / df))
        if distribution == "laplace":
            return rng.laplace(0, np.sqrt(0.5), size)
        return rng.uniform(-np.sqrt(3), np.sqrt(3), size)

    def known_state(self, theta: Vector, experiment: int) -> Vector | None:
        return np.zeros(len(self.system(theta).A)) if self.model.initial_state == "zero" else None

    def unused_by_mean(self, theta: Vector, simulation: bool) -> Mask:
        s, unused = self.structure, super().unused_by_mean(theta, simulation)
        unused[s.x0] = unused[s.variance] = True
        unused[s.c.start : s.d.stop] = simulation
        return unused

    def equation(self, theta: Vector) -> str:
        return realisation.equation(self.structure, theta, self.data)

    def excitation_needed(self, theta: Vector) -> int:
        n = self.structure.orders
        return max((nb + nf for nb, nf in zip(n.nb, n.nf, strict=True)), default=0) + n.na

    def checks(self, uncertainty: Uncertainty) -> list[Message]:
        found = plant_cancellations(self.structure, uncertainty, self.data.inputs)
        return found + self._about_noise(uncertainty)

    def _about_noise(self, uncertainty: Uncertainty) -> list[Message]:
        s, found = self.structure, noise_cancellations(self.structure, uncertainty)
        if uncertainty.kind == "asymptotic" and uncertainty.factor[s.c].any():
            code = NOISE_IN_DOUBT if has_own_noise(s) else "on_bound"
            found += about_edge(radius(uncertainty.theta[s.c]), self.data.rows, code)
        return found

    def in_doubt(self, uncertainty: Uncertainty) -> Mask:
        s, found = self.structure, super().in_doubt(uncertainty)
        if has_own_noise(s) and s.orders.nc:
            found[s.c.start : s.d.stop] = bool(self._about_noise(uncertainty))
        return found
