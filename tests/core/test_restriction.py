"""The restricted likelihood, which takes over where the likelihood peaks on the unit circle."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.signal import lfilter

from core.local import Local
from tests.intervals import step_record
from tests.plants import fit, is_restricted, values
from tests.state_space import systems

ARMAX = {"type": "armax", "na": 1, "nb": 1, "nc": 1}


def overdifferenced(seed, rows=80):
    u, e = np.random.default_rng(seed).standard_normal((2, rows))
    return {"u": u, "y": 4 + lfilter([0, 1], [1, -0.5], u) + lfilter([1, -1], [1, -0.5], 0.3 * e)}


def restricted_cost(c, u, y):
    """Of ARMAX(1, 1, 1), by a regression and the Gram matrix of the effects, written out."""
    rows = len(y)
    first = np.eye(1, rows)[0]
    regressors = lfilter([1], [1, c], [first, np.ones(rows), np.r_[0, u[:-1]], np.r_[0, y[:-1]]])
    (squares,) = np.linalg.lstsq(regressors.T, lfilter([1], [1, c], y))[1]
    long = np.arange(40 * rows)
    effects = lfilter([1], [1, c], [long == 0, long >= 0]) * (1 - 1 / rows) ** (long / 2)
    gram = effects @ effects.T
    # The input's effect has the state's own Gram matrix.
    return (rows * np.log(squares) + np.log(np.linalg.det(gram) * gram[0, 0])) / 2


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("model", "method"),
    [(ARMAX, "pe"), *(({"type": "state_space", "order": 1}, name) for name in ("pe", "em"))],
)
def test_the_estimate_minimises_the_restricted_cost(model, method, seed):
    columns = overdifferenced(seed)
    result = fit(Local(resume=True), columns, model, type=method)
    assert is_restricted(result) and result.converged and not result.warnings
    if model is ARMAX:
        (c,) = values(result, "c1")
    else:
        A, C, S, R = values(result, "A[0,0]", "C[0,0]", "S[0,0]", "R[0,0]")
        c = S / R * C - A
    best = minimize(
        lambda x: restricted_cost(x[0], **columns), [-0.8], method="Powell", bounds=[(-0.999, 0)]
    )
    assert c == pytest.approx(best.x[0], abs=1e-3)
    assert np.diff(result.trace["log_likelihood"]).min(initial=0) > -1e-9
    held = fit(Local(), columns, ARMAX | {"parameters": {"c1": {"value": c, "fixed": True}}})
    assert result.log_likelihood == pytest.approx(held.log_likelihood, abs=1e-3)


def test_an_optimum_inside_the_circle_is_the_likelihoods_own(local):
    u, e = np.random.default_rng(0).standard_normal((2, 80))
    columns = {"u": u, "y": lfilter([0, 1], [1, -0.5], u) + lfilter([1, 0.5], [1, -0.5], e)}
    usual, plain = (fit(local, columns, ARMAX | {"initial_state": s}) for s in ("auto", "estimate"))
    assert not is_restricted(usual) and usual.parameters == plain.parameters


@pytest.mark.parametrize("start", ["auto", "steady"])
@pytest.mark.parametrize("model", [ARMAX, {"type": "state_space", "order": 1}])
def test_a_plain_step_test_raises_no_alarm(local, model, start):
    """The noise is white, so the output-error model has the right error of the gain."""
    columns, own = step_record(np.random.default_rng(0)), {"initial_state": start}
    result = fit(local, columns, model | own)
    right = fit(local, columns, {"type": "oe", "nb": 1, "nf": 1} | own).derived["gain[y,u]"]
    gain = result.derived["gain[y,u]"]
    assert is_restricted(result) and result.verdict.level == "good"
    assert abs(gain.value - right.value) < right.std
    assert gain.std == pytest.approx(right.std, rel=0.3)


def test_pe_and_em_agree_with_several_outputs(local):
    one, other = overdifferenced(0), overdifferenced(0)["y"] + overdifferenced(1)["y"] / 3
    u, y = np.c_[one["u"], overdifferenced(1)["u"]], np.c_[one["y"], other]
    pe, em = (systems.run(local, u, y, {"order": 2}, method) for method in ("pe", "em"))
    assert is_restricted(pe) and is_restricted(em) and pe.converged and em.converged
    assert pe.log_likelihood == pytest.approx(em.log_likelihood, abs=0.02)
    gains = [result.derived["gain[y0,u0]"] for result in (pe, em)]
    assert gains[0].interval == pytest.approx(gains[1].interval, rel=0.01)
