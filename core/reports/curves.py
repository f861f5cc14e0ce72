"""Frequency and step responses on a grid chosen for one plant, for that and for plants near it."""

import numpy as np

from core.arrays import Array, Vector
from core.families.roles import Linear
from core.schema.results import FrequencyChannel, FrequencyResponse, StepResponse
from core.systems.linear import LinearSystem
from core.systems.plants import Plants
from core.uncertainty.bounds import Bounds


def _rates(plant: LinearSystem) -> Array:
    """Return log p of the poles that are neither delays nor integrators."""
    rates = np.log(plant.poles[np.abs(plant.poles) > 1e-9])
    return np.asarray(rates[np.abs(rates) > 1e-6])


class FrequencyCurves:
    """`of` gives (models, 2 × points, ny, nu): the magnitudes, then the phases in degrees."""

    def __init__(
        self,
        plant: LinearSystem,
        family: Linear,
        frequencies: Vector | None = None,
        points: int = 200,
    ) -> None:
        data, self._sources = family.data, family.sources
        if frequencies is None:
            lowest = min(np.abs(_rates(plant)).min(initial=1.0) / 30, 0.01)
            lowest = min(lowest, 0.1 / (1 + plant.longest_delay))
            frequencies = np.geomspace(lowest, np.pi, points) / data.sample_time
        self._data, self._frequencies = data, frequencies
        angles = frequencies * data.sample_time
        self._z = np.exp(1j * angles)
        # The phase is followed up from zero on a grid too fine to skip a turn of the states.
        fine = np.linspace(0, angles.max(), 32 + 8 * len(plant.A))[1:]
        grid, places = np.unique(np.concatenate([angles, fine]), return_inverse=True)
        response = Plants.of([plant.undelayed]).response(np.exp(1j * grid))[0]
        phase = np.nan_to_num(np.angle(response))
        phase[0] -= 2 * np.pi * (phase[0] > 0.5 * np.pi + 0.1)
        self._phase = np.unwrap(phase, axis=0)[places[: len(angles)]]
        if plant.delays is not None:
            self._phase -= angles[:, None, None] * plant.delays
        self._back = np.exp(-1j * self._phase)

    def of(self, plants: Plants) -> Array:
        response = plants.response(self._z)
        phase = np.degrees(self._phase + np.angle(response * self._back))
        return np.concatenate([np.abs(response), phase], axis=1)

    def result(self, bounds: Bounds, brief: bool = False) -> FrequencyResponse:
        magnitude, phase = bounds[: len(self._z)], bounds[len(self._z) :]
        np.maximum(magnitude.lower, 0.0, out=magnitude.lower)
        channels = {
            output: {
                name: FrequencyChannel(
                    magnitude=magnitude[:, i, j].band(brief), phase=phase[:, i, j].band(brief)
                )
                for j, name in enumerate(self._sources)
            }
            for i, output in enumerate(self._data.outputs)
        }
        return FrequencyResponse(frequencies=self._frequencies.tolist(), channels=channels)


class StepCurves:
    """`of` gives (models, rows, ny, nu), for each row up to `steps`, or at most `points`."""

    def __init__(
        self,
        plant: LinearSystem,
        family: Linear,
        steps: int | None = None,
        points: int | None = None,
    ) -> None:
        if steps is None:
            decay = _rates(plant).real
            slowest = max(np.abs(decay).min(initial=1.0), decay.max(initial=0.0), 6 / 5000)
            steps = int(6 / slowest) + len(plant.A) + 20 + plant.longest_delay
        self._data, self._sources, self._rows = family.data, family.sources, np.arange(steps)
        if points is not None and steps > points:
            # The first rows after each delay are kept densely, since the fast modes are seen there.
            starts = np.unique(0 if plant.delays is None else plant.delays)
            count = max(points // len(starts), 10)
            share, spare = np.linspace(0, 1, count), max(steps - starts[-1] - count, 0)
            after = np.arange(count) + np.rint(spare * share**2).astype(int)
            self._rows = np.unique([0, *np.add.outer(starts, after).ravel(), steps - 1])

    def of(self, plants: Plants) -> Array:
        return plants.steps(self._rows)

    def result(self, bounds: Bounds, brief: bool = False) -> StepResponse:
        channels = {
            output: {name: bounds[:, i, j].band(brief) for j, name in enumerate(self._sources)}
            for i, output in enumerate(self._data.outputs)
        }
        return StepResponse(time=(self._data.sample_time * self._rows).tolist(), channels=channels)
