"""The `simulate` and `predict` jobs."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from core.analysis.derived import exported
from core.analysis.scores import scores, tracks
from core.analysis.uncertainty import Bounds, uncertainty_of
from core.arrays import Matrix, Vector
from core.errors import EstimationError, SpecError
from core.forms.dynamics import Dynamics, Track
from core.methods.base import Analysis, Outcome, State
from core.source import Draws
from core.spec.methods.responses import PredictSpec, SimulateSpec
from core.spec.results import Fits, Output, Result


class _Outputs(Analysis):
    def _outcome(self, run: Callable[[Dynamics, int, bool], Track], horizon: int) -> Outcome:
        """`run` gives an experiment's track, and its variance too if asked."""
        problem, family, data = self.problem, self.family, self.problem.data
        unread = np.zeros(problem.parameters.size, bool)
        if family.system(uncertainty_of(problem).theta) is not None:
            unread[problem.parameters.slices.get("x0", slice(0))] = True
        uncertainty = uncertainty_of(problem).without(unread)
        experiments = range(len(data.experiments))

        def means(theta: Vector) -> Matrix:
            dynamics = family.dynamics(theta)
            return np.concatenate([run(dynamics, i, False).mean for i in experiments])

        centre = [run(family.dynamics(uncertainty.theta), i, True) for i in experiments]
        model = uncertainty.bounds(means)
        for row in np.flatnonzero(~np.isfinite(model.value).all(axis=1))[:1]:
            raise EstimationError(
                "model",
                f"The model's output overflows at row {row}: it is unstable.",
                "Use fewer rows, or predict over a shorter horizon.",
            )
        noise = np.concatenate([_variance(track) for track in centre])
        known = 0.0 if uncertainty.kind == "none" else np.square(model.std)
        total = Bounds.normal(model.value, np.sqrt(known + noise))
        result = Result(uncertainty=uncertainty.kind)
        result.outputs = {
            name: Output(
                **dict(total.band((slice(None), i))), model_std=model.band((slice(None), i)).std
            )
            for i, name in enumerate(data.outputs)
        }
        if data.observations:
            both = tracks(family, uncertainty.theta, data, problem.fit is None, horizon)
            both = both._replace(**{"predicted" if self._predicts else "simulated": centre})
            result.fit = Fits(estimation=scores(data, both, horizon))
        if (system := family.system(uncertainty.theta)) is not None:
            result.system = exported(system, centre[0].initial_state, data.sample_time)
        return Outcome(result)

    @property
    def _predicts(self) -> bool:
        return isinstance(self.problem.method, PredictSpec)

    def _known_state(self, experiment: int) -> Vector | None:
        """Return the state that a model not taken from a fit states for this experiment."""
        theta = np.nan_to_num(self.problem.parameters.given)
        return None if self.problem.fit else self.family.known_state(theta, experiment)


def _variance(track: Track) -> Matrix:
    return np.broadcast_to(0.0 if track.variance is None else track.variance, track.mean.shape)


class Simulate(_Outputs):
    def result(self, state: State, draws: Draws | None) -> Outcome:
        spec, experiments = self.problem.method, self.problem.data.experiments
        assert isinstance(spec, SimulateSpec)
        starts = [self._known_state(i) for i in range(len(experiments))]
        if spec.initial_state is not None:
            starts = [self._stated(np.array(spec.initial_state))] * len(experiments)
        return self._outcome(
            lambda model, i, bands: model.simulate(experiments[i], starts[i], bands), 1
        )

    def _stated(self, state: Vector) -> Vector:
        first = self.problem.data.experiments[0]
        dynamics = self.family.dynamics(np.nan_to_num(self.problem.parameters.given))
        order = len(dynamics.simulate(replace(first, u=first.u[:1], y=first.y[:1])).initial_state)
        if len(state) != order:
            raise SpecError(
                "method.initial_state",
                f"It has {len(state)} values, and the model {order} states.",
                "Give one value for each state.",
            )
        return state


class Predict(_Outputs):
    def result(self, state: State, draws: Draws | None) -> Outcome:
        spec, experiments = self.problem.method, self.problem.data.experiments
        assert isinstance(spec, PredictSpec)
        starts = [self._known_state(i) for i in range(len(experiments))]
        return self._outcome(
            lambda model, i, _: model.predict(experiments[i], spec.horizon, starts[i]), spec.horizon
        )
