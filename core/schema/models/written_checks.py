"""Where a user's equations may read a random draw, and what the time of a delay may be."""

from collections.abc import Iterator, Sequence

from core.errors import SpecError
from core.language.delays import delays_in
from core.language.draws import SUBSTEP
from core.language.graph import Node, depends, variables
from core.language.model import TIME
from core.language.written import Written

_AS_A_STATE = "Make it the `next` of a state, and read that."


def check(written: Written) -> None:
    """Raise SpecError for the first equation that breaks a rule."""
    for field, roots in _equations(written) if written.draws or written.delays else ():
        _check_draws(written, field, roots)
        _check_delays(written, field, roots)


def _equations(written: Written) -> Iterator[tuple[str, Sequence[Node]]]:
    rates = written.differential
    yield from ((draw.value.partition(" ")[2], law.args) for draw, law in written.draws.items())
    for key, laws in (("initial", written.initial), ("next", written.following)):
        yield from ((f"model.states.{x.value}.{key}", law.args) for x, law in laws.items())
    for key, nodes in (("rate", rates.rates), ("diffusion", rates.diffusions)):
        yield from ((f"model.states.{x.value}.{key}", [node]) for x, node in nodes.items())
    yield from ((field, law.args) for field, law in written.outputs.items())


def _check_draws(written: Written, field: str, roots: Sequence[Node]) -> None:
    read = variables(roots)
    draw = next((draw for draw in written.draws if draw in read), None)
    if draw is None or field.startswith("model.define."):
        return
    what = f"{draw.value.rpartition('.')[2]!r} is a random draw"
    if written.differential.rates:
        raise SpecError(field, f"{what}, which a model with a `rate` cannot have.", _AS_A_STATE)
    if field.startswith("model.outputs."):
        remedy = f"{_AS_A_STATE} For a row's total, add it to (substep > 1) times that state."
        raise SpecError(field, f"{what}, which is made between rows and not at one.", remedy)
    if field.endswith(".initial"):
        cause = f"{what}, and none is made before the first row."
        raise SpecError(field, cause, "Write the distribution itself as a state's `initial`.")


def _check_delays(written: Written, field: str, roots: Sequence[Node]) -> None:
    changing = [*written.initial, *written.draws, *written.differential.moving, TIME, SUBSTEP]
    for delay in delays_in(roots):
        if depends(delay.args, changing) or delays_in(delay.args):
            raise SpecError(
                field,
                f"The time by which {delay.value!r} is delayed may change between two rows.",
                "Make it of parameters, numbers and held inputs only.",
            )
