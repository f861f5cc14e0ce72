"""The experiments as `innovations` reads them."""

from dataclasses import dataclass

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.data.records import Experiment
from core.families.polynomial import kernels as k
from core.families.polynomial.changes import innovations as exact
from core.families.polynomial.structure import Record, Structure
from core.problem.selection import filled

NO_ENTRIES, NO_RECIPES = np.empty(0, np.int64), np.empty((0, 3), np.int64)


@dataclass(frozen=True)
class Changes(Record):
    """`u` is the inputs less those at `rest`, and `y` the output; under a drift both are
    differences. They leave out the experiment's first `skipped` rows."""

    kinds: Indices
    plan: Indices
    rest: Vector
    skipped: int

    def innovations(
        self,
        s: Structure,
        theta: Vector,
        simulation: bool = False,
        entries: Indices = NO_ENTRIES,
        recipes: Indices = NO_RECIPES,
    ) -> tuple[Vector, float, Matrix, Vector, Matrix]:
        signals = self.plan, self.rest, self.u, self.y, self.kinds
        return exact.innovations(theta, s.layout, simulation, *signals, entries, recipes)

    def level(self, s: Structure, theta: Vector) -> float:
        return exact.level_at_rest(theta, s.layout, self.plan, self.rest, np.empty(len(theta)))


def changes(
    s: Structure, experiment: Experiment, rest: Vector, number: int = 0, own: int = k.ABSENT
) -> Changes:
    """Return the changes from the inputs at `rest`. `own` is the place of its level in θ.

    A free initial state takes over from the first measurement, so the changes begin after that.
    """
    y, drifts = experiment.y[:, 0], s.orders.drifts
    missing = np.isnan(y)
    first, kinds = int(missing.argmin()), missing.astype(np.int64)
    if missing.any():
        first, y = (len(y), np.zeros(len(y))) if missing[first] else (first, filled(y))
    u = (experiment.u - rest).T
    if drifts:
        u, y = np.diff(u, prepend=0.0), np.diff(y, prepend=y[0])
        kinds[: first + 1] = exact.LEADING
    skipped = min(first + 1, len(y)) if s.free_start else 0
    kinds, plan = kinds[skipped:], np.array([number, drifts, not s.free_start, s.offset, own])
    unseen = kinds != exact.MEASURED
    signals = np.array(u[:, skipped:], order="C"), np.array(y[skipped:])
    return Changes(*signals, unseen if unseen.any() else None, kinds, plan, rest.copy(), skipped)


def directions(s: Structure, record: Changes, moving: Mask) -> tuple[Indices, Indices]:
    """Return the `moving` entries of θ on which an experiment's errors depend, and their recipes.

    That of a level has the sign 0, since `innovations` adds what passes through the level at rest.
    """
    recipes, used = np.tile([k.BY_LEVEL, 0, 0], (len(moving), 1)), np.zeros(len(moving), bool)
    recipes[: s.coefficients], used[: s.coefficients] = s.recipes[: s.coefficients], True
    if s.states:
        first = s.x0.start + record.plan[exact.NUMBER] * s.states
        recipes[first : first + s.states], used[first : first + s.states] = s.state_recipes, True
    if not s.orders.drifts:
        own = record.plan[exact.OWN_AT]
        used[s.levels if own == k.ABSENT else own] = True
    entries = np.flatnonzero(used & moving)
    return entries, recipes[entries]
