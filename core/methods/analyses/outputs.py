"""The `simulate` and `predict` jobs."""

from dataclasses import replace

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.errors import EstimationError, SpecError
from core.families.base import Family
from core.families.roles import Linear
from core.methods.base import Analysis, Context, Outcome, Seed
from core.problem.problem import Problem
from core.problem.source import Draws
from core.reports.evidence import Evidence
from core.reports.export import export, writes_out_delays
from core.reports.new_data import about_later_data
from core.reports.scores import scores, tracks
from core.schema.methods.responses import PredictSpec, SimulateSpec
from core.schema.results import Fits, Output, Result
from core.systems.dynamics import Dynamics, Track
from core.uncertainty.bounds import Bounds, each
from core.uncertainty.posterior import Posterior, Tally
from core.uncertainty.propagation import Asymptotic, uncertainty_of


class Outputs(Analysis):
    """The bands join the uncertainty of θ, that of a fitted initial state, and the noise: as
    variances, or draw by draw."""

    def __init__(self, problem: Problem, family: Family) -> None:
        super().__init__(problem, family)
        method = problem.method
        self._horizon = method.horizon if isinstance(method, PredictSpec) else None
        self._stated = method.initial_state if isinstance(method, SimulateSpec) else None

    def result(self, state: Seed, draws: Draws | None) -> Outcome:
        family, data, uncertainty = self.family, self.problem.data, uncertainty_of(self.problem)
        if not family.smooth and isinstance(uncertainty, Asymptotic):
            # A short difference would measure only the particles' noise.
            uncertainty = replace(uncertainty, step=1.0)
        theta = uncertainty.theta
        self._check_stated(theta)
        centre = self._tracks(theta, bands=True)
        for row in np.flatnonzero(~np.isfinite(_means(centre)).all(axis=1))[:1]:
            family.check_overflow(theta)
            raise EstimationError(
                "model",
                f"The model's output is not finite at row {row}; it may be unstable.",
                "Use fewer rows, or predict over a shorter horizon.",
            )
        result = Result(uncertainty=uncertainty.kind)
        if isinstance(family, Linear):
            export(result, family, theta, self._exported_track(family, theta, centre[0]))
        start = np.zeros((2, *_means(centre).shape))
        if not self._horizon:
            start = np.concatenate([track.start_variances() for track in centre], axis=1)
        if isinstance(uncertainty, Posterior):
            model, total = self._by_draws(uncertainty, _means(centre), start, Context(state.seed))
        else:
            assert isinstance(uncertainty, Asymptotic)
            read = uncertainty.without(family.unused_by_mean(theta, simulation=not self._horizon))
            model = read.bounds(each(lambda theta: _means(self._tracks(theta))))
            total = read.measured(model, _variances(centre) + start.sum(axis=0))
            # The state's error is in proportion to the noise, and so has its law.
            model = read.measured(model, start[0]) if start[0].any() else model
        result.outputs = {
            name: Output(**dict(total[:, i].band()), model_std=model[:, i].band().std)
            for i, name in enumerate(data.outputs)
        }
        if data.observations:
            both = tracks(family, theta, data, own=True)
            if fit := self.problem.fit:
                evidence = Evidence(family, theta, data, both, scores(data, both))
                result.warnings = list(about_later_data(evidence, fit.result))
            both = (
                both._replace(predicted=centre)
                if self._horizon
                else both._replace(simulated=centre)
            )
            result.fit = Fits(estimation=scores(data, both, self._horizon or 1))
        return Outcome(result)

    def _exported_track(self, family: Linear, theta: Vector, first: Track) -> Track:
        """The state of a plant with delays is found from a simulation, and not a prediction."""
        if self._horizon and family.system(theta).longest_delay:
            return tracks(family, theta, self.problem.data, own=True).simulated[0]
        return first

    def _dynamics(self, theta: Vector) -> Dynamics:
        """A stated initial state may be that of the result's `system`, whose delays are states."""
        family = self.family
        if self._stated is not None and isinstance(family, Linear):
            order, more = len(family.system(theta).plant.A), family.delay_states(theta)
            if more and len(self._stated) == order + more and writes_out_delays(family, theta):
                return family.with_delay_states(theta)
        return family.dynamics(theta)

    def _tracks(self, theta: Vector, bands: bool = False) -> list[Track]:
        dynamics, found = self._dynamics(theta), []
        for i, experiment in enumerate(self.problem.data.experiments):
            state = None if experiment.settle else self.family.known_state(theta, i)
            if self._horizon:
                found.append(dynamics.predict(experiment, self._horizon, state))
            else:
                state = state if self._stated is None else np.array(self._stated)
                found.append(dynamics.simulate(experiment, state, bands))
        return found

    def _by_draws(
        self, posterior: Posterior, centre: Matrix, start: Array, context: Context
    ) -> tuple[Bounds, Bounds]:
        """Return the bounds of the model's output, and those of a measurement.

        `start` holds the variances of a track's `doubt` at the central θ.
        """
        rng, model, total = context.rng(), Tally(centre, quantiles=False), Tally(centre)
        for thetas in posterior.for_curves(centre.size):
            means, measured = np.empty((2, len(thetas), *centre.shape))
            for i, theta in enumerate(thetas):
                run = self._tracks(theta, bands=True)
                noise = self.family.noise_draws(theta, rng, centre.size, self._horizon == 1)
                means[i] = _means(run)
                spread = np.sqrt(_variances(run) + start[1])
                measured[i] = means[i] + spread * noise.reshape(centre.shape)
            # Opposite moves of the start, in turn, widen a band and leave its centre where it is.
            moves, doubted = np.zeros(means.shape), start[0] > 0
            if doubted.any():
                halves = rng.standard_normal((len(thetas) // 2, doubted.sum()))
                both = np.vstack([halves, -halves]) * np.sqrt(start[0, doubted])
                moves[: len(both), doubted] = both
                means, measured = means + moves, measured + moves
            model.add(means)
            total.add(measured)
        return (found := model.bounds()), replace(total.bounds(), value=found.value)

    def _check_stated(self, theta: Vector) -> None:
        if self._stated is None:
            return
        first = self.problem.data.experiments[0]
        brief = replace(first.head(1), settle=None)
        order = len(self._dynamics(theta).simulate(brief).initial_state)
        if len(self._stated) != order:
            raise SpecError(
                "method.initial_state",
                f"It has {len(self._stated)} values, and the model {order} states.",
                "Give one value for each state.",
            )


def _means(run: list[Track]) -> Matrix:
    return np.concatenate([track.mean for track in run])


def _variances(run: list[Track]) -> Matrix:
    return np.concatenate([_variance(track) for track in run])


def _variance(track: Track) -> Matrix:
    """A row that depends on inputs from before the record could be like any other. So it gains
    its mean squared distance from all the rows."""
    variance = np.broadcast_to(0.0 if track.variance is None else track.variance, track.mean.shape)
    if not np.any(track.unscored):
        return variance
    distance = np.square(track.mean - track.mean.mean(axis=0)) + track.mean.var(axis=0)
    return np.asarray(variance + distance * ~track.scored(len(variance)))
