"""The step that follows every reader: missing values, the time column and warnings."""

import contextlib

import numpy as np

from app.tables import channels, spelling, timing
from app.tables.record import Draft, Options, Record, unreadable
from core.errors import SpecError
from core.wording import suggest


def finish(draft: Draft, options: Options) -> Record:
    for name in dict.fromkeys(options.ignore):
        if draft.columns.pop(name, None) is None:
            raise SpecError("ignore", f"There is no column {name!r}.", suggest(name, draft.columns))
    if not draft.columns:
        raise unreadable("It has no column of numbers.", "Set `delimiter` or `decimal`.")
    codes = []
    for word in options.missing:
        with contextlib.suppress(ValueError):
            codes.append(float(word.replace(",", ".")))
    for name, values in draft.columns.items():
        if codes and name not in draft.stamps:
            values[np.isin(values, codes)] = np.nan
        if (infinite := np.isinf(values)).any():
            raise unreadable(
                f"{name!r} is infinite in row {infinite.argmax()}.",
                f"Set `missing` to '{values[infinite.argmax()]}', or `ignore` to {name!r}.",
            )
        if unit := spelling.split_unit(name)[1]:
            draft.units.setdefault(name, unit)
    sample_time, clock = timing.settle(draft, options)
    channels.inspect(draft, but=clock.column if clock else None)
    draft.units |= dict.fromkeys(draft.stamps, "s")
    units = {name: unit for name, unit in draft.units.items() if name in draft.columns}
    return Record(draft.columns, sample_time, clock, units, draft.how, draft.warnings)
