"""Named arrays as one flat vector θ, with its fixed entries, bounds and priors."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, SupportsIndex

import numpy as np

from core.arrays import Array, Indices, Mask, Matrix, Vector
from core.errors import SpecError
from core.language.distributions import DISTRIBUTIONS, Prior
from core.language.priors import read_bound, read_prior
from core.schema import links
from core.schema.links import Link, Statement
from core.schema.parameters import Declared, ParameterSpec
from core.schema.walls import Enclosure, Walls
from core.wording import suggest

# Far more than any method could estimate, and few enough to lay out before a job is refused.
MAX_ENTRIES = 1_000_000


class Parameters:
    """The layout of θ, which holds every entry of every array, fixed or not, in C order.

    `given` is the user's value or NaN. `lower` and `upper` join the model's limits, the user's
    bounds and the support of the prior. `free` marks what is estimated; of a covariance it marks
    both triangles, and `mirror` maps each entry to its twin in the upper one.

    `priors` are those with numbers for arguments. Priors and bounds that name other entries are
    `links`, and such bounds are also the `walls`. `effects` marks the random effects.
    """

    def __init__(
        self,
        declared: Sequence[Declared],
        block: Mapping[str, ParameterSpec],
        inherited: Mapping[str, float] | None = None,
        override: Mapping[str, ParameterSpec] | None = None,
    ) -> None:
        """Apply `block`, then the values `inherited` from a fit, then `override`."""
        self.declared = {array.name: array for array in declared}
        self.slices: dict[str, slice] = {}
        sizes, self.size = [math.prod(array.shape) for array in declared], 0
        for array, size in zip(declared, sizes, strict=True):
            self.slices[array.name] = slice(self.size, self.size + size)
            self.size += size
        require_size(self.size)
        self.given: Vector = np.full(self.size, np.nan)
        self.lower: Vector = np.array([a.lower for a in declared], float).repeat(sizes)
        self.upper: Vector = np.array([a.upper for a in declared], float).repeat(sizes)
        self.free: Mask = np.array([not a.held for a in declared], bool).repeat(sizes)
        self.nuisance: Mask = np.array([a.nuisance for a in declared], bool).repeat(sizes)
        self.mirror: Indices = np.arange(self.size)
        self.priors: dict[int, Prior] = {}
        self.effects: Mask = np.array([a.random for a in declared], bool).repeat(sizes)
        self.links: dict[int, Link] = {}
        self.walls: Walls | None = None
        self._statements: dict[int, Statement] = {}
        for array in declared:
            if array.zeros:
                known = self.indices(array.name).flat[: array.zeros]
                self.given[known], self.free[known] = 0.0, False
        for array in declared:
            if array.held_columns:
                self.view(self.free, array.name)[:, array.held_columns] = False
        self._apply_all(block)
        self.inherited: Mask = np.zeros(self.size, bool)
        if inherited:
            values = np.array([inherited.get(name, np.nan) for name in self.names])
            self.given = np.where(np.isnan(values), self.given, values)
            self._apply_all(override or {})
            self.inherited = self.given == values
        for array in declared:
            if array.covariance:
                self._symmetrise(array.name)
        if block or override:
            self._check()
        if self._statements:
            self._link()

    @cached_property
    def names(self) -> list[str]:
        """The name of each entry of θ."""
        return [name for array in self.declared.values() for name in _entry_names(array)]

    @cached_property
    def index(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.names)}

    @property
    def independent(self) -> Mask:
        """The free entries, with each pair in a covariance counted once."""
        mask: Mask = self.free & (self.mirror == np.arange(self.size))
        return mask

    @property
    def stated(self) -> Mask:
        """The entries that the user has given a prior or two bounds."""
        mask: Mask = np.isfinite(self.upper - self.lower)
        mask[self.mirror[list(self.priors)]] = True
        mask[[entry for entry, link in self.links.items() if links.is_closed(link)]] = True
        return mask

    def enclosure(self, entries: Indices | None = None) -> Enclosure | None:
        """Return the walls for points that are these entries of θ, or all of it."""
        if self.walls is None:
            return None
        entries = np.arange(self.size) if entries is None else entries
        moving = self.free & np.isin(np.arange(self.size), entries)
        lower, upper = np.where(moving, [self.lower, self.upper], 0.0)
        return Enclosure(self.walls, self.given, entries, lower, upper)

    def admits(self, theta: Vector) -> bool:
        """Whether θ is within all its bounds."""
        inside = bool(((self.lower <= theta) & (theta <= self.upper)).all())
        return inside and (self.walls is None or not self.walls.broken(theta).any())

    def array_of(self, entry: int) -> Declared:
        return next(self.declared[name] for name, at in self.slices.items() if entry < at.stop)

    def part(self, declared: Sequence[Declared], first: int) -> "Parameters":
        """Return the entries from `first` on as the layout of these arrays. They keep their
        `names`, so that a message speaks of what the user knows."""
        own = Parameters(declared, {})
        entries = slice(first, first + own.size)
        for name in ("given", "lower", "upper", "free", "inherited", "names"):
            setattr(own, name, getattr(self, name)[entries].copy())
        own.priors = {i - first: p for i, p in self.priors.items() if first <= i < entries.stop}
        return own

    def unconstrained(self, name: str) -> bool:
        """Whether every entry of an array is free, with no bound and no prior."""
        place = self.slices[name]
        limited = np.isfinite(self.lower[place]) | np.isfinite(self.upper[place])
        informed = any(place.start <= entry < place.stop for entry in self.priors)
        return bool(self.free[place].all() and not limited.any() and not informed)

    def view(self, flat: "np.ndarray[Any, Any]", name: str) -> Array:
        """Return the array `name` of θ, or of any vector laid out like θ, as a view."""
        return flat[self.slices[name]].reshape(self.declared[name].shape)

    def indices(self, name: str) -> Indices:
        """Return the places in θ of the array `name`, in its shape."""
        place = self.slices[name]
        return np.arange(place.start, place.stop).reshape(self.declared[name].shape)

    def impose(self, guess: Vector) -> Vector:
        """Return a family's guess with the user's values put in, and the rest within bounds."""
        inside = np.minimum(np.maximum(guess, self.lower), self.upper)
        theta = np.where(open_ := np.isnan(self.given), inside, self.given)
        if self.walls is None:
            return theta
        lower, upper = np.where(open_, [self.lower, self.upper], theta)
        return self.walls.inside(theta, lower, upper, start=True)

    def starting_from(self, theta: Vector) -> "Parameters":
        """Return the layout with θ for the values of the free entries, where it is not NaN."""
        layout, used = copy(self), self.free & ~np.isnan(theta)
        layout.given = np.where(used, np.clip(theta, self.lower, self.upper), self.given)
        return layout

    def require_values(self, why: str) -> None:
        """Raise SpecError unless every entry has a value, or one that the model can supply."""
        for entry in np.flatnonzero(np.isnan(self.given) & ~self.optional):
            raise self.error(entry, f"has no value, and {why}.", "Give it a value.")

    @property
    def optional(self) -> Mask:
        """The entries that an analysis takes as zero if they have no value."""
        mask = self.nuisance.copy()
        for name, array in self.declared.items():
            mask[self.slices[name]] |= array.held or array.optional
        return mask

    def error(self, entry: SupportsIndex, cause: str, remedy: str) -> SpecError:
        name = self.names[entry]
        return SpecError(f"model.parameters.{name}", f"{name} {cause}", remedy)

    def _apply_all(self, block: Mapping[str, ParameterSpec]) -> None:
        # Whole arrays come first, so that a single entry can override its array.
        for name in sorted(block, key=lambda name: name not in self.declared):
            self._apply(name, block[name])

    def _apply(self, name: str, spec: ParameterSpec) -> None:
        field = f"model.parameters.{name}"
        if name in self.declared:
            places = self.indices(name)
        elif (entry := self.index.get(name, self.index.get(name.replace(", ", ",")))) is not None:
            places = np.array(entry)
        else:
            known = dict.fromkeys([*self.declared, *self.names[:200]])
            raise SpecError(field, f"The model has no parameter {name!r}.", suggest(name, known))
        if spec.by_experiment and not (name in self.declared and self.declared[name].by_experiment):
            cause = (
                "Only a whole parameter that is written in `equations` can differ by experiment."
            )
            raise SpecError(f"{field}.by_experiment", cause, "Leave it out.")
        if spec.fixed is not None:
            self.free[places] = _shaped(spec.fixed, places.shape, f"{field}.fixed") == 0
        if spec.value is not None:
            self.given[places] = _shaped(spec.value, places.shape, f"{field}.value")
        if spec.min is not None:
            bound = self._bound(name, "min", spec.min, places)
            self.lower[places] = np.fmax(self.lower[places], bound)
        if spec.max is not None:
            bound = self._bound(name, "max", spec.max, places)
            self.upper[places] = np.fmin(self.upper[places], bound)
        if spec.prior is not None:
            support = self._prior(name, spec.prior, places)
            self.lower[places] = np.maximum(self.lower[places], support[0])
            self.upper[places] = np.minimum(self.upper[places], support[1])
        if spec.fixed:
            for entry in places[~self.free[places] & np.isnan(self.given[places])]:
                raise self.error(entry, "is fixed but has no value.", "Give it a value.")

    def _bound(self, name: str, field: str, bound: object, places: Indices) -> Array | float:
        """Return a bound as numbers. One that names parameters is noted, and is NaN."""
        if not isinstance(bound, str):
            return _shaped(bound, places.shape, f"model.parameters.{name}.{field}")
        if (end := read_bound(bound)).op == "constant":
            return float(end.value)
        below, above = ((end,), ()) if field == "min" else ((), (end,))
        for entry, old in self._stating(name, field, bound, places):
            self._statements[entry] = replace(old, below=old.below + below, above=old.above + above)
        return math.nan

    def _prior(self, name: str, text: str, places: Indices) -> tuple[float, float]:
        """Note a prior in place of any earlier one, and return what is known of its support."""
        entries = places.ravel().tolist()
        if isinstance(prior := read_prior(text), Prior):
            self.priors |= dict.fromkeys(entries, prior)
            for entry in self._statements.keys() & entries:
                self._statements[entry] = replace(self._statements[entry], prior=None)
            return prior.support
        for entry, old in self._stating(name, "prior", text, places):
            self._statements[entry] = replace(old, prior=prior)
            self.priors.pop(entry, None)
        return DISTRIBUTIONS[prior.name].support

    def _stating(
        self, name: str, field: str, text: str, places: Indices
    ) -> list[tuple[int, Statement]]:
        """Return each entry with what has been stated of it, to which this text is added."""
        entries = places.ravel().tolist()
        if entries and not self.array_of(entries[0]).linkable:
            raise SpecError(
                f"model.parameters.{name}.{field}",
                "Only in `equations` can a prior or a bound name other parameters.",
                "Give numbers, or write the model as equations.",
            )
        known = [self._statements.get(entry, Statement(name)) for entry in entries]
        return [
            (entry, replace(old, name=name, texts=(*old.texts, (field, text))))
            for entry, old in zip(entries, known, strict=True)
        ]

    def _link(self) -> None:
        self.links = links.linked(self, self._statements)
        links.check_effects(self)
        if found := list(links.walls_of(self)):
            self.walls = Walls(found)
            self.lower, self.upper = links.narrowed(self, self.walls)
            self.links = links.with_limits(self)
            self._check()

    def _symmetrise(self, name: str) -> None:
        places = self.indices(name)
        self.mirror[places] = np.minimum(places, places.T)
        given = self.given[places]
        size = np.sqrt(np.abs(np.outer(given.diagonal(), given.diagonal())))
        for entry in places[np.abs(given - given.T) > 1e-9 * np.nan_to_num(size)]:
            raise self.error(entry, "differs from its mirror entry.", f"Make {name} symmetric.")
        self.given[places] = given = np.fmax(given, given.T)
        self.free[places] &= self.free[places.T]
        self.lower[places] = np.maximum(self.lower[places], self.lower[places.T])
        self.upper[places] = np.minimum(self.upper[places], self.upper[places.T])
        self.lower[places.diagonal()] = np.maximum(self.lower[places.diagonal()], 0.0)
        if given.size and not np.isnan(given).any():
            correlation = given / np.where(size > 0, size, 1.0)
            if np.linalg.eigvalsh(correlation)[0] < -1e-9:
                raise SpecError(
                    f"model.parameters.{name}",
                    f"{name} is a covariance, but its value has a negative eigenvalue.",
                    "Give a positive semidefinite matrix.",
                )

    def _check(self) -> None:
        for entry in np.flatnonzero(self.free & (self.lower >= self.upper)):
            raise self.error(
                entry,
                f"has no room between its limits {self.lower[entry]:g} and {self.upper[entry]:g}.",
                "Widen its bounds or its prior, or fix it.",
            )
        for entry in np.flatnonzero((self.given < self.lower) | (self.given > self.upper)):
            raise self.error(
                entry,
                f"is {self.given[entry]:g}, outside the range [{self.lower[entry]:g}, "
                f"{self.upper[entry]:g}] that the model, its bounds and its prior allow.",
                "Change the value or widen the range.",
            )


def require_size(entries: int) -> None:
    if entries > MAX_ENTRIES:
        raise SpecError(
            "model",
            f"With its initial states it has {entries:,} parameters or more, over {MAX_ENTRIES:,}.",
            "Use a lower order, or fewer channels or experiments.",
        )


def is_semidefinite(matrix: Matrix) -> bool:
    """Whether a symmetric matrix is a covariance, to rounding and whatever its units."""
    scale = np.sqrt(np.abs(matrix.diagonal()))
    scale[scale == 0] = 1e-150
    scaled = matrix / scale / scale[:, None]
    return bool(np.isfinite(scaled).all() and np.linalg.eigvalsh(scaled)[0] > -1e-12)


def with_block(covariance: Matrix, rows: Mask, block: Matrix) -> Matrix:
    """Return a covariance with a new `block` in these `rows` and columns.

    The other variables keep their regression on these and what it leaves over, so the whole stays
    semidefinite and keeps its rank.
    """
    old = covariance[np.ix_(rows, rows)]
    gain = np.linalg.solve(old, covariance[rows])
    change = gain.T @ (block - old) @ gain
    return np.asarray(covariance + (change + change.T) / 2)


def _entry_names(array: Declared) -> list[str]:
    if not array.shape:
        return [array.name]
    labels = array.labels or (",".join(map(str, index)) for index in np.ndindex(array.shape))
    # The entries of `x0[y]` are `x0[y,0]`, `x0[y,1]`, ...
    opening = f"{array.name[:-1]}," if array.name.endswith("]") else f"{array.name}["
    return [f"{opening}{label}]" for label in labels]


def _shaped(value: object, shape: tuple[int, ...], field: str) -> Array:
    """Return `value` in `shape`. One number fills it, and a vector may be a row or column."""
    try:
        array = np.array(value, dtype=float)
    except ValueError:
        raise SpecError(field, "Its rows differ in length.", "Give a rectangular array.") from None
    if array.ndim == 0:
        return np.full(shape, array)
    if array.shape == shape or (array.ndim != len(shape) and array.squeeze().shape == _thin(shape)):
        return array.reshape(shape)
    raise SpecError(
        field,
        f"Its shape is {list(array.shape)}, but the model's is {list(shape)}.",
        "Give an array of that shape." if shape else "Give a single number.",
    )


def _thin(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)
