"""Long records on which a Wiener model of order 6 has poles to spare."""

import numpy as np
from scipy.signal import butter, cheby1, cheby2, lfilter

MODEL = {
    "type": "hammerstein_wiener",
    "order": 6,
    "output_nonlinearity": {"type": "piecewise_linear"},
}


def sandwich(rng, rows=40_000):
    """A diode's knee between two filters, as in the Wiener-Hammerstein benchmark."""
    u = lfilter(*butter(6, 10 / 25.6), rng.standard_normal(rows))
    x = lfilter(*cheby1(3, 0.5, 4.4 / 25.6), u)
    x /= x.std()
    y = lfilter(*cheby2(3, 40, 5 / 25.6), np.minimum(x, 0.4 + 0.35 * (x - 0.4)))
    return {"u": u, "y": y + 1e-3 * rng.standard_normal(rows)}


def validated(local, rng, seed):
    """Fit one record, and score another from its first 100 rows."""
    own, other = (
        {"dataset": local.upload(sandwich(rng)), "inputs": ["u"], "outputs": ["y"]} for _ in "12"
    )
    job = {"data": own, "validation": other | {"settle": 100}, "model": MODEL, "seed": seed}
    return local.run(job | {"method": {"type": "pe"}})
