"""Tempered sequential Monte Carlo, which also gives the evidence Z = ∫ p(y | θ) p(θ) dθ.

A pass takes particles from the prior through p(θ) p(y | θ)^β as β rises to 1 (Del Moral, Doucet and
Jasra, 2006). At each stage a few of them are resampled, and every state of a short Markov chain
from each is a new particle (the waste-free form of Dau and Chopin, 2022). The product of the
stages' mean weights estimates Z.

A chain's first pass is a pilot, which chooses the temperatures and the proposals. Later passes keep
them, so their estimates of Z are unbiased and independent, and their scatter is the error. Each
gives some evenly spaced particles as draws. A particle filter's estimate may stand for p(y | θ).
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq

from core.arrays import Array, Matrix, Vector
from core.errors import EstimationError
from core.forms.bayesian import Bayesian, Likelihood
from core.forms.density import POINT, VALUE, Density, evaluate, vector
from core.methods.mcmc import evidence
from core.methods.mcmc import sampler as s
from core.methods.mcmc.preconditioner import Preconditioner
from core.methods.mcmc.prior_draws import joint_draws
from core.methods.mcmc.sampler import STEP_NANOSECONDS, Sampler, SamplerState, Stretch
from core.methods.mcmc.target import Target
from core.numerics.compiled import kernel
from core.numerics.random import gamma, key_from, normal, split, uniform
from core.state import State

# The chains of a stage; and their length, which is so much and this much more for each parameter.
_CHAINS, _LENGTH, _LENGTH_EACH = 100, 12, 6
# The draws that a pass gives, and the pilot's particles that each stage keeps for its proposals.
_DRAWS, _BANK = 100, 200
# The pilot raises β until the weights leave this share of the particles effective.
_EFFECTIVE = 0.6
_MOST_STAGES = 1000
# No temperature softens a likelihood of zero, so at least so many particles must have more.
_LEAST_POSSIBLE = 30
# This share of the proposals is independent, from a Student-t with so many degrees of freedom. Of
# the rest, this share takes a whole difference of two banked particles, which leads between modes.
_INDEPENDENT, _DF, _WHOLE = 0.5, 8.0, 0.15
# A particle's row ends with these two logs.
_PRIOR, _LIKELIHOOD = -2, -1


def _nothing(handle: int, mode: int, key: int) -> float:
    return 0.0


@kernel
def _weigh(posterior: int, prior: int, key: int, row: Vector) -> None:
    """Fill in the logs of a particle's row."""
    for j in range(len(row) - 2):
        vector(posterior, POINT)[j] = vector(prior, POINT)[j] = row[j]
    row[_PRIOR] = evaluate(prior, VALUE, key)
    value = evaluate(posterior, VALUE, key) - row[_PRIOR]
    row[_LIKELIHOOD] = value if value < np.inf else -np.inf


@kernel
def _weigh_all(posterior: int, prior: int, key: int, rows: Matrix) -> None:
    for i in range(len(rows)):
        _weigh(posterior, prior, split(key, i), rows[i])


@kernel
def _log_t(row: Vector, centre: Vector, root: Matrix, z: Vector) -> float:
    """Return the independent proposal's log density, up to a constant. The root is triangular."""
    squares = _DF
    for i in range(len(z)):
        value = row[i] - centre[i]
        for j in range(i):
            value -= root[i, j] * z[j]
        z[i] = value / root[i, i]
        squares += z[i] * z[i]
    return -(_DF + len(z)) / 2 * math.log(squares)


@kernel
def _run_chain(
    posterior: int,
    prior: int,
    key: int,
    beta: float,
    centre: Vector,
    root: Matrix,
    bank: Matrix,
    rows: Matrix,
) -> int:
    """Fill `rows` from the first by Metropolis steps, and return how many were accepted.

    Steps along differences of banked particles (ter Braak, 2006) fit each mode's own shape.
    """
    size, accepted = len(centre), 0
    z = np.empty(size)
    for t in range(1, len(rows)):
        own, here, there, ratio = split(key, t), rows[t - 1], rows[t], 0.0
        choices, noise = split(own, 0), split(own, 1)
        if uniform(choices, 0) < _INDEPENDENT:
            stretch = math.sqrt(_DF / 2 / gamma(split(own, 2), 0, _DF / 2))
            for i in range(size):
                z[i], there[i] = stretch * normal(noise, i), centre[i]
                for j in range(i + 1):
                    there[i] += root[i, j] * z[j]
            ratio = _log_t(here, centre, root, z) - _log_t(there, centre, root, z)
        else:
            one, other = int(uniform(choices, 1) * len(bank)), int(uniform(choices, 2) * len(bank))
            step = 2.4 / math.sqrt(2 * size) * math.exp(-2 * uniform(choices, 3) ** 2)
            step = 1.0 if uniform(choices, 4) < _WHOLE else step
            for i in range(size):
                there[i] = here[i] + step * (bank[one, i] - bank[other, i])
        _weigh(posterior, prior, split(own, 3), there)
        ratio += there[_PRIOR] - here[_PRIOR] + beta * (there[_LIKELIHOOD] - here[_LIKELIHOOD])
        if math.log(uniform(choices, 5)) < ratio:
            accepted += 1
        else:
            for i in range(len(there)):
                there[i] = here[i]
    return accepted


@kernel
def _run_chains(
    posterior: int,
    prior: int,
    key: int,
    first: int,
    beta: float,
    centre: Vector,
    root: Matrix,
    bank: Matrix,
    chains: Array,
) -> int:
    """Run the chains of a stage that are numbered from `first`."""
    accepted = 0
    for i in range(len(chains)):
        own = split(key, first + i)
        accepted += _run_chain(posterior, prior, own, beta, centre, root, bank, chains[i])
    return accepted


@dataclass(frozen=True)
class Stage(State):
    """A temperature, with the mean, the Cholesky factor and a `bank` of the pilot's particles."""

    beta: float
    centre: Vector
    root: Matrix
    bank: Matrix


@dataclass(frozen=True)
class Pass(State):
    """The pass with this `number`, 0 for the pilot, has resampled so many `times`.

    `particles` are those made so far from the `ancestors`, or at first from the prior.
    """

    number: int
    particles: Matrix
    ancestors: Matrix
    times: int = 0
    log_evidence: float = 0.0


@dataclass(frozen=True)
class SmcState(SamplerState):
    """`ready` are particles that wait to be handed out as draws."""

    stages: tuple[Stage, ...]
    under_way: Pass
    ready: Matrix


class Smc(Sampler[SmcState, State]):
    """Its tally goes on with the sums of `evidence`."""

    def __init__(self, target: Target, model: Bayesian) -> None:
        super().__init__(target)
        flat = Likelihood(Density(_nothing, len(target.space.sampled.theta)), 0.0, smooth=False)
        self._prior, self._model = Target(target.space, flat), model
        self._length = _LENGTH + _LENGTH_EACH * target.size
        self._none = np.empty((0, target.size + 2))

    @property
    def description(self) -> str:
        return f"Tempered sequential Monte Carlo, in passes of {_CHAINS * self._length} particles"

    def default_warmup(self) -> int:
        return 0

    def begin(
        self, preconditioner: Preconditioner, x: Vector, rng: np.random.Generator
    ) -> SmcState:
        tally = np.concatenate([self.first_tally(x, key := key_from(rng)), evidence.NO_PASSES])
        return SmcState(preconditioner, x, key, tally, (), self._pass(0), self._none)

    def cut_short(self, state: SmcState) -> SmcState:
        row = np.concatenate([state.x, [0.0, state.tally[s.LOG_DENSITY]]])
        return state if len(state.ready) else replace(state, ready=row[None])

    def run(
        self, state: SmcState, first: int, count: int, tuning: bool
    ) -> tuple[SmcState, Stretch]:
        """It takes no iteration at all until a pass has ended."""
        chains = max(int(STEP_NANOSECONDS / (self._length * (self.target.cost + 200))), 1)
        while chains > 0 and not len(state.ready):
            made = len(state.under_way.particles) // self._length
            state = self._extend(state, range(made, min(made + chains, _CHAINS)))
            if len(state.under_way.particles) == _CHAINS * self._length:
                state = self._next_stage(state)
            chains -= _CHAINS - made
        rows = state.ready[:count]
        stretch = Stretch(rows[:, :_PRIOR], rows[:, _PRIOR] + rows[:, _LIKELIHOOD])
        return replace(state, ready=state.ready[count:]), stretch

    def _pass(self, number: int) -> Pass:
        return Pass(number, self._none, self._none)

    def _stage_key(self, state: SmcState) -> int:
        return split(split(state.key, state.under_way.number), state.under_way.times)

    def _key(self, state: SmcState, chain: int) -> int:
        return split(self._stage_key(state), chain)

    def _extend(self, state: SmcState, chains: range) -> SmcState:
        """Add the particles of these chains to the stage."""
        own, tally = state.under_way, state.tally.copy()
        handles = self.target.density.handle, self._prior.density.handle
        rows = np.empty((len(chains), self._length, self.target.size + 2))
        if own.times == 0:
            flat, key = rows.reshape(-1, rows.shape[2]), self._key(state, chains.start)
            flat[:, :_PRIOR] = self._from_prior(split(key, 0), len(flat))
            _weigh_all(*handles, split(key, 1), flat)
        else:
            at = state.stages[own.times - 1]
            rows[:, 0] = own.ancestors[chains.start : chains.stop]
            accepted = _run_chains(
                *handles, self._stage_key(state), chains.start,
                at.beta, at.centre, at.root, at.bank, rows,
            )  # fmt: skip
            tried = len(chains) * (self._length - 1)
            tally[[s.TRIED, s.ACCEPTED, s.MOVES]] += tried, accepted, accepted
        self.target.density.check()
        tally[s.EVALUATIONS] += len(chains) * self._length
        particles = np.concatenate([own.particles, rows.reshape(-1, rows.shape[2])])
        return replace(state, under_way=replace(own, particles=particles), tally=tally)

    def _from_prior(self, key: int, count: int) -> Matrix:
        space = self.target.space
        return space.scalar_coordinates(joint_draws(space, key, count)[:, space.scalars])

    def _next_stage(self, state: SmcState) -> SmcState:
        """Weigh a stage's particles for the next temperature and resample them, or end the pass."""
        own, stages = state.under_way, state.stages
        beta, values = (
            stages[own.times - 1].beta if own.times else 0.0,
            own.particles[:, _LIKELIHOOD],
        )
        if beta == 1:
            return self._ended(state, own.log_evidence, own.particles)
        if own.number == 0 and np.count_nonzero(values > -np.inf) < _LEAST_POSSIBLE:
            raise _out_of_reach("Next to none of its draws from the priors can give the data")
        if values.max() == -np.inf:
            return self._ended(state, -np.inf, self._none)
        higher = stages[own.times].beta if own.number else min(beta + _rise(values, 1 - beta), 1.0)
        logs = (higher - beta) * values
        weights = np.exp(logs - logs.max())
        gain = logs.max() + math.log(weights.sum() / self._admitted(own))
        offset = uniform(self._key(state, _CHAINS), 0)
        if own.number == 0:
            if len(stages) == _MOST_STAGES:
                raise _out_of_reach(
                    f"{_MOST_STAGES} temperatures did not lead from the priors to it"
                )
            stages = (*stages, _fitted(higher, own.particles[:, :_PRIOR], weights, offset))
        ancestors = _resampled(own.particles, weights, _CHAINS, offset)
        following = Pass(own.number, self._none, ancestors, own.times + 1, own.log_evidence + gain)
        return replace(state, stages=stages, under_way=following)

    def _admitted(self, own: Pass) -> int:
        """Count the particles that the prior allows, which may be only stable models."""
        lost = own.particles[own.particles[:, _LIKELIHOOD] == -np.inf, :_PRIOR]
        thetas = map(self.target.space.full, self._prior.natural(lost))
        return len(own.particles) - sum(not self._model.admits(theta) for theta in thetas)

    def _ended(self, state: SmcState, log_evidence: float, particles: Matrix) -> SmcState:
        number, offset = state.under_way.number, uniform(self._key(state, _CHAINS), 0)
        state = replace(state, under_way=self._pass(number + 1))
        if number == 0:
            return state
        if len(particles):
            particles = _resampled(particles, np.ones(len(particles)), _DRAWS, offset)
        return replace(state, ready=particles, tally=evidence.added(state.tally, log_evidence))


def _rise(log_likelihoods: Vector, most: float) -> float:
    """Return the rise in β that leaves the wanted share of the possible particles effective."""
    values = log_likelihoods[log_likelihoods > -np.inf] - log_likelihoods.max()

    def excess(log_rise: float) -> float:
        weights = np.exp(math.exp(log_rise) * values)
        return float(weights.sum() ** 2 / (weights @ weights) / len(values) - _EFFECTIVE)

    if excess(top := math.log(most)) >= 0:
        return 1.0
    return math.exp(brentq(excess, -740, top, xtol=0.01))


def _resampled(rows: Matrix, weights: Vector, count: int, offset: float) -> Matrix:
    """Resample systematically. Relatives stay neighbours, so that an ESS sees their likeness."""
    sums = weights.cumsum()
    return np.asarray(rows[np.searchsorted(sums, (np.arange(count) + offset) / count * sums[-1])])


def _fitted(beta: float, points: Matrix, weights: Vector, offset: float) -> Stage:
    centre = np.average(points, axis=0, weights=weights)
    covariance = np.atleast_2d(np.cov(points.T, aweights=weights, ddof=0))
    # A lone survivor has no spread, and then takes a little of that of all the particles.
    covariance += np.diag(
        1e-10 * covariance.diagonal() + 1e-2 * points.var(axis=0) * (weights.sum() < 2)
    )
    return Stage(
        beta,
        centre,
        np.asarray(np.linalg.cholesky(covariance)),
        _resampled(points, weights, _BANK, offset),
    )


def _out_of_reach(cause: str) -> EstimationError:
    return EstimationError(
        "method.sampler",
        f"'smc' cannot reach the posterior. {cause}.",
        "Give narrower priors, or use the sampler 'auto'.",
    )
