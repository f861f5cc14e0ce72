"""A linear model's matrices, as a result gives them."""

from typing import Any

import numpy as np

from core.arrays import Vector
from core.families.roles import Linear
from core.schema.results import Continuous, DelayedSystem, Result, System
from core.systems.delay_states import matching_state
from core.systems.dynamics import Track
from core.systems.linear import LinearSystem

# Delays are written out as states while none is this long, or while they make at most so many.
# The size of A grows with the square of that number: a thousand states are 4 MB of JSON.
_LONG_DELAY, _MOST_DELAY_STATES = 500, 1000


def writes_out_delays(family: Linear, theta: Vector) -> bool:
    short = family.system(theta).longest_delay < _LONG_DELAY
    return short or family.delay_states(theta) <= _MOST_DELAY_STATES


def export(result: Result, family: Linear, theta: Vector, simulated: Track) -> None:
    """Set `system`, `delayed_system` and `continuous`, given the simulation of the first
    experiment."""
    export_continuous(result, family, theta)
    plant, data, state = family.system(theta).plant, family.data, simulated.initial_state
    if plant.longest_delay:
        assert plant.delays is not None
        fields = _fields(plant, data.sample_time)
        result.delayed_system = DelayedSystem(**fields, delays=plant.delays.tolist())
        if not writes_out_delays(family, theta):
            return
        others, plant = len(plant.A), family.with_delay_states(theta).plant
        state = matching_state(plant, others, data.experiments[0], simulated)
    elif np.isnan(state).any():
        state = matching_state(plant, len(plant.A), data.experiments[0], simulated)
    fields = _fields(plant, data.sample_time)
    result.system = System(**fields, initial_state=state[: len(plant.A)].tolist())


def export_continuous(result: Result, family: Linear, theta: Vector) -> None:
    """Set `continuous`, if the model is in continuous time."""
    if (plants := family.continuous(theta[None])) is not None:
        fields = {name: getattr(plants, name)[0].tolist() for name in (*"ABCD", "dead_times")}
        poles = [(pole.real, pole.imag) for pole in plants.poles()[0].tolist()]
        result.continuous = Continuous(**fields, poles=poles)


def _fields(plant: LinearSystem, sample_time: float) -> dict[str, Any]:
    fields = {name: getattr(plant, name).tolist() for name in "ABCD"}
    levels = {"input_offset": plant.u0.tolist(), "output_offset": plant.y0.tolist()}
    return fields | levels | {"sample_time": sample_time}
