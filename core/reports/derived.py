"""The quantities of a linear model that do not depend on its state basis."""

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.families.base import Family
from core.families.roles import Linear, exactly_linear
from core.reports.curves import plants_of
from core.systems.plants import eigenvalues
from core.uncertainty.bounds import Function

# What an engineer reads from a pole s: -1/Re s, |s| and -Re s/|s|.
_READINGS = ("time_constant", "frequency", "damping")
# A pole in z this near to 0 is a pure delay, and one this near to 1 an integrator.
_DELAY, _INTEGRATOR = 1e-9, 1e-13


def restates_a_pole(name: str) -> bool:
    """Whether a quantity follows from a pole's two parts, and so needs no diagnostics."""
    return name.startswith("pole[") and name.endswith(_READINGS)


def invariants(model: Family, theta: Vector) -> tuple[list[str], Function] | None:
    """Return the names and the function of gains, poles and the innovation covariance."""
    if (family := exactly_linear(model, theta)) is None:
        return None
    inputs, outputs, poles = family.data.inputs, family.data.outputs, _Poles(family, theta)
    # A linear block between nonlinearities has no innovations of its own.
    noisy = not np.isnan(family.innovation_covariances(theta[None])).any()
    upper = np.triu_indices(len(outputs) if noisy else 0)
    names = [f"gain[{output},{name}]" for output in outputs for name in inputs] + poles.names
    names += [f"innovation_covariance[{outputs[i]},{outputs[j]}]" for i, j in np.transpose(upper)]

    def function(thetas: Matrix) -> Matrix:
        plants = plants_of(family, thetas)
        gains = plants.gains()[:, :, : len(inputs)].reshape(len(thetas), -1)
        noises = family.innovation_covariances(thetas)[:, upper[0], upper[1]]
        return np.hstack([gains, *poles.of(plants.A), noises])

    return names, function


class _Poles:
    """The poles at θ that are not pure delays, one of each conjugate pair.

    Each is followed to other values of θ as the nearest to where it was. Its `real` and `imag` are
    always those in z.
    """

    def __init__(self, family: Linear, theta: Vector) -> None:
        own = family.continuous(theta[None])
        poles = family.system(theta).poles if own is None else own.poles()[0]
        self._continuous = own is not None
        places = np.flatnonzero((poles.imag >= 0) & (self._continuous | (np.abs(poles) > _DELAY)))
        self._poles, self._pairs = poles[places], poles[places].imag > 0
        self._step = family.data.sample_time
        parts = [(i, "real") for i in places] + [(i, "imag") for i in places[self._pairs]]
        parts += [(i, name) for name in _READINGS for i in places]
        self.names = [f"pole[{i}].{name}" for i, name in parts]

    def of(self, A: Array) -> list[Matrix]:
        """Return the columns of `names`, given each model's A."""
        if not len(self._poles):
            return []
        found = eigenvalues(A)
        nearest = np.abs(self._poles[:, None] - found[:, None]).argmin(axis=2)
        poles = np.take_along_axis(found, nearest, axis=1)
        with np.errstate(all="ignore"):
            if self._continuous:
                s, z = poles, np.exp(poles * self._step)
            else:
                s, z = np.log(poles) * (abs(poles - 1) > _INTEGRATOR) / self._step, poles
            time_constants = np.where(s.real == 0, np.nan, -1 / s.real)
            readings = [time_constants, np.abs(s), -s.real / np.abs(s)]
        return [z.real, z[:, self._pairs].imag, *readings]
