"""The quantities of a linear model that do not depend on its state basis."""

import numpy as np

from core.arrays import Matrix, Vector
from core.families.base import Family
from core.families.roles import Linear
from core.uncertainty.bounds import Function


def invariants(family: Family, theta: Vector) -> tuple[list[str], Function] | None:
    """Return the names and the function of gains, poles and the innovation covariance.

    Poles are those at `theta` that are not pure delays, one of each conjugate pair, and the
    function follows each as the nearest to where it was.
    """
    if not isinstance(family, Linear):
        return None
    base = family.system(theta)
    inputs, outputs = family.data.inputs, family.data.outputs
    places = np.flatnonzero((base.poles.imag >= 0) & (np.abs(base.poles) > 1e-9))
    pairs = base.poles[places].imag > 0
    # A linear block between nonlinearities has no innovations of its own.
    upper = np.triu_indices(0 if np.isnan(base.noise).any() else len(outputs))
    names = [f"gain[{output},{name}]" for output in outputs for name in inputs]
    names += [f"pole[{i}].real" for i in places] + [f"pole[{i}].imag" for i in places[pairs]]
    names += [f"innovation_covariance[{outputs[i]},{outputs[j]}]" for i, j in np.transpose(upper)]

    def function(thetas: Matrix) -> Matrix:
        plants = family.plants(thetas)
        poles = np.linalg.eigvals(plants.A).astype(complex)
        if len(places):
            nearest = np.abs(base.poles[places, None] - poles[:, None]).argmin(axis=2)
            poles = np.take_along_axis(poles, nearest, axis=1)
        poles = poles[:, : len(places)]
        gains = plants.gains()[:, :, : len(inputs)].reshape(len(thetas), -1)
        noises = family.innovation_covariances(thetas)[:, upper[0], upper[1]]
        return np.hstack([gains, poles.real, poles[:, pairs].imag, noises])

    return names, function
