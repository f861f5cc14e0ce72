"""A y = Σ (B/F) u(t - nk) + (C/D) e."""

import math
from dataclasses import replace
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from core.data.records import Data
from core.errors import SpecError
from core.schema.base import NOT_BOOLEAN, Name, Spec
from core.schema.methods import MethodSpec
from core.schema.methods.mcmc import McmcSpec
from core.schema.models import by_output, polynomial_checks
from core.schema.models.base import (
    Delay,
    ModelSpec,
    names_start,
    operating_point,
    rest_outputs,
    state_shape,
)
from core.schema.models.polynomial_orders import MAX_ORDER, Orders
from core.schema.models.polynomial_series import may_be_stationary
from core.schema.models.registration import (
    ANALYSES,
    RESPONSES,
    Registration,
)
from core.schema.parameters import Declared, ParameterBlock
from core.schema.theta import Parameters

Count = Annotated[int, Field(ge=0, le=MAX_ORDER), NOT_BOOLEAN]
Order = Count | Literal["auto"]
OrderByInput = Order | list[Order]
DelayByInput = Delay | Literal["auto"] | list[Delay | Literal["auto"]]
InitialState = Literal["auto", "estimate", "steady", "zero", "stationary"]

ORDERS = {
    "arx": ("na", "nb"),
    "armax": ("na", "nb", "nc"),
    "oe": ("nb", "nf"),
    "bj": ("nb", "nc", "nd", "nf"),
    "polynomial": ("na", "nb", "nc", "nd", "nf"),
}
BY_INPUT = ("nb", "nf", "nk")


class NoiseSpec(Spec):
    """The distribution of e, whose variance is `noise_variance` in every case."""

    distribution: Literal["gaussian", "student_t", "laplace", "uniform"] = "gaussian"


class OutputSpec(Spec):
    """What one output has of its own. A field that is left out is the model's."""

    na: Order | None = None
    nb: OrderByInput | None = None
    nc: Order | None = None
    nd: Order | None = None
    nf: OrderByInput | None = None
    nk: DelayByInput | None = None
    noise: NoiseSpec | None = None
    offset: bool | None = None
    initial_state: InitialState | None = None
    integrate_noise: bool | None = None


class PolynomialSpec(ModelSpec):
    """A transfer-function model of each output. An order that is left out is searched for, unless
    the type is `polynomial` and another order is given: then it is 0."""

    type: Literal["polynomial", "arx", "armax", "oe", "bj"]
    na: Order | None = None
    """The degree of A."""
    nb: OrderByInput | None = None
    """The number of coefficients of B."""
    nc: Order | None = None
    """The degree of C."""
    nd: Order | None = None
    """The degree of D."""
    nf: OrderByInput | None = None
    """The degree of F."""
    nk: DelayByInput = 1
    """The delay in rows; 0 is feedthrough."""
    noise: NoiseSpec = NoiseSpec()
    offset: bool = True
    """Model deviations from the mean input and from an estimated output level."""
    initial_state: InitialState = "auto"
    """`steady`: the plant was at rest until the first row. `auto` is `stationary` for a time series
    that allows it, `steady` if the data give `inputs_before`, and otherwise `estimate`."""
    integrate_noise: bool = False
    """The disturbance drifts: it is C/(D (1 - q⁻¹)) e."""
    outputs: Annotated[dict[Name, OutputSpec], Field(max_length=1000)] | None = None
    """By name, what an output has of its own. Parameters are then named by output: `c1[y]`."""

    @model_validator(mode="after")
    def _only_its_orders(self) -> Self:
        for name in ORDERS["polynomial"]:
            values = [getattr(spec, name) for spec in (self, *(self.outputs or {}).values())]
            if name not in ORDERS[self.type] and any(v not in (None, 0) for v in values):
                raise ValueError(
                    f"a model of type {self.type!r} has no order {name}; "
                    "leave it out, or use the type 'polynomial'"
                )
        return self

    registrations: ClassVar[tuple[Registration, ...]] = (
        Registration(
            "polynomial",
            "core.families.polynomial.family:Polynomial",
            methods=("pe", "mcmc", *ANALYSES, *RESPONSES),
            samplers=("metropolis", "nuts"),
            examples=(
                {"type": "bj", "nb": 1, "nc": 1, "nd": 1, "nf": 1},
                {"type": "armax", "na": 1, "nc": 1, "initial_state": "stationary"},
                {"type": "armax", "na": 1, "nb": 1, "nc": 1, "initial_state": "steady"},
            ),
            reasons=dict.fromkeys(
                ("em", "filter", "smooth"), "A polynomial model has no hidden state."
            ),
        ),
    )

    @property
    def of_changes(self) -> bool:
        """Whether the model is fitted to changes: from rest, or from row to row."""
        return self.integrate_noise or self.initial_state == "steady"

    @property
    def family(self) -> Registration:
        changes = "core.families.polynomial.changes.family:ChangesPolynomial"
        usual = self.registrations[0]
        if self.outputs is not None:
            return replace(usual, implementation="core.families.by_output:ByOutput")
        return replace(usual, implementation=changes) if self.of_changes else usual

    def of_output(self, output: str) -> Self:
        """Return the model of one output alone, for `Data.of_output`, with its `parameters`."""
        own = (self.outputs or {}).get(output, OutputSpec())
        fields = {name: value for name, value in own if value is not None}
        block = by_output.own_block(self.parameters, output)
        return self.model_copy(update=fields | {"outputs": None, "parameters": block})

    @staticmethod
    def joint_name(output: str, name: str) -> str:
        """Return what a model with `outputs` calls a parameter, or an entry, of `of_output`."""
        return by_output.joint_name(output, name)

    def own_channels(self) -> tuple[list[str], list[str]]:
        inputs, outputs = super().own_channels()
        return inputs, list(self.outputs or outputs)

    @property
    def has_free_linear_start(self) -> bool:
        free = self.initial_state in ("auto", "estimate") and not names_start(self.parameters)
        return free and self.outputs is None

    def settled(self, data: Data, method: MethodSpec, changes: ParameterBlock | None) -> Self:
        if self.outputs is not None or len(data.outputs) > 1:
            outputs = by_output.settled(self, data, method, changes)
            return self.model_copy(update={"outputs": outputs})
        start, fitted = self.initial_state, changes is not None
        if self.is_told_of_rest(data, method, changes):
            return self.model_copy(update={"initial_state": "steady"})
        if data.inputs or start != ("stationary" if fitted else "auto"):
            return self
        suits = not names_start(self.parameters, changes) and not self.draws_other_noise(method)
        if suits and not (fitted or self.integrate_noise):
            suits = may_be_stationary(self, data, method)
        return self.model_copy(update={"initial_state": "stationary" if suits else "estimate"})

    def draws_other_noise(self, method: MethodSpec) -> bool:
        """Only Gaussian noise has a stationary law in closed form."""
        return isinstance(method, McmcSpec) and self.noise.distribution != "gaussian"

    @property
    def _noise_order(self) -> int:
        na, nc, nd = (self.asked(name, 1)[0] or 0 for name in ("na", "nc", "nd"))
        return max(na + nd, nc)

    def asked(self, name: str, inputs: int) -> list[int | None]:
        """Return an order for each input, or a list of one; None where it is searched for."""
        value = getattr(self, name)
        if value is None:
            stated = any(getattr(self, other) is not None for other in ORDERS["polynomial"])
            unused = name not in ORDERS[self.type] or (self.type == "polynomial" and stated)
            value = 0 if unused else "auto"
        count = inputs if name in BY_INPUT else 1
        values = value if isinstance(value, list) else [value] * count
        if len(values) != count:
            raise SpecError(
                f"model.{name}",
                f"It lists {len(values)} orders for {inputs} inputs.",
                "Give one order for each input, or one number for all.",
            )
        return [None if order == "auto" else order for order in values]

    def searches(self, data: Data) -> bool:
        if self.outputs is not None:
            return any(self.of_output(name).searches(data) for name in data.outputs)
        names = (*ORDERS[self.type], "nk")
        return any(None in self.asked(name, len(data.inputs)) for name in names)

    def orders(self, inputs: int) -> Orders:
        def least(name: str, smallest: int = 0) -> tuple[int, ...]:
            return tuple(smallest if n is None else n for n in self.asked(name, inputs))

        degrees = least("na")[0], least("nc")[0], least("nd")[0]
        # An input with no B is left out, and its F with it.
        nb = least("nb", 1)
        nf = tuple(f if b else 0 for b, f in zip(nb, least("nf"), strict=True))
        return Orders(*degrees, nb, nf, least("nk"), self.integrate_noise)

    def shifts_inputs(self, data: Data) -> bool:
        """Whether `x0` is the state of the undelayed model, after the rows that a delay costs.

        Where there is no `x0`, a lag costs the predictor nothing. One that `parameters` names is
        the state in the first row, unless it is given in full in the shape that a result has.
        """
        if self.outputs is not None or self.initial_state not in ("auto", "estimate"):
            return False
        if not names_start(self.parameters):
            return True
        shape = state_shape(data, self.orders(len(data.inputs)).undelayed.states)
        if (whole := self.parameters.get("x0")) and isinstance(whole.value, list):
            sizes = (len(row) if isinstance(row, list) else 1 for row in whole.value)
            return sum(sizes) == math.prod(shape)
        named = {name.replace(" ", "") for name in self.parameters if name.startswith("x0[")}
        return named == {f"x0[{','.join(map(str, index))}]" for index in np.ndindex(shape)}

    def undelayed(self, data: Data) -> tuple[Self, tuple[int, ...]]:
        if self.nk in (0, 1) or self.searches(data) or not self.shifts_inputs(data):
            return super().undelayed(data)
        n = self.orders(len(data.inputs))
        return self.model_copy(update={"nk": list(n.undelayed.nk)}), n.delays

    def declare(self, data: Data) -> list[Declared]:
        if self.outputs is not None:
            return by_output.declare(self, data)
        n = self.orders(len(data.inputs))
        polynomial_checks.check_channels(self, data)
        tags = [f"[{name}]" for name in data.inputs] if len(data.inputs) > 1 else [""]
        names = [f"a{lag + 1}" for lag in range(n.na)]
        for tag, nb, nk in zip(tags, n.nb, n.nk, strict=False):
            names += [f"b{lag}{tag}" for lag in range(nk, nk + nb)]
        for tag, nf in zip(tags, n.nf, strict=False):
            names += [f"f{lag + 1}{tag}" for lag in range(nf)]
        names += [f"c{lag + 1}" for lag in range(n.nc)] + [f"d{lag + 1}" for lag in range(n.nd)]
        declared = [Declared(name) for name in names]
        declared.append(Declared("noise_variance", lower=0.0, optional=True))
        if self.noise.distribution == "student_t":
            declared.append(Declared("noise_df", lower=2.0, optional=True))
        if self.offset:
            declared += [replace(d, held=d.held or n.drifts) for d in operating_point(data)]
            if self.initial_state == "steady" and not n.drifts:
                declared += rest_outputs(data)
        if self.initial_state in ("auto", "estimate"):
            states = (n.undelayed if self.shifts_inputs(data) else n).states
            declared.append(Declared("x0", state_shape(data, states), nuisance=True))
        return declared

    def check(self, data: Data, parameters: Parameters, method: MethodSpec) -> None:
        if self.outputs is None:
            polynomial_checks.check(self, data, parameters, method)
        else:
            by_output.check(self, data, parameters, method)

    def memory(self, data: Data, parameters: Parameters, method: MethodSpec) -> int:
        if self.outputs is not None:
            parts = by_output.parts(self, data, parameters)
            own = sum(part.model.memory(part.data, part.parameters, method) for part in parts)
            return own + 64 * parameters.size**2
        # With missing outputs or a stationary start the Jacobian is held whole.
        stationary = self.initial_state == "stationary" or self.of_changes
        whole = data.rows * parameters.size if stationary or np.isnan(data.y).any() else 0
        if stationary and method.estimates:
            whole += int(parameters.free.sum()) * self._noise_order**2
        return super().memory(data, parameters, method) + 16 * whole
