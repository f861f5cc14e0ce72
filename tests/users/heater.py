"""The manual's record, and what is true of the plant that made it."""

from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
CSV = ROOT / "examples" / "heater.csv"
TIME, HEATER, TEMP = np.loadtxt(CSV, delimiter=",", skiprows=2, encoding="utf-8").T
GAIN, TAU = 0.6, 40.0
OE = {"type": "oe", "nb": 1, "nf": 1, "nk": 3}
ENDLESS = {"type": "mcmc", "draws": 10**7, "thin": 100, "chains": 1}


def job(dataset, method="pe", **fields):
    data = {"dataset": dataset, "inputs": ["heater"], "outputs": ["temp"]}
    method = {"type": method} if isinstance(method, str) else method
    return {"data": data, "model": OE, "method": method, "seed": 1, **fields}
