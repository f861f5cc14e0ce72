"""What any release has stored opens in this one. Mend a failure here with a migration."""

import io

import h5py
import numpy as np
import pytest

from app.store import accounts
from app.store.migrate import FORMAT
from tests.service import stored_format
from tests.service.deployment import Deployment
from tests.service.harness import body


def holds(answer, saved):
    """Whether an answer has all that was saved; a later release may add fields."""
    if isinstance(saved, dict):
        return all(name in answer and holds(answer[name], saved[name]) for name in saved)
    if isinstance(saved, list):
        return len(answer) == len(saved) and all(map(holds, answer, saved))
    return answer == saved


@pytest.mark.parametrize("number", range(1, int(FORMAT) + 1))
def test_a_database_of_each_format_is_served_resumed_and_extended(stack, tmp_path, number):
    class Restored(Deployment):
        def start_stores(self):
            super().start_stores()
            file = stored_format.FOLDER / f"{number}.json.xz"
            self.saved = stored_format.load(file, self.database)

    with Restored(tmp_path, stack, (1,)) as service:
        for path, saved in service.saved.items():
            assert holds(body(service.http.get(path), 200), saved), path

        def named(name):
            return body(service.http.get(f"/v1/jobs?label=is={name}"), 200)["items"][0]["id"]

        for item in body(service.http.get("/v1/jobs"), 200)["items"]:
            if item["status"] == "succeeded":
                result = service.result(item["id"])
                assert item["verdict"] == result["verdict"]
                assert (item["verdict"]["level"] == "good") == (not result["warnings"])
        assert service.job(named("cancelled"))["verdict"]["level"] == "unusable"
        for name in ("running", "queued"):
            b1 = service.result(named(name))["parameters"]["b1"]
            assert abs(b1["value"] - 0.2) < 4 * b1["std"]
        for name in ("pe", "em", "mcmc"):
            model = {"type": "fitted", "job": named(name)}
            steps = service.run({"model": model, "method": {"type": "step_response"}})
            assert steps["source"] == model["job"]
            assert steps["verdict"]["level"] == service.job(model["job"])["verdict"]["level"]
            step = steps["step_response"]["channels"]["y"]["u"]
            assert abs(step["value"][1] - 0.2) < 4 * step["std"][1]
        before = service.samples(named("mcmc"))["b1"]
        service.extend(named("mcmc"), 2 * before.shape[1])
        assert np.array_equal(np.hsplit(service.samples(named("mcmc"))["b1"], 2)[0], before)
        # Half of the draws may have no statistics. Replicating starts a process, so once will do.
        query = {"format": "netcdf", "thin": 50, "predictive": number == 1}
        export = service.http.get(f"/v1/jobs/{named('mcmc')}/samples", params=query)
        with h5py.File(io.BytesIO(export.raise_for_status().content)) as file:
            assert "posterior" in file and ("log_likelihood" in file) == (number == 1)
            assert np.isfinite(file.get("sample_stats/lp", 0)).all()
        assert accounts.usage(service.database, "alice") > 2 * before.nbytes
        for kind in ("jobs", "datasets"):
            for item in body(service.http.get(f"/v1/{kind}"), 200)["items"]:
                service.http.delete(f"/v1/{kind}/{item['id']}").raise_for_status()
        assert accounts.usage(service.database, "alice") == 0
