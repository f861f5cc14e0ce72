"""Polynomial PE beside hand-written SciPy and SIPPY, on the peers' third workload.

The peers fit no offset and no initial state; `defaults` shows sysid with both. SIPPY takes a minute
on the long records, so it runs on them only with --long.
"""

import harness
import numpy as np

from core.local import Local
from tests.plants import job

MODELS = {
    "oe": {"type": "oe", "nb": 4, "nf": 4},
    "armax": {"type": "armax", "na": 4, "nb": 4, "nc": 2},
    "bj": {"type": "bj", "nb": 4, "nf": 4, "nc": 2, "nd": 2},
}
AT_REST = {"offset": False, "initial_state": "zero"}


def fit(data, model):
    """Return the estimator's time, and B, F, C and D."""
    local = Local()
    spec = job(local.upload({"u": data.u, "y": data.y}), model)
    seconds, result = harness.best_of(lambda: local.run(spec), lambda r: r.timing.compute_seconds)
    values = {name: summary.value for name, summary in result.parameters.items()}
    a, b, c, d, f = (
        [v for k, v in values.items() if k[0] == p and k[1].isdigit()] for p in "abcdf"
    )
    return seconds, (np.r_[0, b], np.r_[1, a, f], np.r_[1, c], np.r_[1, a, d])


def main():
    args, workloads = harness.options(__doc__, long=False), harness.workloads()
    harness.one_core()
    scipy = {
        row["case"]: row
        for row in harness.peer(args, "sysid", "w3_pem.py", "scipy")
        if "analytic" in row["peer"]
    }
    rows = []
    for size in (1000, 20000):
        for name, model in MODELS.items():
            data, case = workloads.siso(args.seed, name, size), f"{name} {size}"
            seconds, polynomials = fit(data, model | AT_REST)
            loss = workloads.score_siso(data, *polynomials)["loss"]
            wanted = size == 1000 or args.long
            sippy = (
                harness.peer(args, "sysid", "w3_pem.py", "sippy", name, size, budget=2)
                if wanted
                else []
            )
            row = [case, 1e3 * seconds, 1e3 * fit(data, model)[0]]
            for other in (scipy.get(case), sippy[0] if sippy else None):
                row += (
                    [other["wall_s"] / seconds, f"{loss / other['loss']:.5f}"]
                    if other
                    else [None, None]
                )
            rows.append(row)
    harness.table(
        ["case", "ms", "ms, defaults", "x SciPy", "loss / SciPy's", "x SIPPY", "loss / SIPPY's"],
        rows,
    )


if __name__ == "__main__":
    main()
