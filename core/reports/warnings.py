"""Plain warnings about the data and about the fit. A good fit to good data has none."""

from collections.abc import Iterator

import numpy as np

from core.arrays import Mask, Matrix, Vector
from core.data.records import Data
from core.numerics.regression import LEVEL
from core.numerics.signals import lagged_gram, semidefinite_factor, solve_normal
from core.reports.residuals import Residuals
from core.schema.results import Message, ResidualTests, Score
from core.schema.theta import Parameters
from core.wording import listed

# An error this many robust standard deviations out is not noise of any usual kind.
_OUTLIER = 10.0


def about_channels(data: Data) -> Iterator[Message]:
    """Constant channels, and channels that others determine."""
    data = data.with_rest()
    kinds = (
        ("input", data.inputs, data.u, data.input_moments, 1e-6),
        ("output", data.outputs, data.y, data.output_moments, 1e-10),
    )
    for kind, names, signals, (mean, scale), floor in kinds:
        z = (signals - mean) / scale
        if (missing := np.isnan(z).any(axis=1)).any():
            enough = np.count_nonzero(~missing) > 2 * len(names)
            z, floor = (z[~missing], floor) if enough else (np.nan_to_num(z), floor)
        gram = z.T @ z
        pivots = semidefinite_factor(gram, floor).diagonal()
        if constant := [names[i] for i in np.flatnonzero(gram.diagonal() == 0)]:
            yield Message(
                code="constant_channel",
                message=f"The {kind} {listed(constant)} never changes, so it tells nothing of the "
                "dynamics. Check the channel, or leave it out.",
            )
        for i in np.flatnonzero((pivots == 0) & (gram.diagonal() > 0)):
            weights = solve_normal(gram[:i, :i].copy(), gram[i, :i].copy(), floor)
            others = [names[j] for j in np.flatnonzero(np.abs(weights) > 1e-3)]
            yield Message(
                code="collinear_channels",
                message=f"The {kind} {names[i]!r} is collinear with {listed(others)}, so the data "
                "cannot tell them apart. Leave one out, or vary them independently.",
            )


def about_excitation(data: Data, needed: int) -> Iterator[Message]:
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
        if z[1].any() and order < needed:
            yield Message(
                code="weak_excitation",
                message=f"The input {name!r} has too little excitation: it can determine {order} "
                f"coefficients, and this model has {needed}. Use an input with more frequencies, "
                "or a lower order.",
            )


def about_residuals(
    data: Data, errors: Matrix, products: dict[str, Residuals], tests: dict[str, ResidualTests]
) -> Iterator[Message]:
    """Feedback, errors that the inputs still explain, and outliers."""
    level = LEVEL / max(len(data.inputs) * len(data.outputs), 1)
    fed = [
        name
        for i, name in enumerate(data.inputs)
        if any(output.feedback(i) < level for output in products.values())
    ]
    if fed:
        yield Message(
            code="feedback",
            message=f"The input {listed(fed)} reacts to the outputs: the data look to be from a "
            "closed loop, or else the delay is too long or feedthrough is missing. In closed loop "
            "the estimate is unbiased only with a good noise model and prediction focus.",
        )
    for output, test in tests.items():
        if inputs := [name for name, part in test.independence.items() if not part.passed]:
            yield Message(
                code="residuals_depend_on_input",
                message=f"The errors in {output!r} are correlated with the input {listed(inputs)}: "
                "the model misses part of the response. Check the delay, or raise the order.",
            )
    for output, column in zip(data.outputs, errors.T, strict=True):
        sizes = np.abs(column[known := ~np.isnan(column)])
        if output in tests and len(sizes) >= 20:
            scale = np.quantile(sizes, 0.9) / 1.645
            if (count := np.count_nonzero(sizes > _OUTLIER * scale)) and scale > 0:
                # An outlier disturbs the predictions after it, so the first large error is named.
                row = np.flatnonzero(known)[np.argmax(sizes > sizes.max() / 5)]
                yield Message(
                    code="outlier",
                    message=f"{count} errors in {output!r} are over {_OUTLIER:g} standard "
                    f"deviations, the worst from {data.row_name(row)}. Mark bad values as "
                    "missing, or use the huber loss.",
                )


def about_whiteness(tests: dict[str, ResidualTests]) -> Iterator[Message]:
    if coloured := [output for output, test in tests.items() if not test.whiteness.passed]:
        yield Message(
            code="residuals_not_white",
            message=f"The prediction errors in {listed(coloured)} are not white, so the model "
            "misses something. Raise its order, or that of its noise model.",
        )


def about_fit(data: Data, fits: dict[str, Score]) -> Iterator[Message]:
    """A one-step fit that flatters the model."""
    for output, fit in fits.items():
        naive, prediction = fit.naive or 0.0, fit.prediction or 0.0
        flattered = naive > 50 and 100 - prediction > 0.9 * (100 - naive)
        if data.inputs and flattered and not (fit.simulation or 0.0) > 50:
            yield Message(
                code="no_better_than_naive",
                message=f"The one-step fit of {output!r} ({prediction:.1f}%) is about that of "
                f"repeating the last sample ({naive:.1f}%), and its simulation is poor. Check the "
                "delay and the inputs, or use simulation focus.",
            )


def about_validation(
    estimation: dict[str, Score], validation: dict[str, Score], rows: int
) -> Iterator[Message]:
    """Errors on `rows` of validation data that are far larger than those of the fit."""
    # The log of a ratio of two root mean squares has a standard deviation of about 1/√rows.
    chance = np.exp(4 / np.sqrt(rows))
    for output, held_out in validation.items():
        for kind, ratio in (("prediction", 1.5), ("simulation", 2.5)):
            own, other = (getattr(s, f"{kind}_rmse") for s in (estimation[output], held_out))
            if other > ratio * chance * own and getattr(held_out, kind) < 95:
                yield Message(
                    code="validation_worse",
                    message=f"The {kind} errors in {output!r} are {other / own:.1f} times as large "
                    "on the validation data. The order may be too high, or the plant may have "
                    "changed or be nonlinear.",
                )
                break


def about_parameters(
    parameters: Parameters, theta: Vector, std: Vector, undetermined: Mask
) -> Iterator[Message]:
    """Estimates on a bound, and entries that the data do not determine."""
    near = 1e-6 * np.nan_to_num(std)
    bound = (theta - parameters.lower <= near) | (parameters.upper - theta <= near)
    if names := [parameters.names[i] for i in np.flatnonzero(bound & parameters.independent)]:
        yield Message(
            code="on_bound",
            message=f"The estimate of {listed(names)} lies on a bound, where its interval is only "
            "a rough guide. Widen the bound, or fix the parameter there.",
        )
    blind = undetermined & parameters.independent & ~parameters.nuisance
    if names := [parameters.names[i] for i in np.flatnonzero(blind)]:
        yield Message(
            code="not_identifiable",
            message=f"The data do not determine {listed(names)}: other values fit as well. Fix "
            "some of them, lower the order, or use richer inputs.",
        )
