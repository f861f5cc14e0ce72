"""What a column's name and size say about the time that it may hold."""

import functools
import re
import unicodedata

import numpy as np

from app.tables import spelling
from core.arrays import Vector

DAY = 86_400.0
UNITS = {
    "ns|nsecs?|nanos|nanosec|nanoseconds?": 1e-9,
    "[uµμ]s|usecs?|micros|microseconds?": 1e-6,
    "ms|msecs?|millis|millitm|milliseconds?": 1e-3,
    "s|secs?|seconds?|sek|seg": 1.0,
    "mins?|minutes?": 60.0,
    "h|hrs?|hours?": 3600.0,
    "d|days?": DAY,
}
_UNIT = re.compile("|".join(UNITS))
_WORDS = (
    "time|times|timestamp|stamp|datetime|date|datenum|elapsed|uptime|zeit|zeitstempel|tempo|temps"
    "|tiempo|tijd|tid|czas"
)
_TIME = re.compile(
    r"_?(?:(?:elapsed|relative|rel|abs|unix|epoch|run|test|total|sim|log|date)[ _/]?)?"
    rf"(?:{_WORDS})(?:[ _]?(?:stamp|elapsed|utc|string|domain|vector|axis))?"
    r"|t_?stamp|tout|x_value|x-axis|millis|micros|seconds|secs|minutes|hours"
)
_MENTION = re.compile(rf"(?<![^\W_])(?:t|{_WORDS})\d*(?![^\W_])")
_FREQUENCY = re.compile(r"(?<![^\W_])(?:[fwω]|omega|freq[^\W_]*|[kmg]?hz|rad/s)(?![^\W_])")
_COUNTER = re.compile(r"column1|unnamed.*|index|idx|samples?|sequence|rows?|[kni#]|no\.?|nr\.?")

# A sample time, or a rate, under one of its usual names.
STEP = (
    r"ts|dt|delta[ _]?[tx]|t[ _]?inc|(?:x|wf)?[ _]?increment|time[ _]?step"
    r"|sampl(?:e|ing)[ _]?(?:time|interval|period)"
)
RATE = r"fs|(?:sampl(?:e|ing)|scan)[ _]?(?:rate|frequency)"


@functools.lru_cache(2**12)
def split(name: str) -> tuple[str, float | None]:
    """Return a name in lower case without its unit of time, and the seconds in that unit."""
    stem, unit = spelling.split_unit(unicodedata.normalize("NFKC", name).lower())
    for spellings, seconds in UNITS.items():
        if re.fullmatch(spellings, unit or stem):
            return stem, seconds
        if found := re.fullmatch(rf"(.+?)(?:[ _/.,]+(?:in[ _])?|(?<=time))(?:{spellings})", stem):
            return (stem, None) if stem == "times" else (found[1], seconds)
    # Simulink's time is always in seconds.
    return stem, 1.0 if stem == "tout" else None


def seconds_in(name: str) -> float | None:
    """Return the seconds in the unit that `name` is, or ends in."""
    return split(name)[1]


def is_unit(name: str) -> bool:
    return bool(_UNIT.fullmatch(name.lower()))


def unit_of(seconds: float | None) -> str:
    return {1e-9: "ns", 1e-6: "us", 1e-3: "ms", 1: "s", 60: "min", 3600: "h", DAY: "d"}.get(
        seconds or 0, ""
    )


def is_time(name: str) -> bool:
    return bool(_TIME.fullmatch(split(name)[0]))


def is_counter(name: str) -> bool:
    return bool(_COUNTER.fullmatch(name.lower()))


def is_frequency(name: str) -> bool:
    return bool(_FREQUENCY.search(name.lower()))


def words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", name.lower()))


def mentions_time(name: str) -> bool:
    return bool(_MENTION.search(name.lower())) or is_time(name)


def step_in(name: str, value: float) -> float | None:
    """Return the sample time that a constant such as `Ts`, `dt_ms` or `fs` states."""
    stem, seconds = split(name)
    if not 1e-30 < value < 1e30:
        return None
    if re.fullmatch(STEP, stem):
        return value * (seconds or 1.0)
    return 1 / value if re.fullmatch(RATE, stem) else None


def directions(values: Vector) -> tuple[float, float]:
    """Return the shares of the steps that rise, and that fall."""
    known = values[~lost] if (lost := np.isnan(values)).any() else values
    steps = max(len(known) - 1, 1)
    later, earlier = known[1:], known[:-1]
    return np.count_nonzero(later > earlier) / steps, np.count_nonzero(later < earlier) / steps
