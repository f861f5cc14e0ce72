"""Long delays and several outputs, through the client."""

import numpy as np
import pytest
from scipy.signal import lfilter

Z = np.exp(0.05j)


@pytest.mark.parametrize(
    ("model", "delays"),
    [
        ({"type": "oe", "nb": 1, "nf": 1, "nk": 1100}, {"y": 1100}),
        ({"type": "state_space", "order": 1, "nk": 600}, {"y": 600}),
        (
            {"type": "oe", "nb": 1, "nf": 1, "outputs": {"y": {"nk": 3}, "z": {"nk": 40}}},
            {"y": 3, "z": 40},
        ),
    ],
)
def test_to_control_has_the_delays(client, model, delays):
    rng = np.random.default_rng(0)
    u = rng.normal(size=2000)
    columns = {
        name: lfilter([0] * nk + [1], [1, -0.8], u) + 0.01 * rng.normal(size=2000)
        for name, nk in delays.items()
    }
    result = client.fit(client.upload(columns | {"u": u}), "u", list(delays), model)
    truth = [Z**-nk / (1 - 0.8 / Z) for nk in delays.values()]
    np.testing.assert_allclose(np.ravel(result.to_control()(Z)), truth, rtol=0.005)
    assert result["verdict"]["level"] == "good"
