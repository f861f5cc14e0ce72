"""The joint density of an experiment's outputs and its random effects, and the effects' mode.

A row of parameters has the effects' standardised coordinates z (see `core.language.priors`) in the
places of their values. In z the prior is about standard normal, and a spread may be zero.
"""

import functools
from typing import NamedTuple

import numpy as np

from core.arrays import Array, Indices, Mask, Matrix, Vector
from core.forms.effects.subjects import Quadratics, Subjects
from core.forms.nonlinear.form import Nonlinear
from core.language.calculus import jacobian
from core.language.graph import ZERO, Node, substitute, symbols
from core.language.priors import Rule
from core.numerics.codegen.loops import Loops, Slot
from core.numerics.codegen.native import Function, compile_loops
from core.schema.models.hierarchy import Individuals
from core.schema.theta import Parameters

# A search starts from the best of z = 0 and so many points that are spread through the prior.
_SCREENED = 8
# Further modes are looked for in so many experiments, and so many are kept. One is negligible with
# this share of the highest's mass, and is the same as another within so many standard deviations.
_SURVEYED, _MOST_PEAKS, _NEGLIGIBLE, _SAME = 48, 4, 1e-4, 0.5
# It ends once a step promises less than this in the log density, or after so many, or so many
# if it is rough. No step is longer than so many of the prior's standard deviations.
_TOLERANCE, _MOST_STEPS, _ROUGH_STEPS, _LONGEST = 1e-6, 40, 8, 3.0
# The step of a difference of the gradient, in standard deviations.
_DIFFERENCE = 1e-5
# A Hessian is used if it is at least this share of the information in all directions.
_LEAST_CURVATURE = 0.02


def lattice(count: int, size: int) -> Matrix:
    """Return evenly spread points of the unit cube: multiples of the powers of the root of
    x^(size + 1) = x + 1 (Roberts, 2018)."""
    root = 2.0
    for _ in range(40):
        root = (1 + root) ** (1 / (size + 1))
    return np.asarray(np.outer(np.arange(count), root ** -np.arange(1.0, size + 1)) % 1, float)


@functools.lru_cache(maxsize=32)
def _placing(
    size: int, rules: tuple[tuple[int, Rule, tuple[int, ...]], ...]
) -> tuple[Function, Function]:
    """Return functions from a row to the effects' values and the log density of z; the second
    goes on with their Jacobian. `rules` has each effect's place, rule and parents."""
    reads, density = symbols("row", size), ZERO
    values = list(reads)
    for place, rule, parents in rules:
        changes = {x: values[i] for x, i in zip(rule.parents, parents, strict=True)}
        value, _, own = rule.placed(reads[place])
        values[place], own = substitute([value, own], changes)
        density += own
    results: list[Node] = [*(values[place] for place, *_ in rules), density]
    slopes = [slope for row in jacobian(results, reads) for slope in row]
    first, second = (
        compile_loops(Loops((), (), [Slot(reads, moves=True), Slot(writes=writes, moves=True)]))
        for writes in (results, results + slopes)
    )
    return first, second


def inverse_root(informations: Array) -> tuple[Array, Vector]:
    """Return the symmetric H^(-1/2) of matrices H ≥ I, and the logs of their determinants."""
    values, axes = np.linalg.eigh(informations)
    roots = values.clip(1.0) ** -0.5
    return (axes * roots[:, None]) @ axes.transpose(0, 2, 1), np.log(roots).sum(axis=1)


def times(matrices: Array, vectors: Matrix) -> Matrix:
    return np.asarray((matrices @ vectors[:, :, None])[:, :, 0])


class Modes(NamedTuple):
    """`rows` with z at its mode in the experiments `who`, the density `there`, and the inverse of
    its Hessian in z. Each experiment has so many `peaks` in a row, the highest first."""

    who: Indices
    rows: Matrix
    there: Quadratics
    inverses: Array
    peaks: int = 1

    def of(self, some: Indices) -> "Modes":
        """Return those of the experiments in these places."""
        at = (some[:, None] * self.peaks + np.arange(self.peaks)).ravel()
        there = Quadratics(*(part[at] for part in self.there))
        return Modes(self.who[at], self.rows[at], there, self.inverses[at], self.peaks)

    @property
    def highest(self) -> "Modes":
        if self.peaks == 1:
            return self
        return self._replace(peaks=1).of(np.arange(0, len(self.rows), self.peaks))


class Joint:
    """`effects` are the places of z in a row, each after its parents. `entries` (experiments, row)
    has the places in θ. The `form` may have other experiments than θ, if θ has no values of theirs
    but the effects."""

    def __init__(self, form: Nonlinear, parameters: Parameters) -> None:
        self.form, self.parameters, each = form, parameters, Individuals(parameters)
        self.count, self.own = len(form.data.experiments), each.parameters
        self.entries: Indices = each.places[np.arange(self.count) % len(each.places)]
        place = {entry: i for i, entry in enumerate(each.places[0].tolist())}
        self.rules = tuple(
            (place[entry], link.rule, tuple(place[i] for i in link.parents))
            for entry, link in parameters.links.items()
            if parameters.effects[entry] and entry in place
        )
        self.effects: Indices = np.array([place for place, *_ in self.rules], np.int64)
        self._values, self._slopes = _placing(self.own.size, self.rules)
        read = set(form.model.nodes)
        moving = np.flatnonzero(self.own.free & [x in read for x in form.model.parameters])
        self.subjects = Subjects(form, self.entries, moving, parameters.size)
        levels = (0.5 + lattice(1 + _SCREENED // 2, len(self.effects))) % 1
        starts = np.log(levels / (1 - levels))
        self._starts = np.vstack([starts, -starts[1:]])

    def natural(self, rows: Matrix) -> tuple[Matrix, Vector]:
        """Return the rows with the effects' values in them, and the log density of z."""
        results, natural = np.empty((len(rows), len(self.effects) + 1)), rows.copy()
        self._values(len(rows), 0, results, natural, results)
        natural[:, self.effects] = results[:, :-1]
        return natural, results[:, -1]

    def differentiated(self, rows: Matrix) -> tuple[Matrix, Vector, Array, Matrix]:
        """Return the same, and then the Jacobians of the two."""
        (count, size), q = rows.shape, len(self.effects)
        results, natural = np.empty((count, (q + 1) * (1 + size))), rows.copy()
        self._slopes(count, 0, results, natural, results)
        natural[:, self.effects] = results[:, :q]
        slopes, jacobians = results[:, q + 1 :].reshape(count, q + 1, size), np.eye(size)
        jacobians = np.tile(jacobians, (count, 1, 1))
        jacobians[:, self.effects] = slopes[:, :q]
        return natural, results[:, q], jacobians, slopes[:, q]

    def values(self, who: Indices, rows: Matrix, z: Array) -> Matrix:
        """Return the log density of each row at each of its points z (rows, points, effects)."""
        rows = rows.repeat(z.shape[1], axis=0)
        rows[:, self.effects] = z.reshape(len(rows), -1)
        natural, prior = self.natural(rows)
        values = prior + self.subjects.values(who.repeat(z.shape[1]), natural)
        return np.where(values < np.inf, values, -np.inf).reshape(z.shape[:2])

    def quadratics(self, who: Indices, rows: Matrix) -> Quadratics:
        """The information is that of Gauss-Newton. A row with no finite slopes has no value."""
        natural, prior, J, by_prior = self.differentiated(rows)
        values, gradients, informations = self.subjects.quadratics(who, natural)
        values, gradients = values + prior, times(J.transpose(0, 2, 1), gradients) + by_prior
        informations = J.transpose(0, 2, 1) @ informations @ J
        lost = ~np.isfinite(values + gradients.sum(axis=1) + informations.sum(axis=(1, 2)))
        values[lost], gradients[lost], informations[lost] = -np.inf, 0.0, 0.0
        informations[:, self.effects, self.effects] += 1.0
        return Quadratics(values, gradients, informations)

    def in_z(self, found: Quadratics) -> tuple[Matrix, Array]:
        """Return the gradients and informations in z alone."""
        z = self.effects
        return found.gradients[:, z], found.informations[:, z[:, None], z]

    def information(self, modes: Modes) -> Array:
        return self.in_z(modes.there)[1]

    def log_masses(self, modes: Modes) -> Matrix:
        """Return Laplace's for each experiment's modes, up to a constant."""
        masses = modes.there.values + inverse_root(self.information(modes))[1]
        return masses.reshape(-1, modes.peaks)

    def modes(self, thetas: Matrix, peaks: int = 1, rough: bool = False) -> Modes:
        """Return so many for each experiment at each row of θ, whatever effects that holds."""
        rows = thetas[:, self.entries].reshape(-1, self.own.size)
        who = np.tile(np.arange(self.count), len(thetas))
        if peaks > 1:
            return self._distinct(who, rows, peaks)
        starts = np.broadcast_to(self._starts, (len(rows), *self._starts.shape))
        rows[:, self.effects] = self._starts[self.values(who, rows, starts).argmax(axis=1)]
        return self.modes_from(who, rows, rough)

    def peaks(self, theta: Vector) -> int:
        """Return the most modes that matter in any of some experiments."""
        who = np.unique(np.arange(_SURVEYED) * self.count // _SURVEYED)
        modes = self._distinct(who, theta[self.entries[who]], _MOST_PEAKS)
        return 1 + int((self.rival_shares(modes) > 0).sum(axis=1).max())

    def rival_shares(self, modes: Modes) -> Matrix:
        """Return the mass of each lesser mode beside the highest's, and 0 for a copy of that."""
        masses, rows = self.log_masses(modes), modes.rows.reshape(-1, modes.peaks, self.own.size)
        copies = (rows == rows[:, :1]).all(axis=2)
        return np.where(copies, 0.0, np.exp(masses - masses[:, :1]))[:, 1:]

    def _distinct(self, who: Indices, rows: Matrix, peaks: int) -> Modes:
        """Climb from every start. Where fewer modes matter, the highest fills the other places."""
        count, each = len(self._starts), np.arange(len(rows))
        rows = rows.repeat(count, axis=0)
        rows[:, self.effects] = np.tile(self._starts, (len(who), 1))
        found = self.modes_from(who.repeat(count), rows)._replace(peaks=count)
        z, H = found.rows[:, self.effects].reshape(len(who), count, -1), self.information(found)
        left = self.log_masses(found)
        left[left < left.max(axis=1, keepdims=True) + np.log(_NEGLIGIBLE)] = -np.inf
        chosen = np.tile(left.argmax(axis=1)[:, None], peaks)
        for place in range(peaks):
            chosen[:, place] = np.where(
                left.max(axis=1) > -np.inf, left.argmax(axis=1), chosen[:, 0]
            )
            offsets = z - z[each, chosen[:, place], None]
            squares = np.einsum(
                "ika,iab,ikb->ik", offsets, H[each * count + chosen[:, place]], offsets
            )
            left[squares < _SAME**2] = -np.inf
        return (
            found._replace(peaks=1)
            .of((each[:, None] * count + chosen).ravel())
            ._replace(peaks=peaks)
        )

    def modes_from(self, who: Indices, rows: Matrix, rough: bool = False) -> Modes:
        """Climb in all rows at once, since each is too small for a descent of its own. A `rough`
        climb is for a value alone: it is short, and has no `inverses`."""
        rows, lengths = rows.copy(), np.ones(len(rows))
        there, active = self.quadratics(who, rows), np.arange(len(rows))
        for _ in range(_ROUGH_STEPS if rough else _MOST_STEPS):
            gradients, informations = (part[active] for part in self.in_z(there))
            root = inverse_root(informations)[0]
            steps = times(root, times(root, gradients))
            steps /= np.maximum(np.linalg.norm(steps, axis=1) / _LONGEST, 1.0)[:, None]
            steps *= lengths[active, None]
            rises = np.einsum("ij,ij->i", steps, gradients)
            if not (going := rises > _TOLERANCE).any():
                break
            active, steps, rises = active[going], steps[going], rises[going]
            found, better = self._try(who, rows, there, active, steps)
            # The next step is scaled by where the slope along this one would have vanished.
            left = np.einsum("ij,ij->i", steps, found.gradients[:, self.effects]) / rises
            factors = np.where(better, 1 / (1 - left).clip(0.5, 4.0), 0.25)
            lengths[active] = np.minimum(lengths[active] * factors, 4.0)
        if rough:
            return Modes(who, rows, there, np.empty((len(rows), 0, 0)))
        inverses = self._inverse_hessians(who, rows, there)
        steps = times(inverses, self.in_z(there)[0])
        self._try(who, rows, there, np.arange(len(rows)), steps, _TOLERANCE)
        return Modes(who, rows, there, inverses)

    def _try(
        self,
        who: Indices,
        rows: Matrix,
        there: Quadratics,
        active: Indices,
        steps: Matrix,
        allowance: float = 0.0,
    ) -> tuple[Quadratics, Mask]:
        """Take those steps of the `active` rows that gain, in place. Return what all gave, and
        which were taken."""
        trials = rows[active]
        trials[:, self.effects] += steps
        found = self.quadratics(who[active], trials)
        better = found.values > there.values[active] - allowance
        for old, new in zip((rows, *there), (trials, *found), strict=True):
            old[active[better]] = new[better]
        return found, better

    def _inverse_hessians(self, who: Indices, rows: Matrix, there: Quadratics) -> Array:
        """By differences of the gradient. Where that shows no maximum, the information serves."""
        (gradients, informations), q = self.in_z(there), len(self.effects)
        root, moved = inverse_root(informations)[0], rows.repeat(q, axis=0)
        moved[:, self.effects] += _DIFFERENCE * root.reshape(-1, q)
        others = self.in_z(self.quadratics(who.repeat(q), moved))[0].reshape(-1, q, q)
        whitened = (gradients[:, None] - others) @ root / _DIFFERENCE
        values, axes = np.linalg.eigh((whitened + whitened.transpose(0, 2, 1)) / 2)
        values[values[:, 0] < _LEAST_CURVATURE] = 1.0
        axes = root @ axes
        return np.asarray((axes / values[:, None]) @ axes.transpose(0, 2, 1))

    def following(self, modes: Modes, rows: Matrix) -> Modes:
        """Return the modes for copies of the rows that differ only slightly in other parameters.
        One Newton step leaves an error of the second order."""
        copies = len(rows) // len(modes.rows)
        who, inverses = np.tile(modes.who, copies), np.tile(modes.inverses, (copies, 1, 1))
        gradients = self.in_z(self.quadratics(who, rows))[0]
        rows = rows.copy()
        own = np.tile(self.in_z(modes.there)[0], (copies, 1))
        rows[:, self.effects] += times(inverses, gradients - own)
        return Modes(who, rows, self.quadratics(who, rows), inverses, modes.peaks)

    def with_modes(self, theta: Vector, modes: Modes) -> Vector:
        """Return θ with the effects at their modes."""
        theta = theta.copy()
        theta[self.entries[:, self.effects]] = self.natural(modes.highest.rows)[0][:, self.effects]
        return theta
