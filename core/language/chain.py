"""A model whose states can take only a few values, as a hidden Markov chain."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import TypeAlias

from core.language.graph import ONE, ZERO, Node, constant, ordered, total, where
from core.language.laws import Law, substituted
from core.language.model import MAX_NODES, PHASE, Model

# The values that the states may take together at a row, and with hidden draws between rows.
MAX_REGIMES, _MOST_BETWEEN = 32, 256
# The search for them is given up once it has written out so many operations.
_MOST_WORK = 300_000

# A value of each state.
Regime: TypeAlias = tuple[float, ...]
Chances: TypeAlias = dict[Regime, Node]


@dataclass(frozen=True)
class Chain:
    """The probability of each of the `regimes` at the `first` row, and `moves[i][j]` from one
    row's i to the next's j. Those read what a transition reads, of the earlier row."""

    regimes: tuple[Regime, ...]
    first: tuple[Node, ...]
    moves: tuple[tuple[Node, ...], ...]


class _TooManyError(Exception):
    pass


@functools.lru_cache(maxsize=32)
def chain_of(model: Model) -> Chain | None:
    """Return None unless some state is random, and all keep to a few values whatever θ is."""
    random = {law.name for law in model.initial + model.transition if law.random}
    if random != {"binomial"} or model.uneven or model.moving:
        return None
    try:
        chain = _Search(model).chain()
    except _TooManyError:
        return None
    size = len(ordered(p for row in chain.moves for p in row))
    return chain if size + len(chain.regimes) * len(model.nodes) <= MAX_NODES else None


class _Search:
    """Follows every outcome of every law from the first row on, until no new regime turns up."""

    def __init__(self, model: Model) -> None:
        self._model, self._work = model, 0
        self._steps: dict[tuple[Regime, int], Chances] = {}

    def chain(self) -> Chain:
        first = _outcomes(self._model.initial)
        regimes, rows = list(first), list[Chances]()
        while len(rows) < len(regimes) <= MAX_REGIMES:
            rows.append(row := self._row(regimes[len(rows)]))
            regimes += [regime for regime in row if regime not in regimes]
        if len(regimes) > MAX_REGIMES:
            raise _TooManyError
        table = [tuple(row.get(regime, ZERO) for regime in regimes) for row in (first, *rows)]
        return Chain(tuple(regimes), table[0], tuple(table[1:]))

    def _row(self, start: Regime) -> Chances:
        chances = {start: ONE}
        for phase in range(self._model.substeps):
            ways: dict[Regime, list[Node]] = {}
            for regime, chance in chances.items():
                for following, share in self._step(regime, phase).items():
                    ways.setdefault(following, []).append(chance * share)
            self._work += 2 * sum(map(len, ways.values()))
            if len(ways) > _MOST_BETWEEN or self._work > _MOST_WORK:
                raise _TooManyError
            chances = {regime: total(terms) for regime, terms in ways.items()}
        return chances

    def _step(self, regime: Regime, phase: int) -> Chances:
        if (regime, phase) not in self._steps:
            model = self._model
            if (work := self._work + len(model.nodes)) > _MOST_WORK:
                raise _TooManyError
            values = dict(zip((*model.states, PHASE), map(constant, (*regime, phase)), strict=True))
            self._steps[regime, phase] = _outcomes(substituted(model.transition, values))
            self._work = work
        return self._steps[regime, phase]


def _outcomes(laws: Sequence[Law]) -> Chances:
    each = [_values(law) for law in laws]
    if math.prod(map(len, each)) > _MOST_BETWEEN:
        raise _TooManyError
    return {
        regime: math.prod((own[x] for own, x in zip(each, regime, strict=True)), start=ONE)
        for regime in product(*each)
    }


def _values(law: Law) -> dict[float, Node]:
    """A binomial's probabilities are written as powers, which have a slope at 0 and at 1."""
    n, p = law.args[0], law.args[-1]
    if n.op != "constant" or not math.isfinite(n.value):
        raise _TooManyError
    if not law.random:
        return {n.value: ONE}
    if not (0 <= n.value < MAX_REGIMES and n.value.is_integer()):
        raise _TooManyError
    p, trials = where((p < 0) + (p > 1), math.nan, p), int(n.value)
    found = {k: math.comb(trials, k) * p**k * (1 - p) ** (trials - k) for k in range(trials + 1)}
    return {float(k): chance for k, chance in found.items() if chance is not ZERO}
