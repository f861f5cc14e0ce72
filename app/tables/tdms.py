"""LabVIEW's TDMS, in which each channel has its own start and its own step."""

import functools
import io
from typing import Any

import nptdms
import numpy as np

from app.tables import time_names
from app.tables.record import Admit
from app.tables.variables import Axis, Variable

# A start this soon after LabVIEW's epoch, 1904, is a time from the start of the test.
_FIRST_DATE = np.datetime64("1910-01-01")
_EPOCH = np.datetime64("1904-01-01")


def load(data: bytes, admit: Admit) -> dict[str, Any]:
    groups = nptdms.TdmsFile.read(io.BytesIO(data)).groups()
    starts = [_start(c) for group in groups for c in group.channels() if len(c) > 1]
    first = min((start for start in starts if start >= _FIRST_DATE), default=_EPOCH)
    shared = functools.cache(
        lambda start, step: Axis(start=start, step=step, source="wf_increment")
    )

    def axis(channel: Any) -> Axis | None:
        given = channel.properties
        scale = time_names.seconds_in(str(given.get("wf_xunit_string") or "s"))
        if not scale or not given.get("wf_increment", 0) > 0:
            return None
        start = _start(channel)
        late = (start - (first if start >= _FIRST_DATE else _EPOCH)) / np.timedelta64(1, "s")
        offset = scale * given.get("wf_start_offset", 0)
        return shared(float(late + offset), float(scale * given["wf_increment"]))

    def variables(channels: list[Any]) -> dict[str, Variable]:
        # Single values that were logged in a loop have a step of 1, and their times in a channel.
        clocked = any(len(c) > 1 and _is_clock(c) for c in channels)
        return {
            c.name: Variable(
                np.asarray(c[:], str if c.dtype.kind == "O" else None),
                None if clocked and c.properties.get("wf_increment") == 1 else axis(c),
                str(c.properties.get("unit_string") or "") or None,
            )
            for c in channels
        }

    return {group.name: variables(group.channels()) for group in groups}


def _start(channel: Any) -> np.datetime64:
    start = channel.properties.get("wf_start_time")
    return start if isinstance(start, np.datetime64) else _EPOCH


def _is_clock(channel: Any) -> bool:
    return channel.dtype.kind == "M" or time_names.is_time(channel.name)
