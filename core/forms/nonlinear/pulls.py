"""What the outputs from a step on tell about a normal state x there, as exp(g x - a x²/2).

The stiffness a and the pulls g are fitted to smoothed paths at one θ. For a state whose transition
reads no other, they then follow θ as in a backward information filter along the mean path x̄:

    a = α + J² a / (1 + a s²),    g[t] = d[t] + a x̄[t] + J (g[t+1] - a m) / (1 + a s²)

where m, J and s are the next transition's mean, slope and standard deviation, and α and d stand
for one row's outputs. That leaves the latent variables of `joint` nearly independent of θ.

A `tuning` has a column for each latent state. Its rows are a stiffness that stays as it is, d for
each step, α, the step at which a is solved for, a zero, and x̄ for each step. With α = 0 the pulls
are d.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.paths import draw_paths
from core.forms.nonlinear.timeline import FIRST, Symbolic
from core.language.calculus import gradient, jacobian
from core.language.evaluate import evaluate
from core.language.graph import ZERO, Node, depends, sqrt, symbols, where
from core.numerics.codegen.loops import Slot
from core.numerics.codegen.native import Function
from core.numerics.solvers.linking import solve


@dataclass(frozen=True)
class Pulls:
    """The functions give the stiffness and its Jacobian; the pulls, backwards; and forwards the
    slopes that a density has through the pulls, in the `entries` of θ and the stiffness."""

    functions: tuple[Function, ...]
    entries: Indices


def _slope(step: Symbolic, i: int) -> Node | None:
    """Return J, for a normal state whose transition reads no other state."""
    law, states = step.transition[i], step.model.states
    if law.name != "normal" or depends(law.args, [*states[:i], *states[i + 1 :]]):
        return None
    return gradient(law.mean, [states[i]])[0]


def _steady(alpha: Node, slope: Node, variance: Node) -> Node:
    b = alpha * variance + slope * slope - 1
    root = sqrt(b * b + 4 * alpha * variance)
    return where(b > 0, (root + b) / (2 * variance), 2 * alpha / (root - b))


def pulls_of(step: Symbolic, latent: Sequence[int]) -> Pulls:
    """The step's parameters end with the stiffness of each latent state, and then with its α."""
    width, unknowns = len(latent), step.model.parameters[: -len(latent)]
    stiffness, alphas = unknowns[-width:], step.model.parameters[-width:]
    fixed, data, here, later, given, seen, carried = (
        symbols(name, width)
        for name in ("fixed", "data", "here", "later", "given", "seen", "carried")
    )
    solved, pulls, passed, adjoint = list(fixed), list(data), list(later), list(seen)
    direct = [ZERO] * len(unknowns)
    for k, i in enumerate(latent):
        if (slope := _slope(step, i)) is None:
            continue
        law, a, on = step.transition[i], stiffness[k], alphas[k] > 0
        solved[k] = where(on, _steady(alphas[k], slope, law.variance), fixed[k])
        rate, mean, linked = slope / (1 + a * law.variance), a * law.mean, where(FIRST, 0, on) > 0
        own = data[k] + a * here[k]
        pulls[k] = own + later[k]
        # Each recursion waits for one product of the step before.
        passed[k] = where(linked, rate, 0) * later[k] + where(linked, rate * (own - mean), 0)
        adjoint[k] = where(linked, rate, 0) * carried[k] + seen[k]
        # The product rule by hand keeps what no step changes out of the loop.
        for j, (by_rate, by_mean) in enumerate(zip(*jacobian([rate, mean], unknowns), strict=True)):
            direct[j] += where(
                linked, carried[k] * (by_rate * (given[k] - mean) - rate * by_mean), 0
            )
        direct[k - width] += adjoint[k] * here[k]
    entries = [j for j, slope in enumerate(direct) if slope is not ZERO]
    sums, before = symbols("sum", len(entries)), [step.model.states[i] for i in latent]
    path = step.signals, Slot(before, moves=True), Slot(here, moves=True)
    rates = [rate for row in jacobian(solved, unknowns[:-width]) for rate in row]
    added = [so_far + direct[j] for so_far, j in zip(sums, entries, strict=True)]
    functions = (
        step.compile(step.signals, Slot(before), Slot(fixed), Slot(writes=[*solved, *rates])),
        step.compile(
            *path, Slot(data, moves=True), Slot(later, passed), Slot((), pulls, moves=True)
        ),
        step.compile(
            *path,
            Slot(given, moves=True),
            Slot(seen, moves=True),
            Slot([*carried, *sums], [*adjoint, *added]),
        ),
    )
    return Pulls(functions, np.array(entries, np.int64))


def untuned(steps: int, width: int) -> Matrix:
    """Return the tuning with which a latent variable is the standardised noise."""
    return np.zeros((2 * steps + 4, width))


def fitted_tuning(form: Nonlinear, latent: Sequence[int], theta: Vector, key: int) -> Matrix:
    """The stiffness follows from how much the outputs shrink a state given the one before it, and
    the pulls put the mean path at z = 0. Both are zero where no varied paths can be drawn."""
    model, signals = form.model, form.timeline.signals
    steps, tuning = len(signals), untuned(len(signals), len(latent))
    count = int(np.clip(2e6 / steps, 32, 400))
    if (
        model.memory is None
        or (run := form.filter(theta, key, count, history=True)).failed is not None
    ):
        return tuning
    paths, step = draw_paths(form, theta, run, key + 1, count // 4, 2), Symbolic(model)
    known = form.values(theta)
    known |= {x.value: row for x, row in zip(step.signals.reads, signals.T[..., None], strict=True)}

    def along(paths: Matrix, roots: list[Node]) -> Matrix:
        before = zip(model.states, np.roll(paths, 1, axis=0).transpose(1, 0, 2), strict=True)
        found = evaluate(roots, known | {x.value: values for x, values in before}, solve)
        return np.array(np.broadcast_arrays(paths[:, 0], *found)[1:])

    means = step.entering(lambda law, _: law.mean if law.name == "normal" else ZERO)
    variances = step.entering(lambda law, _: law.variance if law.name == "normal" else ZERO)
    centre, later = paths.mean(axis=2, keepdims=True), signals[:, 0] == 0
    for column, i in zip(tuning.T, latent, strict=True):
        x, (mean, variance) = paths[:, i], along(paths, [means[i], variances[i]])
        variance = variance.mean(axis=1)
        if not (moving := later & (variance > 0)).any():
            continue
        left = _unexplained(x[moving], mean[moving], variance[moving])
        a = max((1 / left - 1) / np.median(variance[moving]), 0.0)
        column[0], seen = a, np.flatnonzero(variance > 0)
        column[1 + seen] = a * centre[seen, i, 0] + (x - mean)[seen].mean(axis=1) / variance[seen]
        if (slope := _slope(step, i)) is not None:
            law = step.transition[i]
            _follow(column, centre[:, i, 0], later, *along(centre, [law.mean, law.variance, slope]))
    return np.nan_to_num(tuning, posinf=0.0, neginf=0.0)


def _unexplained(x: Matrix, mean: Matrix, variance: Vector) -> float:
    """Return the share of the transitions' variance that the paths keep, given their means."""
    x, mean = ((v - v.mean(axis=1, keepdims=True)) / np.sqrt(variance)[:, None] for v in (x, mean))
    rate = np.vdot(x, mean) / (np.vdot(mean, mean) or 1.0)
    return max(float((x - rate * mean).var(axis=1, ddof=1).mean()), 1e-4)


def _follow(column: Vector, path: Vector, later: Vector, *transitions: Matrix) -> None:
    """Find the α and d that give a column's stiffness and pulls, if there are any."""
    steps, a, (mean, variance, slope) = len(path), column[0], (v[:, 0] for v in transitions)
    pulls, rate = column[1 : steps + 1], np.where(later, slope / (1 + a * variance), 0.0)
    candidates = np.flatnonzero(later)
    typical = candidates[np.argsort((rate * slope)[candidates])[len(candidates) // 2]]
    alpha, passed = a * (1 - (rate * slope)[typical]), np.where(later, rate * (pulls - a * mean), 0)
    if alpha > 0 and np.isfinite(passed).all():
        pulls -= a * path + np.append(passed[1:], 0.0)
        column[steps + 1 :] = alpha, typical, 0.0, *path
