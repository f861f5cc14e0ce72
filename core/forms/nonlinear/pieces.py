"""The pieces into which multiple shooting cuts the data, and the states that they start from."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal, TypeAlias

import numpy as np

from core.arrays import Mask, Matrix, Vector
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.skeleton import (
    by_state,
    carry_of,
    fit_state,
    growth,
    growth_along,
    own_state,
    skeleton,
)

# Which pieces start afresh: all; those that an unstable plant calls for; or all if errors pile up.
Cuts: TypeAlias = Literal["all", "needed", "drift"]

# A simulation starts afresh before a change of its state has grown by this factor.
_MOST_GROWTH = 1e4
# The usual number of pieces in a long record, and the most states that their starts may add.
_PIECES, _MOST_STARTS = 128, 600
# Errors pile up if fresh starts leave less than this share of them.
_PILED = 0.25
# Later iterations on a piece's state would only fit the noise.
_ROUGH_ITERATIONS = 5
# A state of which this share outlasts its piece can wait for the descent.
_BRIEF = 1e-4


class Segments:
    """The `steps` of the timeline that are simulated in turn, from the model's own first state."""

    def __init__(self, form: Nonlinear, steps: Sequence[slice]) -> None:
        self._form, self.steps = form, steps

    def runs(self, fresh: Mask) -> Iterator[tuple[slice, int | None]]:
        """Yield the steps of each unbroken simulation, and the piece whose state starts it."""
        signals = self._form.timeline.signals
        heads = [i for i, piece in enumerate(self.steps) if fresh[i] or signals[piece.start, 0]]
        for i, after in pairwise([*heads, len(fresh)]):
            yield slice(self.steps[i].start, self.steps[after - 1].stop), i if fresh[i] else None

    def simulate(self, theta: Vector, states: Matrix, fresh: Mask) -> Matrix:
        model, line, constants = self._form.model, self._form.timeline, self._form.constants(theta)
        parts = []
        for steps, i in self.runs(fresh):
            carry = carry_of(model, None if i is None else states[i])
            means = skeleton(model).run(constants, line.signals[steps], carry)
            parts.append(means[:: line.substeps, : len(model.outputs)])
        return np.concatenate(parts)

    def starts(self, theta: Vector, cuts: Cuts) -> tuple[Matrix, Mask]:
        """Return a state for each segment, and which start from theirs: none."""
        count = len(self.steps)
        return np.zeros((count, len(self._form.model.states))), np.zeros(count, bool)


class Pieces(Segments):
    """`steps` are the pieces, which are shorter if the model at θ is unstable."""

    def __init__(self, form: Nonlinear, theta: Vector) -> None:
        super().__init__(form, form.timeline.spans)
        self._scale = form.data.output_moments[1]
        # An estimate asks several times for the `starts` at one θ.
        self._last: dict[Cuts, tuple[Vector, tuple[Matrix, Mask]]] = {}
        line, total, n = form.timeline, form.data.rows, len(form.model.states)
        rows = max(total // _PIECES, int(total**0.5), 10 * n, total * n // _MOST_STARTS, 1)
        grown = self._growth(theta, slice(min(20 * line.substeps, line.spans[0].stop)))
        if 1 < grown < np.inf:
            safe = int(5 * np.log(_MOST_GROWTH) / np.log(grown))
            rows = min(rows, max(safe, 5 * n, total * n // _MOST_STARTS))
        self.steps = []
        for span, experiment in zip(line.spans, line.experiments, strict=True):
            count = max(len(experiment) // rows, 1) if n else 1
            starts = [
                span.start + len(experiment) * i // count * line.substeps for i in range(count)
            ]
            self.steps += [slice(a, b) for a, b in pairwise([*starts, span.stop])]

    def _growth(self, theta: Vector, steps: slice) -> float:
        form = self._form
        constants, signals = form.constants(theta), form.timeline.signals[steps]
        # The first state is often a zero at which a root has no slope, so one row is let pass.
        skip, carry = min(form.model.substeps, len(signals) - 1), carry_of(form.model, None)
        skeleton(form.model).run(constants, signals[: skip + 1], carry)
        return (
            growth_along(form.model, constants, signals[skip:], carry[:-1])
            if len(carry) > 1
            else 0.0
        )

    def remembers(self, theta: Vector) -> bool:
        """Whether the model never forgets its first state, as an integrator does not."""
        return self._growth(theta, self._form.timeline.spans[0]) > 0.5

    def starts(self, theta: Vector, cuts: Cuts) -> tuple[Matrix, Mask]:
        """Return the best state for each piece, and which pieces start from theirs.

        An experiment starts from the model's initial state, unless that is random.
        """
        known = self._last.get(cuts)
        if known is None or not np.array_equal(known[0], theta):
            known = self._last[cuts] = theta.copy(), self._starts(theta, cuts)
        return known[1]

    def _starts(self, theta: Vector, cuts: Cuts) -> tuple[Matrix, Mask]:
        form, signals = self._form, self._form.timeline.signals
        first = np.array([signals[piece.start, 0] != 0 for piece in self.steps])
        own, stable = first & form.model.has_random_start, cuts == "needed"
        if stable and all(self._growth(theta, span) < 0.5 for span in form.timeline.spans):
            constants = form.constants(theta)
            guesses = [own_state(form.model, constants, signals[piece]) for piece in self.steps]
            return self._refitted(theta, np.array(guesses), own), own
        states, unstable = self._piecewise(theta, first & ~own, _BRIEF if cuts == "all" else -1.0)
        if cuts == "all":
            return states, own | ~first
        few = self._refitted(theta, states, own | unstable), own | unstable
        if cuts == "drift" and self._misfit(theta, states, own | ~first) < _PILED * self._misfit(
            theta, *few
        ):
            return states, own | ~first
        return few

    def _misfit(self, theta: Vector, states: Matrix, fresh: Mask) -> float:
        errors = (self._form.data.y - self.simulate(theta, states, fresh)) / self._scale
        return float(np.nansum(errors**2))

    def _piecewise(self, theta: Vector, given: Mask, forgets: float) -> tuple[Matrix, Mask]:
        """Fit each piece from the end of the one before; also return where a fresh start is due.

        A piece that leaves at most the share `forgets` of its state is not worth a fit of its own.
        """
        model, signals = self._form.model, self._form.timeline.signals
        constants, n = self._form.constants(theta), len(model.states)
        states, due = np.zeros((len(self.steps), n)), np.zeros(len(self.steps), bool)
        state, before = np.zeros(n), np.eye(n)
        for i, piece in enumerate(self.steps):
            part, first = signals[piece], signals[piece.start, 0] != 0
            if first:
                state, before = own_state(model, constants, part), np.eye(n)
            states[i], across = state, by_state(model, constants, part, state)[2]
            if not given[i] and growth(across) > forgets:
                states[i] = self._piece_state(constants, part, state)
                across = by_state(model, constants, part, states[i])[2]
            if given[i] and not np.isfinite(across).all():
                across = np.eye(n)
            due[i] = not first and growth(across @ before) > _MOST_GROWTH
            before, carry = across if due[i] else across @ before, carry_of(model, states[i])
            skeleton(model).run(constants, signals[piece.start : piece.stop + 1], carry)
            state = carry[:-1]
        return states, due

    def _piece_state(self, constants: Vector, part: Matrix, carried: Vector) -> Vector:
        """Return a rough state for a piece, from the one `carried` into it or the model's own.

        While θ is far off, a state that fitted one piece can overflow in the next.
        """
        model, ny = self._form.model, len(self._scale)

        def misfit(state: Vector) -> float:
            means = skeleton(model).run(constants, part, carry_of(model, state))[:, :ny]
            errors = (part[:, -ny:] - means) / self._scale
            return float(np.nansum(errors**2)) if np.abs(means).max() < 1e100 else np.inf

        guess = carried if misfit(carried) < np.inf else own_state(model, constants, part)
        fitted = fit_state(model, constants, part, guess, self._scale, _ROUGH_ITERATIONS)
        return fitted if misfit(fitted) < np.inf else guess

    def _refitted(self, theta: Vector, states: Matrix, fresh: Mask) -> Matrix:
        form, states = self._form, states.copy()
        for steps, i in self.runs(fresh):
            if i is not None:
                signals = form.timeline.signals[steps]
                states[i] = fit_state(
                    form.model, form.constants(theta), signals, states[i], self._scale
                )
        return states
