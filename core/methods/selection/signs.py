"""What the data, or a model's errors, show without a fit: first lags, feedback and seasons."""

from collections.abc import Sequence

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft
from scipy.signal import lfilter
from scipy.special import ndtri

from core.arrays import Matrix, Vector
from core.data.records import Data
from core.methods.selection.polynomials import Polynomials, monic, roots
from core.methods.selection.scores import lasting_distance
from core.methods.selection.space import Space
from core.numerics.regression import LEVEL, f_test
from core.numerics.signals import lagged_gram, semidefinite_factor
from core.problem.selection import filled

# A long ARX model has at most so many lags of each input and of the output, so many rows for each
# coefficient, and so many coefficients.
_INPUT_LAGS, _OUTPUT_LAGS, _ROWS_EACH, _MOST_COEFFICIENTS = 100, 20, 5, 1000
# The χ² of one lag at the level of one in a thousand.
_SIGNIFICANT = 11.0
_FEEDBACK_LAGS, _USUAL_MOVES = 10, 0.9
# A slow mode is seen if its response lowers the deviance by about its price in the score.
_VISIBLE = 25.0
# A divisor of a lag is the season if its peak has this share of that lag's.
_AS_PLAIN = 0.7
# The lags that are looked at for colour, and the wander of white errors in nine records of ten.
_FIRST_LAGS, _WANDER = 3, 0.35


def _gram(signals: Matrix, spans: Sequence[slice], lags: int) -> tuple[Matrix, int]:
    """Return the lagged products of standardised signals (m, rows), and their number of rows."""
    z = signals - signals.mean(axis=1, keepdims=True)
    z /= np.maximum(z.std(axis=1, keepdims=True), 1e-300)
    gram = np.sum([lagged_gram(z[:, span].copy(), lags) for span in spans], axis=0)
    return gram, sum(max(span.stop - span.start - lags, 0) for span in spans)


def first_lags(data: Data, space: Space) -> list[int]:
    """Return each input's first lag that is significant in a long ARX model. That suits plants of a
    high order, which a scan with one lag describes badly."""
    stated = [space.stated("nk", i) for i in range(len(data.inputs))]
    if None not in stated:
        return [delay or 0 for delay in stated]
    m = 1 + len(stated)
    lags = max(min(_INPUT_LAGS, data.rows // (_ROWS_EACH * m), _MOST_COEFFICIENTS // m), 1)
    gram, rows = _gram(np.vstack([filled(data.y[:, 0]), data.u.T]), data.spans, lags)
    delays = []
    for i, delay in enumerate(stated, 1):
        if delay is None:
            # With this input's lags last, oldest first, each pivot is the gain from one more lag.
            own = [lag * m + i for lag in range(lags, -1, -1)]
            others = [j for j in range(1, len(gram)) if j % m != i]
            order = [*(j for j in others if j % m or j <= _OUTPUT_LAGS * m), *own, 0]
            last = semidefinite_factor(gram[np.ix_(order, order)], 1e-13)[-1]
            variance = max(last[-1] ** 2, 1e-12 * gram[0, 0]) / max(rows - len(order), 1)
            found = np.flatnonzero(last[-2 : -len(own) - 2 : -1] ** 2 > _SIGNIFICANT * variance)
            delay = int(found[0]) if len(found) else 1
        delays.append(delay)
    return delays


def is_controller(data: Data, errors: Vector, direct: list[int]) -> bool:
    """Whether a model's feedthrough from the `direct` inputs is really feedback within the row.

    In open loop its errors tell nothing of later inputs (Caines and Chan, 1975). A few large moves
    of the set point can drown that test, so it is also made on the inputs' moves, clipped.
    """
    errors, moves = np.nan_to_num(errors), np.diff(data.u, axis=0, prepend=data.u[:1])
    limits = np.quantile(np.abs(moves), _USUAL_MOVES, axis=0)
    m, lags = 1 + len(data.inputs), min(_FEEDBACK_LAGS, max(data.rows // 50, 1))
    for u in (data.u, moves.clip(-limits, limits)) if limits[direct].any() else (data.u,):
        gram, rows = _gram(np.vstack([errors, u.T]), data.spans, lags)
        inputs, past = [j for j in range(m, len(gram)) if j % m], list(range(m, len(gram), m))
        if any(f_test(gram, rows, 1 + i, inputs, past) < LEVEL for i in direct):
            return True
    return False


def response_signs(model: Polynomials, rows: int) -> Vector:
    """Return the sign that each input's step response keeps from first to last, or else 0."""
    steps = lfilter(
        [1.0], monic(model.whole_a), model.responses(np.ones((rows, len(model.channels))))
    )
    steps = np.nan_to_num(steps)
    return np.asarray((steps >= 0).all(axis=1) * 1.0 - (steps <= 0).all(axis=1))


def season(errors: Vector, model: Polynomials, space: Space) -> int:
    """Return the lag beyond the model's orders at which its errors are most correlated, if that is
    more than chance; else 0."""
    first, known = 2 + max(map(len, (model.a, model.c, model.d))), ~np.isnan(errors)
    if space.longest_season < first:
        return 0
    size = next_fast_len(len(errors) + space.longest_season, real=True)
    products, pairs = (
        irfft(np.abs(rfft(x, size)) ** 2, size)[: space.longest_season + 1]
        for x in (np.where(known, errors - errors[known].mean(), 0.0), known * 1.0)
    )
    z = products / max(products[0], 1e-300) * pairs[0] / np.sqrt(pairs.clip(1))
    # A drift raises every lag alike, and a season is a peak above the lags about it.
    lags = np.arange(first, len(z))
    peaks = np.minimum(z[lags], z[lags] - np.median(z[first:]))
    best = int(lags[peaks.argmax()])
    if not peaks.max() > -ndtri(LEVEL / len(lags)):
        return 0
    # The multiples of a season show as plainly as it does.
    divisors = (n for n in range(first, best + 1) if best % n == 0)
    lag = next(n for n in divisors if peaks[n - first] >= _AS_PLAIN * peaks.max())
    return lag if z[1:lag].min() < z[lag] / 2 else 0


def is_white(errors: Vector) -> bool:
    """Whether the first lags show too little correlation for any noise term to pay its price, and
    the errors' running sum wanders too little for a drift (Kwiatkowski et al., 1992)."""
    e = errors[~np.isnan(errors)]
    energy = max(float(e @ e), 1e-300)
    correlations = np.array([e[lag:] @ e[:-lag] for lag in range(1, _FIRST_LAGS + 1)]) / energy
    wander = np.square(e.cumsum()).sum() / (len(e) * energy)
    return bool(len(e) * correlations @ correlations < np.log(len(e)) and wander < _WANDER)


def hides_drift(model: Polynomials, inputs: Sequence[Matrix], variance: float) -> bool:
    """Whether the plant has a pole as slow as the record that a zero hides from its input.

    Its free response then follows a drift, and leaves the gain as 0/0. A true slow mode has such a
    zero too. But it decays within the record, and its response to the `inputs` stands out from
    innovations of that `variance`.
    """
    near = lasting_distance(rows := sum(map(len, inputs)) / len(inputs))
    for i, channel in ((i, one) for i, one in enumerate(model.channels) if len(one.b) > 1):
        poles = np.array([*roots(channel.f), *roots(model.a)])
        slow = np.abs(poles - 1) < near
        if not (slow.any() and (np.abs(np.roots(channel.b) - 1) < 3 * near).any()):
            continue
        if slow.sum() > 1 or (1 - poles[slow][0].real) * rows < 1:
            return True
        pole = poles[slow][0].real
        residue = np.polyval(channel.b[::-1], 1 / pole) / np.prod(1 - poles[~slow] / pole).real
        energy = sum(_mode_energy(model, pole, u[: max(len(u) - channel.nk, 1), i]) for u in inputs)
        if not residue**2 * energy > _VISIBLE * variance:
            return True
    return False


def _mode_energy(model: Polynomials, pole: float, u: Vector) -> float:
    """Return the sum of squares of the whitened response of 1/(1 - pole q⁻¹) to u, less what a
    level and a free start could do in its place."""
    free = [] if model.steady else [pole ** np.arange(len(u))]
    signals = np.array([np.ones(len(u)), *free, lfilter([1.0], [1, -pole], u)])
    top, bottom = model.whitening
    top = np.convolve(top, monic(model.whole_a))
    white = lfilter(top, bottom, signals)
    return float(semidefinite_factor(white @ white.T, 1e-13)[-1, -1] ** 2)
