"""A fit as a MATLAB file."""

import re
import tempfile
from typing import Any

import numpy as np
from sysid_client import wording
from sysid_client.wording import Json


def saved(result: Json, verdict: Json) -> bytes:
    """Return a version 5 file. Names are the values of cell arrays, since they can be any text."""
    # SciPy writes text as UTF-8 but counts its characters, so that Octave cuts `°C` short.
    import matio

    channels = result["channels"]
    variables: dict[str, Any] = {
        "Ts": channels["sample_time"],
        "InputName": _cells(channels["inputs"]),
        "OutputName": _cells(channels["outputs"]),
        "parameters": _table(result.get("parameters") or {}),
        "quantities": _table(wording.quantities(result)),
        "verdict": dict(verdict),
        "warnings": _cells([warning["message"] for warning in result.get("warnings", [])]),
    }
    if system := result.get("system") or result.get("delayed_system"):
        n, m, p = len(system["A"]), len(channels["inputs"]), len(channels["outputs"])
        shapes = {"A": (n, n), "B": (n, m), "C": (p, n), "D": (p, m)}
        shapes |= {"input_offset": (m, 1), "output_offset": (p, 1), "initial_state": (-1, 1)}
        shapes |= {"delays": (p, m)}
        found = {k: np.array(system[k], float).reshape(shapes[k]) for k in shapes if k in system}
        # Matrices that lack their delays must not pass for the plant's.
        variables |= {"delayed_system": found} if "delays" in found else found
    if plant := result.get("continuous"):
        n, m, p = len(plant["A"]), len(channels["inputs"]), len(channels["outputs"])
        shapes = {"A": (n, n), "B": (n, m), "C": (p, n), "D": (p, m), "dead_times": (p, m)}
        variables["continuous"] = {k: np.array(plant[k], float).reshape(shapes[k]) for k in shapes}
    if controller := result.get("controller"):
        variables["controller"] = dict(controller)
    if covariance := result.get("covariance"):
        matrix = np.array(covariance["matrix"], float)
        variables["covariance"] = {"name": _cells(covariance["names"]), "matrix": matrix}
    for name in ("equation", "log_likelihood", "converged"):
        if result.get(name) is not None:
            variables[name] = result[name]
    with tempfile.NamedTemporaryFile(suffix=".mat") as file:
        matio.save_to_mat(file.name, _narrowed(variables), version="v7", do_compression=False)
        return file.read()


def _narrowed(node: Any) -> Any:
    """Replace the characters that take two of MATLAB's, with which SciPy cannot read a file."""
    if isinstance(node, dict):
        return {name: _narrowed(child) for name, child in node.items()}
    return re.sub("[\U00010000-\U0010ffff]", "\ufffd", node) if isinstance(node, str) else node


def _cells(texts: list[str]) -> np.ndarray[Any, Any]:
    return np.array(list(map(_narrowed, texts)), object).reshape(-1, 1)


def _table(summaries: Json) -> dict[str, Any]:
    """Return a structure for `struct2table`, with NaN for null."""
    rows = [[s["value"], s["std"], *(s["interval"] or (None, None))] for s in summaries.values()]
    columns = np.array(rows, float).reshape(-1, 4).T
    figures = zip(("value", "std", "lower", "upper"), columns, strict=True)
    return {"name": _cells(list(summaries)), **dict(figures)}
