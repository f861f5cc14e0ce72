"""The base of every record that a checkpoint may hold."""

from typing import ClassVar


class State:
    """A dataclass of arrays, numbers, strings, None, other states, and tuples of these.

    A checkpoint is a cache: it names each state's class, fields and `version`, and is stale if any
    of them differs from today's. Raise `version` when fields keep their names but change meaning.
    """

    __slots__ = ()
    version: ClassVar[int] = 1
