"""The families that have a system of its own for each channel."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from core.arrays import Vector
from core.data.records import Data
from core.families.continuous.family import Continuous
from core.families.continuous.instruments import Channel, Instruments
from core.families.continuous.views import views
from core.numerics.delay_scan import DRIFTING, WHITE, Lag, scan_jointly
from core.schema.models.continuous import ABSENT, Block

# A scan's dead time includes the shorter lags and any inverse response, so these shares are tried.
_DEAD_TIME_SHARES = (1.0, 0.6, 0.25, 0.0)
# A free start loses the rows of this many times the scan's dead time, and so many more.
_MARGIN, _MORE_ROWS = 1.2, 1


class Scan(NamedTuple):
    """A first-order lag with a delay for each block, found on a `view`, or on its differences."""

    view: Data
    differenced: bool
    lags: list[Lag]

    def times(self, number: int) -> tuple[float, float]:
        """Return a block's time constant and dead time."""
        lag, step = self.lags[number], self.view.sample_time
        return -step / np.log(max(lag.pole, 0.1)), step * (lag.nk - 1)


class ByChannel(Continuous):
    @abstractmethod
    def _orders(self, block: Block) -> tuple[int, int]:
        """Return the numbers of poles, beside an integrator, and of zeros."""

    @abstractmethod
    def _rates(self, scan: Scan, number: int) -> Sequence[float]:
        """Return the bandwidths of the state-variable filters to try for a block."""

    @abstractmethod
    def _put(self, theta: Vector, block: Block, channel: Channel) -> None:
        """Write the nearest coefficients to a channel's into θ."""

    @abstractmethod
    def block_text(self, theta: Vector, block: Block) -> str:
        """Return a block's transfer function, without its dead time."""

    def usual_gain(self, block: Block) -> float:
        return float(self.scales[1][block.outputs[0]] / self.scales[0][block.inputs[0]])

    def _of_output(self, i: int) -> range:
        return range(i * len(self.data.inputs), (i + 1) * len(self.data.inputs))

    def _inputs(self, view: Data, i: int) -> list[np.ndarray]:
        """Return each experiment's deviations from rest, after any integrator to output i."""
        parts = [e.u - e.inputs_at_rest for e in view.experiments]
        for block in (self.blocks[number] for number in self._of_output(i)):
            for u in parts if self._orders(block)[0] < block.states else ():
                column = u[:, block.inputs[0]]
                column[:] = (np.cumsum(column) - column / 2) * view.sample_time
        return parts

    @cached_property
    def scans(self) -> list[Scan]:
        """Differences whiten a drift, and remove the ramp of an integrator that is not at rest."""
        spec, outputs, found = self.spec, self.data.outputs, []
        wanders = any(map(spec.drifts, outputs)) or any(map(spec.is_coloured, outputs))
        for view in views(self.data):
            for differenced in (False, True) if wanders or spec.integrates(self.data) else (False,):
                lags, whitening = [], DRIFTING if differenced else WHITE
                for i in range(len(outputs)):
                    y = [e.y[:, i] for e in view.experiments]
                    lags += scan_jointly(self._inputs(view, i), y, whitening)
                found.append(Scan(view, differenced, lags))
        return found

    def scanned_dead_times(self) -> Vector:
        theta = np.zeros(self.parameters.size)
        for number, block in enumerate(self.blocks):
            scan = max(self.scans, key=lambda scan: scan.lags[number].gain)
            if block.places[-1] != ABSENT:
                more = _MORE_ROWS * scan.view.sample_time
                theta[block.places[-1]] = _MARGIN * scan.times(number)[1] + more
        return theta

    def instrumented(self) -> Iterator[Vector]:
        """Yield guesses by instrumental variables, each channel in what the others leave."""
        for scan in self.scans:
            found = [one for i in range(len(self.data.outputs)) for one in self._backfit(scan, i)]
            for rank in range(max(map(len, found))):
                theta = np.zeros(self.parameters.size)
                for block, channels in zip(self.blocks, found, strict=True):
                    self._put(theta, block, channels[min(rank, len(channels) - 1)])
                yield theta

    def _backfit(self, scan: Scan, i: int) -> list[list[Channel]]:
        inputs, left = self._inputs(scan.view, i), [e.y[:, i] for e in scan.view.experiments]
        if scan.differenced:
            inputs = [np.diff(u, axis=0, prepend=0 * u[:1]) for u in inputs]
            left = [np.diff(y, prepend=y[0]) for y in left]
        numbers, found = list(enumerate(self._of_output(i))), {}
        parts: list[Sequence[Vector]] = [
            [scan.lags[number].response(u[:, j]) for u in inputs] for j, number in numbers
        ]
        for j, number in numbers * min(len(numbers), 2):
            others = [part for k, part in enumerate(parts) if k != j]
            y = [own - sum(part[e] for part in others) for e, own in enumerate(left)]
            poles, zeros = self._orders(self.blocks[number])
            if not poles:
                found[j] = [Channel(np.empty(0, complex), scan.times(number)[1], np.ones(1))]
                continue
            method = Instruments(
                [u[:, j] for u in inputs], y, scan.view.sample_time, min(zeros, poles)
            )
            found[j] = method.best(poles, self._rates(scan, number), self._dead_times(scan, number))
            parts[j] = found[j][0].forced or parts[j]
        return list(found.values())

    def _dead_times(self, scan: Scan, number: int) -> list[float]:
        if (at := self.blocks[number].places[-1]) == ABSENT:
            return [0.0]
        p, scanned = self.parameters, scan.times(number)[1]
        if not np.isnan(p.given[at]):
            return [p.given[at]]
        return sorted({min(max(s * scanned, p.lower[at]), p.upper[at]) for s in _DEAD_TIME_SHARES})

    def equation(self, theta: Vector) -> str:
        lines, (point, level) = [], self.levels(theta)
        for i, output in enumerate(self.data.outputs):
            terms = [f"{level[i]:.4g}"] * self.spec.offset
            for j, block in enumerate(self.blocks[number] for number in self._of_output(i)):
                name, at = self.data.inputs[j], block.places[-1]
                name = f"({name} {signed(-point[j])})" if point[j] else name
                delay = "" if at == ABSENT else f" exp(-{theta[at]:.4g} s)"
                terms.append(f"{self.block_text(theta, block)}{delay} {name}")
            lines.append(f"{output} = {' + '.join(terms)} + noise".replace("+ -", "- "))
        return "\n".join(lines)


def signed(value: float) -> str:
    return f"{'-' if value < 0 else '+'} {abs(value):.4g}"
