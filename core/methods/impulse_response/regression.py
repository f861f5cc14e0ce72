"""The normal equations of one output's taps."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from core.arrays import Indices, Matrix, Vector
from core.data.records import Data
from core.numerics.signals import lagged_gram

# The rows of regressors that are written out at once.
_BLOCK = 2048


class Shape(NamedTuple):
    """The response is a sum of parts. Each has one of the `inputs`, a first lag `nk` and so many
    `taps`. The first rows of an experiment are `skipped`, as inputs from before it reach them."""

    inputs: Indices
    nk: Indices
    taps: Indices
    skipped: int


class Normal(NamedTuple):
    """X'X, X'y and y'y about their means, over so many `rows`."""

    gram: Matrix
    products: Vector
    squares: float
    rows: int


class Regression:
    """y = X g + constant + noise for the one output of `data`, in units of the signals' spreads.

    Before the first row, the inputs had their values at rest.
    """

    def __init__(self, data: Data, shape: Shape) -> None:
        self.shape, self._longest = shape, int(shape.taps.max())
        (u0, u_scale), (y0, y_scale) = data.with_rest().input_moments, data.output_moments
        u0, u_scale = u0[shape.inputs, None], u_scale[shape.inputs, None]
        self.scales, self._spans, self._parts = y_scale / u_scale[:, 0], data.spans, []
        for e in data.experiments:
            u = np.empty((len(u0), self._longest - 1 + len(e)))
            for own, j, nk in zip(u, shape.inputs, shape.nk, strict=True):
                own[:] = e.inputs_at_rest[j]
                own[self._longest - 1 + nk :] = e.u[: max(len(e) - nk, 0), j]
            y = (e.y[:, 0] - y0) / y_scale
            y[: 0 if e.before is not None else shape.skipped] = np.nan
            self._parts.append(((u - u0) / u_scale, y))

    def normal(self, whitening: Vector, errors: Vector | None = None) -> Normal:
        """Return the equations of the signals behind a filter, in the rows that it has values for.

        Given an earlier fit's `errors`, their past is regressed out with the constant. That frees
        the filter as a Gauss-Newton step would, which matters where the input depends on the noise.
        """
        taps, lags, longest = self.shape.taps, len(whitening) - 1, self._longest
        places = np.concatenate([j + len(taps) * np.arange(count) for j, count in enumerate(taps)])
        size = 2 + (0 if errors is None else lags)
        # The other signals are the constant, any past errors, and last the output.
        gram, cross = np.zeros((len(places), len(places))), np.zeros((size, len(places)))
        others = np.zeros((size, size))
        for (u, y), span in zip(self._parts, self._spans, strict=True):
            y = np.convolve(y, whitening, "valid") if len(y) > lags else y[:0]
            if not len(known := np.flatnonzero(~np.isnan(y))):
                continue
            first, last = known[0], known[-1] + 1
            u = np.array(
                [np.convolve(own, whitening, "valid")[first : last + longest - 1] for own in u]
            )
            missing, signals = np.isnan(y[first:last]), np.ones((size, last - first))
            if 2 * len(known) < len(missing):
                gram += self._of_rows(u, np.flatnonzero(~missing))
            else:
                gram += lagged_gram(u, longest - 1)[np.ix_(places, places)]
                gram -= self._of_rows(u, np.flatnonzero(missing)) if missing.any() else 0.0
            signals[-1] = y[first:last]
            if errors is not None:
                signals[1:-1] = sliding_window_view(errors[span], lags)[first:last].T
            signals = np.nan_to_num(signals) * ~missing
            cross += [self._times(u, signal) for signal in signals]
            others += signals @ signals.T
        weights = np.linalg.pinv(others[:-1, :-1], hermitian=True)
        gram -= cross[:-1].T @ weights @ cross[:-1]
        explained = weights @ others[:-1, -1]
        squares = others[-1, -1] - explained @ others[:-1, -1]
        return Normal(gram, cross[-1] - explained @ cross[:-1], squares, round(others[0, 0]))

    def _of_rows(self, u: Matrix, rows: Indices) -> Matrix:
        """Return X'X over those rows."""
        windows = sliding_window_view(u, self._longest, axis=1)[:, :, ::-1]
        gram = np.zeros((self.shape.taps.sum(),) * 2)
        for block in np.split(rows, range(_BLOCK, len(rows), _BLOCK)):
            X = np.hstack([own[block, :n] for own, n in zip(windows, self.shape.taps, strict=True)])
            gram += X.T @ X
        return gram

    def _times(self, u: Matrix, signal: Vector) -> Vector:
        """Return X' `signal`."""
        pairs = zip(u, self.shape.taps, strict=True)
        return np.concatenate([np.correlate(own, signal)[::-1][:count] for own, count in pairs])

    def mean_regressors(self) -> Vector:
        sums = sum(self._times(u, 1.0 - np.isnan(y)) for u, y in self._parts)
        return np.asarray(sums / sum(np.count_nonzero(~np.isnan(y)) for _, y in self._parts))

    def errors(self, g: Vector) -> Vector:
        """Return y - X g, with the experiments end to end, and NaN in the rows that are left
        out."""
        taps, found = np.split(g, np.cumsum(self.shape.taps)[:-1]), []
        for u, y in self._parts:
            parts = (
                np.convolve(own, h, "valid")[-len(y) :] for own, h in zip(u, taps, strict=True)
            )
            found.append(y - sum(parts))
        return np.concatenate(found)
