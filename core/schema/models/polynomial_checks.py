"""Why a polynomial model of one output cannot run on its data, or with its method."""

from typing import TYPE_CHECKING

from core.data.records import Data
from core.errors import SpecError
from core.schema.methods import MethodSpec
from core.schema.methods.mcmc import McmcSpec
from core.schema.models.polynomial_orders import MAX_ORDER, Orders
from core.schema.theta import Parameters

if TYPE_CHECKING:
    from core.schema.models.polynomial import PolynomialSpec

# Under uniform noise a random walk must draw each missing output that reaches later errors.
MAX_BOUNDED_GAPS = 50


def check_channels(model: "PolynomialSpec", data: Data) -> None:
    if not data.inputs and (model.type == "oe" or model.nb not in (None, 0, "auto", [])):
        raise SpecError(
            "data.inputs",
            "The model has a B polynomial, but the data name no input.",
            "Name the input columns, or use 'arx' or 'armax' with no nb for a time series.",
        )


def check(model: "PolynomialSpec", data: Data, parameters: Parameters, method: MethodSpec) -> None:
    n = model.orders(len(data.inputs))
    longest = max(map(len, data.experiments))
    for nb, nk in zip(n.nb, n.nk, strict=True):
        if method.estimates and nb and nk + nb > longest:
            raise SpecError(
                "model.nk",
                f"B reaches {nk + nb - 1} rows back, and the record has only {longest}.",
                "Lower nk or nb, or use more rows.",
            )
    named = "x0" in parameters.slices and not model.shifts_inputs(data)
    if named and max(n.delays, default=0) > MAX_ORDER:
        cause = f"Naming x0 makes a state of each row of delay, and the limit is {MAX_ORDER}."
        raise SpecError("model.parameters.x0", cause, "Leave x0 out.")
    if getattr(method, "focus", None) == "simulation" and not data.inputs:
        raise SpecError("method.focus", "There is no input to simulate from.", "Use 'prediction'.")
    if model.initial_state == "stationary" and (data.inputs or model.draws_other_noise(method)):
        raise SpecError(
            "model.initial_state",
            "A stationary start needs a model with no input and, for MCMC, Gaussian noise.",
            "Use 'auto' or 'estimate'.",
        )
    if isinstance(method, McmcSpec) and method.particles:
        cause = "Particles follow process noise, and a polynomial model has no hidden state."
        raise SpecError("method.particles", cause, "Leave them out.")
    if model.of_changes:
        _check_changes(model, parameters, method)
    if isinstance(method, McmcSpec) and model.noise.distribution == "uniform":
        _check_bounded_noise(data, n, method.sampler)
    variance = parameters.slices["noise_variance"].start
    if method.estimates and parameters.given[variance] == 0:
        raise parameters.error(variance, "is zero.", "Give a positive value.")


def _check_changes(model: "PolynomialSpec", parameters: Parameters, method: MethodSpec) -> None:
    for name in ("offset", "input_offset") if model.offset and model.integrate_noise else ():
        places = parameters.indices(name).ravel()
        for entry in places[parameters.free[places]]:
            cause = "is free, but with integrate_noise the likelihood does not depend on it."
            raise parameters.error(entry, cause, "Leave it out, or fix it.")
    noisy = model.integrate_noise or any(model.asked(n, 1) != [0] for n in ("na", "nc", "nd"))
    if noisy and isinstance(method, McmcSpec) and model.noise.distribution == "uniform":
        raise SpecError(
            "model.noise",
            "Uniform noise bounds each error, which needs the disturbance's own initial state.",
            "Use another distribution, or initial_state 'estimate' without integrate_noise.",
        )


def _check_bounded_noise(data: Data, n: Orders, sampler: str) -> None:
    if sampler == "nuts":
        raise SpecError(
            "method.sampler",
            "Under uniform noise the likelihood has no gradient for 'nuts' to follow.",
            "Use 'auto' or 'metropolis'.",
        )
    if n.na + n.nc + n.nd and (gaps := data.rows - data.observations) > MAX_BOUNDED_GAPS:
        raise SpecError(
            "data.outputs",
            f"{gaps} outputs are missing. Under uniform noise, a model with an A, C or D must draw "
            f"each of them, and the limit is {MAX_BOUNDED_GAPS}.",
            "Give the complete stretches as separate experiments, or use an 'oe' model or another "
            "noise distribution.",
        )
