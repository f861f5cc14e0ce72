"""Frequency and step responses on a grid chosen for one plant, for that and for plants near it."""

from dataclasses import replace

import numpy as np

from core.arrays import Array, Indices, Matrix, Vector
from core.families.roles import Linear
from core.schema.results import FrequencyChannel, FrequencyResponse, StepResponse
from core.systems.continuous import ContinuousPlants
from core.systems.linear import LinearSystem
from core.systems.plants import Complex, Plants
from core.uncertainty.bounds import Bounds

# A response has settled after so many time constants, and is cut off after so many rows.
_SETTLED, _MOST_ROWS = 6, 5000
# A pole with less damping than this has a point of the grid at its own frequency.
_RESONANT = 0.1
# With no sample time, a step response has at least so many rows.
_LEAST_ROWS = 500


def plants_of(family: Linear, thetas: Matrix) -> Plants | ContinuousPlants:
    """Return the plants in the model's own kind of time."""
    own = family.continuous(thetas)
    return family.plants(thetas) if own is None else own


def _rates(plant: LinearSystem) -> Complex:
    """Return log p of the poles that are neither delays nor integrators."""
    rates = np.log(plant.poles[np.abs(plant.poles) > 1e-9])
    return np.asarray(rates[np.abs(rates) > 1e-6])


def _moving_poles(plant: ContinuousPlants) -> Complex:
    """Return the poles that are not integrators."""
    poles = plant.poles()[0]
    return np.asarray(poles[np.abs(poles) > 1e-12 * np.abs(poles).max(initial=0.0)])


def _discrete_grids(
    plant: LinearSystem, asked: Vector | None, points: int
) -> tuple[Vector, Vector]:
    """Return the angles of a curve, and others too close for the states' phase to skip a turn."""
    if asked is None:
        lowest = min(np.abs(_rates(plant)).min(initial=1.0) / 30, 0.01)
        asked = np.geomspace(min(lowest, 0.1 / (1 + plant.longest_delay)), np.pi, points)
    return asked, np.linspace(0, asked.max(), 32 + 8 * len(plant.A))[1:]


def _continuous_grids(
    plant: ContinuousPlants, asked: Vector | None, points: int, sample_time: float | None
) -> tuple[Vector, Vector]:
    """Return the same as frequencies. A curve ends at the Nyquist frequency of any record."""
    poles, longest = _moving_poles(plant), plant.dead_times.max(initial=0.0)
    corners = np.r_[np.abs(poles), [1 / longest] if longest > 0 else []]
    corners = corners if len(corners) else np.array([1 / (sample_time or 1.0)])
    resonant = poles[np.abs(poles.real) < _RESONANT * poles.imag]
    if asked is None:
        highest = np.pi / sample_time if sample_time else 10 * corners.max()
        asked = np.geomspace(min(corners.min() / 30, highest / 300), highest, points)
        for peak in resonant.imag[(resonant.imag < highest) & (resonant.real != 0)]:
            asked[np.abs(np.log(asked / peak)).argmin()] = peak
    about = resonant.imag[:, None] + resonant.real[:, None] * np.array([-3, -1, 1, 3])
    lowest = min(asked.min(), corners.min() / 30)
    return asked, np.r_[np.geomspace(lowest, asked.max(), 100 + 20 * len(poles)), about.ravel()]


def recorded_sample_time(family: Linear) -> float | None:
    """A model that is stated with no data has a sample time of 1, which means nothing."""
    return family.data.sample_time if family.data.rows or family.problem.fit else None


class FrequencyCurves:
    """`of` gives (models, 2 × points, ny, nu): the magnitudes, then the phases in degrees."""

    def __init__(
        self, family: Linear, theta: Vector, frequencies: Vector | None = None, points: int = 200
    ) -> None:
        self._data, self._sources, step = family.data, family.sources, family.data.sample_time
        if (own := family.continuous(theta[None])) is None:
            plant, angles = family.plant(theta), None if frequencies is None else frequencies * step
            asked, fine = _discrete_grids(plant, angles, points)
            self._frequencies = asked / step if frequencies is None else frequencies
            undelayed, late = replace(family.plants(theta[None]), delays=None), plant.delays
        else:
            asked, fine = _continuous_grids(own, frequencies, points, recorded_sample_time(family))
            self._frequencies = asked
            undelayed, late = Plants(own.A, own.B, own.C, own.D), own.dead_times[0]
        # The phase is followed up from zero on the finer grid.
        grid, places = np.unique(np.concatenate([asked, fine]), return_inverse=True)
        places, at = places[: len(asked)], np.exp(1j * grid) if own is None else 1j * grid
        phase = np.nan_to_num(np.angle(undelayed.response(at)[0]))
        phase[0] -= 2 * np.pi * (phase[0] > 0.5 * np.pi + 0.1)
        self._at, self._phase = at[places], np.unwrap(phase, axis=0)[places]
        if late is not None:
            self._phase -= asked[:, None, None] * late
        self._late = np.zeros(()) if late is None else late
        self._back = np.exp(-1j * self._phase)

    def of(self, plants: Plants | ContinuousPlants) -> Array:
        shift: Array | float = 0.0
        if isinstance(plants, ContinuousPlants):
            # A longer dead time turns the phase on, by however many turns.
            shift = self._frequencies[:, None, None] * (self._late - plants.dead_times)[:, None]
            plants = replace(plants, dead_times=np.broadcast_to(self._late, plants.D.shape))
        response = plants.response(self._at)
        phase = np.degrees(self._phase + shift + np.angle(response * self._back))
        return np.concatenate([np.abs(response), phase], axis=1)

    def result(self, bounds: Bounds, brief: bool = False) -> FrequencyResponse:
        magnitude, phase = bounds[: len(self._at)], bounds[len(self._at) :]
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


def _rows_to_settle(rates: Complex) -> int:
    """Return the rows that poles need to settle, or to grow plainly, given their rates per row."""
    decay = rates.real
    slowest = max(np.abs(decay).min(initial=1.0), decay.max(initial=0.0), _SETTLED / _MOST_ROWS)
    return int(_SETTLED / slowest)


def _interval(plant: ContinuousPlants) -> float:
    """Return a time between rows that shows a plant's slowest mode, and faster ones if it can."""
    poles, longest = _moving_poles(plant), float(plant.dead_times.max(initial=0.0))
    if not len(poles):
        return 4 * (longest or 1.0) / _LEAST_ROWS
    span = longest + _SETTLED / np.fmax(np.abs(poles.real), 0.01 * np.abs(poles)).min()
    return float(np.clip(0.3 / np.abs(poles).max(), span / _MOST_ROWS, span / _LEAST_ROWS))


class StepCurves:
    """`of` gives (models, rows, ny, nu), for each row up to `steps`, or at most `points`."""

    def __init__(
        self, family: Linear, theta: Vector, steps: int | None = None, points: int | None = None
    ) -> None:
        self._data, self._sources = family.data, family.sources
        self._interval, delays = family.data.sample_time, np.zeros(1, np.int64)
        if (own := family.continuous(theta[None])) is None:
            plant = family.plant(theta)
            rates, order = _rates(plant), len(plant.A)
            delays = delays if plant.delays is None else plant.delays
        else:
            if not steps:
                self._interval = recorded_sample_time(family) or _interval(own)
            rates, order = _moving_poles(own) * self._interval, own.A.shape[1]
            delays = (own.dead_times[0].clip(0) / self._interval).astype(np.int64)
        steps = steps or _rows_to_settle(rates) + order + 20 + int(delays.max())
        self._rows: Indices = np.arange(steps)
        if points is not None and steps > points:
            # The first rows after each delay are kept densely, since the fast modes are seen there.
            starts = np.unique(delays)
            count = max(points // len(starts), 10)
            share, spare = np.linspace(0, 1, count), max(steps - starts[-1] - count, 0)
            after = np.arange(count) + np.rint(spare * share**2).astype(int)
            self._rows = np.unique([0, *np.add.outer(starts, after).ravel(), steps - 1])

    def of(self, plants: Plants | ContinuousPlants) -> Array:
        if isinstance(plants, ContinuousPlants):
            return plants.steps(self._rows, self._interval)
        return plants.steps(self._rows)

    def result(self, bounds: Bounds, brief: bool = False) -> StepResponse:
        channels = {
            output: {name: bounds[:, i, j].band(brief) for j, name in enumerate(self._sources)}
            for i, output in enumerate(self._data.outputs)
        }
        return StepResponse(time=(self._interval * self._rows).tolist(), channels=channels)
