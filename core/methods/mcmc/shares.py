"""Which mode each draw belongs to, and whether the chains have weighed the modes."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from core.arrays import Array, Mask, Vector
from core.methods.mcmc.folding import Mode, nearest
from core.methods.mcmc.space import Space
from core.problem.source import Draws
from core.uncertainty.summaries import Diagnostics, diagnose

# The stopping rule watches the share of a mode that has, or was expected to have, this much.
WATCHED = 0.01
# Chains that only wander between modes have missed one if they give it this little of its expected
# share. That is a rough figure, which a folded posterior can overrule.
_TOO_LITTLE = 0.1
# Two groups of draws are one mode unless, along the line between their means, some window has less
# than this share of the draws about either mean. The windows' centres, and their half-width:
_DIP, _WINDOWS, _HALF_WIDTH = 0.8, np.array([0.0, 0.3, 0.5, 0.7, 1.0]), 0.1


class Shares:
    """`modes` are those that were found before the chains ran; with none, all draws are of one."""

    def __init__(self, modes: Sequence[Mode], folded: bool, space: Space, draws: Draws) -> None:
        self._modes, self._folded, self._space, self._draws = modes, folded, space, draws

    def _coordinates(self, chain: int) -> list[Array]:
        return list(map(self._space.scalar_coordinates, self._draws.blocks(chain)))

    @cached_property
    def _nearest(self) -> Array:
        """The mode of each draw, as (chains, draws)."""
        chains = map(self._coordinates, range(self._draws.shape[0]))
        return np.array([np.concatenate([nearest(self._modes, b) for b in one]) for one in chains])

    @cached_property
    def _observed(self) -> Vector:
        return np.bincount(self._nearest.ravel(), minlength=len(self._modes)) / self._nearest.size

    @property
    def missed(self) -> list[Mode]:
        """The modes that should matter, and that the chains have all but failed to visit."""
        least = 0.0 if self._folded else _TOO_LITTLE
        return [
            mode
            for k, mode in enumerate(self._modes)
            if mode.share > 2 * WATCHED and self._observed[k] <= least * mode.share
        ]

    def diagnostics(self) -> dict[str, Diagnostics]:
        """Return those of being in each mode but the first, which has no tails."""
        found = {}
        for k, mode in enumerate(self._modes[1:], 1):
            if 0 < self._observed[k] < 1 and max(mode.share, self._observed[k]) > WATCHED:
                ess, _, r_hat = diagnose((self._nearest == k).astype(float))
                found[f"the share of mode {k + 1}"] = Diagnostics(ess, ess, r_hat)
        return found

    @cached_property
    def groups(self) -> list[Mask]:
        """The draws of each distinct mode, the heaviest first."""
        if not self._modes:
            return [np.ones(self._draws.shape, bool)]
        groups: list[tuple[Mode, Mask]] = []
        for k in np.argsort(-self._observed, kind="stable")[: np.count_nonzero(self._observed)]:
            own = self._nearest == k
            joined = next((g for mode, g in groups if not self._has_dip(mode, g, own)), None)
            if joined is None:
                groups.append((self._modes[k], own))
            else:
                joined |= own
        return sorted((group for _, group in groups), key=lambda group: -group.sum())

    @cached_property
    def _points(self) -> Array:
        chains = range(self._draws.shape[0])
        return np.array([np.concatenate(self._coordinates(chain)) for chain in chains], np.float64)

    def _has_dip(self, mode: Mode, one: Mask, other: Mask) -> bool:
        size = self._points.shape[2]
        root, first = mode.root[:size, :size], self._points[one].mean(axis=0)
        gap = self._points[other].mean(axis=0) - first
        normal = np.linalg.solve(root.T, np.linalg.solve(root, gap))
        along = (self._points[one | other] - first) @ normal / (gap @ normal)
        counts = np.array([np.count_nonzero(np.abs(along - at) < _HALF_WIDTH) for at in _WINDOWS])
        return bool(counts[1:-1].min() <= _DIP * counts[[0, -1]].min())
