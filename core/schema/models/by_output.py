"""A polynomial model of several outputs, as one model of each: their names, layout and checks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from core.data.records import Data
from core.errors import SpecError
from core.schema.methods import MethodSpec
from core.schema.parameters import Declared, ParameterBlock
from core.schema.theta import Parameters, require_size
from core.wording import suggest

if TYPE_CHECKING:
    from core.schema.models.polynomial import OutputSpec, PolynomialSpec


class Part(NamedTuple):
    """One output's model and data, its `entries` of the joint θ, and their layout."""

    model: "PolynomialSpec"
    data: Data
    entries: slice
    parameters: Parameters


def joint_name(output: str, name: str) -> str:
    """Return `c1[y]` for `c1`, and `b3[y,u]` for `b3[u]`."""
    stem, _, index = name.partition("[")
    return f"{stem}[{output},{index}" if index else f"{stem}[{output}]"


def own_block(block: ParameterBlock, output: str) -> ParameterBlock:
    """Return what a joint block says of one output, under the names of that output's model."""
    own = {}
    for name, spec in block.items():
        stem, _, index = name.partition("[")
        if index == f"{output}]":
            own[stem] = spec
        elif index.startswith(f"{output},"):
            own[f"{stem}[{index.removeprefix(f'{output},').lstrip()}"] = spec
    return own


def settled(
    model: "PolynomialSpec", data: Data, method: MethodSpec, changes: ParameterBlock | None
) -> dict[str, "OutputSpec"]:
    """Return an entry for every output, with its initial state where the data have decided it."""
    from core.schema.models.polynomial import OutputSpec

    given, found = model.outputs or {}, {}
    for name in given.keys() - data.outputs:
        cause = f"The data have no output {name!r}."
        raise SpecError(f"model.outputs.{name}", cause, suggest(name, data.outputs))
    for i, name in enumerate(data.outputs):
        own, found[name] = model.of_output(name), given.get(name, OutputSpec())
        with _about(model, name):
            block = None if changes is None else own_block(changes, name)
            start = own.settled(data.of_output(i), method, block).initial_state
        if start != own.initial_state:
            found[name] = found[name].model_copy(update={"initial_state": start})
    return found


def declare(model: "PolynomialSpec", data: Data) -> list[Declared]:
    require_size(sum(_coefficients(model, data, name) for name in data.outputs))
    return [
        replace(array, name=joint_name(name, array.name))
        for i, name in enumerate(data.outputs)
        for array in _declared(model, data, i)
    ]


def _coefficients(model: "PolynomialSpec", data: Data, output: str) -> int:
    with _about(model, output):
        n = model.of_output(output).orders(len(data.inputs))
    return n.na + n.nc + n.nd + sum(n.nb) + sum(n.nf)


def _declared(model: "PolynomialSpec", data: Data, output: int) -> list[Declared]:
    with _about(model, data.outputs[output]):
        return model.of_output(data.outputs[output]).declare(data.of_output(output))


def parts(model: "PolynomialSpec", data: Data, parameters: Parameters) -> list[Part]:
    found, first = [], 0
    for i, name in enumerate(data.outputs):
        own = parameters.part(_declared(model, data, i), first)
        entries, first = slice(first, first + own.size), first + own.size
        found.append(Part(model.of_output(name), data.of_output(i), entries, own))
    return found


def check(model: "PolynomialSpec", data: Data, parameters: Parameters, method: MethodSpec) -> None:
    for name, part in zip(data.outputs, parts(model, data, parameters), strict=True):
        with _about(model, name):
            part.model.check(part.data, part.parameters, method)


@contextmanager
def _about(model: "PolynomialSpec", output: str) -> Iterator[None]:
    """Say which output a refusal concerns, and point to its own field if it has one."""
    try:
        yield
    except SpecError as error:
        field, cause, remedy = error.args
        own, name = (model.outputs or {}).get(output), field.removeprefix("model.")
        if getattr(own, name, None) is not None:
            field = f"model.outputs.{output}.{name}"
        raise SpecError(field, f"For the output {output!r}: {cause}", remedy) from None
