"""A state-space model as a graph: what the compiler is given, by a user's equations or a family."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self, TypeAlias

from core.language.distributions import DISTRIBUTIONS
from core.language.graph import Node, depends, is_affine, ordered, substitute, variable, variables
from core.language.lags import Lag
from core.language.laws import Law, substituted
from core.language.operations import Table

# Operations in a model, and in any one function that is derived from it.
MAX_NODES, MAX_DERIVED_NODES = 10_000, 200_000

# The row number from 1, the time from 0, and the number of the substep within the row from 0.
ROW, TIME, PHASE = variable("#row"), variable("#time"), variable("#phase")
# The number of the experiment, from 0.
EXPERIMENT = variable("#experiment")
# The sample time, and the time from one step to the next.
SAMPLE_TIME, STEP_TIME = variable("#dt"), variable("#h")
# The same two where rows have times of their own. After the last row, they are as before it.
ROW_GAP, STEP_GAP = variable("#row gap"), variable("#step gap")

# The names of the hidden states that hold random draws begin with this.
DRAW = "#draw "

# How an input moves between rows.
Intersample: TypeAlias = Literal["hold", "linear", "band_limited"]


def within_step(u: Node) -> tuple[Node, Node]:
    """Return an input that is not held, at the middle of a step and at its end."""
    return variable(f"#middle {u.value}"), variable(f"#end {u.value}")


def past_of(u: Node, kind: Intersample) -> Node:
    """Return the address of the record of an input that moves between rows in that way."""
    return variable(f"#past {kind} {u.value}")


@dataclass(frozen=True)
class Model:
    """x[0] ~ initial, x[s+1] ~ transition(x[s], u[s]), y[s] ~ outputs(x[s], u[s]).

    `parameters` are variables laid out like θ, and `inputs` and `outputs` like the data's channels.
    Given their arguments all laws are independent. A row of data is `substeps` steps, and is
    measured at the first. States whose name starts with # are not reported. `fields` name the
    initial, transition and output laws, in that order, in messages. `mild` says that the outputs
    bend little over one step's noise, so that their tangents can guide particles. `fading` is the
    number of steps in which deterministic states that feed themselves all but forget. `moving` are
    the inputs that are not held between rows, which transitions may also read `within_step`.
    `pasts` are the inputs of which laws read the `past_of`, at times that the `delaying` entries of
    θ move.

    A model that is `uneven` reads the lengths of its rows and steps from the data. `covariances`
    are those between the noises of transitions i < j. Only Kalman filters read them, so a model
    that has any must be linear and Gaussian, and is not for particles.
    """

    parameters: tuple[Node, ...]
    inputs: tuple[Node, ...]
    states: tuple[Node, ...]
    initial: tuple[Law, ...]
    transition: tuple[Law, ...]
    outputs: tuple[Law, ...]
    substeps: int = 1
    fields: tuple[str, ...] = ()
    mild: bool = False
    fading: int | None = None
    moving: tuple[tuple[Node, Intersample], ...] = ()
    lags: tuple[Lag, ...] = ()
    pasts: tuple[tuple[Node, Intersample], ...] = ()
    delaying: tuple[int, ...] = ()
    uneven: bool = False
    covariances: tuple[tuple[int, int, Node], ...] = ()

    @property
    def drives(self) -> list[Node]:
        """All that a step reads of the inputs, of earlier rows, and of the rows' times."""
        later = [value for u, _ in self.moving for value in within_step(u)]
        gaps = [ROW_GAP, STEP_GAP] if self.uneven else []
        earlier = [*(lag.node for lag in self.lags), *(past_of(*past) for past in self.pasts)]
        return [*self.inputs, *later, *earlier, *gaps]

    @property
    def laws(self) -> tuple[Law, ...]:
        return self.initial + self.transition + self.outputs

    @cached_property
    def nodes(self) -> list[Node]:
        return ordered(arguments(self.laws))

    @cached_property
    def tables(self) -> tuple[Table, ...]:
        return tuple(dict.fromkeys(n.value for n in self.nodes if isinstance(n.value, Table)))

    def with_values(self, values: Mapping[Node, Node]) -> Self:
        """Return the model with expressions in place of some variables."""
        laws, n = substituted(self.laws, values), len(self.states)
        return replace(
            self,
            initial=laws[:n],
            transition=laws[n : 2 * n],
            outputs=laws[2 * n :],
            covariances=tuple((i, j, substitute([c], values)[0]) for i, j, c in self.covariances),
        )

    @property
    def has_process_noise(self) -> bool:
        return any(law.random for law in self.transition)

    @property
    def has_random_start(self) -> bool:
        return any(law.random for law in self.initial)

    @property
    def has_counts(self) -> bool:
        """Whether some state is drawn from the whole numbers."""
        laws = self.initial + self.transition
        return any(law.random and DISTRIBUTIONS[law.name].discrete for law in laws)

    @property
    def has_draws(self) -> bool:
        """Whether the states that the user knows of are functions of hidden random ones."""
        return any(x.value.startswith(DRAW) for x in self.states)

    @property
    def is_gaussian(self) -> bool:
        return all(law.name in ("normal", "point") for law in self.laws)

    @cached_property
    def is_linear_gaussian(self) -> bool:
        """Whether the Kalman filter is exact."""
        return (
            self.is_gaussian
            and is_affine([law.mean for law in self.laws], self.states)
            and not depends([law.variance for law in self.laws], self.states)
        )

    @cached_property
    def memory(self) -> int | None:
        """The steps after which the random states alone fix all states, or None if they never do.

        It is 0 if every state is random, and the length of the longest chain of delays otherwise.
        A state that no noise reaches is the same for all particles, and counts as one delay.
        """
        pairs = zip(self.states, self.transition, strict=True)
        left = {x: variables(law.args) for x, law in pairs if not law.random}
        depth, noisy = 0, {x for x in self.states if x not in left}
        noisy |= {x for x, law in zip(self.states, self.initial, strict=True) if law.random}
        for _ in self.states:
            noisy |= {x for x, reads in left.items() if not reads.isdisjoint(noisy)}
        left = {x: reads & noisy for x, reads in left.items()}
        while left:
            waiting = {x: reads for x, reads in left.items() if not reads.isdisjoint(left)}
            if len(waiting) == len(left):
                return self.fading
            left, depth = waiting, depth + 1
        return depth

    def spreads(self, laws: Sequence[Law] | None = None) -> list[int]:
        """Return the parameters that do nothing but widen laws, among them one of `laws`."""
        others = variables(a for law in self.laws for a in law.other_than_spread)
        chosen = self.laws if laws is None else laws
        wide = variables(law.spread for law in chosen if law.spread is not None)
        return [i for i, p in enumerate(self.parameters) if p in wide and p not in others]

    def field(self, index: int) -> str:
        """Return the place in the job of `laws[index]`."""
        return self.fields[index] if self.fields else "model"


def arguments(laws: Iterable[Law]) -> list[Node]:
    return [arg for law in laws for arg in law.args]
