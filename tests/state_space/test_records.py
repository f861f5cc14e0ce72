"""Public records, over HTTP, against their published figures."""

import numpy as np
import pytest
from statsmodels.datasets import nile

from tests.state_space.systems import fixed, upload


def fit(service, u, y, model, method, split=None):
    data = upload(service, u, y)
    job = {"data": data, "model": {"type": "state_space"} | model, "method": method}
    if split:
        job |= {"data": data | {"rows": [0, split]}, "validation": data | {"rows": [split, len(y)]}}
    return service.run(job), data


@pytest.mark.parametrize(
    ("centred", "one_step", "simulation"), [(True, 95.3, 89), (False, 95.2, 85)]
)
def test_hair_dryer_by_em(service, records, centred, one_step, simulation):
    z = np.loadtxt(records / "daisy_hair_dryer.dat")
    z, model = (z - z.mean(0), {"offset": False}) if centred else (z, {})
    result, _ = fit(service, z[:, :1], z[:, 1:], model | {"order": 3}, {"type": "em"}, 500)
    score = result["fit"]["validation"]["y0"]
    assert score["prediction"] >= one_step and score["simulation"] >= simulation
    assert result["converged"] and (np.diff(result["trace"]["log_likelihood"]) >= 0).all()
    assert result["parameters"]["A[0,0]"]["std"] is None
    assert 0 < result["derived"]["gain[y0,u0]"]["std"] < 0.1


@pytest.mark.parametrize(
    "method", [{"type": "em"}, {"type": "em", "accelerate": False}, {"type": "pe"}]
)
def test_nile_has_durbin_and_koopmans_variances(service, method):
    y = nile.load().data.volume.to_numpy()[:, None]
    model = {"order": 1, "offset": False, "initial_state": "diffuse"}
    model["parameters"] = {"A": fixed(1), "C": fixed(1), "S": fixed(0)}
    result, _ = fit(service, np.empty((100, 0)), y, model, method)
    Q, R = (result["parameters"][name] for name in ("Q[0,0]", "R[0,0]"))
    assert [R["value"], Q["value"]] == pytest.approx([15099, 1469.1], rel=0.01)
    assert result["converged"] and result["warnings"] == []
    assert result["log_likelihood"] == pytest.approx(-633.4646, abs=1e-3)
