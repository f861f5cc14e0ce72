"""A user's equations once parsed, and the model that each way of integrating them gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, TypeAlias, get_args

from core.language.continuous import Differential, once_a_row
from core.language.delays import delays_in, mean_over_step, value_at
from core.language.draws import SUBSTEP, moves_of
from core.language.graph import ONE, ZERO, Node, variables
from core.language.lags import Lag, lags_in
from core.language.laws import Law, point, substituted
from core.language.model import (
    DRAW,
    ROW_GAP,
    SAMPLE_TIME,
    STEP_GAP,
    STEP_TIME,
    Intersample,
    Model,
    arguments,
    past_of,
)

# Which of `Differential`'s laws a step follows.
Stepping: TypeAlias = Literal["runge_kutta", "solution", "covariances"]


@dataclass(frozen=True)
class Written:
    """Each state has an `initial` law, and is either in `following` or in the `differential`
    equations. `outputs` are keyed by their place in the job.

    Without differential equations, states may read `draws`, and move `repeats` times in a row.
    """

    parameters: tuple[Node, ...]
    inputs: tuple[Node, ...]
    initial: Mapping[Node, Law]
    following: Mapping[Node, Law]
    differential: Differential
    outputs: Mapping[str, Law]
    draws: Mapping[Node, Law] = field(default_factory=dict)
    repeats: int = 1
    _models: dict[tuple[Stepping, bool, int], Model] = field(default_factory=dict, init=False)

    @cached_property
    def _roots(self) -> list[Node]:
        parts = self.initial, self.following, self.outputs, self.draws
        rates = [*self.differential.rates.values(), *self.differential.diffusions.values()]
        return [*arguments(law for part in parts for law in part.values()), *rates]

    @cached_property
    def lags(self) -> tuple[Lag, ...]:
        return lags_in(self._roots)

    @cached_property
    def delays(self) -> list[Node]:
        return delays_in(self._roots)

    def model(
        self, stepping: Stepping = "runge_kutta", substeps: int = 1, uneven: bool = False
    ) -> Model:
        """Return the model that integrates its rates, if it has any, in so many steps a row."""
        # Only states that move once a row have laws that depend on the number of steps.
        key = stepping, uneven, substeps if self.following else 1
        if key not in self._models:
            if not self.differential.rates:
                self._models[key] = self._discrete()
            elif uneven:
                model = self._continuous(stepping, substeps, uneven)
                model = model.with_values({SAMPLE_TIME: ROW_GAP, STEP_TIME: STEP_GAP})
                self._models[key] = replace(model, uneven=True)
            else:
                self._models[key] = self._continuous(stepping, substeps, uneven)
        model = self._models[key]
        settled = model.substeps == substeps or not self.differential.rates
        return model if settled else replace(model, substeps=substeps)

    def _discrete(self) -> Model:
        values = {delay: mean_over_step(delay) for delay in self.delays}
        following, draws = (
            dict(zip(part, substituted([*part.values()], values), strict=True)) if values else part
            for part in (self.following, self.draws)
        )
        moves = moves_of(following, draws, self.repeats if following else 1)
        fields = {x: f"model.states.{x.value}.next" for x in following}
        fields |= {x: x.value.partition(DRAW)[2] for x in moves.laws if x not in following}
        model = self._assembled(moves.laws, fields, moves.steps, {})
        return self._with_pasts(model.with_values(values | {SUBSTEP: ONE}))

    def _continuous(self, stepping: Stepping, substeps: int, uneven: bool) -> Model:
        rates = self.differential
        rates = replace(rates, uneven=True) if uneven and rates.delayed else rates
        covariances: dict[tuple[Node, Node], Node] = {}
        if stepping == "covariances":
            moves, covariances = rates.with_covariances()
        else:
            moves = rates.by_solution() if stepping == "solution" else rates.by_runge_kutta()
        fields = {x: f"model.states.{x.value}.rate" for x in moves}
        for x, following in self.following.items():
            added = once_a_row(x, following, substeps) if substeps > 1 else {x: following}
            moves |= added
            fields |= dict.fromkeys(added, f"model.states.{x.value}.next")
        model = self._assembled(moves, fields, substeps, covariances)
        if not self.delays:
            return model
        values = {delay: value_at(delay, self._between_rows(delay)) for delay in self.delays}
        return self._with_pasts(model.with_values(values))

    def _between_rows(self, delay: Node) -> Intersample:
        """A held input has a slope in its delay only through a rate. Elsewhere rows are joined."""
        moving = {u.value: kind for u, kind in self.differential.moving.items()}
        return self.differential.delayed.get(delay) or moving.get(delay.value, "linear")

    def _with_pasts(self, model: Model) -> Model:
        if not self.delays:
            return model
        pasts, read = [(u, k) for u in self.inputs for k in get_args(Intersample)], set(model.nodes)
        times = variables(self.delays)
        return replace(
            model,
            pasts=tuple(past for past in pasts if past_of(*past) in read),
            delaying=tuple(i for i, p in enumerate(self.parameters) if p in times),
        )

    def _assembled(
        self,
        moves: Mapping[Node, Law],
        fields: Mapping[Node, str],
        substeps: int,
        covariances: Mapping[tuple[Node, Node], Node],
    ) -> Model:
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
                *(
                    f"model.states.{x.value}.initial" if x in self.initial else fields[x]
                    for x in states
                ),
                *(fields[x] for x in states),
                *self.outputs,
            ),
            moving=tuple(self.differential.moving.items()),
            lags=self.lags,
            covariances=tuple(
                (states.index(a), states.index(b), c) for (a, b), c in covariances.items()
            ),
        )
