"""A sample time that is stated above a table, as oscilloscopes and loggers write it."""

import re
from collections.abc import Sequence
from dataclasses import replace

from app.tables import spelling, time_names
from app.tables.layout import Layout, Row
from app.tables.record import Draft

_NAME = f"{time_names.STEP}|{time_names.RATE}"
_SETTING = re.compile(
    rf"(?i)(?:^|\t)[#%/ ]*(?P<name>{_NAME}) ?(?:[\[(](?P<above>[^\])]{{1,9}})[\])])?[ :=\t]+"
    r"(?P<value>\d[\d.,]*(?:e[-+]?\d+)?)[ \t]*(?P<unit>[^\s\d,;]*)"
)
_HERTZ = {"hz": 1.0, "khz": 1e3, "sa/s": 1.0, "s/s": 1.0, "ksa/s": 1e3, "msa/s": 1e6, "gsa/s": 1e9}


def note(rows: Sequence[Row], found: Layout, draft: Draft) -> Layout:
    """Note the sample time, and return the layout without the columns that only state it."""
    for row in rows[: found.start]:
        for setting in _SETTING.finditer("\t".join(row)[:2000]):
            unit = setting["above"] or setting["unit"]
            _note(setting["name"], setting["value"], unit, draft.hints)
    names, units = list(found.names), list(found.units)
    first = [*rows[found.start], *[""] * len(names)] if found.start < len(rows) else names
    for i, (name, unit) in enumerate(zip(found.names, found.units, strict=True)):
        if not first[i] and (spelling.kind(unit) == "value" or "=" in name):
            _note(name, unit, "", draft.steps)
            names[i] = units[i] = ""
    return replace(found, names=names, units=units)


def _note(name: str, text: str, unit: str, steps: dict[str, float]) -> None:
    # 1,000 may be one or a thousand.
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        return
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        return
    is_rate = bool(re.fullmatch(time_names.RATE, name.lower()))
    if seconds := time_names.seconds_in(unit) if "/" not in unit else None:
        # A `sample rate` of 10 s is a sample time.
        step = time_names.step_in("ts", value * seconds)
    else:
        scale = (1e6 if unit == "MHz" else _HERTZ.get(unit.lower(), 0)) if is_rate else 0
        step = time_names.step_in(name, value * (scale if unit else 1))
    if step:
        steps[name] = float(f"{step:.12g}")
