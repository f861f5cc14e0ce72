"""Local fits in windows of every width, and the choice among them. The scheme is our own.

The lines are cut into cells, and a window is two neighbouring cells, so windows overlap by half.
Each level joins the cells of the last in pairs. A window is sound if its fit costs no more than the
best way to fit its two halves, as in the best basis of Coifman and Wickerhauser (1992). The
estimate at a frequency is a mean over the sound windows that hold it, in which wide ones count
most.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import fdtri

from core.arrays import Array, Indices, Mask, Matrix, Vector
from core.methods.spectrum.estimate import Estimate
from core.methods.spectrum.lines import Lines
from core.methods.spectrum.rational import SPARE_LINES, Window, fit_window
from core.systems.plants import Complex

# The narrowest windows have room for so many poles.
_FIRST_POLES = 2
# No window is fitted that is narrower than this share of its frequency, which saves time on long
# records, nor one of more lines than this, unless it is among the narrowest.
_FINEST, _MOST_LINES = 1 / 128, 4096
# A window says nothing of frequencies at which an input has under this share of its mean power in
# that window, or under the second share of its mean power over all frequencies.
_EXTRAPOLATED, _NO_POWER = 0.02, 1e-12
# Neighbouring stretches of noise are pooled unless their powers differ at this level.
_NOISE_LEVEL = 0.01
# Distortion is measured if the excited lines fill so many of the narrowest windows.
_DENSE = 2


def fewest_lines(inputs: int, experiments: int = 1) -> int:
    """Return the lines of the narrowest windows."""
    return (_FIRST_POLES + 2) * (inputs + experiments) + _FIRST_POLES + SPARE_LINES


class _Level(NamedTuple):
    """What the sound windows of one width give. The first axis parts even windows from odd ones.

    `weights` are (2, points), `values` and `variances` (2, points, inputs), and `errors`
    (2, 2, lines): the squared errors and their degrees of freedom, both times a weight.
    """

    number: int
    weights: Matrix
    values: Complex
    variances: Array
    freedoms: Matrix
    errors: Array
    line_weights: Matrix


class Windows:
    """The windows over one output's `lines`, for an estimate at the rising `angles`."""

    def __init__(self, lines: Lines, angles: Vector) -> None:
        self._lines, self._angles = lines, angles
        count, self._experiments = len(lines.angles), int(lines.experiments.max()) + 1
        least, counted = fewest_lines(len(lines.U), self._experiments), np.arange(count)
        self._dense = lines.excited is not None and lines.excited.sum() >= _DENSE * least
        if self._dense:
            counted = counted[lines.excited]
        self._depth = max(int(np.log2(len(counted) / least)), 0)
        cells = 2 ** (self._depth + 1)
        firsts = counted[len(counted) * np.arange(1, cells) // cells]
        middles = (lines.angles[firsts - 1] + lines.angles[firsts]) / 2
        self._edges = np.concatenate([[0.0], middles, [np.inf]])
        self._firsts = np.concatenate([[0], firsts, [count]])
        self._cells = np.searchsorted(self._edges, angles, side="right") - 1

    def estimate(self) -> Estimate:
        """The narrowest windows first show the noise, by which all lines are then weighted."""
        lines, count = self._lines, len(self._lines.angles)
        pilot = _errors(list(self._levels(np.ones(count), np.empty(0), narrowest=True)))
        noise, _, total = self._noise(pilot, lines.angles)
        if total is not None and lines.excited is not None:
            noise = np.where(lines.excited, total, noise)
        noise = np.fmax(noise, 1e-26 * np.mean(np.abs(lines.Y) ** 2) + 1e-200)
        levels = list(self._levels(noise**-0.5, self._angles))
        value, variance, freedom = self._blended(levels)
        noise, noise_freedom, total = self._noise(_errors(levels), self._angles)
        known = np.nan_to_num(value)
        signal = np.einsum("fi,fij,fj->f", known, self._input_power(), known.conj()).real
        distortion = None
        if total is not None and lines.excited is not None:
            distortion = (total - noise) * self._excited_share(lines.excited)
        parts = value.real.copy(), value.imag.copy(), variance, variance / 2, freedom
        return Estimate(*parts, noise, noise_freedom, signal, distortion)

    def _levels(self, weight: Vector, angles: Vector, narrowest: bool = False) -> Iterator[_Level]:
        lines, points = self._lines, len(angles)
        U, Y = lines.U * weight, lines.Y * weight
        # Of each window of the last level: its least cost, its poles, and whether it was sound.
        costs, poles, sound = np.empty(0), np.empty(0, int), np.empty(0, bool)
        for number in range(self._depth + 1):
            firsts, edges = self._firsts[:: 2**number], self._edges[:: 2**number]
            count, places = len(firsts) - 2, np.searchsorted(angles, edges)
            split, expected = np.full(count, np.inf), np.full(count, _FIRST_POLES)
            wanted = (np.arange(count) * _FINEST < 2) | (number == self._depth)
            if number:
                split, expected = costs[:-2:2] + costs[2::2], poles[:-2:2] + poles[2::2]
                wider = (sound[:-2:2] | sound[2::2]) & (firsts[2:] - firsts[:-2] <= _MOST_LINES)
                wanted &= np.isinf(split) | (wider & (not narrowest))
            level = _empty_level(number, points, U.shape)
            costs, poles, sound = split.copy(), expected, np.zeros(count, bool)
            for j in np.flatnonzero(wanted).tolist():
                own, asked, odd = slice(*firsts[[j, j + 2]]), slice(*places[[j, j + 2]]), j % 2
                low, high = lines.angles[[own.start, own.stop - 1]]
                x, at = (
                    (2 * a - low - high) / (high - low) for a in (lines.angles[own], angles[asked])
                )
                order, starts = self._by_experiment(own)
                window = Window(
                    x[order], U[:, own][:, order].copy(), Y[own][order], weight[own][order], starts
                )
                errors = np.empty((2, len(x)))
                cost, found, freedom = fit_window(
                    window,
                    expected[j],
                    at,
                    level.values[odd, asked],
                    level.variances[odd, asked],
                    errors,
                )
                if cost < split[j]:
                    costs[j], poles[j], sound[j] = cost, found, True
                    last = j == count - 1
                    level.weights[odd, asked] = 4.0**number * _taper(at, last)
                    level.line_weights[odd, own] = 4.0**number * _taper(x, last)
                    level.errors[odd, :, own][:, order] = errors
                    level.freedoms[odd, asked] = 2 * freedom
            if sound.any() or number == self._depth:
                yield level

    def _by_experiment(self, own: slice) -> tuple[Indices | slice, Indices]:
        """Return the order that groups a window's lines by experiment, and where each begins."""
        if self._experiments == 1:
            return slice(None), np.array([0, own.stop - own.start])
        numbers = self._lines.experiments[own]
        return np.argsort(numbers, kind="stable"), np.r_[0, np.bincount(numbers).cumsum()]

    def _blended(self, levels: list[_Level]) -> tuple[Complex, Matrix, Matrix]:
        """Return the mean response, its variance and that one's degrees of freedom.

        The windows share their lines, so their errors add up as if they were one. Each counts with
        its distance from the mean (Buckland, Burnham and Augustin, 1997).
        """
        values, variances = (
            np.concatenate([getattr(level, name) for level in levels])
            for name in ("values", "variances")
        )
        weights = np.concatenate(
            [one.weights[:, :, None] * self._covers(one.number) for one in levels]
        )
        used = (weights > 0) & np.isfinite(variances) & np.isfinite(values)
        weights, values, variances = (
            np.where(used, part, 0) for part in (weights, values, variances)
        )
        # Nothing is known of periods much longer than the record.
        weights[:, self._angles < self._lines.angles[0] / 2] = 0.0
        weights /= weights.sum(axis=0)
        value = (weights * values).sum(axis=0)
        spread = (weights * np.sqrt(variances + np.abs(values - value) ** 2)).sum(axis=0)
        freedoms = np.concatenate([level.freedoms for level in levels])[:, :, None]
        return value, spread**2, 1 / (weights / np.maximum(freedoms, 1)).sum(axis=0)

    def _cell_sums(self, values: Array, number: int = 0) -> Array:
        """Return the sums of `values`, whose last axis counts lines, over the cells of a level."""
        return np.add.reduceat(values, self._firsts[: -1 : 2**number], axis=-1)

    def _covers(self, number: int) -> Mask:
        """Mark where a level's even and odd windows rest on each input's power: (2, points,
        inputs). That is judged in the eighth of a window about each frequency."""
        power, finer = np.abs(self._lines.tapered) ** 2, max(number - 2, 0)
        near, whole = (
            (self._cell_sums(power, n) / np.diff(self._firsts[:: 2**n])).T for n in (finer, number)
        )
        near, cell = near[self._cells >> finer], self._cells >> number
        windows = np.array([cell - (cell - odd) % 2 for odd in (0, 1)]).clip(0, len(whole) - 2)
        means = (whole[windows] + whole[windows + 1]) / 2
        return np.asarray((near > _EXTRAPOLATED * means) & (near > _NO_POWER * power.mean(axis=1)))

    def _input_power(self) -> Complex:
        """Return the inputs' cross-spectra (points, inputs, inputs), over three cells."""
        U, found = self._lines.tapered, []
        firsts, last = self._firsts, len(self._firsts) - 1
        cells, places = np.unique(self._cells, return_inverse=True)
        for cell in cells.tolist():
            near = U[:, firsts[max(cell - 1, 0)] : firsts[min(cell + 2, last)]]
            found.append(near @ near.conj().T / near.shape[1])
        return np.array(found)[places]

    def _excited_share(self, excited: Mask) -> Vector:
        return np.asarray(self._cell_sums(excited.astype(float)) / np.diff(self._firsts))[
            self._cells
        ]

    def _noise(self, errors: Matrix, angles: Vector) -> tuple[Vector, Vector, Vector | None]:
        """Return the noise's power, its degrees of freedom, and that of noise and distortion.

        A periodic input leaves the lines between its harmonics to the noise alone.
        """
        excited = self._lines.excited
        if excited is None:
            return *self._smoothed(errors, angles), None
        noise, freedom = self._smoothed(errors * ~excited, angles)
        total = np.fmax(self._smoothed(errors * excited, angles)[0], noise) if self._dense else None
        return noise, freedom, total

    def _smoothed(self, errors: Matrix, angles: Vector) -> tuple[Vector, Vector]:
        """Return the mean squared error about each cell and its real degrees of freedom, both
        interpolated to `angles`. The mean is over the middle third of the widest stretch in which
        that agrees with the rest."""
        sums = self._cell_sums(errors)
        cells = np.arange(sums.shape[1])
        places = self._cell_sums(self._lines.angles) / np.diff(self._firsts)
        # A stretch of 3 w cells is a middle of w and a side of w each way.
        best, last, growing, width, middle = sums, sums, np.ones(len(cells), bool), 1, sums
        while width < len(cells) and growing.any():
            # A spectrum is even about both ends. Their reflections are no new evidence.
            sides = [middle[:, _reflected(cells + way * width, len(cells))] for way in (-1, 1)]
            both = sides[0] + sides[1]
            ratio = (middle[0] / middle[1]) / (both[0] / both[1])
            lower, upper = (
                fdtri(2 * middle[1], 2 * both[1], p) for p in (_NOISE_LEVEL, 1 - _NOISE_LEVEL)
            )
            growing &= ~((ratio < lower) | (ratio > upper))
            middle, width = middle + both, 3 * width
            reach = np.minimum(cells + width // 2 + 1, len(cells)) - np.maximum(
                cells - width // 2, 0
            )
            best, last = np.where(growing, last, best), middle * reach / width
        if not (known := best[1] > 0).any():
            return np.full(len(angles), np.nan), np.full(len(angles), np.nan)
        logs = np.log(best[0, known] / best[1, known] + 1e-300)
        freedom = np.interp(angles, places[known], 2 * best[1, known])
        return np.exp(np.interp(angles, places[known], logs)), freedom


def _reflected(cells: Indices, count: int) -> Indices:
    turned = cells % (2 * count)
    return np.minimum(turned, 2 * count - 1 - turned)


def _empty_level(number: int, points: int, shape: tuple[int, ...]) -> _Level:
    inputs, lines = shape
    values, variances = np.zeros((2, points, inputs), complex), np.zeros((2, points, inputs))
    weights, freedoms = np.zeros((2, 2, points))
    return _Level(
        number, weights, values, variances, freedoms, np.zeros((2, 2, lines)), np.zeros((2, lines))
    )


def _taper(x: Vector, last: bool) -> Vector:
    """Return a weight that falls towards a window's ends, but not towards the Nyquist frequency."""
    x = np.minimum(x, 0.0) if last else x
    return np.asarray(np.maximum(1 - x * x, 1e-2) ** 4)


def _errors(levels: list[_Level]) -> Matrix:
    """Return each line's squared error and degrees of freedom, as means over the windows."""
    total = sum(np.einsum("pl,pkl->kl", one.line_weights, one.errors) for one in levels)
    return np.asarray(total / (sum(one.line_weights.sum(axis=0) for one in levels) + 1e-300))
