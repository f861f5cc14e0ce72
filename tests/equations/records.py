"""The job files for public records, and the best published scores: for tests and benchmarks."""

import json
import subprocess
import sys
from pathlib import Path

from tests.records import LISTED

EXAMPLES = Path(__file__).parents[2] / "examples" / "equations"
TARGETS = {
    "tanks": {"RMSE, V": 0.18},
    "silverbox": {"multisine, mV": 0.23, "arrow, mV": 0.33, "short arrow, mV": 0.23},
    "emps": {"fit, %": 96.8},
}


def fit(name, url, records, seed=0):
    """Return the result of `sysid fit` on a job file."""
    text = (EXAMPLES / f"{name}.yaml").read_text(encoding="utf-8")
    (folder,) = {(records / file).parent for file in LISTED if file in text}
    options = [f"--folder={folder}", f"--url={url}", f"--seed={seed}", "--json"]
    command = [sys.executable, "-P", "-m", "app", "fit", EXAMPLES / f"{name}.yaml", *options]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def scores(name, result):
    """Return the score of each test, in the units of its target."""
    tests = [test["y"] for test in result.get("validations") or [result["fit"]["validation"]]]
    if name == "emps":
        return [test["simulation"] for test in tests]
    return [test["simulation_rmse"] * (1e3 if name == "silverbox" else 1) for test in tests]


def met(name, score, target):
    return score >= target if name == "emps" else score <= target
