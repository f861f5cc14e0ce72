"""What the constraints on a state-space model leave free: its noise, and its basis."""

import numpy as np

from core.arrays import Indices
from core.schema.theta import Parameters


def noise_places(parameters: Parameters) -> Indices:
    """Return the places in θ of the entries of [[Q, S], [S', R]]."""
    Q, R, S = map(parameters.indices, "QRS")
    return np.vstack([np.hstack([Q, S]), np.hstack([S.T, R])])


def is_open(parameters: Parameters, name: str) -> bool:
    """Whether an array is free, with no bounds beyond those that any covariance has."""
    lower, upper, free = (
        parameters.view(flat, name)
        for flat in (parameters.lower, parameters.upper, parameters.free)
    )
    if parameters.declared[name].covariance:
        lower = np.where(np.eye(len(lower), dtype=bool) & (lower == 0), -np.inf, lower)
    return bool(free.all() and (lower == -np.inf).all() and (upper == np.inf).all())


def has_free_noise(parameters: Parameters) -> bool:
    """Whether the noise can take any gain K and any innovation covariance."""
    return all(is_open(parameters, name) for name in "QRS")


def has_free_basis(parameters: Parameters) -> bool:
    """Whether every change of state basis keeps to the constraints."""

    def zero(name: str) -> bool:
        place = parameters.slices[name]
        return not parameters.free[place].any() and not parameters.given[place].any()

    def covariant_starts() -> bool:
        """Each experiment's x0 is open, or is zero."""
        places = parameters.indices("x0").reshape(-1, parameters.declared["A"].shape[0])
        free, lower, upper = parameters.free[places], parameters.lower, parameters.upper
        opened = (free & (lower[places] == -np.inf) & (upper[places] == np.inf)).all(axis=1)
        return bool((opened | ~(free.any(axis=1) | parameters.given[places].any(axis=1))).all())

    names = [name for name in "ABCFGQS" if name in parameters.slices]
    matrices = all(is_open(parameters, name) or (name not in "AC" and zero(name)) for name in names)
    return matrices and ("x0" not in parameters.slices or covariant_starts())
