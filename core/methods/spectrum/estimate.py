"""What any of the estimators finds of one output."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from core.arrays import Matrix, Vector
from core.state import State


@dataclass(frozen=True)
class Estimate(State):
    """At each frequency: the response to each input, (points, inputs), and its `variance`
    E|error|², which is NaN where the data say nothing, with the `radial` part that is the
    magnitude's; the power of the `noise`, and of the `signal` that the inputs cause. White noise
    has its variance for power.

    The variance has `freedom` real degrees of freedom, and the noise `noise_freedom`. Periodic data
    also show the power of the `distortion`, which repeats and yet is no linear response.
    """

    real: Matrix
    imaginary: Matrix
    variance: Matrix
    radial: Matrix
    freedom: Matrix
    noise: Vector
    noise_freedom: Vector
    signal: Vector
    distortion: Vector | None = None

    @classmethod
    def pooled(cls, found: Sequence[Self], measured: float) -> Self:
        """Join the estimates from several fillings of the gaps in a record of which that share was
        `measured`. The variance gains that between them (Rubin, 1987)."""
        if (count := len(found)) == 1:
            return found[0]

        def each(name: str) -> Matrix:
            return np.array([getattr(one, name) for one in found])

        names = [name for name, value in vars(found[0]).items() if value is not None]
        mean = {name: each(name).mean(axis=0) for name in names}
        between = sum(each(part).var(axis=0, ddof=1) for part in ("real", "imaginary"))
        within, between = mean["variance"], (1 + 1 / count) * between
        mean["variance"], mean["radial"] = within + between, mean["radial"] + between / 2
        mean["freedom"] = np.square(within + between) / (
            within**2 / mean["freedom"] + between**2 / (2 * (count - 1))
        )
        scatter = (1 + 1 / count) * np.log(each("noise")).var(axis=0, ddof=1)
        mean["noise_freedom"] = 2 / (2 / (measured * mean["noise_freedom"]) + scatter)
        return cls(**mean)
