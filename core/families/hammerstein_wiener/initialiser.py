"""The search for starting values: guesses of the hidden signals, each polished on an excerpt."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from core.arrays import Mask, Matrix, Vector
from core.errors import EstimationError
from core.families.base import RngFactory
from core.families.hammerstein_wiener import curves, guesses, noise
from core.families.hammerstein_wiener.gauge import Gauge
from core.families.hammerstein_wiener.layout import Layout
from core.families.hammerstein_wiener.stability import largest_pole
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.skeleton import carry_of, skeleton
from core.numerics.codegen.native import padded
from core.numerics.optimiser.restarts import Restarts, Standings
from core.numerics.optimiser.scoring import Quadratic, maximise
from core.numerics.roots import drawn_in, radius
from core.problem.problem import Start
from core.schema.results import Message
from core.state import State

_RISING = ("saturation", "dead_zone", "linear")
_UNIT = Message(
    code="scale_fixed",
    message="A saturation or dead zone has the slope +1, which gives its z the unit and the sign "
    "of that output.",
)
# `benchmarks/wiener_starts.py` measures what these give. A guess is polished for so many
# iterations, or until this little log-likelihood is left; it only has to be ranked.
_ITERATIONS, _TOLERANCE = 40, 0.1
# Two guesses have found one optimum if their log-likelihoods differ by less than this a row.
_SAME = 0.005
_UNTIL_TWO_AGREE = Restarts(most=24, confirmations=2)
# While this share of an output's variance is unexplained, agreement counts for less.
_POOR, _TRIES_IF_POOR = 0.3, 12
# The rounds of stochastic EM for a Gaussian process, whose prior is fitted here for good, and for
# knots, which need only the range of z.
_PROCESS_ROUNDS, _KNOT_ROUNDS = 30, 3


@dataclass(frozen=True)
class Guessing(State):
    """Guesses are being tried; their cost is minus their log-likelihood on the excerpt."""

    standings: Standings[Vector]


@dataclass(frozen=True)
class Redrawing(State):
    """The best guess, and the `rounds` of stochastic EM that are left."""

    theta: Vector
    rounds: int


@dataclass(frozen=True)
class Found(State):
    """A `Start`, with the code and message of each of its notes."""

    theta: Vector
    held: tuple[int, ...]
    notes: tuple[tuple[str, str], ...]


Phase: TypeAlias = Guessing | Redrawing | Found


class Initialiser:
    """Its random poles depend on the number of the guess alone, so every seed has one start."""

    def __init__(self, layout: Layout, form: Nonlinear) -> None:
        self._layout, self._whole, self._moving = layout, form, curves.moving(layout)
        self._moving[layout.x0] |= layout.open[layout.x0]
        self._bent_in = any(len(c.own) and layout.open[c.own].any() for c in layout.inputs)
        self._bent_out = any(c.kind.type not in _RISING for c in layout.outputs)
        self._complete = not (self._moving & ~layout.parameters.nuisance).any()

    @cached_property
    def _noisy(self) -> Nonlinear:
        layout = self._layout
        from_start = not (layout.x0.size and layout.open[layout.x0].all()) and bool(layout.m)
        return Nonlinear(self._whole.model, guesses.excerpt(self._whole.data, from_start))

    @cached_property
    def _still(self) -> Nonlinear:
        return Nonlinear(self._layout.blocks.graph(noisy=False), self._noisy.data)

    @property
    def _planned(self) -> int:
        layout = self._layout
        if not layout.m:
            return 1 + len(layout.outputs) * (layout.p < len(layout.outputs))
        return (1 + self._bent_in) * (1 + self._bent_out)

    def step(self, state: Phase | None, make_rng: RngFactory, late: bool) -> tuple[Phase, bool]:
        layout = self._layout
        if self._complete:
            return self._concluded(layout.parameters.impose(np.zeros(layout.parameters.size))), True
        if not isinstance(state, Redrawing):
            standings = self._guess(state.standings if isinstance(state, Guessing) else Standings())
            more = not late and self._restarts(standings.best).wants_another(standings)
            return (Guessing(standings) if more else self._settled(standings.best)), False
        theta = state.theta.copy()
        if late or not state.rounds:
            return self._concluded(theta), True
        noise.redraw_curves(layout, self._noisy, theta, state.rounds)
        return Redrawing(theta, state.rounds - 1), False

    def choice(self, state: Phase) -> Start:
        assert isinstance(state, Found)
        notes = [Message(code=code, message=message) for code, message in state.notes]
        return Start(state.theta.tolist(), list(state.held), notes)

    def _guess(self, standings: Standings[Vector]) -> Standings[Vector]:
        layout, same = self._layout, _SAME * self._noisy.data.observations
        try:
            theta, value = (self._driven if layout.m else self._blind)(standings.tried)
        except np.linalg.LinAlgError:
            theta, value = np.zeros(layout.parameters.size), -np.inf
        return standings.joined_by(theta, -value, converged=False, same=same)

    def _restarts(self, best: Vector | None) -> Restarts:
        layout, scales = self._layout, self._noisy.data.output_moments[1]
        if not layout.m:
            return Restarts(least=self._planned, most=self._planned)
        poor = best is None or (best[layout.r] / scales**2).max() > _POOR
        return replace(_UNTIL_TWO_AGREE, least=max(self._planned, _TRIES_IF_POOR * bool(poor)))

    def _blind(self, index: int) -> tuple[Vector, float]:
        """Take z for the Gaussian signal behind a blend of the sensors, or behind one of them."""
        layout, data = self._layout, self._noisy.data
        theta, y = np.zeros(layout.parameters.size), guesses.standardised(data.y)
        if layout.p == 1:
            y = y[:, [index - 1]] if index else guesses.blend(y)[:, None]
        z = np.array([guesses.normal_scores(signal) for signal in y.T]).T
        theta[layout.a], theta[layout.q] = guesses.denominator(layout, data, data.u, z), 1.0
        if layout.p > 1:
            guesses.fit_noise_gains(layout, theta, z)
        # A variance that the user has given sets the scale of z.
        z *= noise.size(layout, theta) if not layout.open[layout.q].any() else 1.0
        z = curves.fit_outputs(layout, theta, z, data.y)
        # Ranks smooth a narrow dead zone away, so one in the middle of z is tried as well.
        central = theta.copy()
        for i, curve in enumerate(layout.outputs):
            if curve.kind.type == "dead_zone":
                x = z[:, curve.signal]
                central[curve.own] = np.quantile(x, [0.35, 0.65])
                central[curve.offset] += np.nanmean(data.y[:, i] - curve(central, x))
        tried = [theta] if np.array_equal(theta, central) else [theta, central]
        found = [noise.blind(layout, self._noisy, one, z.var(axis=0)) for one in tried]
        return max(found, key=lambda pair: pair[1])

    def _driven(self, index: int) -> tuple[Vector, float]:
        """The planned guesses pair straight or regressed input curves with a z that follows the
        outputs or their curvature. Later ones go round again, with random poles."""
        layout, data, impose = self._layout, self._noisy.data, self._layout.parameters.impose
        theta, y = np.zeros(layout.parameters.size), guesses.standardised(data.y)
        curved, regressed = divmod(index % self._planned, 1 + self._bent_in)
        shapes = guesses.input_shapes(data.u, y, layout.n) if regressed else None
        for j, curve in enumerate(layout.inputs):
            shape = None if shapes is None else shapes[:, j]
            curves.fit_input(layout, curve, theta, data.u[:, j], shape)
        v = self._centred(theta)
        if not np.isfinite(v).all():
            return theta, -np.inf
        z = guesses.by_curvature(v, y) if curved else y
        z = guesses.blend(z)[:, None] if layout.p == 1 else z
        if index < self._planned:
            theta[layout.a] = guesses.denominator(layout, data, v, z, self._largest_pole)
        else:
            theta[layout.a] = guesses.random_denominator(layout.n, np.random.default_rng(index))
        guesses.fit_gains(layout, theta := impose(theta), data, v, z)
        theta = impose(theta)
        curves.fit_outputs(layout, theta, layout.hidden(theta, data), data.y)
        theta, value = self._polished(theta, self._moving)
        if value > -np.inf and (steady := layout.integrated(theta, data)).size:
            moving = self._moving.copy()
            moving[layout.level], moving[steady] = False, layout.open[steady]
            theta, value = self._polished(theta, moving)
        return theta, value

    def _centred(self, theta: Vector) -> Matrix:
        """Set the level of each v to its mean, and return v."""
        layout, u = self._layout, self._noisy.data.u
        if layout.level.size:
            theta[layout.input_level] += layout.driven(theta, u).mean(axis=0)
        theta[:] = layout.parameters.impose(theta)
        return layout.driven(theta, u)

    @cached_property
    def _largest_pole(self) -> float:
        return largest_pole(self._whole.data)

    def _polished(self, theta: Vector, moving: Mask) -> tuple[Vector, float]:
        """Poles that the excerpt lets grow and the record does not are mirrored, and held."""
        a, (theta, value) = self._layout.a, self._fitted(theta, moving)
        limited = guesses.is_long(self._whole.data) and moving[a].all()
        if value > -np.inf and limited and radius(theta[a]) >= self._largest_pole:
            theta[a], moving = drawn_in(theta[a], 1.0, mirror=True), moving.copy()
            moving[a] = False
            return self._fitted(theta, moving)
        return theta, value

    def _fitted(self, theta: Vector, moving: Mask) -> tuple[Vector, float]:
        """Return θ after some Gauss-Newton steps on the simulation error, and its likelihood."""
        layout, form, moving = self._layout, self._still, moving.copy()
        moving[np.r_[layout.r, layout.q, layout.mixing, layout.c, layout.K.ravel()]] = False
        free, y, theta = np.flatnonzero(moving), form.data.y, theta.copy()
        by_theta = np.zeros((len(theta), lanes := padded(max(len(free), 1))))
        by_theta[free, np.arange(len(free))] = 1.0
        weights = np.isin(free, [i for c in layout.outputs for i in c.places("weights")]) * 1.0
        known = [slice(None) if not gap.any() else ~gap for gap in np.isnan(y).T]
        floor, variances = np.square(1e-10 * form.data.output_moments[1]), np.ones(y.shape[1])

        def evaluate(x: Vector) -> Quadratic:
            theta[free], carry = x, carry_of(form.model, None)
            means, slopes = skeleton(form.model).differentiate(
                form.constants(theta), form.timeline.signals, carry, by_theta,
                np.zeros((len(carry), lanes)),
            )  # fmt: skip
            parts = [Quadratic(-0.5 * float(weights @ x**2), -weights * x, np.diag(weights))]
            for i, rows in enumerate(known):
                if len(errors := (y[:, i] - means[:, i])[rows]):
                    variances[i] = max(errors @ errors / len(errors), floor[i])
                    parts.append(
                        curves.concentrated(errors, slopes[rows, i, : len(free)], floor[i])
                    )
            values, gradients, curvatures = zip(*parts, strict=True)
            return Quadratic(sum(values), np.sum(gradients, axis=0), np.sum(curvatures, axis=0))

        box = form.box(layout.parameters, free)
        climb = maximise(evaluate, box, theta[free], _TOLERANCE, _ITERATIONS if len(free) else 0)
        evaluate(climb.x)
        theta[layout.r] = variances
        return layout.parameters.impose(theta), climb.model.value if climb.model.finite else -np.inf

    def _normalised(self, theta: Vector) -> Vector:
        """Return θ with the scales that polishing let drift put right, and fitted again."""
        layout, data = self._layout, self._noisy.data
        before = layout.driven(theta, data.u)
        bends = any(isinstance(c.kind, curves.FLEXIBLE) for c in layout.inputs + layout.outputs)
        if not (bends and layout.open[layout.B].all()):
            return theta
        for curve in (c for c in layout.inputs if isinstance(c.kind, curves.FLEXIBLE)):
            j = curve.signal
            curves.fit_input(layout, curve, theta, data.u[:, j], before[:, j])
            ratio, shift = np.polyfit(self._centred(theta)[:, j], before[:, j], 1)
            theta[layout.input_level[j : j + 1]] -= shift / ratio
            theta[np.r_[layout.B[:, j], layout.D[:, j : j + 1].ravel()]] *= ratio
        curves.fit_outputs(layout, theta, layout.hidden(theta, data), data.y, again=True)
        held = Gauge(layout, theta, data, layout.hidden(theta, data)).held
        return self._polished(theta, self._moving & ~np.isin(np.arange(len(theta)), held))[0]

    def _settled(self, best: Vector | None) -> Redrawing:
        """Add the process noise to the best guess, and count the rounds that its curves need."""
        if best is None:
            raise EstimationError(
                "model",
                "No starting values were found for which the outputs are finite.",
                "Guard roots and logarithms with max(), or give starting values.",
            )
        layout = self._layout
        theta = self._normalised(best.copy()) if layout.m else best.copy()
        if not self._noisy.model.has_process_noise:
            return Redrawing(theta, 0)
        theta = noise.split_errors(layout, self._noisy, theta) if layout.m else theta
        flexible = any(curves.is_flexible(layout, curve) for curve in layout.outputs)
        return Redrawing(theta, _PROCESS_ROUNDS if len(layout.weights) else _KNOT_ROUNDS * flexible)

    def _concluded(self, theta: Vector) -> Found:
        layout, form, data = self._layout, self._noisy, self._noisy.data
        noisy = form.model.has_process_noise
        z = noise.drawn(layout, form, theta) if noisy else layout.hidden(theta, data)
        gauge = Gauge(layout, theta, data, z)
        wholes = self._whole.data.experiments
        for x0, whole, part in zip(layout.x0, wholes, data.experiments, strict=False):
            if not np.shares_memory(whole.y[:1], part.y[:1]):
                # The excerpt says nothing of the first state but how far states range.
                x = layout.states(theta, data, layout.driven(theta, data.u))
                ranges = np.r_[x.var(axis=0), z.var(axis=0)][: len(layout.doubts)]
                theta[x0], theta[layout.doubts] = 0.0, np.maximum(theta[layout.doubts], ranges)
        notes = gauge.notes + [_UNIT] * any(c.kind.type in _RISING[:2] for c in layout.outputs)
        return Found(theta, tuple(map(int, gauge.held)), tuple((n.code, n.message) for n in notes))
