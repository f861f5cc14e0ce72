"""How people write numbers, times, units and nothing. Python and Arrow read the same patterns."""

import re

_MISSING = """nan -nan +nan nan(ind) -nan(ind) na n/a n.a. <na> nat null none nil missing - -- ---
– — . ? \\n #n/a #na #nv #div/0! #value! #num! #ref! #name? #null! 1.#qnan -1.#qnan
1.#ind -1.#ind"""
MISSING = frozenset(["", "no data", *_MISSING.split()])
SWITCHES = {"true": 1, "false": 0, "on": 1, "off": 0, "yes": 1, "no": 0, "wahr": 1, "falsch": 0}

# What may stand between thousands whatever the decimal mark is.
SPACERS = " '’\u00a0\u202f"


def number(mark: str) -> str:
    """Return the pattern of a number with this decimal mark, perhaps with thousands set apart."""
    other = "," if mark == "." else "."
    plain = rf"(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eEdD][-+−]?[0-9]+)?"
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{other}{SPACERS}][0-9]{{3}})+(?:[{mark}][0-9]*)?"
    return rf"^[-+−]?(?:{plain}|{grouped})$"


MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?:{'|'.join(MONTHS)})[a-z]*"
_DATE = (
    rf"(?:[a-z]{{3,9}},? )??(?P<a>[0-9]{{1,4}}|{_MONTH})(?:[-/.]| )(?P<b>[0-9]{{1,2}}|{_MONTH})"
    r"(?:[-/.]|,? )(?P<c>[0-9]{4}|[0-9]{2})"
)
_CLOCK = (
    r"(?P<h>[0-9]{1,4}):(?P<m>[0-9]{1,2})(?::(?P<s>[0-9]{1,2}))?(?:[.,:](?P<f>[0-9]+))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<zh>[-+][0-9]{2}):?(?P<zm>[0-9]{2})?)?"
)
STAMP = rf"(?i)^(?:{_DATE}|(?P<d>[0-9]{{1,5}}) days?)?[t_, ]*(?:{_CLOCK})?$"
# A day and a month with no year, which only the time after them tells from a number.
YEARLESS = (
    rf"(?i)^([0-9]{{1,2}}[-/][0-9]{{1,2}}|[0-9]{{1,2}}\.[0-9]{{1,2}}\.|{_MONTH} +[0-9]{{1,2}}"
    rf"|[0-9]{{1,2}}[- ]{_MONTH}),? +([0-9]{{1,2}}:[0-9]{{2}}.*)$"
)

COMMENT, COMMENT_MARKS = r"^\s*(?:#|%|//|```)", b"#%/`"
_UNITS = """s sec secs second seconds ms msec us µs μs ns min minutes h hr hours d day days v mv kv
volt volts a ma amp amps w kw mw wh kwh j kj n kn nm k c f degc degf deg degrees rad m mm cm km um
in ft g kg mg lb l ml pa kpa mpa hpa bar mbar psi hz khz rpm ohm ppm db percent pct counts pu unit
units none ts rn smp avg"""
_UNIT_WORDS = frozenset(_UNITS.split())
_UNIT_SHAPE = re.compile(
    r"[\[(].*[\])]|-|\S{0,4}[%°/^²³Ω]\S{0,5}|[hHdDyYmMsS:./ -]{5,}"
    r"|\S{1,6}/\(.{1,20}\)|\(.{1,20}\)/\S{1,5}"
)
# Brackets, which may hold one more pair.
_BRACKETS = r"[\[(]((?:[^\[\]()]|[\[(][^\[\]()]*[\])])*)[\])]"
_SUFFIXED = re.compile(r"([-+−]?[0-9][0-9.,]*) ?(%|[°µμA-Za-z][^\s,;]{0,7})")
_VALUE = re.compile(f"{number('.')}|{number(',')}|^[-+]?inf(?:inity)?$", re.IGNORECASE)


def is_unit(cell: str) -> bool:
    return cell.lower() in _UNIT_WORDS or bool(re.fullmatch(_UNIT_SHAPE, cell))


def suffix(cell: str) -> str | None:
    """Return the unit in a cell such as `20.5 °C`."""
    found = _SUFFIXED.fullmatch(cell)
    return found[2] if found and is_unit(found[2]) else None


def is_stamp(cell: str) -> bool:
    if " " in cell and (yearless := re.match(YEARLESS, cell)):
        cell = yearless[2]
    found = re.match(STAMP, cell)
    return bool(found and (found["a"] or found["h"])) and not _VALUE.match(cell)


def kind(cell: str) -> str:
    """Return what a trimmed cell holds: `missing`, `value` or `text`."""
    if cell.lower() in MISSING:
        return "missing"
    value = len(cell) < 80 and (_VALUE.match(cell) or is_stamp(cell) or suffix(cell))
    return "value" if value else "text"


def is_comment(cell: str) -> bool:
    return bool(re.match(COMMENT, cell)) and cell.strip().lower() not in MISSING


def unbracketed(unit: str) -> str:
    found = re.fullmatch(_BRACKETS, unit := unit.strip())
    return found[1].strip() if found else unit


def split_unit(name: str) -> tuple[str, str | None]:
    """Return `Heater 1` and `%` for `Heater 1 (%)`, and also for `Heater 1 [%](hourly)`."""
    if not name.endswith((")", "]", "）")):
        return name, None
    name = name.replace("（", "(").replace("）", ")")
    found = re.fullmatch(r"(.+?) +([^\s\[(]+/\([^()]*\))", name)
    found = found or re.fullmatch(r"(.+?)\s*\[([^\[\]]*)\] ?\([^()]*\)", name)
    found = found or re.fullmatch(rf"(.+?)\s*{_BRACKETS}", name)
    return (found[1], found[2].strip()) if found else (name, None)
