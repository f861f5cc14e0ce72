"""Whole trajectories drawn from the smoother at a cost linear in particles, and their density.

Paths are (steps, states, lanes). Only a random state is latent: a deterministic one is a function
of θ and of the random states before it, and is differentiated along the path.
"""

import numpy as np
from numpy.typing import NDArray

from core.arrays import Array, Indices, Matrix, Vector
from core.forms.nonlinear.form import Filtered, Nonlinear
from core.forms.nonlinear.timeline import FIRST, Symbolic, by_structure
from core.forms.nonlinear.weights import alias_draws, alias_table, gather, normalise
from core.language.graph import ZERO, Node, depends, symbols, total, variable, where
from core.language.model import Model
from core.numerics.codegen.loops import Slot
from core.numerics.codegen.native import Function, call, padded
from core.numerics.compiled import kernel
from core.numerics.elementary import log_of_normal
from core.numerics.random import split, uniform


def along_path(step: Symbolic) -> tuple[list[Node], list[Node], Node]:
    """Return variables for a path's entries, the states they give, and the random ones' density."""
    latent = symbols("latent", len(step.model.states))
    states = step.entering(lambda law, i: latent[i] if law.random else law.mean)
    terms = step.entering(lambda law, i: law.log_density(latent[i]) if law.random else ZERO)
    return latent, states, total(terms)


@by_structure
def follower(model: Model, shared: bool = False) -> Function:
    """Return `f(steps, lanes, constants, signals, paths, before, after)`, on clouds.

    It takes the states of `before` along the paths' random states, and adds to the last row all of
    their log density that can depend on where they began. After one step `before` must be `after`.
    With `shared` all lanes follow one path, (steps, states).
    """
    step, weight = Symbolic(model), variable("#weight")
    latent, states, density = along_path(step)
    if model.memory != 0:
        laws = step.outputs(states)
        same = [i for i, law in enumerate(laws) if not depends(law.args, model.states)]
        density += step.measured(laws, same)
    return step.compile(
        step.signals,
        Slot(latent, lanes=not shared, moves=True),
        Slot([*model.states, weight], lanes=True),
        Slot(writes=[*states, weight + where(FIRST, 0, density)], lanes=True),
    )


@by_structure
def _completer(model: Model) -> Function:
    step = Symbolic(model)
    latent, states, _ = along_path(step)
    paths = Slot(latent, states, lanes=True, moves=True)
    return step.compile(step.signals, paths, Slot(model.states, states, lanes=True))


@kernel
def _future_density(
    follow: int,
    constants: Vector,
    signals: Matrix,
    paths: Array,
    cloud: Matrix,
    chosen: Indices,
    trial: Matrix,
) -> None:
    n = len(trial) - 1
    gather(cloud, chosen, trial[:n])
    for k in range(len(chosen)):
        trial[n, k] = 0.0
    call(follow, len(signals), len(chosen), (constants, signals, paths, trial, trial))


@kernel
def backward(
    follow: int,
    reach: int,
    moves: int,
    constants: Vector,
    signals: Matrix,
    key: int,
    count: int,
    history: Array,
    ancestors: NDArray[np.int32],
    paths: Array,
) -> None:
    """Fill `paths` backwards. Each takes its particle's parent, and then `moves` Metropolis steps
    among the filter's particles, judged by the density of its next `reach` steps."""
    steps, n, lanes = paths.shape
    weights, keep, other = np.empty(history.shape[2]), np.empty(count), np.empty(count, np.int64)
    chosen, proposed = np.empty(lanes, np.int64), np.empty(lanes, np.int64)
    trial, density, end = np.empty((n + 1, lanes)), np.empty(lanes), steps
    for t in range(steps - 1, -1, -1):
        own, cloud = split(key, t), history[t]
        end = t + 1 if t + 1 == steps or signals[t + 1, 0] != 0 else end
        if moves or end == t + 1:
            alias_table(weights, count, normalise(cloud[n], count, weights)[0], keep, other)
        if end == t + 1:
            alias_draws(keep, other, count, own, chosen)
        else:
            for k in range(lanes):
                chosen[k] = ancestors[t + 1, chosen[k]]
        ahead, future = signals[t + 1 : min(t + 1 + reach, end)], paths[t + 1 :]
        if moves and len(ahead):
            _future_density(follow, constants, ahead, future, cloud, chosen, trial)
            for k in range(lanes):
                density[k] = trial[n, k]
            for move in range(moves):
                alias_draws(keep, other, count, split(own, move), proposed)
                _future_density(follow, constants, ahead, future, cloud, proposed, trial)
                _accept(own, move * lanes, trial[n], proposed, density, chosen)
        gather(cloud, chosen, paths[t])


@kernel
def _accept(
    key: int, counter: int, new: Vector, proposed: Indices, density: Vector, chosen: Indices
) -> None:
    for k in range(len(chosen)):
        offered, held, other, own = new[k], density[k], proposed[k], chosen[k]
        better = log_of_normal(uniform(key, counter + k)) < offered - held
        density[k], chosen[k] = (offered, other) if better else (held, own)


def ancestral_paths(form: Nonlinear, run: Filtered, key: int, count: int) -> Array:
    """Return the lines of at least `count` particles, drawn at the end of each experiment."""
    steps, rows, _ = run.history.shape
    paths, signals = np.empty((steps, rows - 1, padded(count))), form.timeline.signals
    backward(0, 1, 0, np.empty(0), signals, key, run.count, run.history, run.ancestors, paths)
    return paths


def draw_paths(
    form: Nonlinear, theta: Vector, run: Filtered, key: int, count: int, moves: int
) -> Array:
    """Return at least `count` paths through a filter's history.

    Where a deterministic state never forgets, no path can change its parent, and all soon merge.
    """
    model, signals, constants = form.model, form.timeline.signals, form.constants(theta)
    paths = np.empty((len(signals), len(model.states), lanes := padded(count)))
    moves = 0 if model.memory is None else moves
    follow, reach = follower(model).address if moves else 0, (model.memory or 0) + 1
    backward(
        follow, reach, moves, constants, signals, key, run.count, run.history, run.ancestors, paths
    )
    if model.memory:
        _completer(model)(len(signals), lanes, constants, signals, paths, np.zeros(paths.shape[1:]))
    return paths
