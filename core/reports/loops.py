"""Feedback from the outputs to an input, and whether it has spoilt the fit.

A closed loop is a sound experiment if something outside it moves the input, the model describes
the noise, and the plant has a delay (Ljung, 1999, section 13.4). Each warning is the lack of one.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from core.arrays import Matrix, Vector
from core.data.events import is_one_event
from core.data.records import Data
from core.families.roles import Linear
from core.numerics.regression import LEVEL, f_test
from core.reports.evidence import Evidence, Lagged, grain, usual_size
from core.schema.results import Message, ResidualTests, Summary

# Enough for a PID controller with a filter, or one that acts a row or two late.
_CONTROLLER_LAGS = 4
# The lags of a test for feedback, fewer where channels are many.
_LAGS, _MOST_COLUMNS = 12, 120
# The outputs determine an input if they leave less than this share of what its own past leaves.
_DETERMINED, _EXACT = 0.01, 1e-9
# The deviance of its own past that shows an input to be coloured: far beyond chance for four lags.
_COLOURED = 40.0
# Feedback that explains less than this share of an input's news biases no estimate by much.
_MATERIAL = 0.02
# Gains under these shares of the feedthrough are none, and little. A PI law's inverse has none.
_NO_GAIN, _LITTLE_GAIN = 0.05, 0.3
# Feedthrough has shaped the fit if its effect is this share of the errors' variance.
_LARGE = 0.1
# A PI controller's output mostly keeps its last value, and is never as good as white.
_INTEGRAL_MEMORY, _SOME_MEMORY = 0.8, 0.3
_EXCITE = "Move the set point, or add a test signal to the input, and record again."


class Loops:
    """The tests, with the regressions that they share."""

    def __init__(
        self, evidence: Evidence, tests: dict[str, ResidualTests], derived: dict[str, Summary]
    ) -> None:
        self._evidence, self._tests, self._derived = evidence, tests, derived

    def messages(self) -> Iterator[Message]:
        """Yield at most one for each input."""
        evidence, data = self._evidence, self._evidence.data
        moves = np.count_nonzero(np.diff(data.u, axis=0), axis=0)
        for j in np.flatnonzero(moves >= 5 * _CONTROLLER_LAGS).tolist():
            if _is_past_output(data.u[:, j], data.y):
                continue
            if unexcited := list(about_unexcited(data, j, bool(evidence.noisy))):
                yield from unexcited
            # A test for feedback would rest on the few rows of a blow alone.
            elif not is_one_event(np.diff(data.u[:, j])):
                messages = (self._about_feedback(i, j) for i, _ in evidence.noisy)
                if found := next(filter(None, messages), None):
                    yield found

    def _about_feedback(self, i: int, j: int) -> Message | None:
        """Both the errors and the output must foretell the input: a model's faults can make the
        first do so in open loop, and an input's long memory the second."""
        evidence, data = self._evidence, self._evidence.data
        name, output, level = (
            data.inputs[j],
            data.outputs[i],
            LEVEL / data.u.shape[1] / data.y.shape[1],
        )
        errors, direct = self._errors[i], self._feedthrough[i, j]
        inputs = [place for k in range(len(data.inputs)) for place in errors.past(1 + k)]
        later = _foretold(errors, 1 + j, inputs, errors.past(0), level) > _MATERIAL
        at_once = (
            not direct and _foretold(errors, 1 + j, inputs + errors.past(0), [0], level) > _MATERIAL
        )
        if not (later or at_once or direct):
            return None
        fed = _foretold(self._outputs[i], 1 + j, inputs, errors.past(0), level)
        gain = self._derived.get(f"gain[{output},{name}]")
        steady = np.nan if gain is None or gain.value is None else gain.value
        if at_once and fed < _MATERIAL:
            opposes = steady * _partial_covariance(errors, 1 + j, inputs) < 0
            if not (opposes and (fed or _memory(errors, 1 + j) > _INTEGRAL_MEMORY)):
                return Message(
                    code="residuals_depend_on_input",
                    message=f"The errors in {output!r} follow the input {name!r} of their own row: "
                    "the model lacks feedthrough. Give it nk 0, or feedthrough.",
                )
        # Negative feedback shows as feedthrough that is significant and works against the gain,
        # or, once the whole controller has been fitted, leaves no gain.
        noise = evidence.scores[output].prediction_rmse or 0
        effect = direct**2 * errors.left(1 + j, inputs)
        significant, large = effect > 16 * noise**2, effect > _LARGE * errors.rows * noise**2
        doubt = 2 * (gain.std or 0) if gain else 0
        if fed and significant and large and steady / direct + doubt / abs(direct) < _NO_GAIN:
            return Message(
                code="controller_fitted",
                message=f"The input {name!r} reacts to {output!r}, and the model's feedthrough "
                "opposes its gain: it has taken the controller for the plant. Give it a delay of "
                "at least one row: nk 1, or no feedthrough.",
            )
        # A coarse or noisy log hides the controller's law, but its inverse still has no gain.
        inverse = large and abs(steady) < _LITTLE_GAIN * abs(direct)
        if inverse and _memory(errors, 1 + j) > _SOME_MEMORY:
            return Message(
                code="feedback",
                message=f"The model has feedthrough from {name!r} to {output!r} and next to no "
                "gain, as the inverse of a PI controller has. If the loop was closed, move its set "
                "point, record again, and give the model nk 1.",
            )
        if not (at_once or (later and fed > _MATERIAL)):
            return None
        seen, fit = (
            f"The input {name!r} reacts to {output!r}, as in a closed loop",
            evidence.scores[output],
        )
        if significant:
            message = f"{seen}, so the model's feedthrough may be the controller's. Give it nk 1."
            return Message(code="feedback", message=message)
        simulated = getattr(evidence.family.problem.method, "focus", None) == "simulation"
        if simulated or (
            np.isclose(fit.prediction or 0, fit.simulation or 0)
            and not self._tests[output].whiteness.passed
        ):
            message = (
                f"{seen}, where a fit with no noise model is biased. Use prediction focus, with "
                "noise terms or integrate_noise."
            )
            return Message(code="feedback", message=message)
        return Message(code="closed_loop", message=f"{seen}. A noise model allows for that.")

    @cached_property
    def _feedthrough(self) -> Matrix:
        """By output and input; NaN if the model is not linear."""
        family, data = self._evidence.family, self._evidence.data
        if not isinstance(family, Linear):
            return np.full((len(data.outputs), len(data.inputs)), np.nan)
        return np.asarray(family.plants(self._evidence.theta[None]).steps(np.zeros(1, int))[0, 0])

    @cached_property
    def _errors(self) -> list[Lagged]:
        """They are clipped, or one outlier just before a step would seem to have caused it."""
        errors = self._evidence.errors
        limits = 2 * np.array([usual_size(column) for column in errors.T])
        return _beside_inputs(self._evidence.data, errors.clip(-limits, limits))

    @cached_property
    def _outputs(self) -> list[Lagged]:
        return _beside_inputs(self._evidence.data, self._evidence.data.y)


def _beside_inputs(data: Data, signals: Matrix) -> list[Lagged]:
    width = len(data.inputs) + 2
    lags = max(min(_LAGS, _MOST_COLUMNS // width, data.rows // (12 * width)), 1)
    return [Lagged([signal, *data.u.T], data.spans, lags) for signal in signals.T]


def is_closed_loop(data: Data, errors: Vector, share: float = _MATERIAL) -> bool:
    """Whether both the one output of `data` and a model's errors in it foretell some input,
    by over that `share` of its news."""
    both = _beside_inputs(data, np.column_stack([errors, data.y[:, 0]]))
    count = len(data.inputs)
    inputs = [place for k in range(count) for place in both[0].past(1 + k)]
    return any(
        all(_foretold(one, 1 + j, inputs, one.past(0), LEVEL / count) > share for one in both)
        for j in range(count)
    )


def reactions(data: Data, errors: Vector) -> Vector:
    """Return how the `errors` in the one output of `data` follow each input's news of their own
    row, as they do by feedthrough or under a controller; zero unless it could be a controller.

    That moves its input in most rows, and leaves it coloured.
    """
    (lagged,), count = _beside_inputs(data, errors[:, None]), len(data.inputs)
    given = [place for k in range(1 + count) for place in lagged.past(k)]
    found = np.zeros(count)
    moves = np.count_nonzero(np.diff(data.u, axis=0), axis=0)
    for j in np.flatnonzero(moves > data.rows / 2).tolist():
        if (
            _memory(lagged, 1 + j) > _SOME_MEMORY
            and _foretold(lagged, 1 + j, given, [0], LEVEL / count) > 0
        ):
            found[j] = _partial_covariance(lagged, 1 + j, given) / lagged.left(1 + j, given)
    return found


def about_unexcited(data: Data, j: int, noisy: bool) -> Iterator[Message]:
    if np.count_nonzero(np.diff(data.u[:, j])) > data.rows / 2 and is_unexcited(data, j, noisy):
        message = (
            f"The input {data.inputs[j]!r} follows from the outputs and its own past, as in a "
            "closed loop that nothing outside excites. Such data show the controller, and not "
            f"the plant. {_EXCITE}"
        )
        yield Message(code="unexcited_loop", message=message)


def is_unexcited(data: Data, j: int, noisy: bool) -> bool:
    """Whether the outputs determine input j. `noisy` says that a model leaves errors in them.

    With no delay in the controller, the same data could come from feedthrough in a plant
    with little noise. They are then taken for a loop only if the input is coloured, and the
    relation is that of a P or PID controller.
    """
    u = data.u[:, j]
    lagged = Lagged([u, *data.y.T], data.spans, _CONTROLLER_LAGS)
    if lagged.rows < 4 * len(lagged.gram):
        return False
    own, whole = lagged.past(0), lagged.left(0, [])
    news, outputs = lagged.left(0, own), range(1, 1 + len(data.outputs))
    if news < _EXACT * whole:
        return False
    past = [place for i in outputs for place in lagged.past(i)]
    if noisy and lagged.left(0, own + past) < _DETERMINED * news:
        return True
    least = lagged.left(0, [*own, *past, *outputs])
    if lagged.rows * np.log(whole / news) < _COLOURED or not least < _DETERMINED * news:
        return False
    for i, y in enumerate(data.y.T):
        slope = lagged.weights(0, [1 + i])[1]
        rounding = lagged.rows * (grain(u) ** 2 + (slope * grain(y)) ** 2) / 12
        proportional = lagged.left(0, [1 + i]) < min(
            2 * rounding + _EXACT * news, _DETERMINED * news
        )
        if proportional or _is_pid(u, y, data.spans, news, least):
            return True
    return False


def _is_pid(u: Vector, y: Vector, spans: Sequence[slice], news: float, least: float) -> bool:
    """Whether an input's moves follow from an output, and need its level as well as its moves.

    The inverse of a plant with a gain has no such integral term. One that helps only a little
    counts if the law then leaves about the `least` that any relation does.
    """
    moves = np.diff([u, y], prepend=[u[:1], y[:1]])
    lagged = Lagged([moves[0], moves[1], y], spans, _CONTROLLER_LAGS)
    recent = lagged.past(1, 0)[:-1]
    without, left = lagged.left(0, recent), lagged.left(0, [*recent, 2])
    integral = without > 10 * left or (without > 1.2 * left and left < 3 * least)
    return bool(integral and left < _DETERMINED * news)


def _foretold(
    lagged: Lagged, target: int, given: list[int], added: list[int], level: float
) -> float:
    """Return the share that `added` explain of what `given` leave; 0 unless significant."""
    if not f_test(lagged.gram, lagged.rows, target, [lagged.constant, *given], added) < level:
        return 0.0
    explained = 1 - lagged.left(target, given + added) / lagged.left(target, given)
    return float(explained - len(added) / lagged.rows)


def _partial_covariance(lagged: Lagged, target: int, given: list[int]) -> float:
    """Return the product of signal 0 and what `given` leave of `target`."""
    explained = lagged.gram[0, [lagged.constant, *given]] @ lagged.weights(target, given)
    return float(lagged.gram[0, target] - explained)


def _memory(lagged: Lagged, signal: int) -> float:
    """Return the share of a signal's variance that its last value explains."""
    return float(1 - lagged.left(signal, lagged.past(signal)[:1]) / lagged.left(signal, []))


def _is_past_output(u: Vector, y: Matrix) -> bool:
    """Whether an input is a copy of an output, as a regressor of the user's own making is."""
    rows = np.arange(_LAGS, min(_LAGS + 50, len(u)))
    same = u[rows, None] == y[rows - np.arange(1, _LAGS)[:, None]]
    return bool((same.mean(axis=1) > 0.9).any())
