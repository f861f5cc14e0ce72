"""The doubt in each gain that comes from having chosen the structure.

The rivals' posterior weights are exp(-score/2) (Schwarz, 1978), and the gain's law is the mixture
of theirs (Buckland, Burnham and Augustin, 1997). Its quantiles are used and not its variance, which
one faint rival with a near integrator would blow up.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

from core.arrays import Matrix, Vector
from core.methods.selection.output import Output, Trial
from core.methods.selection.plan import Plan

# So many rivals are weighed, of those within this much of the best score: odds of 1 in 150.
_RIVALS, WITHIN = 8, 10.0
_TAIL, _PRECISION = 0.025, 1e-4
_Z = float(-ndtri(_TAIL))


def gain_stds(output: Output, ranked: Sequence[Trial]) -> Plan[Vector]:
    """Return, for each input, a standard error of the best trial's gain that allows for the rivals.

    An input that is left out has not been shown to do nothing. Its gain is as doubtful as the best
    model that has every input says, and so is the gain of any input that could stand in for it.
    """
    best, inputs = ranked[0], len(output.data.inputs)
    rivals = [trial for trial in ranked[:_RIVALS] if trial.score < best.score + WITHIN]
    scores, gains, stds = [], [], []
    for trial in rivals if inputs else ():
        if (found := (yield from _gains(output, trial))) is not None:
            scores.append(trial.score)
            gains.append(found[0])
            stds.append(found[1])
    if not scores or scores[0] != best.score:
        return np.zeros(inputs)
    weights = np.exp((best.score - np.array(scores)) / 2)
    doubts = spread(weights / weights.sum(), np.array(gains), np.array(stds))
    for i in (i for i, channel in enumerate(best.model.channels) if not len(channel.b)):
        fuller = next((trial for trial in ranked if _adds(trial, best, i)), None)
        if fuller is not None and (found := (yield from _gains(output, fuller))) is not None:
            doubts = np.fmax(doubts, np.hypot((found[0] - gains[0]) / _Z, found[1]))
    return doubts


def _adds(trial: Trial, best: Trial, i: int) -> bool:
    pairs = enumerate(zip(trial.model.channels, best.model.channels, strict=True))
    return all(len(one.b) or not (j == i or len(other.b)) for j, (one, other) in pairs)


def _gains(output: Output, trial: Trial) -> Plan[tuple[Vector, Vector] | None]:
    again = yield from output.fit(trial.model, with_gains=True, best="")
    if again is None or again.fitted.gains is None or again.fitted.gain_stds is None:
        return None
    return again.fitted.gains, again.fitted.gain_stds


def spread(weights: Vector, means: Matrix, stds: Matrix) -> Vector:
    """Return the standard errors about the first mean whose intervals hold the mixture's."""
    found = np.zeros(means.shape[1])
    for i, (mean, std) in enumerate(zip(means.T, stds.T, strict=True)):
        known = np.isfinite(mean + std)
        if known[0]:
            offsets, sizes = mean[known] - mean[0], np.maximum(std[known], 1e-300)
            share = weights[known] / weights[known].sum()
            found[i] = max(_upper_quantile(share, sign * offsets, sizes) for sign in (1, -1)) / _Z
    return found


def _upper_quantile(weights: Vector, means: Vector, stds: Vector) -> float:
    def excess(x: float) -> float:
        return float(weights @ ndtr((means - x) / stds)) - _TAIL

    far = float(np.max(np.abs(means) + 3 * stds))
    if not excess(0.0) > 0 > excess(far):
        return 0.0
    return float(brentq(excess, 0.0, far, xtol=_PRECISION**3 * far, rtol=_PRECISION, disp=False))
