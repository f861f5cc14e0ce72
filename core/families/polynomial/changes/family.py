"""The polynomial family with `"initial_state": "steady"` or `integrate_noise`."""

from functools import cached_property, partial

import numpy as np

from core.arrays import Mask, Vector
from core.families.polynomial.changes.bayesian import ChangesBayesian
from core.families.polynomial.changes.dynamics import ChangesDynamics
from core.families.polynomial.changes.guess import ChangesGuesser
from core.families.polynomial.changes.predictor import ChangesPredictor
from core.families.polynomial.changes.records import Changes, changes
from core.families.polynomial.family import Polynomial
from core.families.polynomial.kernels import ABSENT
from core.families.polynomial.replicas import ChangesReplicas
from core.systems.rest import AtRest


class ChangesPolynomial(Polynomial):
    @cached_property
    def _rests(self) -> list[Vector]:
        """Each experiment's inputs at rest. A state of zero is at rest at the operating point."""
        if self.model.initial_state != "zero":
            return [experiment.inputs_at_rest for experiment in self.data.experiments]
        s, point = self.structure, np.zeros(len(self.data.inputs))
        if s.offset != ABSENT:
            given = self.parameters.given[s.levels][1:]
            usual = self.data.input_moments[0] if self.problem.method.estimates else point
            point = np.where(np.isnan(given), usual, given)
        return [point] * len(self.data.experiments)

    @cached_property
    def _changes(self) -> list[Changes]:
        p, own = self.parameters, [ABSENT] * len(self.data.experiments)
        if "rest_output" in p.slices:
            places, estimates = p.indices("rest_output"), self.problem.method.estimates
            own[1:] = np.where(np.isnan(p.given[places]) & (not estimates), ABSENT, places)
        parts = zip(self.data.experiments, self._rests, own, strict=True)
        return [changes(self.structure, e, rest, i, at) for i, (e, rest, at) in enumerate(parts)]

    @cached_property
    def _guesser(self) -> ChangesGuesser:
        s, parameters = self.structure, self.parameters
        return ChangesGuesser(s, parameters, self.data, self.records, self._changes)

    def _predictor(self, free: Mask, simulation: bool = False) -> ChangesPredictor:
        s, stated = self.structure, self.model.parameters.get("offset")
        finds_level = s.orders.drifts and s.offset != ABSENT and not (stated and stated.fixed)
        signals = self.data, self.records, self._changes
        return ChangesPredictor(s, self.parameters, *signals, free, simulation, finds_level)

    def bayesian(self) -> ChangesBayesian:
        s, noise = self.structure, self.model.noise.distribution
        return ChangesBayesian(s, self.parameters, self.data, self.records, self._changes, noise)

    def replicas(self) -> ChangesReplicas:
        noise = self.model.noise.distribution, partial(self.noise_draws, one_step=True)
        return ChangesReplicas(self.structure, self.data, *noise, self._changes)

    def dynamics(self, theta: Vector) -> ChangesDynamics:
        floating = self._floats(theta)
        return ChangesDynamics(self.system(theta), floating, structure=self.structure, theta=theta)

    def known_state(self, theta: Vector, experiment: int) -> Vector | None:
        """That a fit's own plant was at rest says nothing of the data that it is now run on. Only
        a disturbance with no plant starts from its stationary law on any."""
        s, problem = self.structure, self.problem
        new = problem.fit is not None and not problem.method.estimates and bool(self.data.inputs)
        if s.free_start or (new and self.model.initial_state != "zero"):
            return None
        level = np.nan if s.orders.drifts else self._changes[experiment].level(s, theta)
        return AtRest.of(self._rests[experiment], np.array([level]))
