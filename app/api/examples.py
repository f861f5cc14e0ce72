"""The examples in the API's docs. Each job runs on the dataset, given its ID."""

from typing import Any

_U = [1, 1, 1, -1, -1, 1, -1, -1, -1, -1, 1, 1, -1, 1, 1, 1, 1, 1, -1, -1, 1, -1, -1, 1]
_Y = [0.02, 0.47, 0.93, 1.2, 0.51, -0.14, 0.43, -0.2, -0.62, -1.05, -1.29, -0.57]
_Y += [0.08, -0.47, 0.16, 0.6, 1.02, 1.27, 1.55, 0.71, 0.09, 0.54, -0.03, -0.56]
_DATA = {"dataset": "ID", "inputs": ["u"], "outputs": ["y"]}
_OE = {"type": "oe", "nb": 1, "nf": 1, "nk": 1}

DATASETS = {"A first-order plant": {"columns": {"u": _U, "y": _Y}, "sample_time": 0.1}}

JOBS: dict[str, Any] = {
    "Output error by prediction error": {"data": _DATA, "model": _OE, "method": {"type": "pe"}},
    "State space by EM": {
        "data": _DATA,
        "model": {"type": "state_space", "order": 1},
        "method": {"type": "em"},
    },
    "A posterior by MCMC": {
        "data": _DATA,
        "model": _OE,
        "method": {"type": "mcmc"},
        "seed": 1,
        "labels": {"plant": "demo"},
    },
}

EXTENSIONS = {"To 20,000 draws a chain": {"draws": 20_000}}
