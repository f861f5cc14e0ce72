"""A model of several outputs that is a single-output family once for each, with independent noises.

θ is that of each output in turn.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from core.arrays import Array, Mask, Matrix, Vector
from core.families import family_for
from core.families.base import RngFactory
from core.families.roles import Linear, WithPriors
from core.forms.independent import IndependentBayesian
from core.problem.problem import Problem, require_rows
from core.schema.models import by_output
from core.schema.models.polynomial import PolynomialSpec
from core.schema.results import Message
from core.systems.linear import LinearSystem
from core.systems.plants import Plants
from core.systems.side_by_side import SideBySide, each_state, joined, joined_plants
from core.uncertainty.part import PartOf
from core.uncertainty.propagation import Uncertainty


class ByOutput(Linear, WithPriors):
    """`problems` are those of each output alone, and `entries` their places in θ."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        assert isinstance(problem.model, PolynomialSpec)
        parts = by_output.parts(problem.model, self.data, self.parameters)
        self.entries = [part.entries for part in parts]
        self.problems = [
            replace(problem, model=model, data=data, parameters=layout, validation=None)
            for model, data, _, layout in parts
        ]

    @cached_property
    def _families(self) -> list[Linear]:
        families = [family_for(problem) for problem in self.problems]
        return [family for family in families if isinstance(family, Linear)]

    def _each(self, thetas: Array) -> Iterator[tuple[Linear, Array]]:
        for family, entries in zip(self._families, self.entries, strict=True):
            yield family, thetas[..., entries]

    def about(self, output: int, messages: Sequence[Message]) -> list[Message]:
        """Return one output's messages with its name in them."""
        opening = f"For the output {self.data.outputs[output]!r}: "
        return [one.model_copy(update={"message": opening + one.message}) for one in messages]

    def require_rows(self) -> None:
        """Raise SpecError if some output has too few measurements for its own model."""
        for own in self.problems:
            require_rows(own.undelayed().data, own.model.unknowns(own.data, own.parameters))

    def start(self, index: int, make_rng: RngFactory) -> Vector:
        families = [family_for(problem.for_estimation()) for problem in self.problems]
        return np.concatenate([family.start(index, make_rng) for family in families])

    def bayesian(self) -> IndependentBayesian:
        problems, parts = [problem.undelayed() for problem in self.problems], []
        for family in map(family_for, problems):
            assert isinstance(family, WithPriors)
            parts.append(family.bayesian())
        scales = [problem.likelihood_scale for problem in problems]
        return IndependentBayesian(self.parameters, parts, self.entries, scales)

    def _systems(self, theta: Vector) -> list[LinearSystem]:
        return [family.system(own) for family, own in self._each(theta)]

    def system(self, theta: Vector) -> LinearSystem:
        return joined(self._systems(theta))

    def with_delay_states(self, theta: Vector) -> LinearSystem:
        return joined([family.with_delay_states(own) for family, own in self._each(theta)])

    def delay_states(self, theta: Vector) -> int:
        return sum(family.delay_states(own) for family, own in self._each(theta))

    def plants(self, thetas: Matrix) -> Plants:
        return joined_plants([family.plants(own) for family, own in self._each(thetas)])

    def innovation_covariances(self, thetas: Matrix) -> Array:
        found = [family.innovation_covariances(own) for family, own in self._each(thetas)]
        return np.concatenate(found, axis=1) * np.eye(len(found))

    def transfer(self, thetas: Matrix, output: int, input: int) -> tuple[Matrix, Matrix]:
        return self._families[output].transfer(thetas[:, self.entries[output]], 0, input)

    def dynamics(self, theta: Vector) -> SideBySide:
        parts = [family.dynamics(own) for family, own in self._each(theta)]
        return SideBySide(parts, self._systems(theta))

    def known_state(self, theta: Vector, experiment: int) -> Vector:
        return each_state(
            [family.known_state(own, experiment) for family, own in self._each(theta)]
        )

    def unused_by_mean(self, theta: Vector, simulation: bool) -> Mask:
        return np.concatenate([f.unused_by_mean(own, simulation) for f, own in self._each(theta)])

    def noise_draws(
        self, theta: Vector, rng: np.random.Generator, size: int, one_step: bool
    ) -> Vector:
        rows = size // len(self.entries)
        draws = [family.noise_draws(own, rng, rows, one_step) for family, own in self._each(theta)]
        return np.column_stack(draws).ravel()

    def checks(self, uncertainty: Uncertainty) -> list[Message]:
        return [
            message
            for i, (family, entries) in enumerate(zip(self._families, self.entries, strict=True))
            for message in self.about(i, family.checks(PartOf(uncertainty, entries)))
        ]

    def in_doubt(self, uncertainty: Uncertainty) -> Mask:
        parts = zip(self._families, self.entries, strict=True)
        return np.concatenate([family.in_doubt(PartOf(uncertainty, own)) for family, own in parts])

    def excitation_needed(self, theta: Vector) -> int:
        return max(family.excitation_needed(own) for family, own in self._each(theta))

    def equation(self, theta: Vector) -> str:
        return "\n".join(family.equation(own) or "" for family, own in self._each(theta))
