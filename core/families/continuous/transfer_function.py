"""Transfer functions in s."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from numpy.polynomial import Polynomial

from core.arrays import Mask, Vector
from core.families.continuous.channels import ByChannel, Scan, signed
from core.families.continuous.family import LINEAR
from core.families.continuous.instruments import Channel
from core.schema.models.continuous import ABSENT, Block, channels
from core.schema.results import Message
from core.systems.plants import Complex
from core.uncertainty.propagation import Uncertainty
from core.wording import listed

# The bandwidths of the first filters fall by this factor, from the rows' rate to that of a tenth of
# the record.
_RATIO, _SLOWEST = 5.0, 10.0
# A numerator may be zero if it has this relative error. A needless pair picks the strongest of many
# frequencies in the noise, so four standard errors are allowed.
_DOUBT = 0.25


def numerator_of(block: Block) -> list[int]:
    return [at for at in block.places[: block.states + 1] if at != ABSENT]


def denominator_of(block: Block) -> list[int]:
    return block.places[block.states + 1 : -1]


class TransferFunction(ByChannel):
    def _orders(self, block: Block) -> tuple[int, int]:
        return block.states, len(numerator_of(block)) - 1

    @cached_property
    def numerators(self) -> Mask:
        found = np.zeros(self.parameters.size, bool)
        found[[at for block in self.blocks for at in numerator_of(block)]] = True
        return found

    def _scales(self, rates: Sequence[float]) -> Vector:
        """Return the coefficients' sizes if each block has all its poles at its rate."""
        scales = np.where(self.entries("dead_time"), self.duration, 0.0)
        for block, rate in zip(self.blocks, rates, strict=True):
            sizes, top = np.poly(np.full(block.states, -rate))[::-1], numerator_of(block)
            scales[denominator_of(block)] = sizes[:-1]
            scales[top] = self.usual_gain(block) * sizes[: len(top)]
        return scales

    def plant_scales(self, theta: Vector) -> Vector:
        fastest = (np.abs(self._poles(theta, block)).max() for block in self.blocks)
        return self._scales([max(rate, 1 / self.duration) for rate in fastest])

    def plant_sizes(self) -> Vector:
        slow, count = 1 / self.duration, len(self.blocks)
        middle = np.sqrt(slow / self.data.sample_time)
        return np.where(
            self.numerators, LINEAR * self._scales([middle] * count), self._scales([slow] * count)
        )

    def _poles(self, theta: Vector, block: Block) -> Complex:
        return np.roots(np.r_[1.0, theta[denominator_of(block)][::-1]]).astype(complex)

    def guesses(self, wide: bool) -> Iterable[Vector]:
        return () if wide else self.instrumented()

    def _rates(self, scan: Scan, number: int) -> Sequence[float]:
        rows = max(map(len, scan.view.experiments))
        count = 1 + int(np.log(max(rows / _SLOWEST, 1)) / np.log(_RATIO))
        return [0.7 / (scan.view.sample_time * _RATIO**k) for k in range(count)]

    def _put(self, theta: Vector, block: Block, channel: Channel) -> None:
        bottom, top = np.poly(channel.poles).real[::-1], numerator_of(block)
        theta[denominator_of(block)], theta[top[0]] = (
            bottom[:-1],
            self.usual_gain(block) * bottom[0],
        )
        if block.places[-1] != ABSENT:
            theta[block.places[-1]] = channel.dead_time

    def scattered(self, theta: Vector, rng: np.random.Generator) -> Vector:
        """Each pole, or pair of them, is scaled."""
        moved = np.zeros(len(theta))
        for block in self.blocks:
            poles = self._poles(theta, block)
            kinds = np.unique(np.abs(poles), return_inverse=True)[1]
            poles = poles * rng.lognormal(0.0, 1.0, len(poles))[kinds]
            dead_time = theta[block.places[-1]] * rng.uniform(0.0, 1.5)
            self._put(moved, block, Channel(poles, dead_time, np.ones(1)))
        return moved

    def _has_needless_pole(self, uncertainty: Uncertainty, block: Block) -> bool:
        """Whether the numerator B may be zero at a pole p. A change of the coefficients moves B(p)
        by dB(p) - B'(p) dA(p)/A'(p)."""
        (theta, factor), top = (uncertainty.theta, uncertainty.factor), numerator_of(block)
        B, A = Polynomial(theta[top]), Polynomial([*theta[denominator_of(block)], 1.0])
        poles = self._poles(theta, block)
        powers = np.vander(poles, block.states + 1, increasing=True)
        moves = powers[:, :-1] @ factor[denominator_of(block)] / -A.deriv()(poles)[:, None]
        changes = powers[:, : len(top)] @ factor[top] + B.deriv()(poles)[:, None] * moves
        return bool((np.linalg.norm((changes / B(poles)[:, None]).real, axis=1) > _DOUBT).any())

    def checks(self, uncertainty: Uncertainty) -> list[Message]:
        # Partial fractions come from a fit to frequency responses, which has made its own test.
        if len(self.blocks) > len(channels(self.data)):
            return []
        pairs = zip(channels(self.data), self.blocks, strict=True)
        needless = [
            name
            for name, block in pairs
            if block.states > 1 and self._has_needless_pole(uncertainty, block)
        ]
        message = (
            f"In {listed(needless)} the data cannot tell a pole from one that a zero cancels, or "
            "that is too fast to show. Use fewer poles, or leave them to be chosen."
        )
        return [Message(code="pole_zero_cancellation", message=message)] if needless else []

    def block_text(self, theta: Vector, block: Block) -> str:
        def terms(coefficients: Vector) -> str:
            powers = enumerate(coefficients.tolist())
            return " ".join(f"{signed(c)} {_power(k)}".rstrip() for k, c in reversed([*powers]))

        top = terms(theta[numerator_of(block)])
        top = top[2:] if top[0] == "+" else f"-{top[2:]}"
        return f"({top})/({_power(block.states)} {terms(theta[denominator_of(block)])})"


def _power(k: int) -> str:
    return "" if k == 0 else "s" if k == 1 else f"s^{k}"
