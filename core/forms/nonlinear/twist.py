"""A particle filter that looks ahead, through the model linearised about a path x̄.

A backward information filter gives what the outputs after step t tell about the state there,

    ψ_t(x) = exp(h'δ - δ'Jδ/2),    δ = x - x̄_t.

Particles are drawn towards ψ and resampled by it, and the weights divide it out again, so the
likelihood stays unbiased whatever the path. This is the ψ-auxiliary filter of Guarniero, Johansen
and Lee (2017), with the Gaussian ψ of Vihola, Helske and Franks (2020). It has no variance for a
linear-Gaussian model, and so little where plain filters are at their worst: small process noise,
a start that is never forgotten, and long records. It sees only the mode that the path is in.

The noises of a step are independent, so they are integrated out one at a time. For state i, with
variance v and k = 1 / (1 + v J_ii),

    h ← h - v k h_i J_i,    J ← J - v k J_i J_i'

and in the reverse order its noise has the mean v k (h_i - J_i'δ) and the variance v k. A normal
state is drawn so. A count is tilted to about that mean, and any other law is left as it is.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.forms.nonlinear.form import Filtered, Nonlinear
from core.forms.nonlinear.paths import ancestral_paths
from core.forms.nonlinear.proposal import Proposal, Variates
from core.forms.nonlinear.timeline import FIRST, Symbolic, by_structure
from core.language.calculus import gradient, jacobian
from core.language.graph import (
    ZERO,
    Node,
    clip,
    depends,
    dot,
    exp,
    is_comparison,
    is_corner,
    is_known,
    log,
    sqrt,
    substitute,
    symbols,
    total,
    variable,
    where,
)
from core.language.laws import Law
from core.language.model import Model, arguments
from core.numerics.codegen.loops import Slot
from core.numerics.codegen.native import Function, padded
from core.schema.models.graph_checks import MAX_EXTENDED_STATES

# The numbers that describe ψ over a whole record: 160 MB.
_MOST_ENTRIES = 20_000_000
# A count's odds change by at most e to this power, which bounds its weight where ψ misleads.
_MOST_TILT = 1.0


class _Guide:
    """The variables that describe ψ at one step. They follow the step's signals."""

    def __init__(self, model: Model) -> None:
        self.step, n = Symbolic(model), len(model.states)
        pairs = enumerate(zip(model.initial, model.transition, strict=True))
        self.noisy = [i for i, laws in pairs if any(law.random for law in laws)]
        self.upper = [(i, j) for i in range(n) for j in range(i, n)]
        self.path, self.h = symbols("path", n), symbols("h", n)
        self.J = symbols("J", len(self.upper))
        # For each noisy state, h_i and then the row J_i, as they are when it is integrated out.
        self.rows = {i: symbols(f"row{i},", 1 + n) for i in self.noisy}
        self.columns = [*self.path, *self.h, *self.J, *(x for r in self.rows.values() for x in r)]
        self.signals = Slot([*self.step.signals.reads, *self.columns], moves=True)
        self.mean = self.step.entering(lambda law, _: law.mean)
        self.variance = self.step.entering(lambda law, _: law.variance)

    def log_psi(self, states: list[Node]) -> Node:
        gap = [x - anchor for x, anchor in zip(states, self.path, strict=True)]
        pairs = zip(self.upper, self.J, strict=True)
        return dot(self.h, gap) - total(
            (0.5 if i == j else 1.0) * entry * gap[i] * gap[j] for (i, j), entry in pairs
        )

    def pull(self, i: int, states: list[Node]) -> tuple[Node, Node]:
        """Return k (h_i - J_i'δ) and k, for `states` that hold the noises drawn before i's."""
        h, *row = self.rows[i]
        kept = 1 / (1 + self.variance[i] * row[i])
        gap = [x - anchor for x, anchor in zip(states, self.path, strict=True)]
        return kept * (h - dot(row, gap)), kept

    def normal_states(
        self, states: list[Node], z: dict[int, Node]
    ) -> tuple[list[Node], Node, dict[int, tuple[Node, Node]]]:
        """Add the normal noises that standard normals `z` give. Also return the log of their own
        density times the Jacobian, less a constant, and each state's mean and deviation."""
        sd = self.step.entering(lambda law, _: law.args[1] if law.name == "normal" else ZERO)
        states, density, laws = list(states), ZERO, {}
        for i in (i for i in reversed(self.noisy) if sd[i] is not ZERO):
            pull, kept = self.pull(i, states)
            width = where(sd[i] > 0, sqrt(kept), 1)
            noise = sd[i] * pull + width * z[i]
            laws[i] = states[i] + sd[i] * sd[i] * pull, sd[i] * width
            states[i] += sd[i] * noise
            density += where(sd[i] < 0, np.nan, log(width) - 0.5 * noise * noise)
        return states, density, laws


@by_structure
def _information_filter(model: Model) -> Function:
    """Return `f(steps, 0, constants, signals, before, after, carry, columns)`, to run backwards
    along the path's states `before` and `after` each step. It carries h, J and Σ (1 - k)."""
    guide, n = _Guide(model), len(model.states)
    step, h, J = guide.step, list(guide.h), dict(zip(guide.upper, guide.J, strict=True))

    def row(i: int) -> list[Node]:
        return [J[min(i, j), max(i, j)] for j in range(n)]

    outputs = step.outputs(guide.path)
    h = [a + b for a, b in zip(h, gradient(step.measured(outputs), guide.path), strict=True)]
    for law, y in zip(outputs, step.y, strict=True):
        for weight, argument in law.information:
            slope = gradient(argument, guide.path)
            for i, j in guide.upper:
                J[i, j] += where(is_known(y), weight * slope[i] * slope[j], 0)
    rows, shrunk, shrinkage = list[Node](), variable("#shrunk"), ZERO
    for i in guide.noisy:
        own, share = row(i), guide.variance[i] / (1 + guide.variance[i] * J[i, i])
        rows, shrinkage = [*rows, h[i], *own], shrinkage + share * own[i]
        h = [entry - share * h[i] * part for entry, part in zip(h, own, strict=True)]
        J = {(a, b): entry - share * own[a] * own[b] for (a, b), entry in J.items()}
    gap = [mean - anchor for mean, anchor in zip(guide.mean, guide.path, strict=True)]
    columns = list(zip(*jacobian(guide.mean, model.states), strict=True))
    pulled = [h[i] - dot(row(i), gap) for i in range(n)]
    JF = [[dot(row(i), column) for i in range(n)] for column in columns]
    earlier = [dot(column, pulled) for column in columns]
    earlier += [dot(columns[i], JF[j]) for i, j in guide.upper]
    carried = [where(FIRST, 0, entry) for entry in earlier]
    return step.compile(
        step.signals,
        Slot(model.states, moves=True),
        Slot(guide.path, moves=True),
        Slot([*guide.h, *guide.J, shrunk], [*carried, shrunk + where(FIRST, 0, shrinkage)]),
        Slot(writes=[*guide.path, *guide.h, *guide.J, *rows], moves=True),
    )


def _tilted(law: Law, tilt: Node, count: Node) -> tuple[Law, Node]:
    """Return the law times exp(`tilt` x), if it is a count's, and the densities' log ratio."""
    factor = exp(tilt)
    if law.name == "poisson":
        return Law(law.name, (law.args[0] * factor,)), law.args[0] * (factor - 1) - tilt * count
    if law.name == "binomial":
        n, p = law.args
        mass = 1 - p + p * factor
        return Law(law.name, (n, p * factor / mass)), n * log(mass) - tilt * count
    return law, ZERO


@by_structure
def _proposal(model: Model) -> Proposal:
    """The cloud has one more state, the last: log ψ of the particle."""
    guide, variates = _Guide(model), Variates(model)
    step, expected, tilts = guide.step, list(guide.mean), {}
    # All counts of a step are drawn at once, so each allows for the others' mean alone.
    for i in reversed(guide.noisy):
        tilts[i] = clip(guide.pull(i, expected)[0], -_MOST_TILT, _MOST_TILT)
        expected[i] += guide.variance[i] * tilts[i]

    def tilted(law: Law, i: int) -> tuple[Law, Node]:
        return _tilted(law, tilts[i], variates.draws[i]) if i in variates.draws else (law, ZERO)

    states, gain, laws = guide.normal_states(step.entering(variates.centre), variates.z)
    gain += total(0.5 * variates.z[i] * variates.z[i] for i in laws)
    gain += total(step.entering(lambda law, i: tilted(law, i)[1]))
    last, weight, log_psi = variable("#psi"), variable("#weight"), guide.log_psi(states)
    gain += step.measured(step.outputs(states)) + log_psi - where(FIRST, 0, last)
    before = Slot([*model.states, last, weight], lanes=True)
    after = [*states, log_psi, weight + gain + total(x - x for x in states)]
    return variates.compile(guide.signals, before, after, [], True, lambda *at: tilted(*at)[0])


@by_structure
def _adjoint(model: Model) -> Function:
    """Return the backward pass of `Twist.score`, on an array of the adjoint and the sums."""
    guide, n = _Guide(model), len(model.states)
    z, after, adjoint = (symbols(name, n) for name in ("z", "after", "adjoint"))
    states, density, laws = guide.normal_states(guide.mean, dict(enumerate(z)))
    density += guide.step.measured(guide.step.outputs(states))
    slopes = gradient(density + dot(adjoint, states), [*model.states, *model.parameters])
    found: dict[Node, Node] = {}
    for i, law in laws.items():
        mean, sd = substitute(law, found)
        found[z[i]] = where(sd > 0, (after[i] - mean) / sd, 0)
    slopes, sums = substitute(slopes, found), symbols("sum", len(model.parameters))
    added = [a + b for a, b in zip(sums, slopes[n:], strict=True)]
    return guide.step.compile(
        guide.signals,
        Slot(model.states, lanes=True, moves=True),
        Slot(after, lanes=True, moves=True),
        Slot([*adjoint, *sums], [*(where(FIRST, 0, s) for s in slopes[:n]), *added], lanes=True),
    )


def can_twist(form: Nonlinear) -> bool:
    n = len(form.model.states)
    return n <= MAX_EXTENDED_STATES and len(form.timeline) * 2 * n * (n + 2) <= _MOST_ENTRIES


@by_structure
def is_differentiable(model: Model) -> bool:
    """Whether the states are normal and no density jumps as they move, as `Twist.score` needs.

    The corner of a `min` or `max` is no jump.
    """
    used = [arg for node in model.nodes if not is_corner(node) for arg in node.args]
    used += arguments(model.laws)
    jumps = [n for n in used if is_comparison(n) or n.op in ("floor", "sign")]
    edged = [a for law in model.outputs if law.name in ("uniform", "binomial") for a in law.args]
    normal = all(law.name in ("normal", "point") for law in model.initial + model.transition)
    return normal and not depends([*jumps, *edged], model.states)


@dataclass(frozen=True)
class Twist:
    """The filter at θ that looks ahead along `path` (steps, states)."""

    form: Nonlinear
    theta: Vector
    path: Matrix

    @cached_property
    def _backward(self) -> tuple[Matrix, float]:
        form, n = self.form, self.path.shape[1]
        signals, constants = form.timeline.signals, form.constants(self.theta)
        size = n + n * (n + 1) // 2
        guide = np.empty((len(signals), n + size + _noises(form.model) * (1 + n)))
        path = np.vstack([self.path[:1], self.path])
        arrays = (
            signals[::-1],
            path[:-1][::-1],
            path[1:][::-1],
            (carry := np.zeros(size + 1)),
            guide[::-1],
        )
        _information_filter(form.model)(len(signals), 0, constants, *arrays)
        return np.hstack([signals, guide]), float(carry[-1]) / len(signals)

    @property
    def signals(self) -> Matrix:
        return self._backward[0]

    @property
    def shrinkage(self) -> float:
        """The share of a step's noise that the outputs reveal, summed over the states."""
        return self._backward[1]

    def filter(self, key: int, count: int, history: bool = False) -> Filtered:
        """Of the run, only the log-likelihood, its variance and `paths` are the model's."""
        cloud = np.zeros((self.path.shape[1] + 2, padded(count)))
        moves = _proposal(self.form.model)
        return self.form.filter(
            self.theta, key, count, cloud=cloud, signals=self.signals, history=history, moves=moves
        )

    def paths(self, run: Filtered, key: int, count: int) -> Array:
        """Return at least `count` smoothed paths. Resampling is rare, so ancestors differ."""
        return np.ascontiguousarray(ancestral_paths(self.form, run, key, count)[:, :-1])

    def score(self, paths: Array) -> Vector:
        """Return the score from smoothed paths, with little variance however small the noise.

        Fisher's identity holds for any latent variables. With the states for those its variance
        grows as 1 / v. Here they are the z from which this filter would have drawn the path, which
        are nearly independent of θ given the data (Papaspiliopoulos, Roberts and Sköld, 2007).
        """
        steps, n, lanes = paths.shape
        work, before = np.zeros((n + len(self.theta), lanes)), np.roll(paths, 1, axis=0)
        arrays = self.signals[::-1], before[::-1], paths[::-1], work
        _adjoint(self.form.model)(steps, lanes, self.form.constants(self.theta), *arrays)
        return np.asarray(work[n:].mean(axis=1))


def _noises(model: Model) -> int:
    return sum(a.random or b.random for a, b in zip(model.initial, model.transition, strict=True))
