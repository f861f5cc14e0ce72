"""All that a family gets by giving its model as a graph."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from core.arrays import Vector
from core.families.roles import WithPriors
from core.forms.bayesian import Bayesian
from core.forms.linear_gaussian.form import LinearGaussian
from core.forms.nonlinear.bayesian import NonlinearBayesian
from core.forms.nonlinear.dynamics import NonlinearDynamics
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.likelihood import TO_PREDICT, kalman_suffices
from core.forms.nonlinear.linearised import Linearised
from core.forms.nonlinear.pieces import Cuts, Pieces
from core.forms.nonlinear.shooting import PlainNoise, Shooting
from core.forms.nonlinear.skeleton import own_state
from core.forms.predictor import Predictor
from core.language.chain import chain_of
from core.language.model import Model
from core.problem.problem import Problem
from core.schema.methods.pe import PeSpec
from core.schema.models.graph_checks import without_zero_noise
from core.systems.dynamics import Dynamics


class GraphFamily(WithPriors):
    """A subclass gives `graph` and `start`; every method and analysis follows."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._stages: Sequence[Predictor] | None = None
        self._kalman_predicts: bool | None = None

    @abstractmethod
    def graph(self) -> Model: ...

    @cached_property
    def form(self) -> Nonlinear:
        model = without_zero_noise(self.graph(), self.parameters, self.problem.method)
        return Nonlinear(model, self.data)

    @cached_property
    def first_guess(self) -> Vector:
        return self.start(0, lambda: np.random.default_rng(0))

    def nonlinear(self) -> Nonlinear:
        return self.form

    def bayesian(self) -> Bayesian:
        return NonlinearBayesian(self.form, self.parameters, self._linear)

    def linear_gaussian(self) -> LinearGaussian | None:
        return self._linear

    @cached_property
    def _linear(self) -> Linearised | None:
        model = self.form.model
        random = model.has_process_noise or model.has_random_start
        return (
            Linearised(self.form, self.parameters) if random and model.is_linear_gaussian else None
        )

    def dynamics(self, theta: Vector) -> Dynamics:
        def kalman_predicts() -> bool:
            # The first θ decides, so that bands do not straddle two predictors.
            if chain_of(self.form.model):
                return False
            if self._kalman_predicts is None:
                asked = getattr(self.problem.method, "predictor", None)
                suffices = asked != "particle" and kalman_suffices(self.form, theta, TO_PREDICT)
                self._kalman_predicts = asked == "extended" or suffices
            return self._kalman_predicts

        own = self.problem.method.estimates or self.problem.fit is None
        return NonlinearDynamics(self.form, theta, kalman_predicts, own)

    @property
    def smooth(self) -> bool:
        model = self.form.model
        return not model.has_process_noise or model.is_linear_gaussian or bool(chain_of(model))

    def check_overflow(self, theta: Vector) -> None:
        self.form.check_overflow(theta)

    def known_state(self, theta: Vector, experiment: int) -> Vector | None:
        form = self.form
        if form.model.has_random_start:
            return None
        signals = form.timeline.signals[form.timeline.spans[experiment]]
        return own_state(form.model, form.constants(theta), signals)

    def predictors(self, method: PeSpec) -> Sequence[Predictor]:
        """Where there is none, the errors' variance is part of the model: use its likelihood."""
        if self._stages is None:
            self._stages = self._predictors(method)
        return self._stages

    def _predictors(self, method: PeSpec) -> Sequence[Predictor]:
        form, theta = self.form, self.first_guess
        noisy = form.model.has_process_noise
        noise = PlainNoise.of(form, self.parameters, theta)
        if noise is None and not noisy:
            return ()
        pieces = Pieces(form, theta)
        # Pieces come first so that errors cannot build up while θ is far from the optimum.
        cuts: list[Cuts] = ["all", "needed"] if form.model.states else ["needed"]
        if method.focus == "prediction" and pieces.remembers(theta):
            cuts.append("drift")
        return [Shooting(form, self.parameters, noise, pieces, cut) for cut in cuts]
