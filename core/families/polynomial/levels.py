"""The output's level where a drift hides it from the likelihood: the best constant."""

import numpy as np

from core.arrays import Vector
from core.data.records import Data
from core.families.polynomial import kernels as k
from core.families.polynomial.coordinates import integrating_input
from core.families.polynomial.realisation import realise
from core.families.polynomial.structure import Structure
from core.systems.rest import AtRest, Resting, level_at, with_constants


def with_best_level(s: Structure, theta: Vector, data: Data, rests: list[Vector] | None) -> Vector:
    """Return θ with the offset that brings its simulations nearest to the measurements.

    They start at these inputs at `rests`, or else from a fitted state. Such a state gives an
    integrator any level, so then it is the input that holds it steady that is found.
    """
    plant, moved = realise(s, theta).plant, theta.copy()
    measured = [(i, e) for i, e in enumerate(data.experiments) if not np.isnan(e.y).all()]
    at, sign, shifts = s.offset, 1.0, []
    if rests is not None:
        for i, experiment in measured:
            start = AtRest.of(rests[i], level_at(plant, rests[i]))
            shifts.append(
                np.nanmean(experiment.y - Resting(plant).simulate(experiment, start).mean)
            )
    else:
        rows, paths = (
            data.rows / len(data.experiments),
            (np.zeros(plant.C.T.shape), np.ones((1, 1))),
        )
        if (j := integrating_input(s, theta.tolist(), rows, data.input_moments[1])) != k.ABSENT:
            at, sign, paths = s.offset + 1 + j, -1.0, (plant.B[:, [j]], plant.D[:, [j]])
        system = with_constants(plant, *paths)
        shifts = [system.simulate(experiment).initial_state[-1] for _, experiment in measured]
    moved[at] += sign * np.average(shifts, weights=[len(e) for _, e in measured])
    return moved if np.isfinite(moved[at]) else theta
