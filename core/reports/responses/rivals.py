"""Whether a response calls for another kind of model than the one that was fitted to it."""

import math

import numpy as np

from core.arrays import Vector
from core.data.responses import Complex, Lines
from core.families.responses.family import ResponseFamily
from core.families.responses.orders import FEW_POLES
from core.families.responses.trials import Fitter, Orders, Trial, orders_of, skimmed, stride
from core.forms.frequency.criterion import Weighted
from core.forms.frequency.noise import Noise
from core.schema.models.continuous import ABSENT, TRANSFER_FUNCTION

# An unstable rival has up to so many poles, and is believed if its BIC is lower by so much.
_RIVAL_POLES, _DECISIVE = 6, 20.0
# Poles are not needed if leaving them out costs less log-likelihood than this for each unknown.
_NEEDLESS = 1.5
# An unstable rival is fitted to no more than so many lines.
_RIVAL_LINES = 300


class Rivals:
    """Other models of one channel, which are fitted to its lines and compared with its own."""

    def __init__(self, family: ResponseFamily, theta: Vector, k: int, poles: Complex) -> None:
        self._family, self._theta, self._k, self._poles = family, theta, k, poles
        path, n = family.paths[k], len(poles)
        last, self._size = path.blocks[-1], len(family.entries([k]))
        self._delays = np.array([path.dead_time(theta)] * (last.places[-1] != ABSENT))
        self._rational = last.kind == TRANSFER_FUNCTION
        self._zeros = n - (last.places[: last.states + 1].count(ABSENT) if self._rational else 1)

    def _own(self, few: slice, weights: Vector) -> tuple[Lines, Trial]:
        """Return some lines, and the model as a trial on them."""
        lines, path = self._family.data.lines[self._k][few], self._family.paths[self._k]
        channel = Weighted(lines, weights[few])
        errors = channel.weights * (lines.values - path.response(self._theta, lines.frequencies))
        parts = self._poles, self._zeros, self._delays, (channel.weights,), self._size
        return lines, Trial(*parts, log_likelihood=-channel.cost(channel.variance(errors)))

    def has_unstable(self, noise: Noise) -> bool:
        """Whether an unstable model is far better. Many stable poles can mimic one in a band."""
        n, step = len(self._poles), len(noise.variance) // _RIVAL_LINES + 1
        if not (self._family.stable and (noise.correlation or n > 2)):
            return False
        lines, own = self._own(slice(None, None, step), noise.weights)
        for count in range(1, min(n, _RIVAL_POLES) + 1):
            orders = Orders(count, min(count, self._zeros), bool(len(self._delays)))
            rival = Fitter([lines], False).fit(orders, own.weights, [own], scan=False)
            saving = (own.parameters - rival.parameters) * math.log(2 * len(lines))
            gain = 2 * (rival.log_likelihood - own.log_likelihood) + saving
            growing = (rival.poles.real > 0) & (np.abs(rival.poles) < lines.band[1])
            sound = not rival.correlation and rival.log_likelihood > own.log_likelihood - _DECISIVE
            if growing.any() and gain > _DECISIVE and sound:
                return True
        return False

    def has_simpler(self, noise: Noise) -> bool:
        """Whether fewer poles fit as well. Of very many, a pair is only left out."""
        family, n = self._family, len(self._poles)
        if not (self._rational and family.is_open([self._k])) or noise.correlation:
            return False
        channel = family.weighted[self._k]
        lines, own = self._own(stride(channel.lines), channel.weights)
        fitter = Fitter([lines], family.stable)
        for fewer in (2,) if n > FEW_POLES else range(1, min(n, 3)):
            orders = Orders(n - fewer, max(self._zeros - fewer, 0), bool(len(self._delays)))
            if n > FEW_POLES:
                whole = fitter.criterion(orders_of(own), own.weights).point(own.poles, self._delays)
                criterion = fitter.criterion(orders, own.weights)
                best = -criterion.cost(skimmed(criterion, whole)[0])
            else:
                best = fitter.fit(orders, own.weights, [own], True, False).log_likelihood
            if own.log_likelihood - best < _NEEDLESS * (own.parameters - fitter.size(orders)):
                return True
        return False
