"""Keeping the roots of a monic polynomial, given without its 1, within a circle."""

import numpy as np

from core.arrays import Matrix, Vector

# A root nearer the origin is too far from the circle for a linear model of its move to matter.
_NEAR = 0.7


def radius(coefficients: Vector) -> float:
    """Return the size of the largest root."""
    if not np.isfinite(coefficients).all():
        return np.inf
    return float(np.abs(np.roots(np.r_[1.0, coefficients])).max(initial=0.0))


def root_constraints(coefficients: Vector, rim: float) -> tuple[Matrix, Vector]:
    """Return G and s: to first order, a move m keeps the roots within `rim` if G m ≤ s.

    A root r of P moves by -dP(r)/P'(r).
    """
    polynomial = np.r_[1.0, coefficients]
    roots = np.roots(polynomial)
    roots = roots[(np.abs(roots) > _NEAR) & (roots.imag >= 0)]
    slope = np.polyval(np.polyder(polynomial), roots)
    roots, slope = roots[slope != 0], slope[slope != 0]
    powers = np.vander(roots, len(coefficients))
    normals = -(powers * (roots.conj() / np.abs(roots) / slope)[:, None]).real
    return normals, np.maximum(rim - np.abs(roots), 0.0)


def drawn_in(coefficients: Vector, rim: float, mirror: bool = False) -> Vector:
    """Move each root beyond `rim` onto it, or to its `mirror` image in the unit circle."""
    roots = np.roots(np.r_[1.0, coefficients])
    if not (outside := np.abs(roots) > rim).any():
        return coefficients
    sizes = np.abs(roots[outside])
    roots[outside] *= 1 / sizes**2 if mirror else rim / sizes
    return np.asarray(np.poly(roots).real[1:])
