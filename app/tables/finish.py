"""The step that follows every reader: missing values, tags, the time column and warnings."""

import contextlib

import numpy as np

from app.tables import channels, long_form, own_times, spelling, time_parts, timing
from app.tables.record import Admit, Draft, Options, Record, listed, one_line, unreadable
from core.errors import SpecError
from core.wording import suggest


def finish(draft: Draft, options: Options, admit: Admit) -> Record:
    unknown = [n for n in dict.fromkeys(options.ignore) if draft.columns.pop(n, None) is None]
    if not draft.columns:
        raise unreadable("It has no column of numbers.", "Set `delimiter` or `decimal`.")
    _mark_missing(draft, options)
    time_parts.join(draft)
    _note_units(draft)
    tags = long_form.spread(draft, options, admit)
    for name in unknown:
        if name not in tags:
            raise SpecError("ignore", f"There is no column {name!r}.", suggest(name, draft.columns))
    own_times.merge_pairs(draft, options, admit)
    if draft.unread:
        draft.warn("text_columns", f"Left out, as mostly text: {listed(draft.unread)}.")
    sample_time, clock = timing.settle(draft, options)
    channels.inspect(draft, but=clock.column if clock else None)
    _note_units(draft)
    draft.units |= dict.fromkeys(draft.stamps, "s")
    units = {name: one_line(unit, 50) for name in draft.columns if (unit := draft.units.get(name))}
    return Record(draft.columns, sample_time, clock, units, draft.how, draft.warnings)


def _note_units(draft: Draft) -> None:
    for name in draft.columns:
        if name not in draft.units:
            draft.units[name] = spelling.split_unit(name)[1] or ""


def _mark_missing(draft: Draft, options: Options) -> None:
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
