"""Inputs that are a few steps or blows."""

import numpy as np

from core.arrays import Vector
from core.data.records import Data

# A hammer's blow is two or three rows.
_FEWEST_EVENTS = 8


def is_one_event(moves: Vector) -> bool:
    """Whether a few rows hold all of an input's `moves`."""
    squares = np.square(moves / np.abs(moves).max())
    return bool(squares.sum() ** 2 < _FEWEST_EVENTS * (squares @ squares))


def has_events(data: Data) -> bool:
    """Whether some input is only a few steps or blows, as in a test that begins at rest."""
    moves = np.concatenate([np.diff(e.u, axis=0) for e in data.with_rest().experiments])
    return any(is_one_event(own) for own in moves.T if own.any())
