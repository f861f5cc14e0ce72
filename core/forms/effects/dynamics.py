"""Simulation and prediction with random effects, known or integrated out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.data.records import Experiment
from core.forms.effects.joint import Joint
from core.forms.effects.quadrature import Cubature, weighted_nodes
from core.forms.nonlinear.dynamics import NonlinearDynamics
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.skeleton import own_state, skeleton
from core.numerics.codegen.native import call
from core.numerics.compiled import kernel
from core.systems.dynamics import Track

# A node with less than this share of the weight is left out.
_NEGLIGIBLE = 1e-9


@kernel
def _moments(
    code: int,
    constants: Vector,
    signals: Matrix,
    carry: Vector,
    rows: Matrix,
    weights: Vector,
    sums: Array,
) -> None:
    """Run a skeleton at each row, and leave in `sums` (3, steps, outputs) the first run's means,
    and the weighted sums of the differences from them and of their squares plus the variances."""
    ny = sums.shape[2]
    results = np.empty((len(signals), 2 * ny))
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            constants[j] = rows[i, j]
        for j in range(len(carry)):
            carry[j] = 0.0
        call(code, len(signals), 0, (constants, signals, signals, carry, results))
        for t in range(len(signals)):
            for j in range(ny):
                if i == 0:
                    sums[0, t, j] = results[t, j]
                difference = results[t, j] - sums[0, t, j]
                sums[1, t, j] += weights[i] * difference
                sums[2, t, j] += weights[i] * (difference * difference + results[t, ny + j])


@dataclass(frozen=True)
class Mixture:
    """An experiment of the `form` whose parameters are each of the `rows` with some probability.
    The likeliest comes first."""

    form: Nonlinear
    rows: Matrix
    weights: Vector

    def track(
        self, run: Callable[[NonlinearDynamics, Vector | None], Track], state: Vector | None
    ) -> Track:
        """Return the mean and variance of a `run` from a given state, or from the model's own."""
        form, model, signals = self.form, self.form.model, self.form.timeline.signals
        random = model.has_process_noise or model.has_random_start
        if state is None and not random and len(self.rows) > 1:
            return self._noiseless()
        tracks = []
        for row in self.rows:
            own = state
            if state is None and not model.has_random_start:
                own = own_state(model, form.constants(row), signals)
            tracks.append(run(NonlinearDynamics(form, row, lambda: True, True), own))
        if len(tracks) == 1:
            return tracks[0]
        means = np.array([track.mean for track in tracks])
        mean = np.tensordot(self.weights, means, 1)
        squares = np.square(means - mean) + np.array([track.variance for track in tracks])
        return Track(mean, tracks[0].initial_state, np.tensordot(self.weights, squares, 1))

    def _noiseless(self) -> Track:
        form, line, recursion = self.form, self.form.timeline, skeleton(self.form.model)
        constants = form.constants(self.rows[0])
        start = own_state(form.model, constants, line.signals)[: len(form.reported)]
        sums, carry = np.zeros((3, len(line), len(form.model.outputs))), np.zeros(recursion.size)
        _moments(
            recursion.values.address, constants, line.signals, carry, self.rows, self.weights, sums
        )
        first, shift, squares = sums[:, :: line.substeps]
        return Track(first + shift, start, np.maximum(squares - shift**2, 0.0))


def mixtures(
    joint: Joint, forms: Sequence[Nonlinear], theta: Vector, rule: Cubature
) -> list[Mixture]:
    """Return for each experiment's form the distribution of its effects, given the outputs that the
    `joint` has of it."""
    modes, found = joint.modes(theta[None], rule.peaks), []
    for part, z, logs in weighted_nodes(joint, modes, rule):
        rows = part.rows.repeat(z.shape[1], axis=0)
        rows[:, joint.effects] = z.reshape(len(rows), -1)
        rows = joint.natural(rows)[0].reshape(len(z), z.shape[1], -1)
        # Outputs that no node can give say nothing of which is the likelier.
        weights = np.exp(np.nan_to_num(logs - logs.max(axis=1, keepdims=True), neginf=-np.inf))
        for i, own, nodes in zip(part.who, weights, rows, strict=True):
            kept = np.argsort(-own)[: np.count_nonzero(own > _NEGLIGIBLE)]
            found.append(Mixture(forms[i], nodes[kept], own[kept] / own[kept].sum()))
    return found


class EffectsDynamics:
    """`mixture_of` says what is known of an experiment's parameters."""

    def __init__(self, mixture_of: Callable[[Experiment], Mixture]) -> None:
        self._mixture_of = mixture_of

    def simulate(
        self, experiment: Experiment, state: Vector | None = None, bands: bool = False
    ) -> Track:
        return self._mixture_of(experiment).track(
            lambda one, start: one.simulate(experiment, start, bands), state
        )

    def predict(
        self, experiment: Experiment, horizon: int = 1, state: Vector | None = None
    ) -> Track:
        return self._mixture_of(experiment).track(
            lambda one, start: one.predict(experiment, horizon, start), state
        )
