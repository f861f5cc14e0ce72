"""The entries of θ whose priors or bounds name other entries, in the order that they need."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from core.arrays import Array, Indices, Mask, Vector
from core.errors import SpecError
from core.language.graph import Node, ordered, substitute, variable
from core.language.laws import Law
from core.language.priors import Rule
from core.schema.walls import ROUNDING, Wall, Walls
from core.wording import suggest

if TYPE_CHECKING:
    from core.schema.theta import Parameters


@dataclass(frozen=True)
class Statement:
    """What the user has written of an entry in terms of others, under `name` in `parameters`.

    `texts` has each field that holds an expression, as it was written.
    """

    name: str
    prior: Law | None = None
    below: tuple[Node, ...] = ()
    above: tuple[Node, ...] = ()
    texts: tuple[tuple[str, str], ...] = ()

    def parts(self) -> Iterator[tuple[str, Node]]:
        """Yield each field with each variable in it."""
        args = self.prior.args if self.prior else ()
        for field, roots in (("prior", args), ("min", self.below), ("max", self.above)):
            yield from ((field, node) for node in ordered(roots) if node.op == "variable")


class Link(NamedTuple):
    """An entry's rule, the entries that are the rule's parents, and what was written."""

    rule: Rule
    parents: tuple[int, ...]
    statement: Statement


def linked(parameters: "Parameters", statements: Mapping[int, Statement]) -> dict[int, Link]:
    """Return the links, each after those of its parents; raise SpecError if there is no such
    order. Their rules hold the limits that the layout has now."""
    links, parts = {}, {one: list(one.parts()) for one in set(statements.values())}
    for entry, statement in statements.items():
        found = {x: _parent(parameters, entry, statement, f, x.value) for f, x in parts[statement]}
        if found:
            ends = float(parameters.lower[entry]), float(parameters.upper[entry])
            rule = Rule(
                tuple(found), statement.prior, statement.below, statement.above, ends, *ends
            )
            links[entry] = Link(rule, tuple(found.values()), statement)
    try:
        order = list(TopologicalSorter({i: one.parents for i, one in links.items()}).static_order())
    except CycleError as error:
        circle = error.args[1][::-1]
        names = " needs ".join(parameters.names[entry] for entry in circle)
        raise SpecError(
            f"model.parameters.{links[circle[0]].statement.name}",
            f"The priors and bounds go in a circle: {names}.",
            "Write one of them without the others. A bound between two holds for both.",
        ) from None
    for rule, entry in {link.rule: i for i, link in links.items()}.items():
        if rule.prior is not None and rule.log_mass() is None:
            raise parameters.error(
                entry,
                f"has bounds that cut off a share of its {rule.prior.name} prior, and that share "
                "moves with other parameters and has no closed form.",
                "Leave out the bounds, or use a normal, lognormal, laplace or cauchy prior.",
            )
    return {entry: links[entry] for entry in order if entry in links}


def _parent(
    parameters: "Parameters", entry: int, statement: Statement, field: str, name: str
) -> int:
    """An array's name stands for its entry in the same place, in an array of the same shape."""
    if name in parameters.index:
        return parameters.index[name]
    field, own = f"model.parameters.{statement.name}.{field}", parameters.array_of(entry)
    if (other := parameters.declared.get(name)) is None:
        remedy = "A prior or a bound may name only parameters: write the rest in `define`."
        raise SpecError(
            field,
            f"The model has no parameter {name!r}.",
            f"{suggest(name, parameters.declared)} {remedy}",
        )
    if (other.shape, other.by_experiment) != (own.shape, own.by_experiment):
        raise SpecError(
            field,
            f"{name!r} has several values, which do not pair off with those of {own.name!r}.",
            f"Name one, as in {parameters.names[parameters.slices[name].start]}.",
        )
    return int(parameters.slices[name].start + entry - parameters.slices[own.name].start)


def walls_of(parameters: "Parameters") -> Iterator[Wall]:
    """Yield each bound that is an expression. A random effect keeps within its own."""
    for entry, (rule, parents, _) in parameters.links.items():
        if not parameters.effects[entry]:
            names = {x: variable(str(i)) for x, i in zip(rule.parents, parents, strict=True)}
            for sign, ends in ((1.0, rule.floors), (-1.0, rule.ceilings)):
                yield from (Wall(entry, sign, end) for end in substitute(ends, names))


def narrowed(parameters: "Parameters", walls: Walls) -> Array:
    """Return the lower and upper limits that the walls leave; raise SpecError if the user's values
    break one. A fit's stand as they are: a posterior's mean may lie outside a curved region."""
    given, limits = parameters.given, [parameters.lower, parameters.upper]
    if not parameters.inherited[walls.entries].all():
        known = np.nan_to_num(given)
        _refuse(parameters, walls, given, walls.broken(known) & ~np.isnan(walls.gaps(given)))
    held = ~parameters.free & ~np.isnan(given)
    lower, upper = np.where(held, given, limits)
    walls.narrow(lower, upper)
    margin = ROUNDING * np.abs(np.nan_to_num(given[walls.entries])).max()
    lower = np.where(lower <= given + margin, np.fmin(lower, given), lower)
    upper = np.where(upper >= given - margin, np.fmax(upper, given), upper)
    return np.where(held, limits, [lower, upper])


def require_inside(parameters: "Parameters", start: Vector) -> None:
    """Raise SpecError if a start breaks a bound that names other parameters."""
    if (walls := parameters.walls) is not None and not parameters.inherited[walls.entries].all():
        _refuse(parameters, walls, start, walls.broken(start))


def _refuse(parameters: "Parameters", walls: Walls, theta: Vector, broken: Mask) -> None:
    for i in np.flatnonzero(broken).tolist():
        entry, sign, _ = walls.walls[i]
        end = theta[entry] - sign * walls.gaps(theta)[i]
        side = "below its min" if sign > 0 else "above its max"
        raise parameters.error(
            entry,
            f"is {theta[entry]:g}, {side}, which the other values make {end:g}.",
            "Give values that keep within the bounds.",
        )


def with_limits(parameters: "Parameters") -> dict[int, Link]:
    """Return the links with the layout's limits, which the walls may have narrowed."""
    lower, upper = parameters.lower.tolist(), parameters.upper.tolist()
    return {
        i: link._replace(rule=replace(link.rule, lower=lower[i], upper=upper[i]))
        for i, link in parameters.links.items()
    }


def check_effects(parameters: "Parameters") -> None:
    """Raise SpecError unless each random effect has one distribution for all experiments."""
    links, effects = parameters.links, parameters.effects
    for name in (name for name, array in parameters.declared.items() if array.random):
        first = links.get(parameters.slices[name].start)
        for entry in parameters.indices(name).tolist():
            link = links.get(entry)
            if not (link and first and link.rule == first.rule and parameters.free[entry]):
                cause = "is a random effect, and so shares its settings with all experiments."
                raise parameters.error(entry, cause, f"Give them for {name!r} as a whole.")
            if link.rule.below or link.rule.above:
                cause = "is a random effect, whose bounds must be numbers."
                raise parameters.error(entry, cause, "Write the limit into its prior or `define`.")
    for entry, (rule, parents, _) in links.items():
        for x, parent in zip(rule.parents, parents, strict=True):
            across = x.value in parameters.index and parameters.array_of(parent).by_experiment
            if (effects[parent] and not effects[entry]) or (across and effects[entry]):
                raise parameters.error(
                    entry,
                    f"names {parameters.names[parent]}, but a random effect belongs to its own "
                    "experiment alone.",
                    "Name a parameter that all experiments share.",
                )


def parents_of(parameters: "Parameters", children: Mask) -> Mask:
    """Return the entries that the priors and bounds of some others name."""
    named = np.zeros(parameters.size, bool)
    named[[i for j, link in parameters.links.items() if children[j] for i in link.parents]] = True
    return named


def by_rule(links: Mapping[int, Link]) -> dict[Rule, tuple[Indices, Indices]]:
    """Return for each rule its entries, and their parents as (parents, entries)."""
    groups = defaultdict(list)
    for entry, link in links.items():
        groups[link.rule].append((entry, *link.parents))
    return {rule: (np.array(rows).T[0], np.array(rows).T[1:]) for rule, rows in groups.items()}


def values_for(rule: Rule, parents: Iterable[Indices | int], thetas: Array) -> dict[str, Array]:
    """Return the values of a rule's variables in θ, or in rows of it."""
    return {x.value: thetas[..., at] for x, at in zip(rule.parents, parents, strict=True)}


def sized_by_children(
    parameters: "Parameters", unseen: Mask, theta: Vector, sizes: Vector
) -> Vector:
    """Return the `sizes` of θ's entries, those `unseen` raised to suit the entries that name them.

    A shape or a rate grows with the square of their mean over their scatter.
    """
    sizes = sizes.copy()
    for rule, (entries, parents) in reversed(by_rule(parameters.links).items()):
        size, name = sizes[entries].max(), rule.prior.name if rule.prior else None
        if name == "lognormal":
            size = np.abs(np.log(sizes[entries][sizes[entries] > 0])).max(initial=1.0)
        elif name in ("gamma", "inv_gamma", "beta", "exponential") and size > 0:
            scatter = theta[entries].std()
            size = max(size, 1 / size) * (np.square(size / scatter) if scatter else 1.0)
        named = parents[unseen[parents]]
        sizes[named] = np.maximum(sizes[named], size)
    return sizes


def is_closed(link: Link) -> bool:
    """Whether it gives its entry a proper prior, whatever the parents are."""
    rule = link.rule
    below, above = rule.floors or rule.lower > -math.inf, rule.ceilings or rule.upper < math.inf
    return rule.prior is not None or bool(below and above)
