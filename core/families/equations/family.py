"""A user's own equations."""

from functools import cached_property

import numpy as np

from core.arrays import Vector
from core.families.base import RngFactory
from core.families.equations.base import GraphFamily
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.skeleton import by_state, carry_of, own_state, skeleton
from core.language.model import Model
from core.problem.problem import Problem
from core.schema.models.equations import MAX_SUBSTEPS, EquationsSpec
from core.schema.results import Message
from core.uncertainty.propagation import Uncertainty

_LEAST_SUBSTEPS = 4
# Substeps are doubled until that changes a simulation by less than this share of its spread.
_ACCURACY = 1e-4
# The first rows show an unstable integration, and later ones would punish a chaotic model.
_PROBE_ROWS = 21


class Equations(GraphFamily):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        assert isinstance(problem.model, EquationsSpec)
        self._spec = problem.model

    def graph(self) -> Model:
        substeps = self._spec.substeps or (self._enough_substeps() if self._spec.continuous else 1)
        return self._spec.graph(self.data, self.parameters, substeps)

    @cached_property
    def _values(self) -> Vector:
        """The user's values; for the rest 1, the middle of the bounds, or a tenth of a variance."""
        parameters, scale = self.parameters, self.data.output_moments[1]
        low, high = parameters.lower, parameters.upper
        guess = np.where(
            low >= 1, 2 * low, np.where(high <= 1, high - np.maximum(np.abs(high), 1), 1.0)
        )
        guess = np.where(np.isfinite(low + high), (low + high) / 2, guess)
        for name, size in zip(self.data.outputs, scale, strict=True):
            for entry in map(parameters.index.get, ("noise_variance", f"noise_variance[{name}]")):
                if entry is not None:
                    guess[entry] = 0.1 * size**2 * self.problem.method.estimates
        return parameters.impose(guess)

    def start(self, index: int, make_rng: RngFactory) -> Vector:
        theta, parameters = self._values, self.parameters
        if index == 0:
            return theta.copy()
        z, low, high = make_rng().standard_normal(len(theta)), parameters.lower, parameters.upper
        span = np.where(np.isfinite(high - low), high - low, 2.0)
        moved = np.where(theta == 0, 0.1 * span * z, theta * np.exp(0.5 * z))
        inside = moved.clip(theta + 0.9 * (low - theta), theta + 0.9 * (high - theta))
        return np.where(parameters.free, inside, theta)

    def _enough_substeps(self) -> int:
        substeps = _LEAST_SUBSTEPS
        for _ in range(int(np.log2(MAX_SUBSTEPS / substeps))):
            change, finer = (self._integration_error(self._values, k * substeps) for k in (1, 2))
            # Where halving the step gains little the rate jumps, and no step would be enough.
            if change < _ACCURACY or (change < 100 * _ACCURACY and finer > change / 6):
                return max(substeps, self._for_diffusion())
            substeps *= 2
        return substeps if np.isfinite(change) else _LEAST_SUBSTEPS

    def _probe(self, substeps: int) -> Nonlinear:
        model = self._spec.graph(self.data, self.parameters, substeps)
        return Nonlinear(model, self.data).head(_PROBE_ROWS * substeps)

    def _integration_error(self, theta: Vector, substeps: int) -> float:
        """Return what doubling the substeps changes in the first rows of a simulation."""
        outputs = []
        for form in map(self._probe, (substeps, 2 * substeps)):
            carry, signals = carry_of(form.model, None), form.timeline.signals
            results = skeleton(form.model).run(form.constants(theta), signals, carry)
            outputs.append(results[form.timeline.measured, : len(self.data.outputs)])
        change = np.abs(outputs[0] - outputs[1])
        measured = np.where(np.isnan(self.data.y).all(axis=0), 0.0, self.data.output_moments[1])
        size = np.maximum(np.ptp(outputs[1], axis=0), measured)
        error = (change / np.where(size > 0, size, 1.0)).max()
        return float(error) if np.isfinite(error) else np.inf

    def _for_diffusion(self) -> int:
        """Return the substeps in which no mode at the start turns or decays by over 0.1."""
        form = self._probe(64)
        if not form.model.has_process_noise:
            return 1
        constants, signals = form.constants(self._values), form.timeline.signals[:2]
        across = by_state(
            form.model, constants, signals, own_state(form.model, constants, signals)
        )[2]
        modes = np.linalg.eigvals(np.nan_to_num(across, posinf=0, neginf=0)).astype(complex)
        speeds = np.abs(np.log(modes[np.abs(modes) > 0.1]))
        return int(min(np.ceil(640 * speeds.max(initial=0.0)), 64))

    def checks(self, uncertainty: Uncertainty) -> list[Message]:
        substeps = self.form.model.substeps
        integrated = self._spec.continuous and self.data.rows > 1
        if not integrated or self._integration_error(uncertainty.theta, substeps) < 0.01:
            return []
        message = (
            f"At these values, {substeps} steps a row are too few: twice as many change the "
            "simulation by over 1%. Raise `substeps`, or start again from this fit."
        )
        return [Message(code="coarse_integration", message=message)]
