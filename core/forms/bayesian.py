"""What a family offers to the samplers: default priors, and its likelihood in several ways."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from core.arrays import Array, Indices, Mask, Matrix, Vector
from core.errors import EstimationError, JobError
from core.forms.density import Density
from core.language.distributions import Prior
from core.schema.methods import Method
from core.schema.methods.pe import PeSpec
from core.schema.theta import Parameters
from core.state import State
from core.uncertainty.estimate import Estimate

# A default prior is this many times as wide as the data suggest.
WIDE = 10.0


@dataclass(frozen=True)
class Likelihood:
    """log p(y, z | θ), whose point is θ and then any hidden values z; -inf where there is none.

    `cost` is the rough time of a value in nanoseconds, from sizes alone. `smooth` says that there
    is a gradient, in which each mirror entry of a covariance has half of the pair's derivative.
    `hidden` holds a start for z, and `spread` the rough size of its uncertainty. Unless it
    `has_mode`, it has no maximum worth finding. One with `particles` is an estimate.
    The density reads `tuning`, which changes what z means but not the posterior of θ.
    """

    density: Density
    cost: float
    smooth: bool
    hidden: Vector = field(default_factory=lambda: np.empty(0))
    spread: Vector = field(default_factory=lambda: np.empty(0))
    has_mode: bool = True
    particles: int = 0
    tuning: Vector = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True)
class Paths:
    """`likelihood` is log p(path, y | θ) for the states in `path`, from its second row on.

    `refresh`, at a point θ and at a `cost`, replaces the path by a Markov step towards
    p(path | y, θ). `first` draws a path for a θ and a key from nothing, if it can.
    """

    likelihood: Likelihood
    refresh: Density
    cost: float
    path: Matrix
    first: Callable[[Vector, int], Matrix | None]


class Regression(ABC):
    """Given its states, a model is targets = regressors Γ' + N(0, Π), with x[0] ~ N(mean, P).

    `coefficients` and `noise` are the places in θ of Γ, -1 for a zero, and of Π. The regressors
    are linear in the entries `shifts`. `initial` are the places of each experiment's mean, and
    `means` its values if it has none. `cost` is that of a draw.
    """

    coefficients: Indices
    noise: Indices
    shifts: Indices
    initial: Indices
    means: Matrix
    cost: float

    @abstractmethod
    def initial_covariance(self, theta: Vector) -> Matrix: ...

    @abstractmethod
    def draw(
        self, theta: Vector, means: Matrix, covariances: Array, rng: np.random.Generator
    ) -> tuple[list[Matrix], Matrix]:
        """Return each experiment's states and all targets, given the first states' moments."""

    @abstractmethod
    def regressors(self, theta: Vector, paths: list[Matrix]) -> Matrix: ...


@dataclass(frozen=True)
class SampledParameters(State):
    """The entries of θ that a job draws; the others stay as in `theta`, where it also starts.

    `std` holds the estimate's standard errors, or zeros.
    The data do not determine `unidentified` entries; `basis` ones depend on a free state basis.
    With a `rank`, each covariance has that rank, and its first `rank` columns determine it.
    If `limited`, the likelihood passes through `Bayesian.limited`.
    """

    theta: Vector
    std: Vector
    moving: Mask
    unidentified: Mask
    basis: Mask
    rank: int = 0
    limited: bool = False

    def inside(self, parameters: Parameters) -> Vector:
        """Return θ moved off its bounds, which are infinitely far in sampling coordinates."""
        margin = np.minimum(0.3 * self.std, (parameters.upper - parameters.lower) / 4)
        theta = self.theta.clip(parameters.lower + margin, parameters.upper - margin)
        return (
            theta if (walls := parameters.enclosure()) is None else walls.cleared(theta, self.std)
        )


@dataclass(frozen=True)
class Leaning:
    """What the data say of the unbounded coordinate u of each of some `entries`, roughly:

        exp(g u - `stiffness` u²/2),    g = `pulls` + `leans` · sources

    `sources` (entries, any) are places in θ, or past its size in the u of earlier entries.
    """

    entries: Indices
    stiffness: Vector
    pulls: Vector
    sources: Indices
    leans: Matrix


class Bayesian(ABC):
    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters

    def optimiser(self, sampler: str) -> Method | None:
        """Return the method whose estimate is the start, or None for the family's own guess."""
        return PeSpec(type="pe")

    def sampled(self, theta: Vector, estimate: Estimate | None, sampler: str) -> SampledParameters:
        """Levels and initial states that the estimate held stay held, unless they have a prior."""
        p, nothing = self.parameters, np.zeros(len(theta), bool)
        if estimate is None:
            return SampledParameters(theta, np.zeros(len(theta)), p.free, nothing, nothing)
        informed = p.stated
        moved = estimate.factor.any(axis=1) | estimate.undetermined
        moving = moved | (p.free & (informed | ~p.nuisance))
        # A prior on one of the entries that the data confound may settle them all.
        unidentified = (
            nothing if (estimate.undetermined & informed).any() else estimate.undetermined
        )
        return SampledParameters(
            theta, np.linalg.norm(estimate.factor, axis=1), moving, unidentified, nothing
        )

    @abstractmethod
    def default_priors(self, sampled: SampledParameters) -> Sequence[Prior | None]:
        """Return a weak prior for each entry, scaled to the data. None is flat, which is proper
        only off the diagonal of a covariance."""

    @property
    def unseen(self) -> Mask:
        """The free entries that the likelihood does not depend on, such as hyperparameters."""
        return np.zeros(self.parameters.size, bool)

    def leaning(self, sampled: SampledParameters) -> Leaning | None:
        """Return how the data hold the random effects, if there are any."""
        return None

    def covariances(self) -> list[Indices]:
        """Return the places in θ of each matrix that must stay positive semidefinite."""
        declared = self.parameters.declared.values()
        return [self.parameters.indices(array.name) for array in declared if array.covariance]

    def exact(self, theta: Vector) -> Likelihood | None:
        """Return the likelihood for Metropolis steps, with as few hidden values as may be."""
        return None

    def differentiable(self, theta: Vector) -> Likelihood | None:
        """Return a likelihood that is `smooth`."""
        return found if (found := self.exact(theta)) and found.smooth else None

    def estimated(self, theta: Vector, particles: int) -> Likelihood | None:
        """Return the log of an unbiased estimate of the likelihood, which depends on its key."""
        return None

    def tuned(self, theta: Vector, key: int) -> Vector:
        """Return the `tuning` that suits the `differentiable` likelihood near θ."""
        return np.empty(0)

    def regression(self, theta: Vector) -> Regression | None:
        return None

    def paths(self, theta: Vector, particles: int) -> Paths | None:
        return None

    def latent_paths(self, theta: Vector, particles: int) -> Paths | None:
        """Return paths that are the hidden values of a smooth likelihood, which `refresh` replaces
        in its own point."""
        return None

    def log_likelihood(self, theta: Vector) -> float | None:
        """Return the log-likelihood, if it has a closed form."""
        exact = self.exact(theta)
        return exact.density(theta) if exact and not len(exact.hidden) else None

    def surrogate(self, theta: Vector, index: int) -> Likelihood | None:
        """Return ever closer smooth likelihoods to climb, if the real one has corners or cliffs."""
        return None

    def preferred(self, theta: Vector) -> Sequence[str]:
        """Return the samplers for `auto` to try in turn; the last must work on any posterior."""
        return ("metropolis", "nuts")

    def admits(self, theta: Vector) -> bool:
        """Whether θ, which is within its bounds, meets the `assumptions`."""
        return True

    def assumptions(self, sampled: SampledParameters) -> list[str]:
        """Return the limits on θ that no single prior states."""
        return []

    def limited(self, likelihood: Likelihood) -> Likelihood:
        """Return a likelihood times what of the `assumptions` it lacks."""
        return likelihood

    def impossible(self, point: Vector) -> JobError:
        """Return the error for a likelihood that is zero even at the best point found."""
        return EstimationError(
            "model.parameters",
            "The data are impossible under the model at its starting values.",
            "Give other starting values, or wider bounds and priors.",
        )


def weak_normal(centre: float, scale: float, estimate: float) -> Prior:
    """Return a prior for a quantity of about `scale`, widened if need be to hold the estimate."""
    return Prior("normal", (float(centre), float(max(WIDE * scale, 3 * abs(estimate - centre)))))


def weak_variance(scale: float, estimate: float, alone: bool = True) -> Prior:
    """Return a prior for the variance of a signal of about `scale`: that of a half-normal standard
    deviation, or for one that is not `alone` the diagonal part of a Wishart density."""
    rate = 0.5 / float(max((WIDE * scale) ** 2, 9 * estimate))
    return Prior("gamma", (0.5, rate)) if alone else Prior("exponential", (rate,))
