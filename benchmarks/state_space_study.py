"""Default fits to random stable systems: do they find the optimum, and do intervals cover?

A fit succeeds if the determinant of its innovation covariance is within 1% of that of a fit started
at the truth. Coverage is pooled over gains, poles and innovation covariances, in the fits with no
warning about cancellation; a pole counts if its neighbours are five standard errors away.
"""

import harness
import numpy as np
from scipy.linalg import solve_discrete_are

from core.local import Local
from tests.state_space.systems import random_system, record, run, values_of

ROWS = 1000


def truths(system, result):
    """Yield the kind, the summary and the true value of each identifiable quantity."""
    s, derived = system, result.derived
    gain = s.C @ np.linalg.solve(np.eye(len(s.A)) - s.A, s.B)
    F = s.C @ solve_discrete_are(s.A.T, s.C.T, s.Q, s.R, s=s.S) @ s.C.T + s.R
    for i, j in np.ndindex(gain.shape):
        yield "gain", derived[f"gain[y{i},u{j}]"], gain[i, j]
    for i, j in zip(*np.triu_indices(len(F)), strict=True):
        yield "innovation covariance", derived[f"innovation_covariance[y{i},y{j}]"], F[i, j]
    true, found = np.linalg.eigvals(s.A), np.array([complex(*pole) for pole in result.poles])
    for i, pole in enumerate(found):
        real, apart = derived.get(f"pole[{i}].real"), np.abs(np.delete(found, i) - pole)
        if real and real.std and (apart > 5 * real.std).all():
            nearest = true[np.abs(true - pole).argmin()]
            yield "pole", real, nearest.real
            if imaginary := derived.get(f"pole[{i}].imag"):
                yield "pole", imaginary, nearest.imag


def study(seed, systems, method):
    reached, converged, quiet, seconds, covered = [], [], [], [], {}
    for case in range(systems):
        rng, local = np.random.default_rng([seed, case]), Local()
        n, m, p = rng.integers(1, 9), rng.integers(1, 4), rng.integers(1, 4)
        system = random_system(rng, n, m, p, noise=10 ** rng.uniform(-1.5, 0))
        u, y = record(rng, system, ROWS, colour=rng.choice([0, 0.7]))
        result = run(local, u + 3, y - 5, {"order": int(n)}, method)
        oracle = run(local, u + 3, y - 5, {"parameters": values_of(system)}, method)
        reached.append(2 * (oracle.log_likelihood - result.log_likelihood) / ROWS < np.log(1.01))
        converged.append(result.converged)
        quiet.append(not result.warnings)
        seconds.append(result.timing.compute_seconds)
        if all(warning.code != "pole_zero_cancellation" for warning in result.warnings):
            for kind, summary, truth in truths(system, result):
                low, high = summary.interval or (np.nan, np.nan)
                covered.setdefault(kind, []).append(low <= truth <= high)
    shares = [reached, converged, quiet, np.concatenate(list(covered.values())), *covered.values()]
    return [method, *(100 * float(np.mean(share)) for share in shares), 1e3 * np.mean(seconds)]


def main():
    args = harness.options(__doc__, systems=200)
    header = ["method", "% within 1%", "% converged", "% with no warning", "% covered"]
    rows = [study(args.seed, args.systems, method) for method in ("pe", "em")]
    harness.table([*header, "gains", "innovation covariances", "poles", "mean ms"], rows)


if __name__ == "__main__":
    main()
