"""Whether the experiment fixes a linear model's gains, and if not, why not."""

from collections.abc import Iterator

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.data.records import Data
from core.families.base import Family
from core.numerics.signals import lagged_gram, semidefinite_factor, solve_normal
from core.schema.results import Message, Result, Score, Summary
from core.systems.linear import propagate
from core.wording import listed

# A gain's doubt is half its interval, as a share of the largest effect of any input on that
# output. Beyond this no controller or forecast should rest on it unseen.
_WIDE = 0.25
# The same for a gain that is extrapolated from less than one time constant.
_WIDE_IF_EXTRAPOLATED = 0.05
# A step response is within 5% of its end after three time constants.
_SETTLED = 3.0
# An input with no more moves than this makes a step test.
_FEW_MOVES = 3
# Inputs are collinear if others leave less than this share of one's slow variation, and too
# collinear if noise then moves its gain by this share of the output's spread.
_OWN_SHARE, _BLURRED = 0.02, 0.05
# A structure is tested only by numbers to spare, beyond its coefficients and a delay.
_SPARE = 3
_LOBE = 6
_INPUTS_BEFORE = (
    "If it was stepped as the log began, give its earlier value in `inputs_before`. Otherwise "
    "move it, or leave it out."
)


def about_gains(family: Family, theta: Vector, result: Result) -> Iterator[Message]:
    """For an estimate with `derived` gains, as they are finally reported."""
    data, derived = family.problem.original.data.with_rest(), result.derived or {}
    fits = result.fit and result.fit.estimation
    names = [[f"gain[{output},{name}]" for name in data.inputs] for output in data.outputs]
    if not (fits and data.inputs and all(name in derived for row in names for name in row)):
        return
    doubts = _doubts(data, [[derived[name] for name in row] for row in names], fits)
    wide, still = ~(doubts <= _WIDE), np.ptp(data.u, axis=0) == 0
    unknown = np.array([[not derived[name].std for name in row] for row in names])
    if constant := [data.inputs[j] for j in np.flatnonzero(still & (wide | unknown).any(axis=0))]:
        message = f"The input {listed(constant)} never changes, so it tells nothing of its gain."
        yield Message(code="constant_channel", message=f"{message} {_INPUTS_BEFORE}")
        if len(constant) == len(data.inputs):
            yield Message(code="no_input_effect", message=f"No input changes. {_INPUTS_BEFORE}")
    wide[:, still] = False
    lag = _Slowest(data, derived, getattr(family.problem.model, "initial_state", None) == "zero")
    if collinear := list(_about_collinearity(data, fits, lag.rows)):
        yield from collinear
        return
    if family.problem.selection is not None and (
        sinusoids := list(_about_sinusoids(data, family.excitation_needed(theta)))
    ):
        yield from sinusoids
        return
    unidentified = any(warning.code == "not_identifiable" for warning in result.warnings)
    if (wide.any() or unidentified) and not lag.step_test:
        yield from _about_excitation(family.problem.original.data, family.excitation_needed(theta))
    if lag.integrates or lag.unstable:
        return
    if extrapolated := lag.step_test and lag.rows > lag.span:
        wide = ~(doubts <= _WIDE_IF_EXTRAPOLATED) & ~still
    doubted = listed([names[i][j] for i, j in np.argwhere(wide)])
    longer = f"Record for at least {_SETTLED:g} time constants after a move"
    slow = (
        f"The slowest time constant is {lag.text}, and only {lag.span} rows follow the first move"
    )
    if lag.step_test and wide.any() and _SETTLED * lag.rows > lag.span:
        yield Message(
            code="test_too_short", message=f"{slow}, so {doubted} is not fixed. {longer}."
        )
    elif extrapolated:
        yield Message(code="uncertain_gain", message=f"{slow}: the gain is extrapolated. {longer}.")
    elif wide.any():
        advice = (
            "Hold the inputs for longer or move them further, record more rows, or lower the order."
        )
        if lag.step_test and getattr(family.problem.model, "initial_state", None) != "steady":
            advice = (
                'If the plant was at rest at the first row, set `initial_state` to "steady". '
                + advice
            )
        yield Message(
            code="uncertain_gain", message=f"The interval of {doubted} is too wide to use. {advice}"
        )


def _doubts(data: Data, gains: list[list[Summary]], fits: dict[str, Score]) -> Matrix:
    """Return each gain's doubt, (ny, nu). A resonant plant may have no gain and yet a large
    response, so the scale is at least what the simulation explains."""
    values = np.array([[gain.value for gain in row] for row in gains], float)
    ends = np.array([[gain.interval or (None, None) for gain in row] for row in gains], float)
    moves, spreads = data.input_moments[1], data.output_moments[1]
    errors = np.array([fit.simulation_rmse for fit in fits.values()], float)
    explained = np.sqrt(np.fmax(spreads**2 - errors**2, 0))
    scales = np.fmax(np.fmax.reduce(np.abs(values) * moves, axis=1), explained)
    halves = np.diff(ends)[..., 0] / 2 * moves
    return np.asarray(np.where(halves == 0, 0.0, halves / scales[:, None]))


def _moves(data: Data, from_zero: bool) -> list[Indices]:
    """Return each experiment's rows after which an input moves."""
    moves = [np.flatnonzero(np.diff(e.u, axis=0).any(axis=1)) for e in data.experiments]
    # From a state of zero, any other first input is itself a step.
    pairs = zip(data.experiments, moves, strict=True)
    return [np.r_[-1, rows] if from_zero and e.u[0].any() else rows for e, rows in pairs]


def is_step_test(data: Data, from_zero: bool = False) -> bool:
    return 0 < max(map(len, _moves(data.with_rest(), from_zero))) <= _FEW_MOVES * len(data.inputs)


class _Slowest:
    """The pole nearest to 1, beside the `span` of rows that follow the inputs' first move."""

    def __init__(self, data: Data, derived: dict[str, Summary], from_zero: bool) -> None:
        pairs = zip(data.experiments, _moves(data, from_zero), strict=True)
        self.span = int(max((len(e) - 1 - rows[0] for e, rows in pairs if len(rows)), default=0))
        self.step_test = is_step_test(data, from_zero)
        distance, std, self.unstable = np.inf, 0.0, False
        for name, real in derived.items():
            if name.startswith("pole[") and name.endswith(".real") and real.value is not None:
                imag = derived.get(name.removesuffix("real") + "imag")
                size = np.hypot(real.value, (imag and imag.value) or 0)
                self.unstable |= bool(size - 1 > 3 * (real.std or 0))
                if (own := np.hypot(1 - real.value, (imag and imag.value) or 0)) < distance:
                    distance, std = own, real.std or 0.0
        self.rows = 1 / max(distance, 1e-12)
        self.text = f"about {self.rows:.3g} rows" if distance > 2 * std else "not known"
        # The start of any step response looks like an integrator's, so it must stay straight.
        straight = (distance + 2 * std) * self.span < 0.2
        self.integrates = straight or (
            distance <= 3 * std and not self.step_test and self.rows > self.span / 10
        )


def _about_collinearity(data: Data, fits: dict[str, Score], lag: float) -> Iterator[Message]:
    """A gain is learnt from what its input alone does, slowly enough for the plant to follow.

    This looks at the inputs, since a model that leaves one out shows nothing amiss.
    """
    count = len(data.inputs)
    if count < 2:
        return
    lag = float(np.clip(lag, 1, max(data.rows / 20, 1)))
    z = (data.u - data.input_moments[0]) / data.input_moments[1]
    keep = (1 - 1 / lag) * np.eye(count)
    slow = np.concatenate([propagate(keep, z[span] / lag, z[span.start]) for span in data.spans])
    slow -= slow.mean(axis=0)
    gram = slow.T @ slow
    # Drift adds to the errors only what it can within one time constant.
    errors = np.array([[f.simulation_rmse, f.prediction_rmse] for f in fits.values()], float)
    noise = np.fmin(errors[:, 0], errors[:, 1] * np.sqrt(lag)) / data.output_moments[1]
    factor = semidefinite_factor(gram, 1e-12)
    for j in np.flatnonzero(gram.diagonal() > 0):
        own = factor[j, j] ** 2 / gram[j, j]
        if own < _OWN_SHARE and not noise.max() < _BLURRED * np.sqrt(own * data.rows):
            weights = solve_normal(gram[:j, :j].copy(), gram[j, :j].copy(), 1e-12)
            others = [data.inputs[k] for k in np.flatnonzero(np.abs(weights) > 0.05)]
            yield Message(
                code="collinear_inputs",
                message=f"The input {data.inputs[j]!r} moves with {listed(others)}, so the data "
                "cannot tell their gains apart. Vary them independently; or leave one out, and "
                "read the other's gain as that of both together.",
            )


def _about_excitation(data: Data, needed: int) -> Iterator[Message]:
    """Inputs with too few frequencies to determine `needed` coefficients."""
    needed = min(needed, 60, data.rows // (3 * len(data.experiments)))
    data = data.with_rest(needed)
    mean, scale = data.input_moments
    for i, name in enumerate(data.inputs if needed > 1 else ()):
        # A row of ones takes out the mean of each lag.
        z = np.vstack([np.ones(data.rows), (data.u[:, i] - mean[i]) / scale[i]])
        gram = np.sum([lagged_gram(z[:, span].copy(), needed - 1) for span in data.spans], axis=0)
        sums = gram[0, 1::2]
        values = np.linalg.eigvalsh(gram[1::2, 1::2] - np.outer(sums, sums) / gram[0, 0])
        order = np.count_nonzero(values > 1e-7 * values[-1])
        # Many frequencies in a narrow band look like few to a test of rank.
        if z[1].any() and order < needed and 2 * (_occupied(z[1]).sum() // _LOBE) < needed:
            yield Message(
                code="weak_excitation",
                message=f"The input {name!r} has too little excitation: it can determine {order} "
                f"coefficients, and this model has {needed}. Use an input with more frequencies, "
                "or a lower order.",
            )


def _about_sinusoids(data: Data, coefficients: int) -> Iterator[Message]:
    """Each frequency of an input tells two numbers. If they are hardly more than a chosen model's
    `coefficients`, any other structure would have fitted too, with any other gain."""
    for i, name in enumerate(data.inputs):
        bins = [_occupied(experiment.u[:, i]) for experiment in data.experiments]
        lines = sum(max(int(own.sum()) // _LOBE, 1) for own in bins if own.any())
        if 0 < 2 * lines < coefficients + _SPARE and not any(own[0] for own in bins):
            yield Message(
                code="too_few_frequencies",
                message=f"The input {name!r} is a sinusoid, or a sum of few. It shows the plant at "
                "those frequencies, and leaves its structure and its gain open. Add steps or more "
                "frequencies, or name the model and its orders.",
            )


def _occupied(signal: Vector) -> Mask:
    """Mark the bins of a signal's spectrum that hold any of its variation. Blackman's window
    spreads a sinusoid over `_LOBE` of them, and leaks less than 2e-6 of it."""
    window = np.blackman(len(signal) + 2)[1:-1]
    moves = signal - signal[0]
    power = np.abs(np.fft.rfft((moves - np.average(moves, weights=window)) * window))[1:] ** 2
    return np.asarray(power > 1e-5 * power.max(initial=0))
