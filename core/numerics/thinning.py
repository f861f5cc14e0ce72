"""Choosing the rows of a long signal that are worth drawing."""

import numpy as np

from core.arrays import Indices, Matrix, Vector


def peaks(signal: Vector, most: int) -> Indices:
    """Return the rows of the lowest and the highest value in each of `most` / 2 stretches."""
    if len(signal) <= most:
        return np.arange(len(signal))
    width = -(-2 * len(signal) // most)
    padded: Matrix = np.pad(signal, (0, -len(signal) % width), "edge").reshape(-1, width)
    lost = np.isnan(padded)
    low, high = (np.where(lost, x, padded) if lost.any() else padded for x in (np.inf, -np.inf))
    ends = [low.argmin(axis=1), high.argmax(axis=1)]
    return np.unique(np.minimum(ends + width * np.arange(len(padded)), len(signal) - 1))
