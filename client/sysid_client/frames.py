"""The parts of a result as pandas tables."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from sysid_client.datasets import Vector
from sysid_client.wording import CURVES, quantities

if TYPE_CHECKING:
    from pandas import DataFrame

Part = Literal[
    "estimates",
    "samples",
    "outputs",
    "states",
    "step_response",
    "frequency_response",
    "closed_loop",
    "search",
    "impulse_response",
    "coherence",
    "noise_spectrum",
]


def of(result: Mapping[str, Any], part: str | None) -> "DataFrame":
    import pandas

    part = part or next((name for name in CURVES if result.get(name)), "estimates")
    if part == "estimates":
        rows = (result.get("parameters") or {}) | quantities(result)
        table = {name: _row(summary) for name, summary in rows.items()}
        return pandas.DataFrame.from_dict(table, orient="index", dtype=float).rename_axis("name")
    if not (found := result.get(part) or (result.get("plots") or {}).get(part)):
        raise ValueError(f"This result has no {part!r}.")
    if part == "search":
        return pandas.json_normalize(found).rename(columns=lambda c: c.removeprefix("orders."))
    if part in ("outputs", "states"):
        frame = pandas.DataFrame(_curves(found))
        times = result.get("times") or frame.index * result["channels"]["sample_time"]
        return frame.set_axis(times).rename_axis("time")
    if part == "closed_loop":
        curves = {name: band for name, band in found.items() if name != "time"}
        return pandas.DataFrame(_curves(curves), pandas.Index(found["time"], name="time"))
    if part in ("coherence", "noise_spectrum"):
        frequencies = result["frequency_response"]["frequencies"]
        return pandas.DataFrame(_curves(found), pandas.Index(frequencies, name="frequency"))
    axis, name = ("time", "time") if "time" in found else ("frequencies", "frequency")
    return pandas.DataFrame(_curves(found["channels"]), pandas.Index(found[axis], name=name))


def _row(summary: Mapping[str, Any]) -> dict[str, Any]:
    lower, upper = summary["interval"] or (None, None)
    row = {"value": summary["value"], "std": summary["std"], "lower": lower, "upper": upper}
    more = ("median", "mcse", "ess_bulk", "ess_tail", "r_hat")
    return row | {name: summary[name] for name in more if summary.get(name) is not None}


def _curves(node: Mapping[str, Any], *path: str) -> dict[tuple[str, ...], Vector]:
    """Return the lists in nested mappings, by their paths."""
    found: dict[tuple[str, ...], Vector] = {}
    for name, child in node.items():
        if isinstance(child, Mapping):
            found |= _curves(child, *path, name)
        elif child is not None:
            found[*path, name] = np.array(child, float)
    return found


def draws(samples: Mapping[str, Vector]) -> "DataFrame":
    import pandas

    shape = next(iter(samples.values()), np.empty((0, 0))).shape
    levels, codes = list(map(range, shape)), np.indices(shape).reshape(2, -1)
    index = pandas.MultiIndex(levels, codes, names=["chain", "draw"], verify_integrity=False)
    columns = {name: values.ravel() for name, values in samples.items()}
    return pandas.DataFrame(columns, index, copy=False)
