"""Likelihoods that a recursion gives without particles, with their score and information."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.forms.nonlinear.extended import extended
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.forward import forward, has_spike
from core.forms.nonlinear.recursion import Recursion
from core.forms.nonlinear.skeleton import HOLD, noiseless
from core.forms.nonlinear.timeline import Symbolic, by_structure
from core.language.graph import (
    ZERO,
    Node,
    apply,
    is_known,
    log,
    maximum,
    minimum,
    sqrt,
    total,
    variables,
    where,
)
from core.language.laws import Law, Terms
from core.language.model import Model
from core.language.rough import roughened
from core.numerics.codegen.native import padded
from core.numerics.optimiser.scoring import Quadratic
from core.schema.models.graph_checks import MAX_EXTENDED_STATES

# Exact for deterministic states; exact for a hidden Markov chain; the extended Kalman filter; and
# that filter about a given path.
Kind: TypeAlias = Literal["deterministic", "forward", "extended", "anchored"]

# Steps at a time, so that their sensitivities stay in the cache.
_CHUNK = 4096
# A robust loss's corner; E[z ψ(z)] for a normal z, by which it is divided so that variances keep
# their meaning; and the half-width over which its curvature is averaged.
_ROBUST = {"huber": (1.345, 0.82137, 1.345), "absolute": (0.003, 0.0023937, 0.4)}
# Particles are used if they find this much more log-likelihood in each measurement than the
# extended Kalman filter does: to estimate from a start, and to predict at an estimate.
_TO_ESTIMATE, TO_PREDICT = 0.25, 0.05
# The solver's error is far less than it shows, so these multiples of its tolerances are tried. A
# rough log-likelihood may be off by so much, and by this share of a very poor one.
_SLACKS, _ROUGH_ERROR, _ROUGH_SHARE = (1_000_000, 10_000), 1e-3, 1e-6
_PROBE_STEPS, _PROBE_PARTICLES = 2000, 500
# The least eigenvalue of a complete information's correlation form, and the least share of that
# information that a step counts on.
_FLAT, _LEAST_SHARE = 1e-14, 1e-3
# The information about a regime that no row can be in counts as this.
_NOTHING = 1e-200


def _robust(law: Law, y: Node, loss: str) -> tuple[Node, Terms, list[Node]]:
    """Return minus the loss, the information that bounds it, and the weights of its curvature."""
    corner, scale, window = _ROBUST[loss]
    sd = sqrt(law.variance)
    size = apply("abs", y - law.mean) / sd
    inner, unit = minimum(size, corner), 1 / (scale * law.variance)
    value = -inner * (size - 0.5 * inner) / scale - log(sd) - 0.9189385332046727
    terms = [(corner / maximum(size, corner) * unit, law.mean), (1.5 / law.variance, sd)]
    return (
        value,
        terms,
        [(size < window) * (corner / window) * unit, (1 + (size < corner)) * inner * size * unit],
    )


def scored(ys: Sequence[Node], laws: Sequence[Law], loss: str) -> tuple[list[Node], list[Node]]:
    """Return the step's value and the information's expressions; and two sets of their weights."""
    values, moving, bounds, bends = [], [], [], []
    for law, y in zip(laws, ys, strict=True):
        if loss == "quadratic":
            value, terms = law.log_density(y), law.information
            curvature = [weight for weight, _ in terms]
        else:
            value, terms, curvature = _robust(law, y, loss)
        values.append(where(is_known(y), value, 0))
        moving += [where(is_known(y), argument, 0) for _, argument in terms]
        bounds += [where(is_known(y), weight, 0) for weight, _ in terms]
        bends += [where(is_known(y), weight, 0) for weight in curvature]
    return [total(values), *moving], bounds + bends


_roughened = by_structure(roughened)


@by_structure
def scored_recursion(model: Model, kind: Kind, loss: str) -> Recursion:
    if kind == "forward":
        return forward(model).informed
    step = Symbolic(model)
    if kind == "deterministic":
        results, weights = scored(step.y, step.outputs(states := noiseless(step)), loss)
        return Recursion(step, [*model.states, HOLD], [*states, ZERO], results, extras=weights)
    ekf = extended(step, anchored=kind == "anchored")
    results, weights = scored(step.y, ekf.innovations, loss)
    return Recursion(step, ekf.carried, ekf.following, results, ekf.given, weights)


@dataclass(frozen=True)
class Likelihood:
    """The log-likelihood, or minus a robust loss of the standardised errors, in `free` entries."""

    form: Nonlinear
    free: Indices
    kind: Kind
    loss: str = "quadratic"

    @property
    def _signals(self) -> Matrix:
        return self.form.timeline.rows if self.kind == "forward" else self.form.timeline.signals

    def value(self, theta: Vector) -> float:
        recursion = scored_recursion(self.form.model, self.kind, self.loss)
        signals, carry = self._signals, np.zeros(recursion.size)
        value = float(recursion.run(self.form.constants(theta), signals, carry)[:, 0].sum())
        return value if np.isfinite(value) else -np.inf

    def values(self, thetas: Matrix) -> Vector:
        """Return the value for each row, which need not be finite."""
        if not len(thetas):
            return np.empty(0)
        recursion = scored_recursion(self.form.model, self.kind, self.loss)
        return recursion.totals(self.form.constants(thetas[0]), self._signals, thetas)

    def roughly(self, theta: Vector) -> "Likelihood | None":
        """Return one that takes far fewer steps of the solver, if it is as good at θ."""
        for slack in _SLACKS:
            if (model := _roughened(self.form.model, slack)) is None:
                break
            rough, exact = replace(self, form=Nonlinear(model, self.form.data)), self.value(theta)
            if abs(rough.value(theta) - exact) < _ROUGH_ERROR + _ROUGH_SHARE * abs(exact):
                return rough
        return None

    def evaluate(self, theta: Vector, path: Matrix | None = None) -> Quadratic:
        model, outer = self._sums(theta, path, self.kind == "forward")
        if self.kind == "forward" and model.finite and len(self.free):
            value = -np.inf if self._is_spurious(theta) else model.value
            return Quadratic(value, model.gradient, _at_most(outer, model.information))
        return model

    def _is_spurious(self, theta: Vector) -> bool:
        spreads = variables(law.spread for law in self.form.model.outputs if law.spread)
        shrinks = any(self.form.model.parameters[i] in spreads for i in self.free)
        return shrinks and has_spike(self.form, theta)

    def sandwich(self, theta: Vector) -> tuple[Matrix, Matrix]:
        """Return the mean curvature, and the sum of the outer products of each step's score."""
        model, outer = self._sums(theta, None, True)
        return model.information, outer

    def _sums(self, theta: Vector, path: Matrix | None, bends: bool) -> tuple[Quadratic, Matrix]:
        recursion, size = scored_recursion(self.form.model, self.kind, self.loss), len(self.free)
        constants, signals = self.form.constants(theta), self._signals
        series = signals if path is None else np.hstack([np.roll(path, 1, axis=0), path])
        by_theta = np.zeros((len(theta), padded(size)))
        by_theta[self.free, np.arange(size)] = 1.0
        carry, by_carry = np.zeros(recursion.size), np.zeros((recursion.size, padded(size)))
        value, score, (information, outer) = 0.0, np.zeros(size), np.zeros((2, size, size))
        for start in range(0, len(signals), _CHUNK):
            part = slice(start, start + _CHUNK)
            results, slopes = recursion.differentiate(
                constants, signals[part], carry, by_theta, by_carry, series[part]
            )
            terms, scores = slopes.shape[1] - 1, slopes[:, 0, :size]
            weights = results[:, 1 + terms :].reshape(len(results), 2, terms)[:, int(bends)]
            rows = np.where(
                slopes[:, 1:, :size], slopes[:, 1:, :size] * np.sqrt(weights)[:, :, None], 0
            )
            information += (J := rows.reshape(-1, size)).T @ J
            value, score = value + results[:, 0].sum(), score + scores.sum(axis=0)
            outer += scores.T @ scores if bends else 0.0
        return Quadratic(float(value), score, information), outer


def _at_most(outer: Matrix, complete: Matrix) -> Matrix:
    """Return the outer products of the rows' scores, but nowhere above the complete information.

    Near a maximum those are the information (Berndt, Hall, Hall and Hausman, 1974). Far from it
    they are far too large, and steps on the complete information go as fast as EM's.
    """
    scale = np.sqrt(complete.diagonal().clip(_NOTHING))
    scale = np.outer(scale, scale)
    sizes, axes = np.linalg.eigh(complete / scale)
    roots = np.sqrt(sizes.clip(_FLAT))
    if not np.isfinite(whitened := (axes / roots).T @ (outer / scale) @ (axes / roots)).all():
        return complete
    shares, turn = np.linalg.eigh(whitened)
    factor = (axes * roots) @ turn
    return np.asarray((factor * shares.clip(_LEAST_SHARE, 1.0)) @ factor.T * scale)


def kalman_suffices(form: Nonlinear, theta: Vector, margin: float) -> bool:
    """Whether the extended Kalman filter does about as well as particles on the first rows."""
    if len(form.model.states) > MAX_EXTENDED_STATES or form.model.is_linear_gaussian:
        return len(form.model.states) <= MAX_EXTENDED_STATES
    probe = form.head(_PROBE_STEPS)
    kalman = Likelihood(probe, np.empty(0, int), "extended").value(theta)
    particles = probe.filter(theta, 0, _PROBE_PARTICLES).log_likelihood
    return kalman >= particles - margin * probe.data.observations


def linearises_well(form: Nonlinear, theta: Vector) -> bool:
    """Whether to estimate from θ with the extended Kalman filter.

    Far from the truth both filters do badly on the data, so they also meet on the model's own.
    """
    if form.model.is_linear_gaussian or not kalman_suffices(form, theta, _TO_ESTIMATE):
        return form.model.is_linear_gaussian and len(form.model.states) <= MAX_EXTENDED_STATES
    if form.model.mild:
        # The filter keeps track of such a model, and yet misplaces its corners by many errors.
        return False
    imagined = form.head(_PROBE_STEPS).imagined(theta)
    return imagined is None or kalman_suffices(imagined, theta, _TO_ESTIMATE)
