"""Every job that another release left half run ends, with a right result."""

import numpy as np
import pytest

from app.settings import Settings
from core.state import State
from tests.service import half_run, stored_format
from tests.service.deployment import Deployment
from tests.service.half_run import CHAINS, DRAWS, ESTIMATORS
from tests.service.harness import body
from tests.service.jobs import stable
from worker.slot import Slot

# Two estimates of a mean may differ by so many of their Monte Carlo errors, which are rough for
# chains this short. Some two thousand pairs are compared.
_ERRORS = 5.0


class Upgraded(Deployment):
    """An API on a restored database, whose jobs run in this process."""

    def __init__(self, folder, file):
        super().__init__(folder, "sqlite", ())
        self.file = file

    def start_stores(self):
        super().start_stores()
        stored_format.load(self.file, self.database)
        self.slot = Slot(Settings(**self.settings), "slot")

    def jobs(self, case):
        """Return the jobs of a case as (stage, ID)."""
        found = body(self.http.get("/v1/jobs", params={"label": f"case={case}"}), 200)["items"]
        return [(job["spec"]["labels"]["stage"], job["id"]) for job in found]

    def result(self, job):
        self.slot.work()
        return super().result(job)


@pytest.fixture(
    scope="module", params=sorted(file.name for file in half_run.FOLDER.glob("half_run_*"))
)
def upgraded(request, tmp_path_factory):
    file = half_run.FOLDER / request.param
    with (
        Upgraded(tmp_path_factory.mktemp("upgraded"), file) as service,
        pytest.MonkeyPatch.context() as patch,
    ):
        # The last format's states may still be today's. Another stamp makes them stale.
        patch.setattr(State, "version", State.version + 1)
        service.before = {job: service.samples(job) for c in CHAINS for _, job in service.jobs(c)}
        yield service


@pytest.mark.parametrize("case", ESTIMATORS)
def test_a_job_with_no_draws_gives_what_a_new_one_does(upgraded, case):
    jobs = upgraded.jobs(case)
    new = stable(upgraded.run(half_run.job_of(upgraded, case)))
    assert jobs and (case.startswith("kalman") or "queued" not in dict(jobs))
    for stage, job in jobs:
        assert stable(upgraded.result(job)) == new, stage


def summaries(result):
    found = result["parameters"] | result.get("derived", {})
    return {name: summary for name, summary in found.items() if summary.get("mcse")}


def assert_goes_on(service, job, result, old):
    """The job has kept its draws, and drawn new ones from the posterior of the `old` result."""
    for name, before in service.before[job].items():
        after = service.samples(job, parameters=name)[name]
        kept, new = np.hsplit(after, [before.shape[1]])
        np.testing.assert_array_equal(kept, before)
        # Only a chain that stands still at first may repeat a stored value.
        assert not np.isin(new, kept[kept != kept[:, -1:]]).any()
    assert "upgraded" in {note["code"] for note in result["notes"]}
    assert result["priors"] == old["priors"]
    assert result["sampling"]["sampler"] == old["sampling"]["sampler"]
    ours, theirs = summaries(result), summaries(old)
    assert ours.keys() & theirs.keys()
    for name in ours.keys() & theirs.keys():
        error = np.hypot(ours[name]["mcse"], theirs[name]["mcse"])
        assert abs(ours[name]["value"] - theirs[name]["value"]) < _ERRORS * error, name


@pytest.mark.parametrize("case", CHAINS)
def test_a_chain_keeps_its_draws_and_its_posterior(upgraded, case):
    jobs = dict(upgraded.jobs(case))
    ended = {
        stage: upgraded.result(jobs[stage]) for stage in {"finished", "refitted"} & jobs.keys()
    }
    new = stable(upgraded.run(half_run.job_of(upgraded, case)))
    for stage in ("lead", "branches"):
        assert stable(upgraded.result(jobs[stage])) == new, stage
    for stage in ("one chain sampling", "sampling", "waiting"):
        result = upgraded.result(jobs[stage])
        assert_goes_on(upgraded, jobs[stage], result, ended["finished"])
        if case == "stopping rule":
            assert result["converged"]
        else:
            assert [run.draws for run in half_run.runs_of(upgraded, jobs[stage])] == [
                0,
                DRAWS,
                DRAWS,
            ]
    for stage in {"finished", "cancelled", "refitted"} & jobs.keys():
        job, old = jobs[stage], ended.get(stage, ended["finished"])
        result = upgraded.extend(job, length := 3 * old["sampling"]["draws"])
        assert_goes_on(upgraded, job, result, old)
        assert result["sampling"]["draws"] == length
        assert result["sampling"]["evaluations"] > old["sampling"]["evaluations"]


def test_every_stored_free_basis_posterior_can_be_analysed(upgraded):
    indefinite = False
    for job in (job for stage, job in upgraded.jobs("nuts, free basis") if stage == "fitted"):
        fit, data = upgraded.result(job), upgraded.job(job)["spec"]["data"]
        q, s, r = (fit["parameters"][f"{name}[0,0]"]["value"] for name in "QSR")
        indefinite |= s * s > 1.001 * q * r
        model = {"type": "fitted", "job": job}
        steps = upgraded.run({"model": model, "method": {"type": "step_response"}})
        ours, theirs = (one["step_response"]["channels"]["y"]["u"] for one in (steps, fit["plots"]))
        assert ours["value"][1] == pytest.approx(theirs["value"][1], rel=1e-4)
        # Format 1 gives the best draw's likelihood, from which only the scale of the noise differs.
        filtered = upgraded.run({"data": data, "model": model, "method": {"type": "filter"}})
        assert filtered["log_likelihood"] == pytest.approx(fit["log_likelihood"], abs=5)
    assert indefinite == (upgraded.file.name == "half_run_1.json.xz")
