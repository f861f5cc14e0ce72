"""What a short record adds to a covariance: Student's t, and the law of the noise's size."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import chdtri, stdtrit

from core.arrays import Array, Indices, Mask, Matrix, Vector

# The chance that a 95% interval leaves on each side.
_TAIL = 0.025
# The step of a difference, in standard deviations.
_STEP = 1e-4
# The degrees of freedom of a variance that is known; those of χ² must be finite.
_KNOWN_DF = 1e9


def t_quantile(df: Vector) -> Vector:
    """Return the half-width of a 95% interval in standard errors, for each degrees of freedom."""
    return np.asarray(stdtrit(df, 1 - _TAIL))


class NoiseScale(NamedTuple):
    """An output's true variance is s times the estimated one, with s ~ `bias` `df` / χ²(df).

    That multiplies the entries of θ whose `owners` it is by s ** `powers`: 1 for a variance, ½ for
    a standard deviation, else 0.
    """

    powers: Vector
    owners: Indices
    bias: Vector
    df: Vector

    def unbiased(self, theta: Vector) -> Vector:
        return np.asarray(theta * self.bias[self.owners] ** self.powers)

    def limits(
        self,
        function: Callable[[Matrix], Array],
        theta: Vector,
        centre: Array,
        variance: Array,
        reach: Array,
        is_variance: Mask | bool = False,
    ) -> tuple[Array, Array]:
        """Return 95% limits of a function that has the value `centre` at the unbiased θ, and by
        the delta method that `variance` and the half-width `reach`.

        The part of the variance that s explains is replaced by the function's own values at the
        χ² limits of s, and joined to the rest on each side as variances are (Graybill and Wang,
        1980; Zou and Donner, 2008). That is exact for any monotone function of one variance.

        What `is_variance`, as one of several that share the noise, has errors that grow with it.
        So the rest of its interval is symmetric in its square root, if that stays above zero.
        """
        ends = self.df / chdtri(self.df, [[_TAIL], [1 - _TAIL]])
        scales = self.bias * np.vstack([1 + _STEP * np.sqrt(2 / self.df), ends])
        near, *far = function(theta * scales[:, self.owners] ** self.powers) - centre
        explained = np.square(near / _STEP)
        with np.errstate(all="ignore"):
            share = np.nan_to_num(explained / variance, posinf=0.0)
        below, above = np.fmin(np.fmin(*far), 0.0), np.fmax(np.fmax(*far), 0.0)
        # Noise with short tails has a variance that is surer than χ² says.
        shrink, rest = 1 / np.maximum(share, 1.0), np.sqrt(np.maximum(1 - share, 0.0)) * reach
        # (√v ± r / 2√v)² = v ± r + r²/4v.
        with np.errstate(all="ignore"):
            skew = np.where(is_variance, np.fmin(rest / (4 * centre), 0.5), 0.0)
        return (
            centre - np.sqrt(np.square(rest * (1 - skew)) + shrink * np.square(below)),
            centre + np.sqrt(np.square(rest * (1 + skew)) + shrink * np.square(above)),
        )


@dataclass(frozen=True)
class SmallSample:
    """`quantiles` has the half-width of a 95% interval along each column of a covariance's factor.

    A function of several columns takes their mean square, weighted by its variance from each
    (after Cochran and Cox, 1950).
    """

    quantiles: Vector
    scale: NoiseScale | None = None

    def stored(self, rows: Mask) -> dict[str, Array]:
        if (scale := self.scale) is None:
            return {"quantiles": self.quantiles}
        return {
            "quantiles": self.quantiles,
            "noise_powers": scale.powers[rows],
            "noise_owners": scale.owners[rows],
            "noise_law": np.array([scale.bias, scale.df]),
        }

    @classmethod
    def restored(cls, stored: Mapping[str, Array], source: Indices, kept: Mask) -> Self | None:
        """Return None for an estimate that was stored without; its limits are normal."""
        if "quantiles" not in stored:
            return None
        if "noise_law" not in stored:
            return cls(stored["quantiles"])
        powers, owners = stored["noise_powers"][source] * kept, stored["noise_owners"][source]
        return cls(
            stored["quantiles"], NoiseScale(powers, owners.astype(int), *stored["noise_law"])
        )


def side_by_side(parts: Sequence[tuple[SmallSample | None, tuple[int, ...]]]) -> SmallSample:
    """Join those of independent estimates of one output each, given with their factors' shapes."""
    quantiles, scales = [], []
    for output, (small, (entries, columns)) in enumerate(parts):
        quantiles.append(small.quantiles if small else t_quantile(np.full(columns, np.inf)))
        owners = np.full(entries, output)
        known = NoiseScale(np.zeros(entries), owners, np.ones(1), np.full(1, _KNOWN_DF))
        scales.append(small.scale._replace(owners=owners) if small and small.scale else known)
    scale = NoiseScale(*map(np.concatenate, zip(*scales, strict=True)))
    return SmallSample(np.concatenate(quantiles), scale)
