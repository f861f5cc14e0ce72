"""The Hammerstein-Wiener family."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from core.arrays import Matrix, Vector
from core.families.base import RngFactory
from core.families.equations.base import GraphFamily
from core.families.hammerstein_wiener.bayesian import BlocksBayesian
from core.families.hammerstein_wiener.initialiser import Initialiser
from core.families.hammerstein_wiener.layout import Layout, Static
from core.families.hammerstein_wiener.noise import fading
from core.families.hammerstein_wiener.operating_point import linearised, operating_inputs
from core.families.hammerstein_wiener.stability import Simulator
from core.families.roles import Initialised, Linear, WithCurves
from core.forms.nonlinear.dynamics import NonlinearDynamics
from core.forms.predictor import Predictor
from core.language.model import Model
from core.problem.problem import Problem
from core.schema.methods.pe import PeSpec
from core.schema.models.blocks import Blocks
from core.schema.models.hammerstein_wiener import HammersteinWienerSpec
from core.schema.models.nonlinearities import Breakpoints
from core.schema.results import Curve, Nonlinearities
from core.systems.dynamics import Dynamics
from core.systems.linear import LinearSystem
from core.systems.plants import Plants
from core.uncertainty.bounds import Bounds, each
from core.uncertainty.posterior import Posterior
from core.uncertainty.propagation import Uncertainty

# The quantiles of a few hundred draws would make a band too narrow.
_POINTS, _DRAWS = 201, 2000
# With no record to go by, a block that takes this many rows to settle is an integrator.
_NEVER = 10**6


class HammersteinWiener(GraphFamily, Linear, WithCurves, Initialised):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        assert isinstance(problem.model, HammersteinWienerSpec)
        self.layout = Layout(Blocks(problem.model, self.data), self.parameters)

    def graph(self) -> Model:
        model = self.layout.blocks.graph()
        if not model.has_process_noise:
            return model
        # The zeros of the noise will move, so the graph's own figure is the least.
        found = fading(self.layout, self.first_guess)
        return replace(model, fading=max(found, model.fading or 0))

    def initialiser(self) -> Initialiser:
        return Initialiser(self.layout, self.form)

    def start(self, index: int, make_rng: RngFactory) -> Vector:
        layout, parameters, found = self.layout, self.parameters, self.problem.start
        theta = parameters.impose(np.zeros(parameters.size)) if found is None else found.theta
        theta = np.array(theta)
        if index == 0:
            return theta
        rng = make_rng()
        moved = theta * np.exp(0.2 * rng.standard_normal(len(theta)) * ~parameters.nuisance)
        moved[layout.a] = theta[layout.a] * rng.uniform(0.7, 1) ** np.arange(1, layout.n + 1)
        for curve in layout.inputs + layout.outputs:
            if isinstance(curve.kind, Breakpoints):
                ends = theta[curve.own]
                moved[curve.own] = ends + 0.15 * np.ptp(ends) * rng.standard_normal(2)
        return np.where(parameters.free, moved.clip(parameters.lower, parameters.upper), theta)

    def _predictors(self, method: PeSpec) -> Sequence[Predictor]:
        form, theta = self.form, self.first_guess
        if form.model.has_process_noise:
            return super()._predictors(method)
        return [Simulator(form, self.layout, theta)]

    def bayesian(self) -> BlocksBayesian:
        return BlocksBayesian(
            self.form, self.layout, self._linear, lambda: self._visited(self.first_guess)
        )

    def dynamics(self, theta: Vector) -> Dynamics:
        found = super().dynamics(theta)
        assert isinstance(found, NonlinearDynamics)
        return replace(found, stable=bool(np.abs(self.system(theta).poles).max() <= 1))

    @property
    def sources(self) -> tuple[str, ...]:
        """A blind model's responses are those of its spectral factor."""
        hidden = self.layout.blocks.hidden
        return self.data.inputs or tuple(f"w[{z}]" if len(hidden) > 1 else "w" for z in hidden)

    def system(self, theta: Vector) -> LinearSystem:
        return self.layout.system(theta)

    def plants(self, thetas: Matrix) -> Plants:
        if not self.layout.m:
            return super().plants(thetas)
        return linearised(self.layout, thetas, self.operating_point, self._settles)

    def plant(self, theta: Vector) -> LinearSystem:
        block, whole = super().plant(theta), self.plants(theta[None])
        return replace(block, B=whole.B[0], C=whole.C[0], D=whole.D[0])

    @cached_property
    def operating_point(self) -> Vector:
        return operating_inputs(self.problem)

    @cached_property
    def _settles(self) -> bool:
        """It is decided once, so that no interval straddles two operating points."""
        rows, fit = self.data.rows or _NEVER, self.problem.fit
        if fit is not None and fit.result.plots is not None and not self.problem.method.estimates:
            rows = 1 + max(output.rows[-1] for output in fit.result.plots.estimation.values())
        return self.layout.settles(self.first_guess, rows)

    def _visited(self, theta: Vector) -> Matrix:
        """Return z in each row: simulated, or filtered if there is process noise."""
        if not self.form.model.has_process_noise:
            return self.layout.hidden(theta, self.data)
        count = int(np.clip(4e6 // self.data.rows, 100, 1000))
        means = self.form.filter(theta, 0, count, states=True).states[:, 0]
        return self.layout.hidden_along(theta, self.data, means)

    def nonlinearities(self, uncertainty: Uncertainty) -> Nonlinearities:
        layout = self.layout

        def curves(statics: list[Static], signals: Matrix) -> dict[str, Curve]:
            bent = [curve for curve in statics if not curve.is_identity]
            return {c.name: _banded(c, signals[:, c.signal], uncertainty) for c in bent}

        plain = all(curve.is_identity for curve in layout.outputs)
        return Nonlinearities(
            inputs=curves(layout.inputs, self.data.u),
            outputs={} if plain else curves(layout.outputs, self._visited(uncertainty.theta)),
        )


def _banded(curve: Static, signal: Vector, uncertainty: Uncertainty) -> Curve:
    x = np.linspace(np.nanmin(signal), np.nanmax(signal), _POINTS)
    if isinstance(uncertainty, Posterior):
        chains = range(uncertainty.draws.shape[0])
        blocks = [block for chain in chains for block in uncertainty.thetas(chain, _DRAWS)]
        drawn = curve.over(np.concatenate(blocks), x)
        bounds = Bounds(
            drawn.mean(axis=0), drawn.std(axis=0), *np.quantile(drawn, [0.025, 0.975], 0)
        )
    else:
        others = ~np.isin(np.arange(len(uncertainty.theta)), curve.entries)
        bounds = uncertainty.without(others).bounds(each(lambda theta: curve(theta, x)))
    return Curve(type=curve.kind.type, x=x.tolist(), **bounds.band().model_dump())
