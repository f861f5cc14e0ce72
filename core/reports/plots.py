"""The curves that the report of an estimation draws."""

import numpy as np

from core.arrays import Array, Matrix
from core.data.records import Data
from core.families.base import Family
from core.families.responses.family import ResponseFamily
from core.families.roles import Linear, WithCurves, exactly_linear
from core.numerics.thinning import peaks
from core.reports.curves import FrequencyCurves, StepCurves, plants_of
from core.reports.responses.bode import add_bode
from core.reports.scores import Tracks
from core.schema.results import Comparison, Result
from core.systems.linear import LinearSystem
from core.uncertainty.bounds import rounded
from core.uncertainty.propagation import Uncertainty

# All outputs together keep about this many rows, and all responses this many points.
_ROWS, _POINTS = 3000, 4000
_MOST_CHANNELS = 64
# A fit to frequency responses with more states than this is drawn as a Bode plot alone.
_MOST_RESPONSE_STATES = 20
# Zeros cost the cube of their number, and more than these show nothing.
_MOST_ZEROS = 100


def comparisons(data: Data, run: Tracks) -> dict[str, Comparison]:
    simulated, predicted = (np.concatenate([track.mean for track in tracks]) for tracks in run)
    found = {}
    for i, name in enumerate(data.outputs):
        rows = peaks(data.y[:, i], max(_ROWS // len(data.outputs), 200))
        curves = rounded(np.stack([data.y[rows, i], simulated[rows, i], predicted[rows, i]]))
        found[name] = Comparison(
            rows=rows.tolist(), measured=curves[0], simulated=curves[1], predicted=curves[2]
        )
        if data.uneven:
            found[name].times = data.times[rows].tolist()
    return found


def add_responses(result: Result, family: Family, uncertainty: Uncertainty) -> None:
    """Add the zeros and the responses of a plant to a result's plots, and any static curves to
    the result."""
    if isinstance(family, WithCurves):
        result.nonlinearities = family.nonlinearities(uncertainty)
    if isinstance(family, ResponseFamily):
        if family.order <= _MOST_RESPONSE_STATES:
            _add_linear(result, family, uncertainty)
        assert result.plots is not None
        add_bode(result.plots, family, uncertainty)
    elif (linear := exactly_linear(family, uncertainty.theta)) is not None:
        _add_linear(result, linear, uncertainty)


def _add_linear(result: Result, family: Linear, uncertainty: Uncertainty) -> None:
    plots = result.plots
    assert plots is not None
    data, theta = family.data, uncertainty.theta
    channels = len(family.sources) * len(data.outputs)
    if not 0 < channels <= _MOST_CHANNELS:
        return
    points = min(max(_POINTS // (3 * channels), 40), 120)
    frequency = FrequencyCurves(family, theta, points=points)
    step = StepCurves(family, theta, points=points)

    def both(thetas: Matrix) -> Array:
        plants = plants_of(family, thetas)
        return np.concatenate([frequency.of(plants), step.of(plants)], axis=1)

    bounds = uncertainty.without(family.parameters.nuisance).bounds(both)
    plots.frequency_response = frequency.result(bounds[: 2 * points], brief=True)
    plots.step_response = step.result(bounds[2 * points :], brief=True)
    if not np.isfinite((system := family.system(theta)).A).all():
        return
    # Delays that differ by output as well as by input would add zeros of their own.
    by_input = system.delays is None or (system.delays == system.delays[0]).all()
    if len(family.sources) == len(data.outputs) and by_input and len(system.A) <= _MOST_ZEROS:
        plots.zeros = _zeros(system.plant)


def _zeros(plant: LinearSystem) -> list[tuple[float | None, float | None]]:
    """Return the finite eigenvalues of the system's pencil, with its channels scaled alike."""
    from scipy.linalg import eigvals

    n, pencil = len(plant.A), np.block([[plant.A, plant.B], [plant.C, plant.D]])
    pencil[:, n:] /= np.linalg.norm(pencil[:, n:], axis=0) + 1e-300
    pencil[n:] /= np.linalg.norm(pencil[n:], axis=1, keepdims=True) + 1e-300
    zeros = eigvals(pencil, np.diag(np.arange(len(pencil)) < n).astype(float), check_finite=False)
    return [(zero.real, zero.imag) for zero in zeros.tolist() if abs(zero) < 1e3]
