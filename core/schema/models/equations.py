"""A user's own state-space model, written as equations."""

import functools
import re
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from core.data.records import Data
from core.errors import SpecError
from core.language.continuous import Differential
from core.language.draws import SUBSTEP, draw_of
from core.language.graph import ZERO, Node, constant, variable, where
from core.language.lags import delay_key, lag_key
from core.language.laws import Law, gaussian
from core.language.model import EXPERIMENT, ROW, SAMPLE_TIME, TIME, Intersample
from core.language.operations import Table
from core.language.parser import IDENTIFIER, MAX_LENGTH, mentioned, parse, parse_law
from core.language.slopes import Slopes
from core.language.written import Written
from core.schema.base import NOT_BOOLEAN, Name, Spec
from core.schema.methods import MethodSpec
from core.schema.methods.base import LinearAnalysisSpec
from core.schema.models import graph_checks, hierarchy, written_checks
from core.schema.models.base import ModelSpec
from core.schema.models.registration import (
    ANALYSES,
    PARTICLE_MCMC,
    RESPONSES,
    WITH_STATES,
    Registration,
)
from core.schema.parameters import Declared, Number, ParameterBlock
from core.schema.theta import Parameters
from core.wording import suggest

MAX_STATES, MAX_PARAMETERS, MAX_TEXT, MAX_SUBSTEPS = 50, 200, 50_000, 1000

_WITH_EFFECTS = "core.families.equations.population:equations"
_AN_EFFECT: dict[str, Any] = {
    "b": {"by_experiment": True, "prior": "normal(1, spread)"},
    "spread": {"value": 0.5, "fixed": True},
}
_CLOCK = {"k": ROW, "t": TIME, "dt": SAMPLE_TIME}
_RESERVED = {"k": "the row number", "t": "the time", "dt": "the sample time", "pi": "π"}


def _as_text(value: Any) -> Any:
    return repr(value) if isinstance(value, int | float) and not isinstance(value, bool) else value


Equation = Annotated[
    str, Field(max_length=MAX_LENGTH), BeforeValidator(_as_text, json_schema_input_type=str | float)
]
Points = Annotated[list[Number], Field(min_length=2, max_length=100_000)]


class StateSpec(Spec):
    """A state with `next` moves from row to row, and one with `rate` in continuous time."""

    initial: Equation
    """The state at the first row: a distribution or an expression."""
    next: Equation | None = None
    """The state at row k + 1, from the states and inputs of row k."""
    rate: Equation | None = None
    """dx/dt, with the inputs held between rows unless `intersample` says otherwise."""
    diffusion: Equation | None = None
    """The factor of dW in dx = rate dt + diffusion dW."""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.next is None) == (self.rate is None):
            raise ValueError("a state needs `next` or `rate`; give exactly one of them")
        if self.diffusion is not None and self.rate is None:
            raise ValueError("`diffusion` goes with `rate`; make `next` a distribution instead")
        return self


class TableSpec(Spec):
    """A linear interpolation, level beyond both ends."""

    x: Points
    y: Points

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if len(self.x) != len(self.y):
            raise ValueError(
                f"x has {len(self.x)} values and y {len(self.y)}; give as many of each"
            )
        for i, (a, b) in enumerate(pairwise(self.x), 1):
            if not a < b:
                raise ValueError(f"x[{i}] is not above x[{i - 1}]; sort x and remove repeats")
        return self


class EquationsSpec(ModelSpec):
    """States and outputs as expressions or distributions, in discrete or continuous time."""

    type: Literal["equations"]
    parameters: ParameterBlock = Field(default={}, max_length=MAX_PARAMETERS)
    """Every parameter, with its starting value. A list makes a vector, read as `w[0]`."""
    states: dict[Name, StateSpec] = Field(default={}, max_length=MAX_STATES)
    outputs: dict[Name, Equation] = Field(min_length=1, max_length=MAX_STATES)
    """A plain expression gets Gaussian noise, whose variance is the parameter `noise_variance`."""
    define: dict[Name, Equation] = Field(default={}, max_length=500)
    """Names for subexpressions, in any order. A distribution is drawn anew for each move, and every
    `next` that reads it sees the same value."""
    tables: dict[Name, TableSpec] = Field(default={}, max_length=20)
    substeps: Annotated[int, Field(ge=1, le=MAX_SUBSTEPS), NOT_BOOLEAN] | None = None
    """The moves by `next` in a row. With a `rate` it is instead the Runge-Kutta steps, for a
    quicker and rougher integration: more are taken if the error could move an estimate by a
    standard error."""
    intersample: Intersample | dict[Name, Intersample] = "hold"
    """How a `rate` sees the inputs between rows: for all of them, or by name."""

    registrations: ClassVar[tuple[Registration, ...]] = (
        Registration(
            "equations",
            "core.families.equations.family:Equations",
            methods=(*WITH_STATES, *RESPONSES, *ANALYSES),
            samplers=("metropolis", "nuts", *PARTICLE_MCMC),
            examples=tuple(
                {
                    "type": "equations",
                    "parameters": {"a": 0.5, "r": {"value": 0.1, "min": 0}} | more,
                    "states": {"x": {"initial": "0", **step}},
                    "outputs": {"y": "normal(x + 0.01*x^2, r)"},
                }
                for step, more in (
                    ({"next": "a*x + u"}, {}),
                    ({"next": "normal(a*x + u, 0.1)"}, {}),
                    ({"rate": "u - a*x"}, {}),
                    ({"rate": "(t > 1)*delay(u, 0.1) - a*x - 0.01*x^3"}, {}),
                    ({"next": "binomial(1, 1/(1 + exp(-a - u)))"}, {}),
                    ({"next": "a*x + b*u"}, _AN_EFFECT),
                )
            ),
        ),
    )

    def own_channels(self) -> tuple[list[str], list[str]]:
        return [], list(self.outputs)

    def declare(self, data: Data) -> list[Declared]:
        declared = self._arrays(data)
        # A sign is judged as if each parameter had one value for all experiments.
        shared = [Declared(a.name) if a.by_experiment else a for a in declared]
        written = self.parsed(data, Parameters(shared, {}))
        positive = graph_checks.never_negative(written.model())
        positive |= {d.args[0].value for d in written.delays if d.args[0].op == "variable"}
        declared = hierarchy.declared(declared, self.parameters, written.model(), MAX_PARAMETERS)
        return [replace(a, lower=0.0) if a.name in positive else a for a in declared]

    @property
    def family(self) -> Registration:
        if any(map(hierarchy.is_hierarchical, self.parameters.values())):
            return replace(self.registrations[0], implementation=_WITH_EFFECTS)
        return self.registrations[0]

    def settled(self, data: Data, method: MethodSpec, changes: ParameterBlock | None) -> Self:
        stated = self.parameters if changes is None else changes
        known = hierarchy.with_known_effects(self.parameters, stated)
        return self if method.estimates else self.model_copy(update={"parameters": known})

    def unknowns(self, data: Data, parameters: Parameters) -> int:
        return int((parameters.independent & ~parameters.effects).sum())

    def _arrays(self, data: Data) -> list[Declared]:
        noises = self._plain_outputs(data).values()
        return self._written(data) + [Declared(name, optional=True) for name in noises]

    def _written(self, data: Data) -> list[Declared]:
        """Return the user's arrays, less the settings of single entries and of implicit noise."""
        declared = []
        for name, spec in self.parameters.items():
            implicit = name.partition("[")[0] == "noise_variance" and not self._mentions(name)
            if "[" not in name and not implicit:
                shape = _shape(spec.value)
                if spec.by_experiment and (data.rows or not shape):
                    shape = (len(data.experiments),)
                declared.append(Declared(name, shape, by_experiment=bool(spec.by_experiment)))
        hierarchy.require_size(declared, self.parameters, MAX_PARAMETERS)
        return declared

    @property
    def _texts(self) -> list[str]:
        states = [text for s in self.states.values() for text in s.model_dump().values() if text]
        return [*states, *self.outputs.values(), *self.define.values()]

    def _mentions(self, name: str) -> bool:
        return any(name in text and name in mentioned(text) for text in self._texts)

    def _measured(self, data: Data) -> list[str]:
        """Return the output equation for each of the data's outputs."""
        if len(data.outputs) == len(self.outputs) == 1:
            return list(self.outputs)
        for name in data.outputs:
            if name not in self.outputs:
                raise SpecError(
                    "data.outputs",
                    f"The model has no equation for the output {name!r}.",
                    f"{suggest(name, self.outputs)} A map from names to columns may be given.",
                )
        return list(data.outputs)

    def _plain_outputs(self, data: Data) -> dict[str, str]:
        """Return the name of the noise variance of each output that has no distribution."""
        return {
            name: "noise_variance" + (f"[{name}]" if len(self.outputs) > 1 else "")
            for name in self._measured(data)
            if not graph_checks.names_distribution(self.outputs[name], self.tables)
        }

    def parsed(self, data: Data, parameters: Parameters) -> Written:
        return _parsed(_Source(self, data, tuple(parameters.names)))

    def _parse(self, data: Data, parameters: tuple[str, ...]) -> Written:
        tables = {name: Table(tuple(t.x), tuple(t.y)) for name, t in self.tables.items()}
        names, draws = self._names(data, parameters, tables)
        differential = Differential(*self._rates(names, tables), self._moving(data))
        laws: tuple[dict[Node, Law], dict[Node, Law]] = {}, {}
        for name, state in self.states.items():
            for part, key in zip(laws, ("initial", "next"), strict=True):
                if (text := getattr(state, key)) is not None:
                    part[names[name]] = parse_law(text, names, f"model.states.{name}.{key}", tables)
        written = Written(
            tuple(map(variable, parameters)),
            tuple(map(variable, data.inputs)),
            *laws,
            differential,
            self._output_laws(data, names, tables),
            draws,
            self._repeats,
        )
        written_checks.check(written)
        return written

    @property
    def _repeats(self) -> int:
        return 1 if self.continuous else self.substeps or 1

    @property
    def takes_own_times(self) -> bool:
        asked = self.intersample
        kinds = asked.values() if isinstance(asked, dict) else [asked]
        return self.continuous and "band_limited" not in kinds

    @property
    def continuous(self) -> bool:
        return any(state.rate is not None for state in self.states.values())

    @property
    def is_continuous(self) -> bool:
        return self.continuous

    @property
    def state_names(self) -> list[str]:
        return list(self.states)

    def _moving(self, data: Data) -> dict[Node, Intersample]:
        """Return the inputs that are not held between rows."""
        asked = self.intersample
        kinds = asked if isinstance(asked, dict) else dict.fromkeys(data.inputs, asked)
        for name in kinds:
            if name not in data.inputs:
                cause = f"There is no input {name!r}."
                raise SpecError(f"model.intersample.{name}", cause, suggest(name, data.inputs))
        moving = {variable(name): kind for name, kind in kinds.items() if kind != "hold"}
        if moving and not self.continuous:
            cause = "No state has a `rate`, so nothing reads an input between rows."
            raise SpecError("model.intersample", cause, "Leave it out, or give a state a `rate`.")
        return dict(moving)

    def _output_laws(
        self, data: Data, names: dict[str, Node], tables: dict[str, Table]
    ) -> dict[str, Law]:
        laws = {
            name: parse_law(text, names, f"model.outputs.{name}", tables)
            for name, text in self.outputs.items()
        }
        for name, variance in self._plain_outputs(data).items():
            laws[name] = gaussian(laws[name].mean, variable(variance))
        return {f"model.outputs.{name}": laws[name] for name in self._measured(data)}

    def _rates(
        self, names: dict[str, Node], tables: dict[str, Table]
    ) -> tuple[dict[Node, Node], dict[Node, Node]]:
        found: tuple[dict[Node, Node], dict[Node, Node]] = {}, {}
        for name, state in self.states.items():
            for part, key in zip(found, ("rate", "diffusion"), strict=True):
                if (text := getattr(state, key)) is not None:
                    part[names[name]] = parse(text, names, f"model.states.{name}.{key}", tables)
        return found

    def _names(
        self, data: Data, parameters: tuple[str, ...], tables: dict[str, Table]
    ) -> tuple[dict[str, Node], dict[Node, Law]]:
        """Return what each name stands for, with the definitions expanded; and the draws."""
        if (length := sum(map(len, self._texts))) > MAX_TEXT:
            cause = f"The equations have {length} characters in all, and the limit is {MAX_TEXT}."
            raise SpecError("model", cause, "Name repeated parts in `define`.")
        self._check_names(data)
        names = {n: variable(n) for n in (*parameters, *self.states, *data.inputs)} | _CLOCK
        names |= {delay_key(name): names[name] for name in data.inputs}
        names = names if self.continuous else {"substep": SUBSTEP} | names
        for name in (name for name, spec in self.parameters.items() if spec.by_experiment):
            if entries := [variable(n) for n in parameters if n.partition("[")[0] == name]:
                names[name] = _by_experiment(entries)
        # An output goes by its equation's name or by the data's, and an input has first claim.
        for first, group in (
            (len(data.inputs), self._measured(data)),
            (len(data.inputs), data.outputs),
            (0, data.inputs),
        ):
            names |= {lag_key(name): constant(i) for i, name in enumerate(group, first)}
        needs = {n: [m for m in mentioned(t) if m in self.define] for n, t in self.define.items()}
        try:
            order = list(TopologicalSorter(needs).static_order())
        except CycleError as error:
            circle = error.args[1][::-1]
            cause = f"The definition goes in a circle: {' needs '.join(circle)}."
            remedy = "Write one of them without the others."
            raise SpecError(f"model.define.{circle[0]}", cause, remedy) from None
        # Definitions that come later are never read, but are offered for a misspelt name.
        names |= dict.fromkeys(order, ZERO)
        draws: dict[Node, Law] = {}
        for name in order:
            law = parse_law(self.define[name], names, field := f"model.define.{name}", tables)
            names[name] = draw_of(field) if law.random else law.mean
            draws |= {names[name]: law} if law.random else {}
        return names, draws

    def _check_names(self, data: Data) -> None:
        meanings = dict(_RESERVED)
        for field, kind, group in (
            ("model.parameters", "a parameter", [array.name for array in self._arrays(data)]),
            ("model.states", "a state", self.states),
            ("model.define", "a definition", self.define),
            ("model.tables", "a table", self.tables),
            ("data.inputs", "an input", data.inputs),
        ):
            for name in group:
                own = field != "data.inputs"
                place = f"{field}.{name}" if own else field
                remedy = "Rename it." if own else 'Give it another name with a map: {"u": column}.'
                if name in meanings:
                    cause = f"{name!r} cannot be {kind}: it is already {meanings[name]}."
                    raise SpecError(place, cause, remedy)
                free_form = not own or name.startswith("noise_variance[")
                if name.startswith("#") or not (free_form or re.fullmatch(IDENTIFIER, name)):
                    cause = f"{name!r} is not a name: a letter, then letters, digits or _."
                    raise SpecError(place, cause, remedy)
                meanings[name] = kind

    def check(self, data: Data, parameters: Parameters, method: MethodSpec) -> None:
        written = self.parsed(data, own := hierarchy.of_one(parameters))
        if isinstance(method, LinearAnalysisSpec):
            Slopes.of(written).check(method.type)
        model = written.model()
        graph_checks.check(model, data, *hierarchy.checked(model, parameters, own, method))

    def check_validation(self, validation: Data, parameters: Parameters) -> None:
        for name in (
            name for name, a in parameters.declared.items() if a.by_experiment and not a.random
        ):
            raise SpecError(
                "validation",
                f"{name!r} has a value for each experiment, and so none for other data.",
                "Leave out `validation`, or fit those data as a further experiment.",
            )
        model = self.parsed(validation, hierarchy.of_one(parameters)).model()
        graph_checks.check_lags(model, validation, "validation")

    def memory(self, data: Data, parameters: Parameters, method: MethodSpec) -> int:
        effects, parameters = hierarchy.memory(parameters), hierarchy.of_one(parameters)
        model = self.parsed(data, parameters).model()
        steps = data.rows * ((self.substeps or 4) if self.continuous else model.substeps)
        signals = len(model.moving) + len(model.lags) + 2 * len(model.pasts)
        own = graph_checks.memory(steps, len(model.states), data, parameters, method)
        return super().memory(data, parameters, method) + effects + own + 48 * steps * signals


class _Source:
    """What is parsed, as a key: the text of the equations, and the names that they may use."""

    def __init__(self, spec: EquationsSpec, data: Data, parameters: tuple[str, ...]) -> None:
        self.spec, self.parameters = spec, parameters
        self.data = Data((), data.inputs, data.outputs)
        text = spec.model_dump_json(exclude={"parameters", "substeps"})
        varying = tuple(name for name, own in spec.parameters.items() if own.by_experiment)
        self._key = text, spec._repeats, parameters, varying, data.inputs, data.outputs

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Source) and self._key == other._key


# A job reads its equations to declare them, to check them and to run them. Tables can be large.
@functools.lru_cache(maxsize=2)
def _parsed(source: _Source) -> Written:
    return source.spec._parse(source.data, source.parameters)


def _by_experiment(entries: list[Node]) -> Node:
    """Return the entry of the experiment under way."""
    chosen = entries[0]
    for number, entry in enumerate(entries[1:], 1):
        chosen = where(constant(number) <= EXPERIMENT, entry, chosen)
    return chosen


def _shape(value: object) -> tuple[int, ...]:
    if not isinstance(value, list):
        return ()
    return (len(value), *_shape(value[0] if value else None))
