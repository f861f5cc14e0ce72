"""Whether the inputs explain an output at all.

A fit in percent cannot tell: a slow plant can follow unrelated coloured noise some of the way,
and a right one is left far behind by drift. So the output is predicted from its own past, with
and without the model's simulation, and the two are compared by their likelihoods (Granger, 1969).
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import chdtri

from core.arrays import Vector
from core.numerics.regression import LEVEL
from core.reports.evidence import Evidence, Lagged
from core.schema.results import Message
from core.wording import listed

# Simulation fits, in percent, that unrelated noise reaches hardly ever, and seldom.
_PLAIN_FIT, _FAIR_FIT = 80.0, 50.0
_MOST_LAGS = 20


def deviance(evidence: Evidence, i: int) -> float:
    """Return twice the log-likelihood that output i gains when the simulation is taken from it.

    Both it and what is left are autoregressions. It is negative if the simulation does harm.
    """
    y, fit = evidence.measured[:, i], evidence.scores[evidence.data.outputs[i]]
    rests = [y - evidence.simulated[:, i]]
    system = evidence.system
    if not (fit.simulation or 0) > 0 and (system is None or (np.abs(system.poles) > 1).any()):
        # An unstable plant has no simulation, and its one-step errors stand in.
        rests.append(y - evidence.predicted[:, i])
    found = []
    for rest in rests:
        lagged = _lagged(evidence, i, rest)
        ratio = lagged.left(0, lagged.past(0)) / lagged.left(1, lagged.past(1))
        found.append(lagged.rows * np.log(ratio))
    return float(np.nan_to_num(np.fmax.reduce(found)))


def about_effect(evidence: Evidence) -> Iterator[Message]:
    data, family = evidence.data, evidence.family
    if not (family.smooth and np.ptp(data.with_rest().u, axis=0).any()):
        return
    absent = [name for i, name in evidence.noisy if not _has_effect(evidence, i)]
    if not absent:
        return
    fair = any((evidence.scores[name].simulation or 0) > _FAIR_FIT for name in absent)
    yield Message(
        code="doubtful_input_effect"
        if fair or len(absent) < len(data.outputs)
        else "no_input_effect",
        message=f"The inputs explain no more of {listed(absent)} than chance would: its own past "
        "predicts it as well. Check the columns and the delay, or move the inputs further or more "
        "often. To model it as a time series, give no inputs.",
    )


def _has_effect(evidence: Evidence, i: int) -> bool:
    """A fit may have chosen among as many delays or resonances as there are rows."""
    data, problem = evidence.data, evidence.family.problem
    fit = evidence.scores[data.outputs[i]].simulation or 0
    if fit > _PLAIN_FIT:
        return True
    level = LEVEL if fit > _FAIR_FIT else LEVEL / data.rows
    fitted = problem.model.unknowns(data, problem.parameters) / len(data.outputs)
    if deviance(evidence, i) > chdtri(max(fitted - 2, 1), level):
        return True
    # A model that is wrong in its fast response may do harm as it is, and yet help once filtered.
    lagged = _lagged(evidence, i, evidence.simulated[:, i])
    own, added = lagged.past(0), lagged.past(1, 0)
    gained = np.log(lagged.left(0, own) / lagged.left(0, own + added))
    return bool((lagged.rows - len(own + added)) * gained > chdtri(fitted + len(added), level))


def _lagged(evidence: Evidence, i: int, other: Vector) -> Lagged:
    y, spans = evidence.measured[:, i], evidence.data.spans
    lags = min(_MOST_LAGS, max(int(np.count_nonzero(~np.isnan(y))) // (15 * len(spans)), 1))
    return Lagged([y, other], spans, lags, close_gaps=True)
