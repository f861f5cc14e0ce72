"""The landscapes of a model that is given as a graph, on its first rows and then on all."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.families.base import Family
from core.families.roles import WithEffects
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.likelihood import Kind, Likelihood
from core.language.chain import chain_of
from core.language.graph import reached_from
from core.language.lookup import Lookup
from core.language.model import ROW, TIME
from core.methods.optima.delays import delay_places, longest_delay
from core.methods.optima.landscape import Landscape, LogPrior, standard_errors
from core.numerics.optimiser.scoring import Box, Quadratic, Scoring

# An excerpt has at least so many rows, and so many for each parameter. None is over half of the
# record. Each is at most this many times as long as the last, or a frequency could slip to a side
# lobe; and this many once there are so many rows, which fix it far better.
_LEAST_ROWS, _ROWS_EACH = 200, 25
_FIRST_GROWTH, _GROWTH, _MANY_ROWS = 2, 8, 1500
# The standard error of a frequency falls with this power of the rows, and no other falls faster.
# An excerpt whose errors are this many times larger than that explains has missed something.
_FASTEST, _SLACK = 1.5, 3.0
# With more states, compiling the extended Kalman filter's derivatives costs more than a fit.
_MOST_KALMAN_STATES = 6
# The nanoseconds that a step of the ODE solver takes for each of its results, very roughly.
_SOLVER_COST = 1000
# A filter has so many particle-steps, within these limits on its particles.
_PARTICLE_STEPS, _LEAST_PARTICLES, _MOST_PARTICLES = 50_000, 128, 2000
# While so many runs have this standard deviation it gets so many times more, up to a limit. The
# deviation counts as at most that of a filter that is lost.
_REPEATS, _NOISY, _MORE, _MOST_PARTICLE_STEPS, _LOST = 4, 1.5, 3, 2_000_000, 1000.0
# A recursion stands for the model if it loses no more than this, and this for each measured value.
# The extended Kalman filter is held closer, since the particles can take its place.
_LOSS, _LOSS_EACH, _KALMAN_LOSS_EACH = 5.0, 0.5, 0.05


class _OnGraph(Landscape):
    """Entries that are not `free` keep their values in `theta`."""

    def __init__(
        self, form: Nonlinear, theta: Vector, free: Indices, prior: LogPrior | None
    ) -> None:
        self._form, self._theta, self._free, self._prior = form, theta, free, prior
        self.rows, self.delays = form.data.rows, delay_places(form, free)

    def _thetas(self, points: Matrix) -> Matrix:
        thetas = self._theta[None].repeat(len(points), axis=0)
        thetas[:, self._free] = points
        return thetas

    def _with_prior(self, values: Vector, points: Matrix) -> Vector:
        if self._prior is not None:
            values = values + self._prior.values(np.ascontiguousarray(points))
        if self.walls is not None:
            values = np.where(self.walls.admits(points), values, -np.inf)
        return np.where(np.isfinite(values), values, -np.inf)


class _Smooth(_OnGraph):
    """The exact likelihood of deterministic states, or the extended Kalman filter's."""

    def __init__(
        self, likelihood: Likelihood, theta: Vector, box: Box, prior: LogPrior | None
    ) -> None:
        super().__init__(form := likelihood.form, theta, likelihood.free, prior)
        self._likelihood = likelihood
        self.objective = Scoring(self.quadratic, box, self._value, form.data.observations)
        self.walls = box.walls
        states = len(form.model.states) if likelihood.kind == "extended" else 0
        solving = _SOLVER_COST * _solved_each_step(form)
        self.cost = len(form.timeline) * (5 + 0.5 * len(form.model.nodes) + 2 * states**3 + solving)

    def values(self, points: Matrix) -> Vector:
        return self._with_prior(self._likelihood.values(self._thetas(points)), points)

    def _value(self, x: Vector) -> float:
        return float(self.values(x[None])[0])

    def quadratic(self, x: Vector) -> Quadratic:
        theta = self._theta.copy()
        theta[self._free] = x
        found = self._likelihood.evaluate(theta)
        return found if self._prior is None else self._prior.added_to(found, x)


def _solved_each_step(form: Nonlinear) -> int:
    """Return the solver's results in a step, less those that all steps share."""
    model = form.model
    moving = reached_from([*model.states, *model.drives, ROW, TIME], model.nodes)
    return sum(n.op == "solved" and not isinstance(n.value.routine, Lookup) for n in moving)


class _Filtered(_OnGraph):
    """A likelihood of which there are only values: the Kalman filter's, or else the particles'."""

    def __init__(
        self,
        form: Nonlinear,
        theta: Vector,
        free: Indices,
        prior: LogPrior | None,
        exact: Callable[[Vector], float] | None = None,
    ) -> None:
        super().__init__(form, theta, free, prior)
        count = int(np.clip(_PARTICLE_STEPS // form.work, _LEAST_PARTICLES, _MOST_PARTICLES))
        if exact is None:
            self.noise = _noise(form, theta, count)
            while self.noise > _NOISY and _MORE * count * form.work <= _MOST_PARTICLE_STEPS:
                self.noise = _noise(form, theta, count := _MORE * count)
        self._value = exact or (lambda theta: form.filter(theta, 0, count).log_likelihood)
        self.cost = 4.0 * form.work * count

    def values(self, points: Matrix) -> Vector:
        return self._with_prior(np.array(list(map(self._value, self._thetas(points)))), points)


def _noise(form: Nonlinear, theta: Vector, count: int) -> float:
    """Return a filter's standard deviation. One run cannot tell that it has lost the states."""
    runs = [form.filter(theta, key, count) for key in range(_REPEATS)]
    variance = max(float(np.var([run.log_likelihood for run in runs], ddof=1)), runs[0].variance)
    return math.sqrt(variance) if variance < _LOST**2 else _LOST


def _excerpts(form: Nonlinear, unknowns: int, delay: int) -> list[Nonlinear]:
    """Return the form on ever more of the first rows of each experiment, and last on them all."""
    data, forms = form.data, []
    rows = max(_LEAST_ROWS, _ROWS_EACH * unknowns) + delay * len(data.experiments)
    while 2 * rows < data.rows:
        heads = tuple(e.head(max(len(e) * rows // data.rows, 2)) for e in data.experiments)
        forms.append(Nonlinear(form.model, replace(data, experiments=heads)))
        rows *= _GROWTH if rows > _MANY_ROWS else _FIRST_GROWTH
    return [*forms, form]


class Terrain:
    """The `levels` on which to search from θ, the shortest first.

    `reached` is the log-likelihood that an estimator has found at θ, if one has. Unless the levels
    are `faithful` they give far less there, as one simulation of an unstable plant does.
    """

    def __init__(
        self,
        family: Family,
        theta: Vector,
        free: Indices,
        reached: float | None,
        prior: LogPrior | None = None,
    ) -> None:
        self.levels: list[Landscape]
        if isinstance(family, WithEffects):
            # Other models load none of this.
            from core.methods.optima import effects

            self.faithful, self.levels = True, effects.levels(family.joint, theta, free, prior)
            self.spreads = effects.spreads(family.joint, free)
            return
        form, method = family.nonlinear(), family.problem.method
        assert form is not None
        model, exact = form.model, family.linear_gaussian()
        simulates = getattr(method, "focus", None) == "simulation"
        random = model.has_random_start or (model.has_process_noise and not simulates)
        kind: Kind = "extended" if random else "deterministic"
        if random and chain_of(model) and getattr(method, "loss", "quadratic") == "quadratic":
            kind, random = "forward", False
        likelihood = Likelihood(form, free, kind, getattr(method, "loss", "quadratic"))
        forms = _excerpts(form, len(free), longest_delay(form, theta, family.parameters.upper))
        self.spreads = np.flatnonzero(np.isin(free, model.spreads()))
        self.faithful, smooth = True, not random or len(model.states) <= _MOST_KALMAN_STATES
        smooth = smooth and family.has_blind_start
        if smooth and reached is not None:
            self.faithful = _gives(likelihood, theta, reached)
        elif smooth and random and exact is None:
            # Where no estimator has run, the particles are the judge. Too few would fall short too.
            particles = _Filtered(forms[0], theta, free, None).values(theta[None, free])[0]
            self.faithful = _gives(replace(likelihood, form=forms[0]), theta, particles)
        parameters = family.parameters.starting_from(theta)
        if not smooth or (random and exact is None and not self.faithful):
            on = partial(_Filtered, theta=theta, free=free, prior=prior)
            self.faithful = True
            self.levels = [on(form, exact=exact.log_likelihood)] if exact else list(map(on, forms))
            for level in self.levels:
                level.walls = parameters.enclosure(free)
            return
        box = form.box(parameters, free)
        box = box if prior is None else replace(box, soft=np.ones(len(free), bool))
        if (rough := likelihood.roughly(theta)) is not None:
            forms = [Nonlinear(rough.form.model, one.data) for one in forms]
        levels = [_Smooth(replace(likelihood, form=one), theta, box, prior) for one in forms]
        self.levels = list(_informative(levels, theta[free]))


def _gives(likelihood: Likelihood, theta: Vector, value: float) -> bool:
    plain = likelihood.kind == "extended" and likelihood.loss == "quadratic"
    each = _KALMAN_LOSS_EACH if plain else _LOSS_EACH
    return likelihood.value(theta) > value - _LOSS - each * likelihood.form.data.observations


def _informative(levels: list[_Smooth], x: Vector) -> list[_Smooth]:
    """Leave out the excerpts that say nothing of some parameter, as before an input's step."""
    if len(levels) == 1 or not (whole := levels[-1].quadratic(x)).finite:
        return levels
    errors = standard_errors(whole.information)
    for first, level in enumerate(levels[:-1]):
        allowed = _SLACK * (levels[-1].rows / level.rows) ** _FASTEST * errors
        if (own := level.quadratic(x)).finite and all(standard_errors(own.information) <= allowed):
            return levels[first:]
    return levels[-1:]
