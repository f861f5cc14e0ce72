"""The `frequency_response` and `step_response` of a linear model, with their bands."""

import numpy as np

from core.analysis.uncertainty import Bounds, Uncertainty, uncertainty_of
from core.arrays import Array, Vector
from core.errors import SpecError
from core.families.base import Family
from core.forms.system import LinearSystem, propagate
from core.methods.base import Analysis, Outcome, State
from core.source import Draws
from core.spec.methods.responses import FrequencyResponseSpec, StepResponseSpec
from core.spec.results import FrequencyChannel, FrequencyResponse, Result, StepResponse


def plant_at(family: Family, theta: Vector) -> LinearSystem:
    system = family.system(theta)
    if system is None or not family.data.inputs:
        raise SpecError(
            "method.type",
            "The model has no linear path from an input to an output.",
            "Use `simulate` with an input of your own.",
        )
    return system.plant


def _slowest_rate(plant: LinearSystem) -> float:
    """Return the smallest |log p| of the poles that are not integrators, at most 1."""
    rates = np.abs(np.log(plant.poles[np.abs(plant.poles) > 1e-9]))
    return float(rates[rates > 1e-6].min(initial=1.0))


def frequency_response(
    family: Family, uncertainty: Uncertainty, frequencies: Vector | None = None
) -> FrequencyResponse:
    data, plant = family.data, plant_at(family, uncertainty.theta)
    if frequencies is None:
        angles = np.geomspace(min(_slowest_rate(plant) / 30, 0.01), np.pi, 200)
        frequencies = angles / data.sample_time
    z = np.exp(1j * frequencies * data.sample_time)
    centre = plant.response(z)
    phase = _unwrapped_phase(plant, frequencies * data.sample_time)

    def polar(theta: Vector) -> Array:
        response = plant_at(family, theta).response(z)
        return np.stack([np.abs(response), np.degrees(phase + np.angle(response * centre.conj()))])

    b = uncertainty.without(family.parameters.nuisance).bounds(polar)
    b.lower[0] = np.maximum(b.lower[0], 0.0)
    every = slice(None)
    channels = {
        output: {
            name: FrequencyChannel(
                magnitude=b.band((0, every, i, j)), phase=b.band((1, every, i, j))
            )
            for j, name in enumerate(data.inputs)
        }
        for i, output in enumerate(data.outputs)
    }
    return FrequencyResponse(frequencies=frequencies.tolist(), channels=channels)


def _unwrapped_phase(plant: LinearSystem, angles: Vector) -> Array:
    """Return the phase at `angles`, followed up from zero on a grid too fine to skip a turn."""
    fine = np.linspace(0, angles.max(), 64 + 8 * len(plant.A))[1:]
    grid, places = np.unique(np.concatenate([angles, fine]), return_inverse=True)
    phase = np.unwrap(np.nan_to_num(np.angle(plant.response(np.exp(1j * grid)))), axis=0)
    return phase[places[: len(angles)]]


def step_response(
    family: Family, uncertainty: Uncertainty, steps: int | None = None
) -> StepResponse:
    data, plant = family.data, plant_at(family, uncertainty.theta)
    if steps is None:
        decay = np.abs(np.log(np.abs(plant.poles[np.abs(plant.poles) > 1e-9])))
        slowest = decay[decay > 1e-6].min(initial=1.0)
        growth = np.log(np.abs(plant.poles).max(initial=1.0))
        steps = int(min(6 / max(slowest, growth), 5000)) + len(plant.A) + 20

    def response(theta: Vector) -> Array:
        p = plant_at(family, theta)
        rest = np.zeros(len(p.A))
        states = [propagate(p.A, np.tile(column, (steps, 1)), rest) for column in p.B.T]
        return np.stack([x @ p.C.T for x in states], axis=2) + p.D

    b: Bounds = uncertainty.without(family.parameters.nuisance).bounds(response)
    channels = {
        output: {name: b.band((slice(None), i, j)) for j, name in enumerate(data.inputs)}
        for i, output in enumerate(data.outputs)
    }
    return StepResponse(time=(data.sample_time * np.arange(steps)).tolist(), channels=channels)


class Frequency(Analysis):
    def result(self, state: State, draws: Draws | None) -> Outcome:
        spec, uncertainty = self.problem.method, uncertainty_of(self.problem)
        assert isinstance(spec, FrequencyResponseSpec)
        asked = None if spec.frequencies is None else np.array(spec.frequencies)
        response = frequency_response(self.family, uncertainty, asked)
        return Outcome(Result(uncertainty=uncertainty.kind, frequency_response=response))


class UnitStep(Analysis):
    def result(self, state: State, draws: Draws | None) -> Outcome:
        spec, uncertainty = self.problem.method, uncertainty_of(self.problem)
        assert isinstance(spec, StepResponseSpec)
        response = step_response(self.family, uncertainty, spec.steps)
        return Outcome(Result(uncertainty=uncertainty.kind, step_response=response))
