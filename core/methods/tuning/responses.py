"""The tuned loop's step responses, with bands over the draws."""

from dataclasses import replace

import numpy as np

from core.arrays import Array, Indices, Matrix, Vector
from core.methods.analyses.loop import Loop
from core.schema.methods.decisions import Pid
from core.schema.results import Band, ClosedLoop
from core.systems.closed_loop import CURVES, closed_loop_steps
from core.systems.continuous import ContinuousPlants
from core.systems.controllers import by_tustin, pid
from core.uncertainty.bounds import rounded

_POINTS, _MOST_ROWS = 300, 100_000
# A continuous loop is simulated in steps of this many radians at its crossover.
_FINE = 0.02
# The curves first span so many radians at the crossover. That is doubled until their last third
# moves by less than this share of their range.
_FIRST_SPAN, _SETTLED = 8.0, 0.01
# The bands take as many draws as so many multiplications allow, within these limits.
_WORK, _LEAST_DRAWS, _MOST_DRAWS = 3e7, 80, 800


def closed_loop(
    loop: Loop, controller: Pid, theta: Vector, draws: Matrix, crossover: float
) -> ClosedLoop:
    """Return the responses at θ, and the pointwise 95% limits of those at the `draws`."""
    interval = _FINE / crossover if loop.continuous else loop.family.data.sample_time
    top, bottom = by_tustin(*pid(**controller.model_dump()), interval)

    def simulated(thetas: Matrix, rows: Indices) -> Array:
        if isinstance(plants := loop.plants(thetas), ContinuousPlants):
            # Holding the input delays it by half a step, which the plant gives back.
            plants = replace(plants, dead_times=plants.dead_times - interval / 2).sampled(interval)
        return closed_loop_steps(plants, top, bottom, rows)

    length = int(np.clip(_FIRST_SPAN / (crossover * interval), 12, _MOST_ROWS))
    while True:
        rows = np.unique(np.rint(length * np.linspace(0, 1, _POINTS) ** 1.5).astype(np.int64))
        centre = simulated(theta[None], rows)[0]
        moves = np.ptp(centre[3 * rows >= 2 * length], axis=0)
        if (moves <= _SETTLED * np.ptp(centre, axis=0)).all() or 2 * length > _MOST_ROWS:
            break
        length *= 2
    time, work = (interval * rows).tolist(), length * (loop.plants(theta[None]).A.size + 10)
    if len(draws) == 1:
        bands = [Band(value=curve.tolist(), lower=None, upper=None) for curve in centre.T]
    else:
        count = int(np.clip(_WORK / work, _LEAST_DRAWS, _MOST_DRAWS))
        curves = simulated(draws[:: max(len(draws) // count, 1)], rows)
        # A loop that has overflowed lies beyond every other, and its side does not matter.
        limits = np.quantile(
            np.nan_to_num(curves, nan=1e300).clip(-1e300, 1e300), [0.025, 0.975], 0
        )
        parts = (rounded(own) for own in np.concatenate([centre[None], limits]).transpose(2, 0, 1))
        bands = [Band(value=value, lower=lower, upper=upper) for value, lower, upper in parts]
    return ClosedLoop(time=time, **dict(zip(CURVES, bands, strict=True)))
