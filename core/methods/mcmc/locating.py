"""The modes of a posterior, before any chain runs: a survey finds them, and each is measured."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from core.arrays import Vector
from core.families.base import Family
from core.families.roles import WithEffects
from core.forms.density import GRADIENT
from core.methods.base import Context
from core.methods.mcmc import laplace, scales
from core.methods.mcmc.factory import SamplerFactory
from core.methods.mcmc.folding import Mode
from core.methods.mcmc.preconditioner import Preconditioner
from core.methods.mcmc.prior_draws import stand_ins
from core.methods.mcmc.target import Target
from core.methods.optima.landscape import LogPrior
from core.methods.optima.region import Region
from core.methods.optima.survey import Optimum, Survey, Surveying
from core.numerics.optimiser.scoring import Box, Quadratic, maximise
from core.numerics.signals import triangle
from core.state import State

# A mode is left out if Laplace's approximation gives it less than this share.
_NEGLIGIBLE = 1e-5
# The point estimate is made again from a peak that is this much higher than its own.
_HIGHER = 3.0
# Modes whose centres are within so many standard deviations are one.
_SAME = 0.5
_PARTICLES = 1000
# With random effects, a mode that has this share of the heaviest's mass cannot be left out.
_RIVAL_SHARE = 5e-3
# Hidden values are fitted roughly: to this in the log density, in at most so many iterations.
_TOLERANCE, _ITERATIONS = 0.1, 30

# Why modes may have been missed: the best was seldom reached, there are too many, time ran out, or
# they differ in their random effects.
Doubt: TypeAlias = Literal["unconfirmed", "too_many", "late", "effects"]


@dataclass(frozen=True)
class Peaks(State):
    """The θ of each peak that matters, the highest first: if `moved`, not the estimate's."""

    thetas: tuple[Vector, ...] = ()
    moved: bool = False
    doubt: Doubt | None = None


@dataclass(frozen=True)
class Measuring(State):
    """So many peaks are `done`, and have given these `shapes`, each with its log mass."""

    done: int = 0
    shapes: tuple[tuple[Preconditioner, float], ...] = ()
    search: laplace.Climb | None = None


def is_surveyed(family: Family) -> bool:
    """A family that finds its start from the data is surveyed only if it has hidden noise, since
    then the samplers are slow to cross even a shallow valley."""
    form = family.nonlinear()
    noisy = form is not None and form.model.has_process_noise and family.linear_gaussian() is None
    return family.has_blind_start or noisy


def _with_hidden_values(target: Target, start: Preconditioner) -> Preconditioner:
    """Fit the hidden values with θ held, lest their common start pull θ to another mode."""
    head, hidden = np.split(start.centre, [target.space.size])
    if not (len(hidden) and target.likelihood.smooth):
        return start

    def at(z: Vector) -> Quadratic:
        value = target.density(np.concatenate([head, z]), GRADIENT)
        return Quadratic(value, target.density.slope[len(head) :].copy(), np.eye(len(z)))

    far = np.full(len(hidden), np.inf)
    fitted = maximise(at, Box(-far, far, far < 0), hidden, _TOLERANCE, _ITERATIONS).x
    return replace(start, centre=np.concatenate([head, fitted]))


class Locator:
    def __init__(self, family: Family, factory: SamplerFactory) -> None:
        self._family, self.factory, p = family, factory, factory.space.parameters
        self._home, self._free = factory.sampled.inside(p), factory.space.drawn
        if p.links:
            self._free = self._free[~(factory.model.unseen | p.effects)[self._free]]

    @cached_property
    def _survey(self) -> Survey:
        # Only a graph family gets here, so a linear job loads none of this.
        from core.methods.optima.graph import Terrain

        family, space, free = self._family, self.factory.space, self._free
        marginals = stand_ins(space, free.tolist())
        prior = LogPrior(space.parameters, free, space.priors | marginals)
        terrain = Terrain(family, self._home, free, None, prior)
        start = family.start(0, Context(0).rng)
        region = Region(space.parameters, free, start, space.parameters.priors | marginals)
        return Survey(terrain.levels, region, self._home[free], terrain.spreads, exhaustive=True)

    def begin(self) -> Surveying:
        return Surveying((self._home[self._free],))

    def survey(self, state: Surveying, context: Context, late: bool) -> Surveying | Peaks:
        if late:
            return Peaks(doubt="late")
        if not len(self._free):
            return self._with_effects(self._home, False, None)
        if not (state := self._survey.step(state, context.rng())).done:
            return state
        if not (found := self._survey.modes(state)):
            return Peaks()
        doubt: Doubt | None = None if state.confirmed else "unconfirmed"
        doubt = doubt if state.complete else "too_many"
        moved = found[0].value > state.first + _HIGHER
        thetas = np.tile(self.factory.sampled.theta, (len(found), 1))
        thetas[:, self._free] = [one.x for one in found]
        thetas = thetas[:, self.factory.space.parameters.mirror]
        if isinstance(self._family, WithEffects):
            # The effects' coordinates suit one mode, and no chain could carry them to another.
            masses = np.array([self._log_mass(one) for one in found])
            rivals = np.count_nonzero(masses > masses.max() + np.log(_RIVAL_SHARE)) - 1
            # The estimate may have been a saddle, which the survey's first climb has left.
            moved |= bool(masses.argmax() or self.factory.sampled.unidentified.any())
            return self._with_effects(
                thetas[masses.argmax()], moved, "effects" if rivals else doubt
            )
        return Peaks(tuple(thetas), moved, doubt)

    def _with_effects(self, theta: Vector, moved: bool, doubt: Doubt | None) -> Peaks:
        """Return a peak with any effects at their modes, which may have rivals of their own."""
        if isinstance(self._family, WithEffects):
            joint = self._family.joint
            modes = joint.modes(theta[None], joint.peaks(theta))
            theta = joint.with_modes(theta, modes)
            doubt = "effects" if (joint.rival_shares(modes) > _RIVAL_SHARE).any() else doubt
        return Peaks((theta,), moved, doubt)

    def _log_mass(self, peak: Optimum) -> float:
        """Return it roughly, from the peak's height and width in the samplers' coordinates."""
        p = self.factory.space.parameters
        gaps = np.array([peak.x - p.lower[self._free], p.upper[self._free] - peak.x])
        return float(peak.value + np.log(peak.errors).sum() - np.log(gaps[gaps < np.inf]).sum())

    @cached_property
    def _target(self) -> Target:
        model, theta = self.factory.model, self.factory.sampled.theta
        target = self.factory.target(model.exact(theta) or model.estimated(theta, _PARTICLES))
        assert target is not None
        return target

    def measure(self, state: Measuring, theta: Vector) -> Measuring:
        """Take a step towards the shape of the posterior about a peak."""
        target, start = self._target, self._target.first_preconditioner(theta)
        if not target.admits(start.centre):
            return replace(state, done=state.done + 1)
        if target.likelihood.has_mode:
            search = state.search or laplace.begin(_with_hidden_values(target, start))
            search, ended = laplace.advance(target, search)
            if not ended:
                return replace(state, search=search)
            shape = search.preconditioner
        else:
            shape = scales.probed(target, start, np.empty((len(theta), 0)))
        shape = replace(shape, root=triangle(shape.root.T).T)
        mass = target.density(shape.centre) + np.log(np.abs(shape.root.diagonal())).sum()
        return Measuring(
            state.done + 1, state.shapes + ((shape, float(mass)),) * bool(np.isfinite(mass))
        )

    def modes(self, state: Measuring) -> tuple[Mode, ...]:
        """Return the distinct modes that matter, the heaviest first."""
        kept: list[tuple[Preconditioner, float]] = []
        for shape, mass in sorted(state.shapes, key=lambda one: -one[1]):
            gaps = (np.linalg.norm(other.whiten(shape.centre[None])) for other, _ in kept)
            if not kept or (min(gaps) > _SAME and mass > kept[0][1] + np.log(_NEGLIGIBLE)):
                kept.append((shape, mass))
        total = np.logaddexp.reduce([mass for _, mass in kept])
        return tuple(
            Mode(
                shape.centre[: len(shape.root)],
                shape.root,
                float(np.exp(mass - total)),
                self._target.theta(shape.centre),
            )
            for shape, mass in kept
        )
