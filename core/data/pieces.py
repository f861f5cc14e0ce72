"""A record of one output, parted at its long gaps."""

from dataclasses import replace

import numpy as np

from core.data.delays import from_row
from core.data.records import Data

# A gap of more rows than this parts a record, and a piece of fewer rows than this is dropped.
LONGEST_GAP, SHORTEST_PIECE = 20, 24


def measured_pieces(data: Data) -> Data:
    """Return the stretches between long gaps as experiments, of which there may be none."""
    parts = []
    for e in data.experiments:
        if len(rows := np.flatnonzero(~np.isnan(e.y[:, 0]))):
            breaks = np.flatnonzero(np.diff(rows) > LONGEST_GAP + 1)
            for first, last in zip(
                rows[np.r_[0, breaks + 1]], rows[np.r_[breaks, -1]], strict=True
            ):
                if last + 1 - first >= SHORTEST_PIECE:
                    parts.append(from_row(e.head(int(last) + 1), int(first)))
    return replace(data, experiments=tuple(parts))
