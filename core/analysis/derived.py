"""The quantities of a linear model that do not depend on its state basis."""

import numpy as np

from core.analysis.bounds import Function
from core.arrays import Vector
from core.families.base import Family
from core.forms.system import LinearSystem
from core.spec.results import System


def invariants(family: Family, theta: Vector) -> tuple[list[str], Function] | None:
    """Return the names and the function of gains, poles and the innovation covariance.

    Poles are those at `theta` that are not pure delays, one of each conjugate pair, and the
    function follows each as the nearest to where it was.
    """
    base = family.system(theta)
    if base is None:
        return None
    inputs, outputs = family.data.inputs, family.data.outputs
    places = np.flatnonzero((base.poles.imag >= 0) & (np.abs(base.poles) > 1e-9))
    pairs = base.poles[places].imag > 0
    # A linear block between nonlinearities has no innovations of its own.
    upper = np.triu_indices(0 if np.isnan(base.noise).any() else len(outputs))
    names = [f"gain[{output},{name}]" for output in outputs for name in inputs]
    names += [f"pole[{i}].real" for i in places] + [f"pole[{i}].imag" for i in places[pairs]]
    names += [f"innovation_covariance[{outputs[i]},{outputs[j]}]" for i, j in np.transpose(upper)]

    def function(theta: Vector) -> Vector:
        system = family.system(theta)
        assert system is not None
        poles = np.linalg.eigvals(system.plant.A)
        if len(places):
            poles = poles[np.abs(base.poles[places, None] - poles).argmin(axis=1)]
        poles = poles[: len(places)]
        gains = _gain(system.plant)[:, : len(inputs)]
        parts = gains.ravel(), poles.real, poles[pairs].imag, system.noise[upper]
        return np.concatenate(parts)

    return names, function


def _gain(plant: LinearSystem) -> Vector:
    try:
        return plant.C @ np.linalg.solve(np.eye(len(plant.A)) - plant.A, plant.B) + plant.D
    except np.linalg.LinAlgError:
        return np.full(plant.D.shape, np.nan)


def exported(system: LinearSystem, initial_state: Vector, sample_time: float) -> System:
    plant = system.plant
    return System(
        A=plant.A.tolist(),
        B=plant.B.tolist(),
        C=plant.C.tolist(),
        D=plant.D.tolist(),
        sample_time=sample_time,
        input_offset=plant.u0.tolist(),
        output_offset=plant.y0.tolist(),
        initial_state=initial_state[: len(plant.A)].tolist(),
    )
