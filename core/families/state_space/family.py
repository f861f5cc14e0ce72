"""The state-space and bilinear families."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from core.arrays import Array, Indices, Mask, Matrix, Vector
from core.errors import EstimationError
from core.families.base import FIRST_RANDOM_START, RngFactory
from core.families.roles import OrderSet, Searchable, WithPriors
from core.families.state_space import orders
from core.families.state_space.bayesian import StateSpaceBayesian
from core.families.state_space.bilinear import Bilinear
from core.families.state_space.layout import Layout
from core.families.state_space.likelihood import Likelihood
from core.families.state_space.predictor import (
    Simulator,
    StatePredictor,
    StructuredPredictor,
)
from core.families.state_space.rest import with_running_noise
from core.families.state_space.restriction import StateRestriction
from core.families.state_space.start import Starter
from core.forms.predictor import Predictor
from core.numerics.optimiser.restarts import Restarts
from core.problem.problem import Problem
from core.schema.methods.pe import PeSpec
from core.schema.models.state_space import StateSpaceSpec
from core.schema.models.state_space_start import InitialMoments
from core.schema.results import Candidate, Message
from core.systems.dynamics import Dynamics
from core.systems.linear import LinearSystem
from core.systems.plants import Plants
from core.systems.rest import AtRest, Resting, level_at
from core.systems.series import Series
from core.uncertainty.edge import about_edge
from core.uncertainty.propagation import Uncertainty

# These were set on `benchmarks/state_space_study.py`. Other starts are tried unasked only while a
# Gauss-Newton step has fewer products than this, and after a first that took over so many steps.
_RESTART_WORK, _QUICK = 3e8, 15
_IF_DOUBTED = Restarts(most=8, confirmations=3)
_IF_DOUBTED_CANDIDATE = Restarts(most=8, confirmations=3, budget=60)
# A guess is improved by so many steps of EM, while each gains this much.
_EM_STEPS, _EM_GAIN = 10, 1.0


class StateSpace(Searchable, WithPriors):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        assert isinstance(problem.model, StateSpaceSpec)
        self.model = problem.model
        estimated = problem.method.estimates or problem.fit is not None
        rests = self.model.initial_state == "steady" and problem.method.estimates
        data = with_running_noise(self.data) if rests else self.data
        self.layout = Layout(self.model, self.parameters, data, estimated)

    @cached_property
    def _form(self) -> Likelihood:
        form = Likelihood(self.layout)
        if form.in_innovations_form and StateRestriction.suits(self.problem):
            form.restriction = StateRestriction(self.layout)
        return form

    @cached_property
    def _starter(self) -> Starter:
        return Starter(self._form)

    def linear_gaussian(self) -> Likelihood:
        return self._form

    def bayesian(self) -> StateSpaceBayesian:
        return StateSpaceBayesian(self._form)

    def start(self, index: int, make_rng: RngFactory) -> Vector:
        theta = self._starter.numbered(index) if index < FIRST_RANDOM_START else None
        theta = self._starter.at_random(make_rng()) if theta is None else theta
        if self._starter.stated and self.layout.hides_unstable_state(theta):
            raise EstimationError(
                "model.parameters",
                "At the starting values an unstable state does not show in any output.",
                "Give other values for A and C, or leave them out.",
            )
        gaps = self.data.observations < self.data.y.size
        guessed = not self._starter.stated and self.problem.method.type != "em"
        return self._imputed(theta) if gaps and guessed else theta

    def _imputed(self, theta: Vector) -> Vector:
        """A guess from bridged gaps can be far out, and a Newton step from there may leap to a poor
        optimum. A few steps of EM fill the gaps from the model instead."""
        form = self._form
        at, free = form.evaluate(theta), form.free_entries(theta)
        for _ in range(_EM_STEPS if at.log_likelihood > -np.inf else 0):
            after = form.evaluate(form.maximise(at, free))
            if not after.log_likelihood > at.log_likelihood + _EM_GAIN:
                break
            at = after
        return at.theta

    def restarts(self, theta: Vector, tried: int, iterations: int) -> Restarts:
        """A state that adds nothing may have missed a faint mode, and a slow descent its way."""
        unknowns = self.model.unknowns(self.data, self.parameters)
        cheap = unknowns**2 * self.data.observations < _RESTART_WORK and not self.layout.bilinear
        candidate = self.problem.candidate
        if not cheap or self._starter.stated or (candidate and self.layout.p > 1):
            return Restarts()
        if tried > 1 or iterations > _QUICK or orders.needless_states(self._form, theta):
            return _IF_DOUBTED_CANDIDATE if candidate else _IF_DOUBTED
        return Restarts()

    def system(self, theta: Vector) -> LinearSystem:
        """Return the model in innovations form; of a bilinear one, its part about u₀ and x = 0."""
        layout = self.layout
        A, B, C, D = (matrix.copy() for matrix in layout.linear_part(theta))
        levels = layout.input_offset(theta), layout.output_offset(theta)
        return LinearSystem(A, B, C, D, *self._innovations(theta), *levels, delays=self._delays)

    @cached_property
    def _delays(self) -> Indices | None:
        delays = self.model.delays(len(self.data.inputs))
        return np.tile(delays, (self.layout.p, 1)) if any(delays) else None

    def _innovations(self, theta: Vector) -> tuple[Matrix, Matrix]:
        layout, n = self.layout, self.layout.n
        K, noise = layout.innovations(theta, trusted=layout.estimated and layout.free_noise)
        return K, noise + layout.floor[n:, n:]

    def plants(self, thetas: Matrix) -> Plants:
        return Plants(*self.layout.linear_part(thetas), self._delays)

    def innovation_covariances(self, thetas: Matrix) -> Array:
        return np.array([self._innovations(theta)[1] for theta in thetas])

    def rebased(self, theta: Vector, rng: np.random.Generator) -> Vector:
        layout, n = self.layout, self.layout.n
        if not layout.free_basis:
            return theta
        turn = rng.normal(size=(n, n)) / (4 * np.sqrt(n))
        return layout.in_basis(theta, np.eye(n) + turn)

    def dynamics(self, theta: Vector) -> Dynamics:
        if self.layout.bilinear:
            return Bilinear(self.layout, theta, self._form.initial_covariance(theta))
        if self._form.stationary and self._form.can_start(theta):
            G, noise = theta[self.layout.G], theta[self.layout.noise] + self.layout.floor
            return Series(self.system(theta), G, noise, self._form.initial_covariance(theta))
        return Resting(self.system(theta))

    def known_state(self, theta: Vector, experiment: int) -> Vector | None:
        start, parameters = self.model.initial_state, self.parameters
        if start == "zero":
            return np.zeros(self.layout.n)
        if start == "steady" and experiment and self.layout.estimated:
            return None
        if start == "steady" and not self.layout.bilinear:
            inputs = self.data.experiments[experiment].inputs_at_rest
            return AtRest.of(inputs, level_at(self.system(theta), inputs))
        if start == "steady":
            return None if experiment else np.zeros(self.layout.n)
        if isinstance(start, InitialMoments):
            mean, covariance = start.arrays(self.layout.n)
            return None if self.layout.estimated and covariance.any() else mean
        if start in ("diffuse", "stationary"):
            return None
        places = self.layout.x0[experiment]
        stated = ~parameters.free if self.layout.estimated else ~np.isnan(parameters.given)
        return theta[places] if stated[places].all() else None

    def unused_by_mean(self, theta: Vector, simulation: bool) -> Mask:
        layout, unused = self.layout, super().unused_by_mean(theta, simulation)
        unused[layout.x0] = self.parameters.free[layout.x0].any(axis=1, keepdims=True)
        unused[layout.noise] = simulation
        return unused

    def predictors(self, method: PeSpec) -> Sequence[Predictor]:
        layout, form = self.layout, self._form
        kind = StatePredictor if layout.free_noise else StructuredPredictor
        everything = np.ones(self.parameters.size, bool)
        if method.focus == "prediction":
            predictor = kind(form, everything)
            predictor.restriction = form.restriction
            return (predictor,)
        rest = ~everything
        rest[layout.noise] = rest[layout.x0] = True
        return Simulator(form, everything, lambda: self.start(0, np.random.default_rng)), kind(
            form, rest
        )

    def checks(self, uncertainty: Uncertainty) -> list[Message]:
        # What a state adds is measured on the data that the model was fitted to.
        if not self.problem.method.estimates:
            return []
        theta, layout = uncertainty.theta, self.layout
        found = orders.needless_states(self._form, theta)
        if uncertainty.kind == "asymptotic" and layout.free_noise and not layout.bilinear:
            found += about_edge(layout.radius(theta, self._innovations(theta)[0]), self.data.rows)
        return found

    def next_orders(self, tried: Sequence[Candidate]) -> OrderSet | None:
        return orders.next_order(self.data, self._first_order, tried)

    @cached_property
    def _first_order(self) -> int:
        data = StateSpace(self.problem.undelayed()).layout.guessing_data
        return orders.first_order(data, any(self.model.direct(len(data.inputs))))

    @property
    def integrates_start(self) -> bool:
        return self._form.stationary

    def search_skips(self) -> int:
        lost = self.data.rows - self.problem.undelayed().data.rows
        own = -(-(self._first_order + orders.BEYOND) // self.layout.p)
        return own + max(lost, 0) // len(self.data.experiments)

    def search_size(self) -> int:
        # A slow state's initial value reaches past the rows that a search skips.
        return super().search_size() + self.layout.x0.size
