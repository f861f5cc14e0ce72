"""A linear model's matrices, as a result gives them."""

from typing import Any

import numpy as np

from core.arrays import Vector
from core.families.roles import Linear, Tangent
from core.schema.results import Continuous, DelayedSystem, Message, Result, System
from core.systems.delay_states import matching_state
from core.systems.dynamics import Track
from core.systems.linear import LinearSystem

# Delays are written out as states while none is this long, or while they make at most so many.
# The size of A grows with the square of that number: a thousand states are 4 MB of JSON.
_LONG_DELAY, _MOST_DELAY_STATES = 500, 1000


def writes_out_delays(family: Linear, theta: Vector) -> bool:
    short = family.system(theta).longest_delay < _LONG_DELAY
    return short or family.delay_states(theta) <= _MOST_DELAY_STATES


def export(result: Result, family: Linear, theta: Vector, simulated: Track | None) -> None:
    """Set `system`, `delayed_system` and `continuous`, given the simulation of the first
    experiment. With none the system starts at its levels."""
    export_continuous(result, family, theta)
    plant, data = family.system(theta).plant, family.data
    state = np.zeros(0) if simulated is None else simulated.initial_state
    if simulated is not None and isinstance(family, Tangent):
        if (deviation := family.deviation(theta, state)) is None:
            return
        state = deviation
    others = len(plant.A)
    if plant.longest_delay:
        assert plant.delays is not None
        fields = _fields(plant, data.sample_time)
        result.delayed_system = DelayedSystem(**fields, delays=plant.delays.tolist())
        if not writes_out_delays(family, theta):
            return
        plant = family.with_delay_states(theta).plant
    unknown = result.delayed_system or len(state) < len(plant.A) or np.isnan(state).any()
    if simulated is not None and unknown:
        state = matching_state(plant, others, data.experiments[0], simulated)
    state = np.r_[state, np.zeros(len(plant.A))][: len(plant.A)]
    result.system = System(**_fields(plant, data.sample_time), initial_state=state.tolist())


def export_poles(result: Result, family: Linear, theta: Vector) -> None:
    poles = [(pole.real, pole.imag) for pole in family.system(theta).poles.tolist()]
    result.poles = poles + [(0.0, 0.0)] * family.delay_states(theta)


def export_tangent(result: Result, family: Linear, theta: Vector) -> None:
    """Give an analysis of equations the linear system that it rests on, and where that holds."""
    if not isinstance(family, Tangent):
        return
    export(result, family, theta, None)
    export_poles(result, family, theta)
    if not family.exact:
        result.operating_point = point = family.operating_point
        where = ", ".join(f"{name} = {value:.6g}" for name, value in point.items())
        message = (
            f"The equations are linearised at the steady state {where}, so this holds for small "
            "moves about it. For another, give inputs or states in `operating_point`."
        )
        result.notes = [*result.notes, Message(code="operating_point", message=message)]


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
