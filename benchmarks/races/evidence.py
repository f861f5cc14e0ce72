"""The evidence beside dynesty, on the peers' eighth workload.

Times are for a standard error of 0.05 in the log evidence. sysid's is that of a whole default `smc`
job, whose error must be smaller. dynesty runs with 1,000 live points, and its time is scaled to the
number that its own error says it would need. Within 0.1, and four of its stated errors, is equal.
"""

from functools import partial

from races.track import Lap
from tests.equations.models import equations, job

WANTED = 0.05
MEANS = {"linear": "a*u0 + b*u1 + c*u2 + d*u3", "bimodal": "a^2*u0 + b*u1 + c*u2 + d*u3"}


def run(track):
    workloads = track.workloads
    block = {name: {"prior": f"normal(0, {workloads.EVIDENCE_PRIOR_SD})"} for name in "abcd"}
    for peer in track.peer("dynesty", "w8_evidence.py", "dynesty"):
        data = workloads.regressions(track.seed)[peer["case"]]
        columns = {f"u{i}": column for i, column in enumerate(data.X.T)} | {"y": data.y}
        model = equations(block, {}, {"y": f"normal({MEANS[peer['case']]}, {data.sd})"})
        build = partial(job, columns=columns, model=model, method="mcmc", sampler="smc")
        (seconds, result), exact = track.estimator(build), workloads.log_evidence(data)
        error, stated = abs(result.log_evidence - exact), result.log_evidence_mcse
        accuracy = f"error {error:.3f} ± {stated:.3f}; "
        accuracy += (
            f"{abs(peer['value'] - exact):.3f} ± {peer['error']:.3f} in {peer['cpu_s']:.1f} s"
        )
        yield Lap(
            f"Evidence, {peer['case']}",
            seconds,
            track.job(build, repeats=1),
            "dynesty",
            peer["cpu_s"] * (peer["error"] / WANTED) ** 2,
            10,
            accuracy,
            error < min(0.1, 4 * stated) and stated < WANTED,
        )
