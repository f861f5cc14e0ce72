"""x' = A x + F (u ⊗ x) + B u + w, y = C x + G (u ⊗ x) + D u + v, cov(w, v) = [[Q, S], [S', R]]."""

from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from core.arrays import Indices, Mask, Matrix, Vector
from core.data.records import Data, Experiment
from core.data.stationarity import looks_stationary
from core.errors import SpecError
from core.schema.base import NOT_BOOLEAN, Spec
from core.schema.methods import MethodSpec
from core.schema.methods.pe import PeSpec
from core.schema.models.base import (
    UNIT_ROOT,
    Delay,
    ModelSpec,
    names_start,
    operating_point,
    state_shape,
)
from core.schema.models.registration import (
    ANALYSES,
    RESPONSES,
    WITH_STATES,
    Registration,
)
from core.schema.parameters import Declared, Number, Numbers, ParameterBlock
from core.schema.theta import Parameters, is_semidefinite

MAX_ORDER = 200


class InitialMoments(Spec):
    """The distribution of the state in the first row of each experiment."""

    mean: Number | list[Number] = 0.0
    covariance: Numbers
    """A matrix, its diagonal, or one variance for every state."""

    def arrays(self, order: int) -> tuple[Vector, Matrix]:
        try:
            mean = np.broadcast_to(np.array(self.mean, float), order).copy()
            covariance = np.array(self.covariance, float)
            if covariance.ndim < 2:
                covariance = np.diag(np.broadcast_to(covariance, order))
        except ValueError:
            covariance = np.empty(0)
        if covariance.shape != (order, order):
            raise SpecError(
                "model.initial_state",
                f"Its mean or covariance does not have the shape of {order} states.",
                f"Give {order} means and a {order} by {order} matrix, or one number for each.",
            )
        if not np.allclose(covariance, covariance.T, atol=0) or not is_semidefinite(covariance):
            raise SpecError(
                "model.initial_state.covariance",
                "It is not symmetric and positive semidefinite.",
                "Give a covariance matrix.",
            )
        return mean, (covariance + covariance.T) / 2


class StateSpaceSpec(ModelSpec):
    """A linear or bilinear model with any number of inputs and outputs."""

    type: Literal["state_space", "bilinear"]
    order: Annotated[int, Field(ge=1, le=MAX_ORDER), NOT_BOOLEAN] | Literal["auto"] | None = None
    """The number of states. If left out it is the size of A's value, or else searched for."""
    feedthrough: bool = False
    """Estimate D, which is otherwise held at its value or at zero."""
    nk: Delay | list[Delay] | None = None
    """The rows until each input first shows in the outputs: 1, or with `feedthrough` 0, unless it
    is given. An input with 0 has its column of D estimated. A delay costs no states."""
    offset: bool = True
    """Model deviations from the mean input and from an estimated output level."""
    initial_state: (
        Literal["auto", "estimate", "steady", "zero", "diffuse", "stationary"] | InitialMoments
    ) = "auto"
    """`steady`: the plant was at rest until the first row. `auto` is `stationary` or `diffuse` for
    a time series that allows it, `steady` if the data give `inputs_before`, or else `estimate`."""

    registrations: ClassVar[tuple[Registration, ...]] = (
        Registration(
            "state_space",
            "core.families.state_space.family:StateSpace",
            methods=(*WITH_STATES, *ANALYSES, *RESPONSES),
            samplers=("metropolis", "nuts", "gibbs"),
            examples=(
                {"type": "state_space", "order": 1},
                {"type": "state_space", "order": 1, "initial_state": "stationary"},
            ),
        ),
        Registration(
            "bilinear",
            "core.families.state_space.family:StateSpace",
            methods=(*WITH_STATES, *ANALYSES),
            samplers=("metropolis", "nuts", "gibbs"),
            examples=({"type": "bilinear", "order": 1},),
            reasons=dict.fromkeys(RESPONSES, "Its response depends on the input."),
        ),
    )

    @property
    def family(self) -> Registration:
        return next(family for family in self.registrations if family.name == self.type)

    @property
    def has_free_linear_start(self) -> bool:
        return self.fits_start and not names_start(self.parameters)

    @property
    def fits_start(self) -> bool:
        return self.initial_state in ("auto", "estimate")

    def settled(self, data: Data, method: MethodSpec, changes: ParameterBlock | None) -> Self:
        start, fitted = self.initial_state, changes is not None
        if start == "steady" and fitted and not method.estimates:
            return self.model_copy(update={"initial_state": "estimate"})
        levelled = self.offset and not any("input_offset" in name for name in self.parameters)
        if levelled and self.is_told_of_rest(data, method, changes):
            return self.model_copy(update={"initial_state": "steady"})
        if data.inputs or start != ("stationary" if fitted else "auto"):
            return self
        if names_start(self.parameters, changes) or not _uses_likelihood(method):
            start = "estimate"
        elif not fitted:
            start = self._series_start(data, method)
        return self.model_copy(update={"initial_state": start})

    def _series_start(
        self, data: Data, method: MethodSpec
    ) -> Literal["estimate", "diffuse", "stationary"]:
        parameters = Parameters(self.declare(data), self.parameters)
        A, Q = (parameters.view(parameters.given, name) for name in "AQ")
        free = parameters.free & method.estimates
        moves, varies = (free[parameters.indices(name)] for name in "AQ")
        reaches = _reaches(moves | (np.nan_to_num(A) != 0))
        # A state that no noise reaches has a free response alone, which stationarity rules out.
        if not reaches[:, (varies | (Q > 0)).diagonal()].any(axis=1).all():
            return "estimate"
        for block in np.unique(reaches & reaches.T, axis=0):
            own = np.ix_(block, block)
            if np.isfinite(A[own]).all() and np.abs(np.linalg.eigvals(A[own])).max() > UNIT_ROOT:
                return "diffuse" if method.estimates and not moves[own].any() else "estimate"
        signals = ([part.y[:, i] for part in data.experiments] for i in range(len(data.outputs)))
        return "stationary" if all(map(looks_stationary, signals)) else "estimate"

    @property
    def states(self) -> int | None:
        """The order, unless it is searched for."""
        if self.order is None and (shape := self._shape("A")):
            return min(shape[0], MAX_ORDER)
        return self.order if isinstance(self.order, int) else None

    def _shape(self, name: str) -> tuple[int, ...]:
        value = self.parameters[name].value if name in self.parameters else None
        if not isinstance(value, list) or not value:
            return ()
        return (len(value), len(value[0])) if isinstance(value[0], list) else (len(value),)

    def searches(self, data: Data) -> bool:
        return self.states is None

    def own_channels(self) -> tuple[list[str], list[str]]:
        def names(stem: str, matrix: str, axis: int) -> list[str]:
            shape = self._shape(matrix)
            count = shape[axis] if len(shape) == 2 else 1
            return [stem] if count == 1 else [f"{stem}{i + 1}" for i in range(count)]

        return names("u", "B", 1), names("y", "C", 0)

    def _lags(self, inputs: int) -> list[int]:
        nk = int(not self.feedthrough) if self.nk is None else self.nk
        lags = nk if isinstance(nk, list) else [nk] * inputs
        if len(lags) != inputs:
            raise SpecError(
                "model.nk",
                f"It lists {len(lags)} delays for {inputs} inputs.",
                "Give one delay for each input, or one number for all.",
            )
        return lags

    def direct(self, inputs: int) -> list[bool]:
        """Return for each input whether its column of D is estimated."""
        return [self.feedthrough or nk == 0 for nk in self._lags(inputs)]

    def delays(self, inputs: int) -> tuple[int, ...]:
        """Return the rows by which each input is delayed. The way through B takes one more."""
        pairs = zip(self._lags(inputs), self.direct(inputs), strict=True)
        return tuple(nk if direct else nk - 1 for nk, direct in pairs)

    def undelayed(self, data: Data) -> tuple[Self, tuple[int, ...]]:
        lags = [int(not direct) for direct in self.direct(len(data.inputs))]
        return self.model_copy(update={"nk": lags}), self.delays(len(data.inputs))

    def inputs_before(
        self, experiment: Experiment, data: Data, parameters: Parameters, method: MethodSpec
    ) -> Vector | None:
        if self.initial_state == "steady":
            return experiment.inputs_at_rest
        if not self._knows_start(parameters, method):
            return experiment.before
        if not self.offset:
            return np.zeros(len(data.inputs))
        given = parameters.given[parameters.slices["input_offset"]]
        return np.where(np.isnan(given), data.input_moments[0] * method.estimates, given)

    def _knows_start(self, parameters: Parameters, method: MethodSpec) -> bool:
        start, estimated = self.initial_state, method.estimates or parameters.inherited.any()
        if isinstance(start, InitialMoments):
            return not (estimated and np.any(start.covariance))
        if not self.fits_start:
            return start == "zero"
        stated = ~parameters.free if estimated else ~np.isnan(parameters.given)
        return bool(stated[parameters.slices["x0"]].all())

    def declare(self, data: Data) -> list[Declared]:
        n, m, p = self.states or 1, len(data.inputs), len(data.outputs)
        declared = [Declared("A", (n, n)), Declared("B", (n, m)), Declared("C", (p, n))]
        held = tuple(j for j, direct in enumerate(self.direct(m)) if not direct)
        declared.append(Declared("D", (p, m), held_columns=held, optional=True))
        if self.type == "bilinear":
            if not m:
                raise SpecError(
                    "data.inputs",
                    "A bilinear model multiplies states by inputs, and the data name no input.",
                    "Name the input columns, or use a state_space model.",
                )
            declared += [Declared("F", (n, m * n)), Declared("G", (p, m * n), optional=True)]
        declared += [
            Declared("Q", (n, n), covariance=True, optional=True),
            Declared("R", (p, p), covariance=True, optional=True),
            Declared("S", (n, p), optional=True),
        ]
        if self.offset:
            declared += operating_point(data)
        if self.fits_start:
            declared.append(Declared("x0", state_shape(data, n), nuisance=True))
        elif self.initial_state == "steady" and len(data.experiments) > 1:
            # The first rests at the operating point. An integrator leaves the others any level.
            declared.append(Declared("x0", state_shape(data, n), nuisance=True, zeros=n))
        return declared

    def check(self, data: Data, parameters: Parameters, method: MethodSpec) -> None:
        if isinstance(self.initial_state, InitialMoments):
            self.initial_state.arrays(self.states or 1)
        self._check_noise(parameters, method)
        self._check_options(data, method)
        if any(self.delays(len(data.inputs))):
            self._check_delays(data, parameters, method)
        if self.initial_state == "steady":
            self._check_rest(data, parameters, method)
        if getattr(method, "sampler", None) == "gibbs" and "x0" in parameters.slices:
            _check_gibbs_start(parameters)

    def _check_delays(self, data: Data, parameters: Parameters, method: MethodSpec) -> None:
        if self.type == "bilinear":
            cause = "A bilinear model takes no delay."
            raise SpecError("model.nk", cause, "Shift the input's column, or raise the order.")
        nk, longest = max(self._lags(len(data.inputs))), max(map(len, data.experiments))
        if method.estimates and nk >= longest:
            cause = f"The delay is {nk} rows, and the record has only {longest}."
            raise SpecError("model.nk", cause, "Lower nk, or use more rows.")
        moves = self.offset and parameters.free[parameters.slices["input_offset"]].any()
        if method.estimates and moves and self._knows_start(parameters, method):
            raise SpecError(
                "model.parameters.input_offset",
                "Before a known initial state the delayed inputs are at input_offset, so it cannot "
                "be estimated.",
                "Leave it out, or use the initial state 'estimate'.",
            )

    def _check_rest(self, data: Data, parameters: Parameters, method: MethodSpec) -> None:
        """The likelihood has the plant at rest where its state is zero."""
        filters = getattr(method, "type", None) in ("filter", "smooth") or self.type == "bilinear"
        if not (method.estimates or filters):
            return
        rest, place = data.experiments[0].inputs_at_rest, parameters.slices.get("input_offset")
        point = np.zeros(len(rest)) if place is None else parameters.given[place]
        point = np.where(np.isnan(point), rest * method.estimates, point)
        if (point != rest).any() or (place is not None and parameters.free[place].any()):
            raise SpecError(
                "model.initial_state",
                f"A steady start needs its operating point at the inputs at rest, {rest.tolist()}.",
                "Keep `offset` true, with input_offset left out or at those values.",
            )

    def _check_noise(self, parameters: Parameters, method: MethodSpec) -> None:
        kind, noise = getattr(method, "type", None), parameters.given[noise_places(parameters)]
        if kind in ("filter", "smooth", "predict"):
            for entry in noise_places(parameters).diagonal()[np.isnan(noise.diagonal())]:
                raise parameters.error(entry, f"has no value, and {kind!r} needs it.", "Give one.")
        known = ~np.isnan(noise.diagonal())
        noise = noise[np.ix_(known, known)]
        complete = not (method.estimates and np.isnan(noise).any())
        if known.any() and complete and not is_semidefinite(np.nan_to_num(noise)):
            raise SpecError(
                "model.parameters.S",
                "The joint covariance [[Q, S], [S', R]] has a negative eigenvalue.",
                "Make S smaller, or Q and R larger.",
            )
        variances = parameters.indices("R").diagonal()
        exact = variances[(parameters.given[variances] == 0) & ~parameters.free[variances]]
        if method.estimates and len(exact) > (self.initial_state != "zero") * (self.states or 1):
            raise parameters.error(
                exact[-1],
                "is fixed at zero, and the states cannot give that output any variance of its own.",
                "Free it, raise the order, or use an initial state other than 'zero'.",
            )

    def _check_options(self, data: Data, method: MethodSpec) -> None:
        if getattr(method, "focus", None) == "simulation" and not data.inputs:
            raise SpecError(
                "method.focus", "There is no input to simulate from.", "Use 'prediction'."
            )
        start = self.initial_state
        if start == "stationary" and data.inputs:
            cause = "A stationary start needs a model with no input."
            raise SpecError("model.initial_state", cause, "Use 'auto' or 'estimate'.")
        uncertain = start in ("diffuse", "stationary") or (
            isinstance(start, InitialMoments) and start.arrays(self.states or 1)[1].any()
        )
        if uncertain and not _uses_likelihood(method):
            raise SpecError(
                "model.initial_state",
                "A random initial state belongs to the likelihood, which a robust loss and a "
                "simulation focus do not use.",
                "Use 'estimate'.",
            )
        if getattr(method, "particles", None) or getattr(method, "predictor", "auto") != "auto":
            field = "particles" if getattr(method, "particles", None) else "predictor"
            raise SpecError(
                f"method.{field}",
                f"A {self.type} model has an exact Kalman filter.",
                "Leave it out, or write the model as equations.",
            )

    def unknowns(self, data: Data, parameters: Parameters) -> int:
        n, count = self.states or 1, int(parameters.independent.sum())
        count -= n * n if has_free_basis(parameters) else 0
        return count - (n * (n + 1) // 2 if has_free_noise(parameters) else 0)

    def memory(self, data: Data, parameters: Parameters, method: MethodSpec) -> int:
        size = (self.states or 10) + len(data.outputs)
        # The filter keeps a covariance for each row until it settles, which gaps prevent.
        gaps = int(np.isnan(data.y).any(axis=1).sum())
        kept = data.rows if self.type == "bilinear" else min(data.rows, 2000 + 200 * gaps)
        copies = 6 if self.type == "bilinear" else 3
        chart = 6 * self.unknowns(data, parameters) * parameters.size * method.estimates
        own = 12 * data.rows * size + copies * kept * size**2 + chart
        return 8 * (own + 12 * data.rows * len(data.inputs))


def _uses_likelihood(method: MethodSpec) -> bool:
    plain = ("quadratic", "prediction")
    return not isinstance(method, PeSpec) or (method.loss, method.focus) == plain


def _reaches(links: Mask) -> Mask:
    """Return whether state j affects state i in any number of rows, given that for one row."""
    reaches = links | np.eye(len(links), dtype=bool)
    for _ in range(len(links).bit_length()):
        reaches = reaches @ reaches
    return reaches


def noise_places(parameters: Parameters) -> Indices:
    """Return the places in θ of the entries of [[Q, S], [S', R]]."""
    Q, R, S = map(parameters.indices, "QRS")
    return np.vstack([np.hstack([Q, S]), np.hstack([S.T, R])])


def is_open(parameters: Parameters, name: str) -> bool:
    """Whether an array is free, with no bounds beyond those that any covariance has."""
    lower, upper, free = (
        parameters.view(flat, name)
        for flat in (parameters.lower, parameters.upper, parameters.free)
    )
    if parameters.declared[name].covariance:
        lower = np.where(np.eye(len(lower), dtype=bool) & (lower == 0), -np.inf, lower)
    return bool(free.all() and (lower == -np.inf).all() and (upper == np.inf).all())


def has_free_noise(parameters: Parameters) -> bool:
    """Whether the noise can take any gain K and any innovation covariance."""
    return all(is_open(parameters, name) for name in "QRS")


def has_free_basis(parameters: Parameters) -> bool:
    """Whether every change of state basis keeps to the constraints."""

    def zero(name: str) -> bool:
        place = parameters.slices[name]
        return not parameters.free[place].any() and not parameters.given[place].any()

    def covariant_starts() -> bool:
        """Each experiment's x0 is open, or is zero."""
        places = parameters.indices("x0").reshape(-1, parameters.declared["A"].shape[0])
        free, lower, upper = parameters.free[places], parameters.lower, parameters.upper
        opened = (free & (lower[places] == -np.inf) & (upper[places] == np.inf)).all(axis=1)
        return bool((opened | ~(free.any(axis=1) | parameters.given[places].any(axis=1))).all())

    names = [name for name in "ABCFGQS" if name in parameters.slices]
    matrices = all(is_open(parameters, name) or (name not in "AC" and zero(name)) for name in names)
    return matrices and ("x0" not in parameters.slices or covariant_starts())


def _check_gibbs_start(parameters: Parameters) -> None:
    for entry in parameters.indices("x0").ravel().tolist():
        prior = parameters.priors.get(entry)
        bounded = np.isfinite([parameters.lower[entry], parameters.upper[entry]]).any()
        if parameters.free[entry] and (bounded or (prior and prior.name != "normal")):
            raise SpecError(
                "method.sampler",
                f"'gibbs' needs a normal prior and no bounds on {parameters.names[entry]}.",
                "Give it such a prior, fix it, or use 'auto'.",
            )
