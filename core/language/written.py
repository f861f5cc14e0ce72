"""A user's equations once parsed, and the model that each way of integrating them gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, TypeAlias

from core.language.continuous import Differential, once_a_row
from core.language.graph import ZERO, Node
from core.language.lags import Lag, lags_in
from core.language.laws import Law, point
from core.language.model import ROW_GAP, SAMPLE_TIME, STEP_GAP, STEP_TIME, Model, arguments

# Which of `Differential`'s laws a step follows.
Stepping: TypeAlias = Literal["runge_kutta", "solution", "covariances"]


@dataclass(frozen=True)
class Written:
    """Each state has an `initial` law, and is either in `following` or in the `differential`
    equations. `outputs` are keyed by their place in the job."""

    parameters: tuple[Node, ...]
    inputs: tuple[Node, ...]
    initial: Mapping[Node, Law]
    following: Mapping[Node, Law]
    differential: Differential
    outputs: Mapping[str, Law]
    _models: dict[tuple[Stepping, bool, int], Model] = field(default_factory=dict, init=False)

    @cached_property
    def lags(self) -> tuple[Lag, ...]:
        laws = [*self.initial.values(), *self.following.values(), *self.outputs.values()]
        rates = [*self.differential.rates.values(), *self.differential.diffusions.values()]
        return lags_in([*arguments(laws), *rates])

    def model(
        self, stepping: Stepping = "runge_kutta", substeps: int = 1, uneven: bool = False
    ) -> Model:
        """Return the model with that many steps in a row."""
        # Only states that move once a row have laws that depend on the number of steps.
        key = stepping, uneven, substeps if self.following else 1
        if key not in self._models:
            model = self._built(stepping, substeps)
            if uneven:
                model = model.with_values({SAMPLE_TIME: ROW_GAP, STEP_TIME: STEP_GAP})
            self._models[key] = replace(model, uneven=uneven)
        model = self._models[key]
        return model if model.substeps == substeps else replace(model, substeps=substeps)

    def _built(self, stepping: Stepping, substeps: int) -> Model:
        covariances: dict[tuple[Node, Node], Node] = {}
        if stepping == "covariances":
            moves, covariances = self.differential.with_covariances()
        elif stepping == "solution":
            moves = self.differential.by_solution()
        else:
            moves = self.differential.by_runge_kutta()
        places = {x: (f"model.states.{x.value}", "rate") for x in moves}
        for x, following in self.following.items():
            added = once_a_row(x, following, substeps) if substeps > 1 else {x: following}
            moves |= added
            places |= dict.fromkeys(added, (f"model.states.{x.value}", "next"))
        states = (*self.initial, *(x for x in moves if x not in self.initial))
        return Model(
            parameters=self.parameters,
            inputs=self.inputs,
            states=states,
            initial=tuple(self.initial.get(x, point(ZERO)) for x in states),
            transition=tuple(moves[x] for x in states),
            outputs=tuple(self.outputs.values()),
            substeps=substeps,
            fields=(
                *(f"{places[x][0]}.initial" for x in states),
                *(".".join(places[x]) for x in states),
                *self.outputs,
            ),
            moving=tuple(self.differential.moving.items()),
            lags=self.lags,
            covariances=tuple(
                (states.index(a), states.index(b), c) for (a, b), c in covariances.items()
            ),
        )
