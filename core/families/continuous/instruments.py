"""One channel's poles by simplified refined instrumental variables (Young and Jakeman, 1980).

Both signals pass through s^k/A(s), for the last estimate of A, which at first is a state-variable
filter. The model's equation is then linear in its coefficients. The instruments are the same
filters of the simulated output, so the noise biases nothing. A constant and the free responses of
the filters are regressors too, for a plant that was not at rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from core.arrays import Matrix, Vector
from core.families.continuous.records import regress
from core.families.continuous.simulation import respond
from core.systems.plants import Complex

# Every filter is refined so many times, and the best few so many more.
_FIRST_ROUNDS, _KEPT, _MORE_ROUNDS = 2, 3, 5
# So many experiments are used, the longest first.
_MOST_EXPERIMENTS = 8
_EVEN, _NO_INPUT = np.empty(0), np.zeros((1, 2))


@dataclass(frozen=True)
class Channel:
    """`numerator` has the coefficients of s⁰, s¹, ... over a monic denominator. `cost` is the sum
    of squared simulation errors, and `forced` each experiment's response."""

    poles: Complex
    dead_time: float
    numerator: Vector
    cost: float = np.inf
    forced: Sequence[Vector] = ()


class Instruments:
    """Signals are given by experiment, `step` apart. The input is a deviation from rest."""

    def __init__(self, u: Sequence[Vector], y: Sequence[Vector], step: float, zeros: int) -> None:
        self._u, self._step, self._zeros = [x[None].copy() for x in u], step, zeros
        self._used = sorted(range(len(u)), key=lambda i: -len(u[i]))[:_MOST_EXPERIMENTS]
        self._y = [y[i] - y[i].mean() for i in self._used]
        self._slowest = 0.1 / (step * max(map(len, u)))

    def best(
        self, poles: int, rates: Sequence[float], dead_times: Sequence[float]
    ) -> list[Channel]:
        """Return a few estimates, the best first, from filters (s + rate)ⁿ at each dead time."""
        firsts = [
            Channel(np.full(poles, -rate, complex), dead_time, np.ones(self._zeros + 1))
            for rate in rates
            for dead_time in dead_times
        ]
        found = sorted((self._refined(one, _FIRST_ROUNDS) for one in firsts), key=_cost)[:_KEPT]
        return sorted((self._refined(one, _MORE_ROUNDS) for one in found), key=_cost)

    def _refined(self, channel: Channel, rounds: int) -> Channel:
        best = channel
        for turn in range(rounds + 1):
            try:
                fitted, poles = self._round(channel, channel.cost < np.inf, last=turn == rounds)
            except np.linalg.LinAlgError:
                break
            best, channel = min(best, fitted, key=_cost), replace(fitted, poles=poles)
        return best

    def _round(self, channel: Channel, instrumented: bool, last: bool) -> tuple[Channel, Complex]:
        """Return the channel with its best numerator, and the next poles."""
        n, terms = len(channel.poles), self._zeros + 1
        w = float(np.exp(np.log(np.abs(channel.poles)).mean()))
        a = np.poly(channel.poles / w).real[:0:-1]
        # State k is w^(n-k) s^k/A u, and the last output is sⁿ/A u.
        M = np.vstack([w * np.eye(n, n + 1, 1), np.eye(n + 1)])
        M[n - 1, :n], M[-1, :n] = -w * a, -a
        driven = [self._filtered(M, u, channel.dead_time, np.zeros(n))[:terms] for u in self._u]
        free = (self._filtered(M, 0 * y[None], 0.0, np.eye(n)[-1]) for y in self._y)
        starts = block_diag(*(np.vstack([one[:n], np.ones(one.shape[1])]) for one in free))
        known, y = (
            np.vstack([np.hstack([driven[i] for i in self._used]), starts]),
            np.hstack(self._y),
        )
        weights = regress(known, y)
        simulated = weights @ known
        cost = float(np.square(y - simulated).sum())
        numerator = weights[:terms] * w ** (n - np.arange(terms))
        forced = [weights[:terms] @ one for one in driven]
        fitted = Channel(
            channel.poles, channel.dead_time, numerator, np.nan_to_num(cost, nan=np.inf), forced
        )
        if last:
            return fitted, channel.poles
        own = self._of_output(M, y)
        regressors = np.vstack([own, known])
        instruments = (
            np.vstack([self._of_output(M, simulated), known]) if instrumented else regressors
        )
        sizes = np.linalg.norm(instruments, axis=1) + 1e-300
        products = instruments @ regressors.T / sizes / sizes[:, None]
        change = (
            np.linalg.lstsq(products, instruments @ (y - a @ own) / sizes, rcond=1e-13)[0] / sizes
        )
        return fitted, self._stable(w * np.roots(np.r_[1.0, -change[n - 1 :: -1]]))

    def _filtered(self, M: Matrix, u: Matrix, dead_time: float, state: Vector) -> Matrix:
        out = np.zeros((len(state) + 1, u.shape[1]))
        respond(M, np.array([dead_time]), self._step, _EVEN, u, _NO_INPUT, 0, state, out)
        return out

    def _of_output(self, M: Matrix, y: Vector) -> Matrix:
        """An output is not held, so each row has the mean of its two ends."""
        parts, n = np.split(y, np.cumsum([len(part) for part in self._y])[:-1]), M.shape[1] - 1
        means = ((part + np.r_[part[1:], part[-1]])[None] / 2 for part in parts)
        return np.hstack([self._filtered(M, one, 0.0, np.zeros(n))[:n] for one in means])

    def _stable(self, poles: Complex) -> Complex:
        """Reflect the poles into the left half plane, and bring them within the rows' reach."""
        real = -np.abs(poles.real).clip(self._slowest, 3 / self._step)
        return np.asarray(real + 1j * poles.imag.clip(-3 / self._step, 3 / self._step))


def _cost(channel: Channel) -> float:
    return channel.cost
