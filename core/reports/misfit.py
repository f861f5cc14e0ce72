"""What a model's one-step errors show: a pattern large enough to matter, or outliers."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.ndimage import maximum_filter1d

from core.arrays import Mask
from core.data.delays import with_delayed_inputs
from core.reports.evidence import Evidence, usual_size
from core.reports.residuals import Residuals
from core.schema.results import Message, ResidualTests, Summary
from core.wording import listed

# An error this many robust standard deviations out is not noise of any usual kind.
_OUTLIER = 10.0
# In a nonlinear plant it may be a misjudged move, if there is one within so many rows.
_NEARBY = 5
# With enough rows any flaw is significant. Colour matters if a better noise model would remove
# this share of the errors' variance, or if it multiplies the variance of their mean by this.
_COLOUR, _INFLATION = 0.05, 2.0
# A missed response matters if it is this share of the errors' variance, or could move a gain by
# this share of itself.
_MISSED, _BIAS = 0.05, 0.02
# Rounding alone leaves errors of 0.29 steps of the sensor.
_ROUNDING = 0.4
# Of the 25 lags that are tested about a delay, so many come before it, in case it is too long.
_EARLY_LAGS = 5


def residual_tests(evidence: Evidence, derived: dict[str, Summary]) -> dict[str, ResidualTests]:
    """Return each output's tests, of which one fails only if its effect also matters."""
    found = {}
    for i, output in enumerate(evidence.data.outputs):
        residuals = Residuals(evidence.data, evidence.errors, i)
        found[output] = tests = residuals.tests()
        rounded = is_rounding(evidence, i)
        r = np.array(tests.whiteness.correlation, float)
        coloured = r @ r - len(r) / max(residuals.rows, 1) > _COLOUR or 1 + 2 * r.sum() > _INFLATION
        tests.whiteness.passed |= bool(rounded or not coloured)
        sources = _about_delays(evidence, i, residuals, tests)
        for j, (name, test) in enumerate(tests.independence.items()):
            if not test.passed:
                share, gain = sources[j].missed_share(j), derived.get(f"gain[{output},{name}]")
                # By Cauchy and Schwarz, it moves no estimate by over √(rows × share) deviations.
                harmless = share < _MISSED and (
                    gain is None
                    or np.sqrt(residuals.rows * max(share, 0)) * (gain.std or 0)
                    <= _BIAS * abs(gain.value or 0)
                )
                test.passed = bool(rounded or harmless)
        tests.passed = all(t.passed for t in (tests.whiteness, *tests.independence.values()))
    return found


def is_rounding(evidence: Evidence, i: int) -> bool:
    """Whether a coarse sensor alone would leave the errors of output i, pattern and all."""
    fit = evidence.scores[evidence.data.outputs[i]]
    return bool((fit.simulation_rmse or 0) < _ROUNDING * evidence.grains[i])


def _about_delays(
    evidence: Evidence, output: int, near: Residuals, tests: ResidualTests
) -> list[Residuals]:
    """Test each input that has a long delay at the lags about it too, where its response lies.

    That test takes the place of the one in `tests`, unless the input is seen to act sooner. Return
    for each input the products that its test was made of.
    """
    data, system = evidence.data, evidence.system
    sources = [near] * len(data.inputs)
    if system is None or system.delays is None or system.delays[output].max() <= _EARLY_LAGS:
        return sources
    shifts = np.maximum(system.delays[output] - _EARLY_LAGS, 0).tolist()
    parts = tuple(with_delayed_inputs(e, shifts, e.inputs_at_rest) for e in data.experiments)
    far = Residuals(replace(data, experiments=parts), evidence.errors, output)
    for j, (name, test) in enumerate(far.tests().independence.items()):
        if shifts[j] and (tests.independence[name].passed or not test.passed):
            test.lags = [lag + shifts[j] for lag in test.lags]
            tests.independence[name], sources[j] = test, far
    return sources


def about_tests(evidence: Evidence, tests: dict[str, ResidualTests]) -> Iterator[Message]:
    for _, output in evidence.noisy:
        if inputs := [name for name, t in tests[output].independence.items() if not t.passed]:
            yield Message(
                code="residuals_depend_on_input",
                message=f"The errors in {output!r} are correlated with the input {listed(inputs)}: "
                "the model misses part of the response. Check the delay, or raise the order.",
            )
        fit = evidence.scores[output]
        naive, prediction = fit.naive or 0.0, fit.prediction or 0.0
        flattered = naive > 50 and 100 - prediction > 0.9 * (100 - naive)
        if inputs and flattered and not (fit.simulation or 0.0) > 50:
            yield Message(
                code="no_better_than_naive",
                message=f"The one-step fit of {output!r} ({prediction:.1f}%) is about that of "
                f"repeating the last sample ({naive:.1f}%), and its simulation is poor. Check the "
                "delay and the inputs, or use simulation focus.",
            )
    coloured = [output for _, output in evidence.noisy if not tests[output].whiteness.passed]
    if coloured and getattr(evidence.family.problem.method, "focus", None) != "simulation":
        yield Message(
            code="residuals_not_white",
            message=f"The prediction errors in {listed(coloured)} are not white, so the model "
            "misses something. Raise its order, or that of its noise model.",
        )


def about_outliers(evidence: Evidence, nonlinear: bool) -> Iterator[Message]:
    """A robust fit is not harmed by outliers, unless they also enter its predictions."""
    problem = evidence.family.problem
    robust = getattr(problem.method, "loss", "quadratic") != "quadratic"
    for i, output in evidence.noisy:
        fit, column = evidence.scores[output], evidence.errors[:, i]
        sizes = np.abs(column[known := ~np.isnan(column)])
        if len(sizes) < 20 or (robust and np.isclose(fit.prediction or 0, fit.simulation or 0)):
            continue
        # One step of a coarse sensor is no outlier, however seldom it is taken.
        step = evidence.grains[i] * np.sqrt(np.mean(sizes**2)) / (fit.prediction_rmse or np.inf)
        scale = max(usual_size(sizes) / 1.645, step / np.sqrt(12))
        large = sizes > _OUTLIER * scale
        if nonlinear and _are_misfit(evidence, i, large):
            continue
        if (count := np.count_nonzero(large)) and scale > 0:
            # An outlier disturbs the predictions after it, so the first large error is named.
            row = np.flatnonzero(known)[np.argmax(sizes > sizes.max() / 5)]
            yield Message(
                code="outlier",
                message=f"{count} errors in {output!r} are over {_OUTLIER:g} standard deviations, "
                f"the worst from {evidence.data.row_name(row)}. Mark bad values as missing"
                + ("." if robust else ", or use the huber loss."),
            )


def _are_misfit(evidence: Evidence, i: int, large: Mask) -> bool:
    """Whether all the `large` errors of an output lie where the model foresaw a still larger move,
    as at a step into another range of a nonlinear plant. An outlier comes unforeseen."""
    known = ~np.isnan(evidence.errors[:, i])
    errors = (evidence.data.y - evidence.predicted)[known, i]
    moves = np.abs(np.diff(evidence.simulated[known, i], prepend=np.nan))
    foreseen = maximum_filter1d(np.nan_to_num(moves), 2 * _NEARBY + 1)
    return bool((np.abs(errors) < foreseen)[large].all())
