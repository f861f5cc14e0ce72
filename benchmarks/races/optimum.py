"""The best optimum of Boehm's stiff model, beside AMICI with fides.

sysid's time is that of default jobs from the middle of the bounds, with all their search, over the
number that arrive. Each must end within 0.01 of the best value, by SciPy's solver, to be equal.
The best is where fides ends from the published estimates, or any higher that is found.

Few of fides' starts arrive, and a share of so few takes many minutes to measure. So its time is
that of a start here, as a mean of 40, over the share of 2.4% that arrived in the published runs.
"""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from races.track import Lap
from tests.equations import published
from tests.equations.models import job

STARTS, ARRIVING, JOBS, NEAR = 40, 0.024, 3, 0.01


def by_fides(track, columns):
    problem = {
        "parameters": published.STAT5_ESTIMATES,
        "bound": published.STAT5_BOUND,
        "define": published.STAT5_DEFINE,
        "states": published.STAT5_STATES,
        "outputs": published.STAT5_OUTPUTS,
        "columns": {name: column.tolist() for name, column in columns.items()},
    }
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "problem.json")).write_text(json.dumps(problem))
        return track.peer("amici", "w7_optimum.py", "fides", file, STARTS)[0]


def run(track):
    record = published.stat5(track.seed)
    peer = by_fides(track, record.columns)
    build = partial(job, columns=record.columns, model=published.stat5_model(), method="pe")
    results = [track.local.run(build(track.local) | {"seed": track.seed + i}) for i in range(JOBS)]
    logs = [[one.value for one in result.parameters.values()] for result in results]
    ends = np.array([published.stat5_log_likelihood(record.columns, one) for one in logs])
    best = max(peer["from_known"], *peer["ends"], *ends)
    ours, theirs = (np.sum(np.array(one) > best - NEAR) for one in (ends, peer["ends"]))
    yield Lap(
        record.named("Boehm's optimum"),
        sum(result.timing.compute_seconds for result in results) / max(ours, 1),
        track.job(build, repeats=1),
        "AMICI, fides",
        peer["cpu_s"] / STARTS / ARRIVING,
        10,
        f"{best:.3f} in {ours} of {JOBS} jobs; {theirs} of {STARTS} starts",
        ours == JOBS,
    )
