"""A model whose differential equations are solved to fewer digits, for a search to explore."""

from dataclasses import dataclass
from functools import cached_property

from core.language.graph import Node, solved, substitute
from core.language.model import Model
from core.language.routines import Flow


@dataclass(frozen=True)
class RoughFlow(Flow):
    """A `Flow` whose steps may show `slack` times the usual error."""

    slack: int

    @cached_property
    def signature(self) -> str:
        return f"{self.slack} {Flow(self.rates, self.states, self.coefficients).signature}"


def roughened(model: Model, slack: int) -> Model | None:
    """Return the model with each `Flow` made rough, or None if it has none."""
    changes: dict[Node, Node] = {}
    for node in model.nodes:
        if node.op == "solved" and isinstance(flow := node.value.routine, Flow):
            rough = RoughFlow(flow.rates, flow.states, flow.coefficients, slack)
            arguments = tuple(substitute(node.args, changes))
            changes[node] = solved(node.value._replace(routine=rough), arguments)
    return model.with_values(changes) if changes else None
