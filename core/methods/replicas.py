"""The likelihood by row and replicated data of any family, over some draws, in the user's rows."""

from collections.abc import Sequence

import numpy as np

from core.arrays import Matrix, Vector
from core.data.records import Data
from core.families import family_for
from core.families.by_output import ByOutput
from core.families.roles import Replicated
from core.forms.linear_gaussian.replicas import KalmanReplicas
from core.forms.replicas import Replicas
from core.problem.problem import Problem

# The most draws, values in all of them, and nanoseconds of work. The last may be passed by so many
# times to make up the least number of draws that are of any use.
MOST_DRAWS, _MOST_VALUES, _WORK = 4000, 4_000_000, 5e9
_LEAST_DRAWS, _STRETCH = 200, 4


def replicas_of(problem: Problem) -> Replicas | None:
    """Return those of a problem as it was posed, whose θ is that of an MCMC job's draws."""
    family = family_for(problem := problem.undelayed())
    own: Replicas | None = None
    if isinstance(family, ByOutput):
        parts = [part for part in map(replicas_of, family.problems) if part is not None]
        return _EachOutput(problem.data, parts, family.entries)
    if isinstance(family, Replicated):
        own = family.replicas()
    elif (exact := family.linear_gaussian()) is not None:
        own = KalmanReplicas(exact, problem.data)
    elif (graph := family.nonlinear()) is not None:
        from core.forms.nonlinear.replicas import ParticleReplicas

        own = ParticleReplicas(graph)
    whole = problem.original.data
    return own if own is None or own.data.rows == whole.rows else _WithLostRows(own, whole)


def affordable(replicas: Replicas) -> int:
    """Return the number of draws to take."""
    draws = max(_WORK / replicas.work, min(_STRETCH * _WORK / replicas.work, _LEAST_DRAWS))
    return int(min(MOST_DRAWS, _MOST_VALUES / replicas.data.y.size, draws))


class _EachOutput(Replicas):
    def __init__(self, data: Data, parts: Sequence[Replicas], entries: Sequence[slice]) -> None:
        self.data, self.work = data, sum(part.work for part in parts)
        self._parts = list(zip(parts, entries, strict=True))

    def log_likelihoods(self, theta: Vector, rng: np.random.Generator) -> Vector | None:
        found = [part.log_likelihoods(theta[at], rng) for part, at in self._parts]
        if any(one is None for one in found):
            return None
        terms = np.array(found)
        return np.where(np.isnan(terms).all(axis=0), np.nan, np.nansum(terms, axis=0))

    def outputs(self, theta: Vector, rng: np.random.Generator) -> Matrix:
        return np.hstack([part.outputs(theta[at], rng) for part, at in self._parts])


class _WithLostRows(Replicas):
    """The first rows of each experiment were lost to a delay. They stay as they were measured, and
    each measurement is credited as in `Problem.likelihood_scale`."""

    def __init__(self, own: Replicas, data: Data) -> None:
        self._own, self.data, self.work = own, data, own.work
        pairs = zip(data.spans, own.data.experiments, strict=True)
        self._kept = np.concatenate([np.arange(s.stop - len(e), s.stop) for s, e in pairs])
        self._shares = np.count_nonzero(~np.isnan(data.y), axis=1) / own.data.observations

    def log_likelihoods(self, theta: Vector, rng: np.random.Generator) -> Vector | None:
        if (own := self._own.log_likelihoods(theta, rng)) is None:
            return None
        found: Vector = np.nansum(own) * self._shares
        found[self._kept] = own
        return found

    def outputs(self, theta: Vector, rng: np.random.Generator) -> Matrix:
        found = self.data.y.copy()
        found[self._kept] = self._own.outputs(theta, rng)
        return found
