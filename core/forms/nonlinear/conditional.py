"""The conditional particle filter with ancestor sampling (Lindsten, Jordan and Schön, 2014).

A path is (steps + 1, states), with the first step in its second row. Particle 0 follows the random
states of the old path from a parent drawn anew at each step, and its other states follow from that.
"""

import numpy as np

from core.arrays import Array, Indices, Matrix
from core.forms.density import POINT, indices, matrix, places, stack, vector
from core.forms.nonlinear.densities import (
    CODE,
    CONSTANTS,
    FIRST_OWN,
    SIGNALS,
    SIZES,
    current_constants,
)
from core.forms.nonlinear.filter import propagate, workspace
from core.forms.nonlinear.paths import along_path, follower
from core.forms.nonlinear.timeline import Symbolic, by_structure
from core.forms.nonlinear.weights import alias_draws, alias_table, categorical, gather, normalise
from core.language.calculus import gradient
from core.language.graph import ZERO, dot, symbols
from core.language.model import Model
from core.numerics.codegen.loops import Slot
from core.numerics.codegen.native import Function, call
from core.numerics.compiled import kernel
from core.numerics.random import split, uniform

# The addresses of the `helpers`, and the steps that the follower looks ahead at a time;
# the path; for each step its cloud and each particle's parent.
HELPERS, PATH, HISTORY, PARENTS = range(FIRST_OWN, FIRST_OWN + 4)
# Particles that follow one path have merged when this share of their differences is left.
_MERGED = 1e-3


@by_structure
def helpers(model: Model) -> tuple[Function, Function]:
    """Return a function that takes one particle through one step of a path and weighs it, and one
    that gives each particle the density of following the path."""
    step = Symbolic(model)
    latent, states, _ = along_path(step)
    after = Slot(writes=[*states, step.measured(step.outputs(states))])
    anchor = step.compile(step.signals, Slot(latent), Slot(model.states), after)
    return anchor, follower(model, shared=True)


@by_structure
def complete_functions(model: Model, free: tuple[bool, ...]) -> tuple[Function, Function]:
    """Return the passes of log p(path, y | θ): forward for states, and back for the gradient in
    the `free` entries of θ."""
    step, n = Symbolic(model), len(model.states)
    latent, states, density = along_path(step)
    density += step.measured(step.outputs(states))
    adjoint, sums = symbols("adjoint", n), symbols("sum", 1 + len(model.parameters))
    slopes = gradient(density + dot(adjoint, states), [*model.states, *model.parameters])
    slopes[n:] = [slope if moves else ZERO for slope, moves in zip(slopes[n:], free, strict=True)]
    added = [a + b for a, b in zip(sums, [density, *slopes[n:]], strict=True)]
    read = step.signals, Slot(latent, moves=True), Slot(model.states, moves=True)
    forward = step.compile(*read, Slot(writes=states, moves=True))
    return forward, step.compile(*read, Slot([*adjoint, *sums], [*slopes[:n], *added]))


@kernel
def _trace_back(history: Array, parents: Indices, chosen: int, path: Matrix) -> None:
    for t in range(len(history) - 1, -1, -1):
        for j in range(path.shape[1]):
            path[t + 1, j] = history[t, j, chosen]
        chosen = parents[t, chosen]


@kernel
def _merged(cloud: Matrix, earlier: Matrix, count: int) -> bool:
    for j in range(len(cloud) - 1):
        left = first = 0.0
        for i in range(count):
            left = max(left, abs(cloud[j, i] - cloud[j, 0]))
            first = max(first, abs(earlier[j, i] - earlier[j, 0]))
        if left > _MERGED * first:
            return False
    return True


@kernel
def _follow(handle: int, t: int, earlier: Matrix, trial: Matrix) -> None:
    """Set `trial` to the cloud before step t, weighted by the density of the rest of the path."""
    constants, signals = vector(handle, CONSTANTS), matrix(handle, SIGNALS)
    path, own, count = matrix(handle, PATH), indices(handle, HELPERS), indices(handle, SIZES)[2]
    for j in range(len(trial)):
        for i in range(trial.shape[1]):
            trial[j, i] = earlier[j, i]
    end = t
    while True:
        while end < min(t + own[2], len(signals)) and signals[end, 0] == 0:
            end += 1
        call(own[1], end - t, trial.shape[1], (constants, signals[t:], path[t + 1 :], trial, trial))
        if end < t + own[2] or _merged(trial, earlier, count):
            return
        t = end


def refresh(handle: int, mode: int, key: int) -> float:
    """Replace the path by a draw that leaves p(path | y, θ) invariant; return the share of steps
    that changed. If every weight vanishes the path stays as it was."""
    constants, code = current_constants(handle, vector(handle, POINT)), indices(handle, CODE)
    signals, path, count = matrix(handle, SIGNALS), matrix(handle, PATH), indices(handle, SIZES)[2]
    history, parents, own = (
        stack(handle, HISTORY),
        places(handle, PARENTS),
        indices(handle, HELPERS),
    )
    steps, n, lanes = len(history), history.shape[1] - 1, history.shape[2]
    noise, scratch = workspace(code, lanes)
    before, trial = np.zeros((n + 1, lanes)), np.empty((n + 1, lanes))
    weights, keep, other = np.empty(lanes), np.empty(count), np.empty(count, np.int64)
    single, moved, total = np.empty(n), np.empty(n + 1), 0.0
    for t in range(steps):
        seed, cloud = split(key, t), history[t]
        if t:
            earlier, chosen = history[t - 1], parents[t]
            alias_table(weights, count, total, keep, other)
            alias_draws(keep, other, count, split(key, steps + t), chosen)
            chosen[0] = 0
            _follow(handle, t, earlier, trial)
            mass = normalise(trial[n], count, weights)[0]
            if mass > 0:
                chosen[0] = categorical(weights, count, mass, uniform(key, t))
            gather(earlier, chosen, before[:n])
        propagate(code, constants, signals[t], seed, before, cloud, noise, scratch)
        for j in range(n):
            single[j] = before[j, 0]
        call(own[0], 1, 0, (constants, signals[t:], path[t + 1], single, moved))
        for j in range(n + 1):
            cloud[j, 0] = moved[j]
        total = normalise(cloud[n], count, weights)[0]
        if total == 0:
            return 0.0
    _trace_back(history, parents, categorical(weights, count, total, uniform(key, steps)), path)
    changed = 0
    for t in range(steps):
        same = True
        for j in range(n):
            same &= path[t + 1, j] == history[t, j, 0]
        changed += not same
    return changed / steps
