"""A microcontroller's output as `name: value` or `name = value`, on one line or on several."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.tables import cells, spelling
from app.tables.layout import Layout
from app.tables.record import Admit, Draft, Labels, Options, unreadable

_CLOCK = r"[0-9]{1,2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]+)?Z?"
# What a terminal program, or the board itself, puts before the pairs.
_LEAD = (
    rf"^\s*\[?((?:[0-9]{{1,4}}[-/.][0-9]{{1,2}}[-/.][0-9]{{2,4}}[ T])?{_CLOCK}|[0-9]+(?:\.[0-9]+)?)"
    r"(?:\]| ?->| ?>|[,;:\t ])"
)
_VALUE = rf"[^\s,;|&}}]*(?:,[0-9][^\s,;|&}}]*)*(?: {_CLOCK})?"
# Colour codes, quotes and no-break spaces count as blanks.
_DRESS = '\x1b\\[[0-9;]*m|["\u00a0]'
_BETWEEN = re.compile(r"[,;|&\t]|\s{2,}")
# What sets the parts of a line apart once they are found, and the name of what leads it.
_MARK, _LEAD_NAME = "\x01", "\x02"
# Messages between the pairs may be this many times as various as the columns.
_TEXTS_PER_COLUMN = 100
Indices = NDArray[np.intp]


def signs(head: list[bytes]) -> str | None:
    """Return the signs between names and values, if most of the lines are such pairs."""
    if not any(sign in line for line in head[-60:] for sign in (b":", b"=")):
        return None
    lines = [line[:1000].decode(errors="replace").strip() for line in head[-60:]]
    lines = [line for line in lines if re.search(r"\w", line)]
    best, most = None, max(len(lines) / 2, 1)
    for each in (":", "=", ":="):
        found = [names for line in lines if (names := _names(line, each))]
        counts = Counter(name for names in found for name in names)
        # Settings above a table are pairs too, but each is given once.
        repeated = [names for names in found if any(counts[name] > 1 for name in names)]
        if len(repeated) > len(lines) / 2 and (score := sum(map(len, repeated))) > most:
            best, most = each, score
    return best


def least_size(data: bytes, head: list[bytes], signs: str) -> tuple[int, int]:
    """Return counts of rows and columns that are quick to take, and too low if anything."""
    lines = (line[:1000].decode(errors="replace").strip() for line in head[-60:])
    width = len({name for line in lines for name in _names(line, signs)})
    marks = sum(data.count(mark.encode()) for mark in f"{signs}\n")
    # A value has its sign, and may have its own line, an empty one, and a time with two colons.
    return marks // (5 * width), width


def _names(line: str, signs: str) -> list[str]:
    """Return the names that have numbers, if the line holds nothing but pairs."""
    bare = re.sub(_LEAD, "", re.sub(_DRESS, " ", line).strip())
    *parts, rest = re.split(rf"[{signs}][ \t]*({_VALUE})", bare)
    texts, values = parts[::2], parts[1::2]
    names = [_unit_and_name(text, bool(i))[1] for i, text in enumerate(texts)]
    if (
        not texts
        or spelling.is_comment(line)
        or re.search(r"[,;|\t]\s*[-+.\d]", "".join(texts) + rest)
    ):
        return []
    # One pair after a number is more likely a table with a column of notes.
    if _BETWEEN.search(texts[0].strip()) or (len(names) == 1 and re.match(r"[\d.]+[,;\t ]", line)):
        return []
    pairs = zip(names, values, strict=True)
    return [n for n, value in pairs if re.match(r"[^\W\d]", n) and spelling.kind(value) == "value"]


def _unit_and_name(text: str, follows: bool) -> tuple[str, str]:
    """Split the text before a value into the unit of the value that it `follows`, and its name."""
    *before, name = _BETWEEN.split(text.rstrip())
    unit = before[0].strip() if before else ""
    if follows and not before and len(words := name.split(maxsplit=1)) == 2:
        unit, name = words if spelling.is_unit(words[0]) else ("", name)
    return unit if spelling.is_unit(unit) else "", name.rpartition(":")[2].strip(" {>-/\"'")


@dataclass(frozen=True)
class _Pairs:
    """Each pair's line, its signal as a place in `names`, its value, and the unit after that."""

    line: Indices
    signal: Indices
    values: pa.StringArray
    unit: Indices
    names: list[str]
    units: list[str]


def read(
    lines: pa.StringArray, signs: str, cut: bool, options: Options, admit: Admit, draft: Draft
) -> Draft:
    """`cut` says that no line end follows the last line."""
    lines = lines[options.skip_rows : max(len(lines) - options.skip_footer, 0)]
    pairs = _pairs(lines, signs, admit)
    if not len(pairs.line):
        raise unreadable("It has no name with more than one value.", "Send a longer capture.")
    row = _rows(pairs, draft)
    each = sorted(Labels(pairs.signal, pairs.names).rows(), key=lambda own: own[:1].tolist())
    each = [own for own in each if len(own)]
    admit(rows := int(row[-1]) + 1, len(each))
    columns = []
    for own in each:
        places = np.full(rows, -1)
        places[row[own[::-1]]] = own[::-1]
        values = pairs.values.take(pa.array(places, mask=places < 0))
        columns.append(pa.chunked_array([values.fill_null("")]))
    body = cells.Body(columns, np.full(rows, len(columns)), cut=cut)
    body.lines = options.skip_rows + 1 + pairs.line[np.searchsorted(row, np.arange(rows))]
    if cut:
        body.lengths[-1] = np.count_nonzero(row == rows - 1)
    names = [pairs.names[pairs.signal[own[0]]].replace(_LEAD_NAME, "") for own in each]
    units = [pairs.units[pairs.unit[own[len(own) // 2]]] for own in each]
    draft.how["format"] = "pairs"
    plain = options.model_copy(update={"skip_footer": 0, "empty_rows": "missing"})
    cells.convert(body, Layout(0, 0, names, units), plain, draft)
    # A number that leads each line is the time, if it rises.
    draft.named = bool(names[0])
    return draft


def _pairs(lines: pa.StringArray, signs: str, admit: Admit) -> _Pairs:
    lines = pc.if_else(pc.match_substring_regex(lines, spelling.COMMENT), "", lines)
    lines = pc.replace_substring_regex(lines, f"[{_MARK}{_LEAD_NAME}]|{_DRESS}", " ")
    lines = pc.replace_substring_regex(lines, _LEAD, rf"{_LEAD_NAME}{signs[0]}\1;")
    lines = pc.replace_substring_regex(lines, rf"[{signs}][ \t]*({_VALUE})", rf"{_MARK}\1{_MARK}")
    # In each line, texts and values now alternate. A text is a unit, and then the next name.
    split = pc.split_pattern(lines, _MARK)
    line = pc.list_parent_indices(split).to_numpy()
    place = np.arange(len(line)) - split.offsets.to_numpy()[line]
    at, is_text = np.flatnonzero(place % 2), place % 2 == 0
    texts = split.values.filter(is_text).dictionary_encode()
    admit(1, len(texts.dictionary) // _TEXTS_PER_COLUMN)
    codes, words = np.zeros(len(line), int), texts.dictionary.to_pylist()
    codes[is_text] = texts.indices.to_numpy()
    # A line's first text has no unit, and its last no name.
    parts = [_unit_and_name(word, follows) for word in words for follows in (False, True)]
    names, name_of = np.unique([name for _, name in parts], return_inverse=True)
    ends = [word.strip(" ,;\t") for word in words]
    units = [*(unit for unit, _ in parts[1::2]), *(end * spelling.is_unit(end) for end in ends)]
    is_last = np.diff(line[at], append=-1) != 0
    unit = codes[at + 1] + len(words) * is_last
    name, line = name_of[2 * codes[at - 1] + (place[at] > 1)], line[at]
    # A name that comes again within a line, as the y of a second sensor, is another signal.
    order = np.argsort(name, kind="stable")
    key, turn = (name * len(lines) + line)[order], np.empty(len(at), int)
    turn[order] = np.arange(len(at)) - np.searchsorted(key, key)
    signals, signal = np.unique(name + len(names) * turn, return_inverse=True)
    # Names that are given once are settings, or what is left of a line that was cut.
    kept = np.bincount(signal)[signal] > 1
    alone = np.bincount(line, kept)[line] == 1
    kept &= ~(alone & (names == _LEAD_NAME)[name])
    titles = names[signals % len(names)].tolist()
    return _Pairs(line[kept], signal[kept], split.values.take(at[kept]), unit[kept], titles, units)


def _rows(pairs: _Pairs, draft: Draft) -> Indices:
    """Return each pair's row. A row begins with its first name, or with one that it already has."""
    named = np.array([name != _LEAD_NAME for name in pairs.names])[pairs.signal]
    signal, line = pairs.signal[named], pairs.line[named]
    begins = np.flatnonzero(np.diff(line, prepend=-1))
    heads, lines, counts = signal[begins], line[begins], np.bincount(signal)
    leader = heads[(counts[heads] >= counts.max() / 2).argmax()]
    if counts.max() < 0.6 * len(lines):
        # The rows take several lines. An empty line or a rule shows where each begins.
        after_rule = heads[1:][np.diff(lines) > np.diff(lines).min()]
        if len(after_rule) >= counts.max() / 2:
            leader = np.bincount(after_rule).argmax()
        else:
            draft.warn(
                "row_start",
                f"Each row is taken to begin at {pairs.names[leader]!r}. If the capture began "
                "within a row, set `skip_rows`, or the signals will be a row apart.",
            )
    # For each line, the last line before it that has one of its names.
    order, previous = np.argsort(signal, kind="stable"), np.full(len(signal), -1)
    previous[order[1:]] = np.where(np.diff(signal[order]) == 0, line[order[:-1]], -1)
    shared = np.where(heads == leader, lines, np.maximum.reduceat(previous, begins))
    firsts = [int(lines[0])]
    for number, other in zip(lines[1:].tolist(), shared[1:].tolist(), strict=True):
        if other >= firsts[-1]:
            firsts.append(number)
    return np.searchsorted(firsts, pairs.line, side="right") - 1
