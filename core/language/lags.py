"""Earlier rows of the data, which equations read as signals of their own."""

from collections.abc import Iterable
from typing import NamedTuple

from core.language.graph import Node, variable, variables

_PREFIX = "#lag "


class Lag(NamedTuple):
    """A channel so many `rows` ago. Channels are numbered through the inputs, then the outputs."""

    channel: int
    rows: int

    @property
    def node(self) -> Node:
        return variable(f"{_PREFIX}{self.channel} {self.rows}")


def lag_key(name: str) -> str:
    """Return the key under which a parser's names hold the number of a channel, as a constant."""
    return f"#channel {name}"


def delay_key(name: str) -> str:
    """Return the key under which a parser's names hold an input, which may be delayed."""
    return f"#input {name}"


def lags_in(roots: Iterable[Node]) -> tuple[Lag, ...]:
    names = [node.value for node in variables(roots) if node.value.startswith(_PREFIX)]
    return tuple(sorted(Lag(*map(int, name.removeprefix(_PREFIX).split())) for name in names))
