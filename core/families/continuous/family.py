"""What the families in continuous time share: all but their guesses at the plant."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from core.arrays import Array, Indices, Mask, Matrix, Vector
from core.families.base import RngFactory
from core.families.continuous import innovations as k
from core.families.continuous import noise
from core.families.continuous import realisation as r
from core.families.continuous.bayesian import ContinuousBayesian
from core.families.continuous.dynamics import ContinuousDynamics, Started
from core.families.continuous.predictor import ContinuousPredictor
from core.families.continuous.records import Records, record, rows_within
from core.families.continuous.replicas import ContinuousReplicas
from core.families.continuous.start import Starter
from core.families.roles import Linear, Replicated, WithPriors
from core.forms.predictor import Predictor
from core.numerics.optimiser.restarts import Restarts
from core.problem.problem import Problem
from core.schema.methods.pe import PeSpec
from core.schema.models.base import names_start
from core.schema.models.continuous import ABSENT, NOISE_PARAMETERS, ContinuousSpec, place
from core.systems.continuous import ContinuousPlants
from core.systems.linear import LinearSystem
from core.systems.rest import AtRest

# A difference in a parameter that the outputs are linear in may be so many times longer.
LINEAR = 1e4
# A disturbance's time constant lies between this share of a row and so many times the record.
_BRIEFEST, _LONGEST = 0.1, 10.0
# A drift_share is at least this over the number of rows, where it moves no estimate.
_SLIGHTEST = 0.3
_LEVELS = ("offset", "rest_output")


class Continuous(Linear, WithPriors, Replicated):
    """`order_pairs` has rows of two entries of θ, of which the first must be the larger."""

    free_basis: Mask | None = None
    order_pairs: Indices = np.empty((0, 2), np.int64)

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        assert isinstance(problem.model, ContinuousSpec)
        self.spec = problem.model
        self.blocks = self.spec.blocks(self.data, self.parameters)
        self.realisation = r.Realisation(self.blocks, self.spec.waits(self.data))
        self._realised: tuple[bytes, LinearSystem] | None = None

    @abstractmethod
    def guesses(self, wide: bool) -> Iterable[Vector]:
        """Return θs with a plant each, whose `numerators` may be any that are not zero, and zeros
        elsewhere. Unless the search is `wide`, the quickest are enough."""

    @abstractmethod
    def scattered(self, theta: Vector, rng: np.random.Generator) -> Vector:
        """Return a guess at random, about θ."""

    @property
    @abstractmethod
    def numerators(self) -> Mask:
        """The coefficients that the forced response is jointly linear in."""

    @abstractmethod
    def plant_sizes(self) -> Vector:
        """Return for each coefficient the least size that a difference is relative to."""

    @abstractmethod
    def plant_scales(self, theta: Vector) -> Vector:
        """Return each coefficient's rough size, for a plant about as fast as that at θ."""

    def scanned_dead_times(self) -> Vector:
        """Return a θ with a generous guess at each dead time."""
        return np.zeros(self.parameters.size)

    def identified(self, theta: Vector, moving: Mask) -> Mask:
        """Return the entries that move without those that a change of basis can stand in for."""
        return moving

    def regular(self, theta: Vector, records: Records, moving: Mask, variances: Vector) -> Vector:
        """Return the θ whose Jacobian gives the covariance."""
        return theta

    def admits(self, theta: Vector) -> bool:
        return True

    def ordered(self, theta: Vector) -> Vector:
        """Return a θ near this one that it `admits`."""
        return theta

    @cached_property
    def order_normals(self) -> Matrix:
        """G, for which it `admits` θ if G θ ≤ 0."""
        return np.empty((0, self.parameters.size))

    def entries(self, *names: str) -> Mask:
        """Mark the entries of those arrays that the model has."""
        found = np.zeros(self.parameters.size, bool)
        for name in self.parameters.slices.keys() & names:
            found[self.parameters.slices[name]] = True
        return found

    @cached_property
    def duration(self) -> float:
        """That of the longest experiment."""
        step, parts = self.data.sample_time, self.data.experiments
        return max(step, *(step * len(e) if e.times is None else e.times[-1] for e in parts))

    @cached_property
    def scales(self) -> tuple[Vector, Vector]:
        """Those of the inputs, with any step at the first row, and of the outputs."""
        data = self.data
        if not data.rows:
            return np.ones(len(data.inputs)), np.ones(len(data.outputs))
        steps = np.abs([e.u[0] - e.inputs_at_rest for e in data.experiments]).max(axis=0)
        return np.maximum(data.input_moments[1], steps), data.output_moments[1]

    @cached_property
    def noise_shape(self) -> Mask:
        return self.entries(*NOISE_PARAMETERS[1:])

    @cached_property
    def state_owners(self) -> Indices:
        return np.repeat(np.arange(len(self.blocks)), self.realisation.table[:, r.STATES])

    @cached_property
    def start_sizes(self) -> Vector:
        """The rough size of each state, and then of each output."""
        inputs = self.realisation.table[self.state_owners, r.INPUT]
        return np.concatenate([self.scales[0][inputs], self.scales[1]])

    def _level_scales(self) -> Vector:
        """Return a θ with the rough sizes of states and levels, and zeros elsewhere."""
        p, found = self.parameters, np.zeros(self.parameters.size)
        sizes = dict.fromkeys(_LEVELS, self.scales[1])
        sizes |= {"input_offset": self.scales[0], "x0": self.start_sizes[: self.realisation.order]}
        for name in sizes.keys() & p.slices:
            found[p.slices[name]].reshape(-1, len(sizes[name]))[:] = sizes[name]
        return found

    def prior_scales(self, theta: Vector) -> Vector:
        scales = np.maximum(self.plant_scales(theta), self._level_scales())
        return np.where(scales > 0, scales, 1.0)

    @cached_property
    def kernel_model(self) -> k.Model:
        p, step = self.parameters, self.data.sample_time
        noises = np.array(
            [[place(p, name, y) for name in NOISE_PARAMETERS] for y in self.data.outputs]
        )
        owners = np.where(self.entries(*_LEVELS), k.LEVEL, k.EVERY_BLOCK)
        owners[noises[noises != ABSENT]] = k.NOISE
        for number, block in enumerate(self.blocks):
            owners[[at for at in block.places if at != ABSENT]] = number
        if "x0" in p.slices:
            p.view(owners, "x0")[...] = self.state_owners
        sizes = self.plant_sizes() + LINEAR * self._level_scales() + 0.01 * self.noise_shape
        sizes[self.entries("noise_time")], sizes[self.entries("dead_time")] = step, 10 * step
        limits = np.column_stack([p.lower, p.upper, sizes])
        return k.Model(self.realisation.table, self.realisation.waits, noises, owners, limits, step)

    def own_limits(self) -> dict[str, tuple[float, float]]:
        """Return the ranges beyond which the rows cannot tell one value from the next."""
        times = _BRIEFEST * self.data.sample_time, _LONGEST * self.duration
        # The likelihood depends on the square of a slight drift, so at 0 it has no slope.
        drifts = _SLIGHTEST * self.data.sample_time / self.duration, 1.0
        return {"noise_time": times, "drift_share": drifts, "dead_time": (0.0, self.duration)}

    @cached_property
    def search_limits(self) -> Matrix:
        """The bounds of θ, within `own_limits` where an entry is free and they leave it room."""
        p = self.parameters
        limits = np.array([p.lower, p.upper])
        for name, (least, most) in self.own_limits().items():
            if (own := p.slices.get(name)) is not None:
                narrow = limits[:, own].clip(least, most)
                np.copyto(limits[:, own], narrow, where=p.free[own] & (narrow[0] < narrow[1]))
        return limits

    def levels(self, theta: Vector) -> tuple[Vector, Vector]:
        """Return `input_offset` and `offset`."""
        if not self.spec.offset:
            return np.zeros(len(self.data.inputs)), np.zeros(len(self.data.outputs))
        return theta[self.parameters.slices["input_offset"]], theta[
            self.parameters.slices["offset"]
        ]

    def longest_waits(self, theta: Vector) -> Vector:
        """Return for each output the longest dead time that leads to it."""
        found = np.full(len(self.data.outputs), self.realisation.waits.max())
        for block in (block for block in self.blocks if block.places[-1] != ABSENT):
            found[block.outputs[0]] = max(found[block.outputs[0]], theta[block.places[-1]])
        return found

    @cached_property
    def records(self) -> Records:
        """A free state is that at each output's first row that needs no input from before the log,
        by the dead times' starting values. One that the user names is that at row 0."""
        p, data, start = self.parameters, self.data, self.spec.initial_state
        own, each = np.tile(~self.entries("x0", "rest_output"), (len(data.experiments), 1)), []
        fitted = "x0" in p.slices and not names_start(self.spec.parameters)
        point = p.slices["input_offset"].start if self.spec.offset and start != "steady" else ABSENT
        for i, experiment in enumerate(data.experiments):
            state, before, first = ABSENT, experiment.before, np.zeros(len(data.outputs), np.int64)
            level = p.slices["offset"].start if self.spec.offset else ABSENT
            if "x0" in p.slices:
                state = p.slices["x0"].start + i * self.realisation.order
                own[i, state : state + self.realisation.order] = True
            if i and "rest_output" in p.slices:
                level = p.slices["rest_output"].start + (i - 1) * len(first)
                own[i, level : level + len(first)] = True
            if fitted and before is None:
                before = experiment.u[0]
                first = rows_within(experiment, data.sample_time, self._guessed_waits)
            if fitted:
                first = np.maximum(first, np.isnan(experiment.y).argmin(axis=0))
                first[:] = first.min() if len(self.blocks) == 1 else first
            rest = experiment.inputs_at_rest if start == "steady" else np.zeros(len(data.inputs))
            before = None if start == "steady" else before
            each.append(record(experiment, (state, point, level), first, rest, before))
        return Records(self.kernel_model, data, each, own)

    def settled(self) -> Problem:
        return replace(self.problem, waits=self._guessed_waits)

    @cached_property
    def _guessed_waits(self) -> Vector:
        if self.problem.waits is not None:
            return self.problem.waits
        p = self.parameters
        unknown = np.isnan(p.given[self.entries("dead_time")]).any()
        return self.longest_waits(p.impose(self.scanned_dead_times()) if unknown else p.given)

    @cached_property
    def linear_levels(self) -> Mask:
        """The states and levels that are fitted. A drifting output's level is too, unless it was
        fixed, though no innovation depends on it."""
        p, stated = self.parameters, self.spec.parameters.get("offset")
        floating = self.entries("offset") & (not (stated and stated.fixed))
        floating &= self.spec.offset and p.declared["offset"].held
        return self.entries("x0", "input_offset", *_LEVELS) & p.free | floating

    def with_drifting_levels(self, theta: Vector) -> Vector:
        """Return θ with each drifting output's level at the constant that simulates best."""
        p, drifts = self.parameters, self.kernel_model.noises[:, noise.DRIFT] != ABSENT
        moving = np.zeros(p.size, bool)
        for name in p.slices.keys() & _LEVELS if drifts.any() else ():
            moving[p.slices[name]].reshape(-1, len(drifts))[:] = drifts
        if not (moving := moving & self.linear_levels).any():
            return theta
        return self.records.with_white_noise().solved(theta, np.flatnonzero(moving))

    @cached_property
    def _starter(self) -> Starter:
        return Starter(self)

    def start(self, index: int, make_rng: RngFactory) -> Vector:
        return self._starter.start(index, make_rng)

    def restarts(self, theta: Vector, tried: int, iterations: int) -> Restarts:
        return self._starter.restarts(theta, tried)

    def predictors(self, method: PeSpec) -> Sequence[Predictor]:
        return self._simulation if method.focus == "simulation" else self._prediction

    @cached_property
    def _prediction(self) -> tuple[Predictor]:
        return (ContinuousPredictor(self, self.records, self.parameters.free),)

    @cached_property
    def _simulation(self) -> tuple[Predictor, Predictor]:
        """The plant from the simulation error, then the noise from what that leaves."""
        free, white = self.parameters.free, self.records.with_white_noise()
        plant = (free & ~self.noise_shape) | self.linear_levels
        return (
            ContinuousPredictor(self, white, plant, simulation=True),
            ContinuousPredictor(self, self.records, free & self.noise_shape),
        )

    def bayesian(self) -> ContinuousBayesian:
        return ContinuousBayesian(self)

    def replicas(self) -> ContinuousReplicas:
        return ContinuousReplicas(self.records)

    def continuous(self, thetas: Matrix) -> ContinuousPlants:
        return self.realisation.plants(thetas)

    def system(self, theta: Vector) -> LinearSystem:
        """A report asks many times for the same one, so the last is kept."""
        if self._realised is None or self._realised[0] != theta.tobytes():
            variances = self.innovation_covariances(theta[None])[0]
            levels = (level.copy() for level in self.levels(theta))
            plant = self.continuous(theta[None]).system(self.data.sample_time, variances, *levels)
            self._realised = theta.tobytes(), self._with_noise(plant, theta)
        return self._realised[1]

    def _with_noise(self, plant: LinearSystem, theta: Vector) -> LinearSystem:
        states, n = [], len(plant.A)
        for i, places in enumerate(self.kernel_model.noises):
            share, _, walk = np.where(places != ABSENT, theta[places], 0.0)[noise.SHARE :]
            pole = np.exp(-noise.law(theta, places, step := self.data.sample_time)[2] * step)
            states += [(i, pole, pole * share * (1 - walk))] * int(places[noise.SHARE] != ABSENT)
            states += [(i, 1.0, walk)] * int(places[noise.DRIFT] != ABSENT)
        if not (more := len(states)):
            return plant
        outputs, poles, gains = map(np.array, zip(*states, strict=True))
        A, C = np.pad(plant.A, (0, more)), np.pad(plant.C, ((0, 0), (0, more)))
        B, K = (np.pad(M, ((0, more), (0, 0))) for M in (plant.B, plant.K))
        own = n + np.arange(more)
        A[own, own], C[outputs, own], K[own, outputs] = poles, 1.0, gains
        owners = None if plant.owners is None else np.r_[plant.owners, outputs]
        return replace(plant, A=A, B=B, C=C, K=K, plant_order=n, owners=owners)

    def innovation_covariances(self, thetas: Matrix) -> Array:
        variances = thetas[:, self.parameters.slices["noise_variance"]]
        return variances[:, None] * np.eye(len(self.data.outputs))

    def dynamics(self, theta: Vector) -> ContinuousDynamics:
        return ContinuousDynamics(self, np.ascontiguousarray(theta))

    def known_state(self, theta: Vector, experiment: int) -> Vector | None:
        """That a fit's own plant was at rest says nothing of the data that it is now run on."""
        p, problem, start = self.parameters, self.problem, self.spec.initial_state
        if start == "zero":
            return np.zeros(self.realisation.order).view(Started)
        if start == "steady" and problem.method.estimates:
            one = self.records.each[experiment]
            level = theta[one.plan[k.LEVEL_AT] :][: len(one.y)]
            return AtRest.of(one.levels[:, 0], level if self.spec.offset else np.zeros(len(one.y)))
        if start == "steady" and problem.fit is None:
            rest = self.data.experiments[experiment].inputs_at_rest
            return AtRest.of(rest, self.dynamics(theta).level_at(rest))
        if "x0" not in p.slices or not names_start(self.spec.parameters):
            return None
        places = p.indices("x0").reshape(-1, self.realisation.order)[experiment]
        estimated = problem.method.estimates or problem.fit is not None
        stated = ~p.free if estimated else ~np.isnan(p.given)
        return theta[places].view(Started) if stated[places].all() else None

    def unused_by_mean(self, theta: Vector, simulation: bool) -> Mask:
        unused = self.entries("noise_variance") | (self.entries("x0") & self.parameters.free)
        return unused | (self.noise_shape & simulation)
