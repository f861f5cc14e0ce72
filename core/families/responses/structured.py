"""Trials of a process, or of a state space, which begin from a rational fit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from core.arrays import Mask, Matrix, Vector
from core.families.continuous.realisation import Realisation
from core.families.responses import coefficients
from core.families.responses.trials import Fitter, Orders, Trial, Weights, reweighted
from core.families.responses.vector_fitting import descended
from core.forms.frequency.blocks import Coefficients, Path, limits
from core.forms.frequency.criterion import Weighted
from core.schema.models.continuous import ABSENT, PROCESS, STATE_SPACE, TRANSFER_FUNCTION, Block
from core.schema.models.process import COEFFICIENTS, Shape

# A pair that is not needed scores as two real lags do, which are to be preferred.
_PAIR_PRICE = 0.5
# Up to this order one channel has the controller form, which unlike the modal one can hold a
# multiple pole.
_CONTROLLER_FORM = 6
_ONE = range(1)


def process_trial(fitter: Fitter, shape: Shape, weights: Weights) -> Trial:
    (lines,), own = fitter.lines, shape.coefficients
    places = [i if name in own else ABSENT for i, name in enumerate(COEFFICIENTS)]
    path = Path([Block(PROCESS, shape.states, _ONE, _ONE, places)])
    if shape.integrator:
        s, std = 1j * lines.frequencies, lines.std
        lines = replace(lines, values=lines.values * s, std=None if std is None else std * abs(s))
    turned = (weights[0] / lines.frequencies,) if shape.integrator else weights
    trial = Fitter([lines], True).fit(Orders(shape.lags, shape.zero, shape.dead_time), turned)
    weights = (trial.weights[0] * lines.frequencies,) if shape.integrator else trial.weights
    values, channel = np.zeros(len(places)), Weighted(fitter.lines[0], weights[0])
    coefficients.put_process(values, path, channel, trial.poles, trial.dead_times.sum())
    trial = replace(trial, weights=weights, parameters=len(own), shape=tuple(shape))
    trial = _polished(fitter, trial, [path], values, np.array(places) != ABSENT)
    return replace(trial, score=trial.score + _PAIR_PRICE * shape.underdamped)


def state_space_trial(fitter: Fitter, common: Trial, order: int, direct: Sequence[bool]) -> Trial:
    """`common` has the channels' poles, and `direct` marks the inputs that have a column of D."""
    inputs, outputs = len(direct), len(fitter.lines) // len(direct)
    channels = list(map(Weighted, fitter.lines, common.weights))
    if len(channels) == 1 and order <= _CONTROLLER_FORM:
        M = _controller_form(channels[0], common)
    else:
        M = coefficients.modal_matrices(channels, inputs, common.poles, direct, order)
    places = [*range(M.size), *[ABSENT] * inputs]
    block = Block(STATE_SPACE, order, range(outputs), range(inputs), places)
    paths = [Path([block], i, j) for i in range(outputs) for j in range(inputs)]
    # Any nearby system has a realisation with the same zeros in A.
    free = np.ones(M.shape, bool)
    free[:order, :order], free[order:, order:] = M[:order, :order] != 0, direct
    trial = replace(common, parameters=order * (inputs + outputs) + outputs * sum(direct))
    spare = np.zeros(inputs)
    trial = _polished(fitter, trial, paths, np.append(M, spare), np.append(free, spare) != 0)
    return replace(trial, shape=(order,))


def _controller_form(channel: Weighted, trial: Trial) -> Matrix:
    n = len(trial.poles)
    places = [k if k <= trial.zeros or k > n else ABSENT for k in range(2 * n + 1)] + [ABSENT]
    block, values = Block(TRANSFER_FUNCTION, n, _ONE, _ONE, places), np.zeros(2 * n + 1)
    coefficients.put_transfer_function(values, Path([block]), channel, trial.poles, 0.0)
    one = Realisation([block], [0.0]).plants(values[None])
    return np.block([[one.A[0], one.B[0]], [one.C[0], one.D[0]]])


def _polished(fitter: Fitter, trial: Trial, paths: list[Path], values: Vector, free: Mask) -> Trial:
    bands = np.array([lines.band for lines in fitter.lines])
    bounds = limits(paths[0].blocks[0], (bands.min(), bands.max()))

    def criterion_for(weights: Weights) -> Coefficients:
        channels = list(map(Weighted, fitter.lines, weights))
        return Coefficients(channels, paths, values, np.flatnonzero(free), bounds, fitter.stable)

    criterion = criterion_for(trial.weights)
    point = descended(criterion, values.clip(*bounds)[free])
    if not criterion.cost(point) < np.inf:
        return replace(trial, score=np.inf)
    last, point, found = reweighted(criterion_for, criterion, point, trial.equal)
    return replace(trial, values=criterion.theta(point)).judged(last, point, found, trial.equal)
