"""What only some families offer. Each role has one kind of caller, which asks by `isinstance`."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.errors import SpecError
from core.families.base import Family, RngFactory
from core.forms.bayesian import Bayesian
from core.forms.replicas import Replicas
from core.problem.problem import Start
from core.schema.models import Structure
from core.schema.results import Candidate, Integration, Nonlinearities
from core.systems.continuous import ContinuousPlants
from core.systems.delay_states import with_delay_lines
from core.systems.linear import LinearSystem
from core.systems.plants import Plants
from core.uncertainty.propagation import Uncertainty

if TYPE_CHECKING:
    from core.forms.effects.joint import Joint

OrderSet: TypeAlias = dict[str, int | list[int]]
S = TypeVar("S")


class Linear(Family):
    """For poles, responses and margins: the model is a linear system, or has one as a block."""

    @abstractmethod
    def system(self, theta: Vector) -> LinearSystem:
        """Return the linear model, or the linear block, at θ."""

    @property
    def sources(self) -> tuple[str, ...]:
        """The names of the inputs of `plant`."""
        return self.data.inputs

    def plant(self, theta: Vector) -> LinearSystem:
        """Return the linear path from inputs to outputs; raise SpecError if there is none."""
        if not self.sources:
            raise SpecError(
                "method.type",
                "The model has no linear path from an input to an output.",
                "Use `simulate` or `predict`.",
            )
        return self.system(theta).plant

    def with_delay_states(self, theta: Vector) -> LinearSystem:
        """Return `system` with its delays as states; its plant is a result's `system`."""
        return with_delay_lines(self.system(theta).plant)

    def delay_states(self, theta: Vector) -> int:
        """Return the number of states that `with_delay_states` adds."""
        return sum(self.system(theta).input_delays)

    def plants(self, thetas: Matrix) -> Plants:
        """Return the linear path of `system` for each row of `thetas`."""
        if (plants := self.continuous(thetas)) is not None:
            return plants.sampled(self.data.sample_time)
        return Plants.of([self.system(theta).plant for theta in thetas])

    def continuous(self, thetas: Matrix) -> ContinuousPlants | None:
        """Return the path from inputs to outputs for each row of `thetas`, if the model is in
        continuous time. Its gains, poles, responses and margins then come from this."""
        return None

    def innovation_covariances(self, thetas: Matrix) -> Array:
        """Return the `noise` of `system` for each row of `thetas`."""
        return np.full((len(thetas), len(self.data.outputs), len(self.data.outputs)), np.nan)

    def transfer(self, thetas: Matrix, output: int, input: int) -> tuple[Matrix, Matrix]:
        """Return a channel's numerator and monic denominator for each row of `thetas`, in falling
        powers of z and of one length."""
        return self.plants(thetas).transfer(output, input)

    def excitation_needed(self, theta: Vector) -> int:
        system = self.system(theta)
        return 2 * -(-len(system.plant.A) // len(system.C))


class Tangent(Linear):
    """The linear system of a `Linearisable` family, with that family's θ."""

    @property
    @abstractmethod
    def exact(self) -> bool:
        """Whether it is the same at every operating point."""

    @property
    @abstractmethod
    def operating_point(self) -> dict[str, float]:
        """The steady inputs, and the states that rest there and shape the system."""

    @abstractmethod
    def deviation(self, theta: Vector, state: Vector) -> Vector | None:
        """Return a state of the family as the first states of `system`; None if the model drifts
        whatever its inputs, so that no `system` can follow it."""


class Linearisable(Family):
    """For responses and margins: the model has slopes, and may or may not be linear."""

    @property
    @abstractmethod
    def is_linear(self) -> bool:
        """Whether its tangent is the whole model, which a fit then reports."""

    @abstractmethod
    def tangent(self, theta: Vector) -> Tangent:
        """Return the linear system for θ and for values near it."""


def exactly_linear(family: Family, theta: Vector) -> Linear | None:
    """Return the family as a linear one, if it is one."""
    if isinstance(family, Linearisable):
        return family.tangent(theta) if family.is_linear else None
    return family if isinstance(family, Linear) else None


def linearised(family: Family, theta: Vector) -> Linear:
    """Return what an analysis of small moves works on."""
    linear = family.tangent(theta) if isinstance(family, Linearisable) else family
    assert isinstance(linear, Linear)
    return linear


class WithCurves(Family):
    """For reports: the model has static nonlinearities."""

    @property
    @abstractmethod
    def operating_point(self) -> Vector:
        """The inputs at which `plant` and `plants` are linearised, curves included."""

    @abstractmethod
    def nonlinearities(self, uncertainty: Uncertainty) -> Nonlinearities:
        """Return the curves before and after the linear block, with their bands."""


class WithPriors(Family):
    """For MCMC."""

    @abstractmethod
    def bayesian(self) -> Bayesian:
        """Return the default priors, and the likelihoods that the samplers need."""


class Replicated(Family):
    """For checks of a posterior, where the model is neither linear-Gaussian in form nor a graph."""

    @abstractmethod
    def replicas(self) -> Replicas:
        """Return the likelihood by row, which adds up to that of `bayesian`, and new data."""


class WithEffects(Family):
    """For estimators and their search: the entries `parameters.effects` are integrated out."""

    @property
    @abstractmethod
    def joint(self) -> "Joint":
        """The density of each experiment's outputs and random effects."""


class Searchable(Linear):
    """For the search over orders that the family proposes itself."""

    @abstractmethod
    def next_orders(self, tried: Sequence[Candidate]) -> OrderSet | None:
        """Return the orders that a search should try next, or None to end it."""

    def with_orders(self, orders: OrderSet) -> Structure:
        return self.problem.model.model_copy(update=orders)

    @property
    def integrates_start(self) -> bool:
        """Whether the likelihood has no fitted initial state, so that BIC itself can rank."""
        return False

    @abstractmethod
    def search_skips(self) -> int:
        """Return the number of first rows that some candidate's initial state could fit exactly."""

    def search_size(self) -> int:
        """Return the number of parameters that a search charges this candidate for."""
        nuisance = int((self.parameters.independent & self.parameters.nuisance).sum())
        return self.problem.model.unknowns(self.data, self.parameters) - nuisance


class Initialiser(Protocol[S]):
    """A search for starting values, in short steps over a `core.state.State`."""

    def step(self, state: S | None, make_rng: RngFactory, late: bool) -> tuple[S, bool]:
        """Return the next state, the first being None, and whether the search has ended."""

    def choice(self, state: S) -> Start: ...


class Initialised(Family):
    """For a run: finding a start takes many steps, and gives `problem.start`."""

    @abstractmethod
    def initialiser(self) -> Initialiser[Any]: ...


class Refinement(NamedTuple):
    """A finer integration, and the θ to go on from; None for the job's own start."""

    integration: Integration
    start: Vector | None


class Integrated(Family):
    """For a run: the model may have differential equations, solved as finely as θ needs."""

    @property
    @abstractmethod
    def integration(self) -> Integration | None:
        """The one that all forms of this family use, or None if it has nothing to integrate."""

    @abstractmethod
    def refined(self, thetas: Matrix) -> Refinement | None:
        """Return None if it will do at an estimate, the first row, and at any points about it."""

    @property
    @abstractmethod
    def overcautious(self) -> bool:
        """Whether it was chosen for the start alone, and a cheaper one exists."""

    @abstractmethod
    def cheapest(self, thetas: Matrix) -> Integration:
        """Return the one that a job would end with, had it started at the first row."""
