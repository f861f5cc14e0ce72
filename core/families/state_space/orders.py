"""How many states the data call for."""

from collections.abc import Sequence

import numpy as np

from core.arrays import Vector
from core.data.records import Data
from core.families.roles import OrderSet
from core.families.state_space.likelihood import Likelihood
from core.families.state_space.subspace import Subspace
from core.families.state_space.tangents import Pass
from core.numerics.kalman.filter import filter_means
from core.numerics.kalman.smoother import constant_gains, inverse_root
from core.numerics.kalman.steady import lyapunov
from core.schema.models.state_space import MAX_ORDER
from core.schema.results import Candidate, Message

# A search goes this far to either side of its best order: a pair of poles may help only together.
BEYOND = 2


def first_order(data: Data, feedthrough: bool) -> int:
    """Return the order that the canonical correlations suggest."""
    room = 10
    while True:
        order = Subspace(data, room, feedthrough).likely_order()
        if order < 2 * room or room >= MAX_ORDER:
            return min(order, MAX_ORDER)
        room = order


def next_order(data: Data, first: int, tried: Sequence[Candidate]) -> OrderSet | None:
    """Return the untried order nearest the best so far, if one is near enough.

    The first order can be far too high, and high orders are dear, so it is halved while that gains.
    """
    scores = {candidate.orders["order"]: candidate.score for candidate in tried}
    fitted = {order: score for order, score in scores.items() if score is not None}
    best = min(fitted, key=fitted.__getitem__, default=first)
    assert isinstance(best, int)
    near = sorted(range(best - BEYOND, best + BEYOND + 1), key=lambda order: abs(order - best))
    if fitted and best == min(fitted) and best > 2 * BEYOND + 1:
        near.insert(0, best // 2)
    # If the data were too few for every order so far, lower ones are left.
    lower = [] if fitted else range(best, 0, -1)
    untried = (
        order for order in (*near, *lower) if 1 <= order <= MAX_ORDER and order not in scores
    )
    order = next(untried, None)
    return None if order is None else {"order": order}


def needless_states(form: Likelihood, theta: Vector) -> list[Message]:
    """Warn of states that add less to the likelihood than BIC charges for them."""
    layout = form.layout
    if not layout.free_basis or layout.bilinear:
        return []
    passes = [run for run, _ in form.passes(theta)]
    gains = _state_gains(form, theta, passes)
    price = (layout.m + 2 * layout.p + 1) * np.log(form.data.rows)
    count = int((gains < max(price, 1e-15 * gains.max(initial=0.0))).sum())
    if (gains < 30 * price).any():
        count = max(count, _faint_resonances(form, theta, passes, price))
    if not count:
        return []
    message = (
        f"{count} of the {layout.n} states add almost nothing to the fit: their poles nearly "
        "cancel against zeros, and are not to be trusted. Lower the order, or set it to 'auto'."
    )
    return [Message(code="pole_zero_cancellation", message=message)]


def _state_gains(form: Likelihood, theta: Vector, passes: Sequence[Pass]) -> Vector:
    """Return about twice what each state of a balanced basis adds to the log-likelihood.

    The eigenvalues of the predicted states' covariance times their observability Gramian are
    ρ²/(1 - ρ²), for the canonical correlations ρ between past and future.
    """
    layout, n = form.layout, form.layout.n
    if (steady := form.steady(theta)) is None:
        return np.empty(0)
    moments, G = np.zeros((n, n)), theta[layout.G]
    for run in passes:
        x = run.x - run.x.mean(axis=0) if len(layout.y0) else run.x
        moments += x.T @ x
    seen = inverse_root(steady.F)[0].T @ G[n:]
    product = moments @ lyapunov(0.98 * (G[:n] - steady.K @ G[n:]), seen.T @ seen)
    return np.abs(np.linalg.eigvals(product)) if np.isfinite(product).all() else np.empty(0)


def _faint_resonances(form: Likelihood, theta: Vector, passes: Sequence[Pass], price: float) -> int:
    """Count the states of lightly damped modes that can simply be cut out.

    A spurious mode fits a peak in the noise, and lasts so long that `_state_gains` overrates it.
    """
    layout, places, n = form.layout, form.layout.G, form.layout.n

    def likelihood(theta: Vector) -> float:
        """That of the steady filter, which an exact one may take the whole record to reach."""
        if (steady := form.steady(theta)) is None:
            return -np.inf
        G, total = theta[places][None], 0.0
        for run in passes:
            gains = constant_gains(steady.K, len(run.y), steady.F)
            total += filter_means(G, gains, layout.drive(theta, run.v), run.x[0], run.y)[2]
        return total

    poles, right = np.linalg.eig(theta[places[:n]])
    left, whole, count = np.linalg.pinv(right), likelihood(theta), 0
    for i in np.flatnonzero((np.abs(poles) > 0.7) & (poles.imag >= 0)):
        states, cut = 2 if poles[i].imag else 1, theta.copy()
        cut[places] -= states * np.outer(theta[places] @ right[:, i], left[i]).real
        count += states * (2 * (whole - likelihood(cut)) < states * price)
    return count
