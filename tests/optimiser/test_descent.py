"""The optimiser alone, on standard problems, beside their published minima and SciPy."""

import numpy as np
import pytest
from scipy.optimize import least_squares, minimize

from core.numerics.differences import Differences
from core.numerics.optimiser.curvature import Dense, Spectral
from core.numerics.optimiser.descent import Descent
from core.numerics.optimiser.objective import Constraints, Expansion, Objective, Trial
from core.numerics.optimiser.restarts import Restarts, Standings
from core.numerics.optimiser.step import newton_step
from tests.optimiser.problems import PROBLEMS, jacobian

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
TOLERANCE = 1e-12


class Squares(Objective):
    """Σ r² within bounds and a ball about `centre`. The curvature is Gauss-Newton's, that with
    secant steps after it, or a Hessian by differences."""

    extrapolates = True

    def __init__(self, residuals, kind="gauss_newton", lower=-np.inf, upper=np.inf, ball=None):
        self.residuals, self.kind, self.lower, self.upper = residuals, kind, lower, upper
        self.centre, self.radius = ball or (0.0, np.inf)

    def allows(self, x):
        within = np.linalg.norm(x - self.centre) <= self.radius * (1 + 1e-14)
        return within and (self.lower <= x).all() and (x <= self.upper).all()

    def cost(self, x):
        cost = np.square(self.residuals(x)).sum() if self.allows(x) else np.inf
        return cost if np.isfinite(cost) else np.inf

    def gradient(self, x):
        return 2 * self.residuals(x) @ jacobian(self.residuals, x)

    def expand(self, x):
        return _Local(self, x)


class _Local(Expansion):
    def __init__(self, objective, x):
        self.objective, J = objective, jacobian(objective.residuals, x)
        self.origin = self.trial(x, False)
        self.gradient, self.curvature = self.origin.gradient, Dense(2 * J.T @ J)
        if objective.kind == "secant":
            self.curvature = Spectral(np.eye(len(x)), 2 * J.T @ J)
        if objective.kind == "hessian":
            basis = np.diag(1e-3 * np.maximum(np.abs(x), 1e-3))
            hessian = Differences(objective.gradient, x, self.gradient).hessian(basis, central=True)
            self.curvature = Spectral(basis, hessian)

    def trial(self, x, repair):
        o = self.objective
        if repair:
            x = x.clip(o.lower, o.upper)
            if (distance := np.linalg.norm(x - o.centre)) > o.radius:
                x = o.centre + (x - o.centre) * o.radius / distance
        return Trial(x, x, cost, o.gradient(x)) if (cost := o.cost(x)) < np.inf else None

    def constraints(self, at):
        o = self.objective
        found = Constraints.box(o.lower - at.x, o.upper - at.x)
        if (distance := np.linalg.norm(at.x - o.centre)) > 0 and o.radius < np.inf:
            slack = np.array([max(o.radius - distance, 0.0)])
            found = found.joined(Constraints((at.x - o.centre)[None] / distance, slack))
        return found

    def secant_steps(self, reduction):
        return 5 * (self.objective.kind == "secant")


def solve(objective, start, tolerance=TOLERANCE, most=2000):
    descent = Descent(objective, tolerance)
    return descent.run(descent.begin(np.asarray(start, float)), most)


@pytest.mark.parametrize("kind", ["gauss_newton", "secant", "hessian"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_a_standard_problem_ends_at_its_published_minimum(name, kind):
    problem = PROBLEMS[name]
    tolerance = max(TOLERANCE, 1e-10 * max(problem.minima))
    end = solve(Squares(problem.residuals, kind), problem.start, tolerance)
    assert end.termination == "converged"
    assert any(end.cost == pytest.approx(least, rel=1e-5, abs=1e-10) for least in problem.minima)


@pytest.mark.parametrize("kind", ["gauss_newton", "secant"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_within_bounds_that_exclude_the_minimum_scipy_finds_no_better(name, kind):
    problem = PROBLEMS[name]
    free = solve(Squares(problem.residuals), problem.start).point
    # Every other coordinate may go only half of its way.
    limited = (np.arange(len(free)) % 2 == 0) & (np.abs(free - problem.start) > 1e-6)
    half, rises = (problem.start + free) / 2, free > problem.start
    bounds = np.where(limited & ~rises, half, -np.inf), np.where(limited & rises, half, np.inf)
    objective = Squares(problem.residuals, kind, *bounds)
    tolerance = max(TOLERANCE, 1e-12 * objective.cost(problem.start))
    end = solve(objective, problem.start, tolerance)
    tight = dict.fromkeys(("ftol", "xtol", "gtol"), 1e-15)
    polished = least_squares(problem.residuals, end.point, bounds=bounds, x_scale="jac", **tight)
    assert end.termination == "converged" and objective.allows(end.point)
    assert end.cost - 2 * polished.cost < 100 * tolerance


@pytest.mark.parametrize("kind", ["gauss_newton", "secant"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_within_a_curved_constraint_scipy_finds_no_better(name, kind):
    problem = PROBLEMS[name]
    radius = np.linalg.norm(solve(Squares(problem.residuals), problem.start).point - problem.start)
    # A ball about the start would keep Chebyquad's symmetry, whose best point is a saddle: no
    # gradient leads away from it.
    centre = problem.start + radius / 10 * np.eye(len(problem.start))[0]
    objective = Squares(problem.residuals, kind, ball=(centre, radius / 2))
    tolerance = max(TOLERANCE, 1e-10 * objective.cost(problem.start))
    end = solve(objective, problem.start, tolerance)
    polished = minimize(
        lambda x: np.square(problem.residuals(x)).sum(),
        end.point,
        jac=objective.gradient,
        method="SLSQP",
        constraints={"type": "ineq", "fun": lambda x: radius / 2 - np.linalg.norm(x - centre)},
        options={"ftol": tolerance / 100},
    ).x
    better = objective.expand(end.point).trial(polished, repair=True)
    assert end.termination == "converged" and objective.allows(end.point)
    assert better is None or end.cost - better.cost < 100 * tolerance


@pytest.mark.parametrize("size", [20, 450])
def test_a_curvature_of_any_size_is_solved_without_its_flat_and_repeated_columns(size):
    rng = np.random.default_rng(0)
    J = rng.normal(size=(2 * size, size)) * np.logspace(-4, 4, size)
    J[:, 0] = 0.0
    rows = rng.normal(size=(3, 2 * size)) @ J
    curvature, H = Dense(J.T @ J), (J.T @ J)[1:, 1:]
    for damping in (0.0, 0.5, 0.0):
        expected = np.linalg.solve(H + damping * np.diag(H.diagonal()), rows[:, 1:].T).T
        expected = np.pad(expected, ((0, 0), (1, 0)))
        assert curvature.solve(rows[0], damping) == pytest.approx(expected[0], rel=1e-6)
        assert curvature.solve_rows(rows, damping) == pytest.approx(expected, rel=1e-6)
    J = np.column_stack([J, J[:, 1]])
    step = Dense(J.T @ J).solve(np.append(rows[0], rows[0, 1]), 0.0)
    assert step == pytest.approx([*expected[0], 0.0], rel=1e-6)


def test_the_step_solves_its_quadratic_programme():
    rng = np.random.default_rng(0)
    for _ in range(50):
        n, m = rng.integers(1, 7), rng.integers(1, 9)
        root, g = rng.normal(size=(n + 1, n)), 3 * rng.normal(size=n)
        H, limits = root.T @ root, Constraints(rng.normal(size=(m, n)), rng.uniform(0, 1, m))
        step, predicted, _ = newton_step(g, Dense(H), 0.0, limits)
        other = minimize(
            lambda x, g=g, H=H: g @ x + x @ H @ x / 2,
            np.zeros(n),
            method="SLSQP",
            constraints={"type": "ineq", "fun": lambda x, c=limits: c.slack - c.normals @ x},
            options={"ftol": 1e-12},
        )
        assert (limits.normals @ step <= limits.slack + 1e-7).all()
        assert predicted == pytest.approx(-other.fun, rel=1e-6, abs=1e-8)
        assert predicted == pytest.approx(-g @ step - step @ H @ step / 2, rel=1e-6, abs=1e-8)


def test_beside_a_region_with_no_cost_the_rest_is_fitted_and_the_end_is_a_stall():
    def residuals(x):
        undefined = 0.0 if x[0].real <= 1 else np.nan
        return np.array([x[0] - 3 + undefined, 5 * (x[1] - 2 * x[0]), x[2] - x[1]])

    end = solve(Squares(residuals), [0, 7, -4], tolerance=1e-6)
    assert end.termination == "stalled"
    assert end.point == pytest.approx([1, 2, 2], abs=2e-3)


def test_a_minimum_on_a_kink_has_converged():
    def residuals(x):
        return np.array([1 + x[0] * np.sign(x[0].real), 3 * (x[1] - x[0] - 2)])

    end = solve(Squares(residuals), [4, -3], tolerance=1e-6)
    assert end.termination == "converged" and end.cost == pytest.approx(1, abs=1e-5)


def test_a_limit_is_told_and_only_cuts_the_descent_short():
    problem = PROBLEMS["meyer"]
    ends = [solve(Squares(problem.residuals), problem.start, 1e-8, most) for most in (1, 5, 20)]
    assert [(end.termination, end.iterations) for end in ends] == [
        ("max_iterations", most) for most in (1, 5, 20)
    ]
    assert ends[0].cost > ends[1].cost > ends[2].cost


def test_restarts_go_on_until_the_best_optimum_is_confirmed():
    policy, standings, wanted = Restarts(least=2, most=9, confirmations=2), Standings(), []
    for name, cost in zip("abcd", (5.0, np.inf, 3.0, 2.99), strict=True):
        standings = standings.joined_by(name, cost)
        wanted.append(policy.wants_another(standings))
    assert wanted == [True, True, True, False] and standings.best == "c"
