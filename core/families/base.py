"""What every family offers. `roles` has what only some do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from core.arrays import Mask, Vector
from core.forms.linear_gaussian.form import LinearGaussian
from core.forms.predictor import Predictor
from core.numerics.optimiser.restarts import Restarts
from core.problem.problem import Problem
from core.schema.methods.pe import PeSpec
from core.schema.results import Message
from core.systems.dynamics import Dynamics
from core.uncertainty.propagation import Uncertainty

if TYPE_CHECKING:
    from core.forms.nonlinear.form import Nonlinear

# A generator is made only when a start needs one.
RngFactory: TypeAlias = Callable[[], np.random.Generator]
# Starts numbered below this are the family's planned guesses, and the rest are drawn at random.
FIRST_RANDOM_START = 100


class Starts(ABC):
    """For an estimator: where to begin."""

    # Whether the start owes nothing to the data, so that priors and bounds must be searched too.
    has_blind_start = False

    @abstractmethod
    def start(self, index: int, make_rng: RngFactory) -> Vector:
        """Return a θ that keeps the user's values and bounds. Index 0 is the best guess."""

    def restarts(self, theta: Vector, tried: int, iterations: int) -> Restarts:
        """Return the policy for further starts, when θ is the best optimum of so many `tried`, and
        took `iterations` to reach."""
        return Restarts()


class Forms:
    """For `core.methods.choice`: the shapes that the model can take. It needs at least one."""

    def predictors(self, method: PeSpec) -> Sequence[Predictor]:
        """Return the least-squares problems that prediction error solves, one after the other.

        There are none if the errors' variance is itself part of the model.
        """
        return ()

    def linear_gaussian(self) -> LinearGaussian | None:
        """Return the exact likelihood, if the model is linear and Gaussian in its states."""
        return None

    def nonlinear(self) -> "Nonlinear | None":
        """Return the model for particle methods, if it is given as a graph."""
        return None


class Simulation(ABC):
    """For scores, `simulate` and `predict`: the model with values, run on data."""

    @abstractmethod
    def dynamics(self, theta: Vector) -> Dynamics:
        """Return the model at θ, ready to simulate and predict."""

    def known_state(self, theta: Vector, experiment: int) -> Vector | None:
        """Return the initial state of `dynamics` in an experiment, unless it is to be estimated."""
        return None

    @property
    def smooth(self) -> bool:
        """Whether `dynamics` is smooth in θ, as an average over particles is not."""
        return True

    def unused_by_mean(self, theta: Vector, simulation: bool) -> Mask:
        """Return entries of θ on which no simulated or predicted mean depends."""
        return np.zeros(len(theta), bool)

    def noise_draws(
        self, theta: Vector, rng: np.random.Generator, size: int, one_step: bool
    ) -> Vector:
        """Return errors of unit variance in the shape of a one-step error, or of a longer one."""
        return rng.standard_normal(size)

    def check_overflow(self, theta: Vector) -> None:
        """Raise EstimationError if the family can name the row and equation that overflow at θ."""
        return


class Reporting:
    """For reports: what only the family can say of a model."""

    def checks(self, uncertainty: Uncertainty) -> list[Message]:
        """Return warnings about the model, such as of a needless pole, whatever the method."""
        return []

    def for_tests(self, theta: Vector) -> Vector:
        """Return the θ whose errors are tested, if those of the estimate are not like the noise."""
        return theta

    def in_doubt(self, uncertainty: Uncertainty) -> Mask:
        """Return the entries of θ whose likelihood is too far from Gaussian for an interval."""
        return np.zeros(len(uncertainty.theta), bool)

    def excitation_needed(self, theta: Vector) -> int:
        """Return the number of successive values of an input that must vary independently."""
        return 1

    def equation(self, theta: Vector) -> str | None:
        """Return the model at θ as text."""
        return None

    def rebased(self, theta: Vector, rng: np.random.Generator) -> Vector:
        """Return the same model after a random change of basis, if one is free."""
        return theta


class Family(Starts, Forms, Simulation, Reporting):
    """A model structure bound to data. θ is laid out by `parameters`."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.data, self.parameters = problem, problem.data, problem.parameters

    def settled(self) -> Problem:
        """Return the problem with any rows that the family has chosen by its starting values, so
        that its likelihood is the same from any others."""
        return self.problem
