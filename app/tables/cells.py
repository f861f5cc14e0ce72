"""From rows of text to columns of numbers, with every row that is not data accounted for."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.tables import long_form, numbers, spelling, stamps
from app.tables.layout import Layout
from app.tables.numbers import Parsed, Strings, flags
from app.tables.record import Admit, Draft, Labels, Options, distinct, listed, unreadable
from core.arrays import Mask

Counts = NDArray[np.integer[Any]]
# A column with more different texts than this holds notes, and not tags.
_MOST_LABELS = 10_000
_SUMMARY = re.compile(r"(?i)(?:grand )?(?:totals?|sum|summe|gesamt|mean|average|std)\b")


@dataclass
class Body:
    """The rows below the header: their cells, how many each has, and their numbers from 1.

    `cut` says that no line end follows the last row.
    """

    columns: list[Strings]
    lengths: Counts
    lines: Counts = field(init=False)
    delimiter: str | None = None
    cut: bool = False

    def __post_init__(self) -> None:
        self.lines = np.arange(1, len(self.lengths) + 1)

    @classmethod
    def of_lists(cls, rows: pa.ListArray, width: int, admit: Admit) -> Self:
        """Pad or cut rows to `width`. Empty cells beyond it do not count as cells."""
        admit(len(rows) // 2, width - 1)
        starts, cells = rows.offsets.to_numpy()[:-1], rows.values
        lengths = pc.list_value_length(rows).to_numpy().copy()
        if (lengths > width).any():
            filled = np.cumsum([0, *flags(pc.not_equal(pc.utf8_trim_whitespace(cells), ""))])
            long = np.flatnonzero(lengths > width)
            spare = filled[(starts + lengths)[long]] == filled[starts[long] + width]
            lengths[long[spare]] = width
        places = (pa.array(starts + i, mask=lengths <= i) for i in range(width))
        return cls([pa.chunked_array([cells.take(at).fill_null("")]) for at in places], lengths)

    def merged(self, other: "Body", places: Sequence[int]) -> "Body":
        """Return these rows with those of `other` put in, to stand at `places`."""
        theirs = np.zeros(len(self.lengths) + len(places), bool)
        theirs[places] = True
        order = np.argsort(np.argsort(theirs, kind="stable"))
        columns = [
            pa.chunked_array(mine.chunks + added.chunks, pa.string()).take(order)
            for mine, added in zip(self.columns, other.columns, strict=True)
        ]
        return Body(columns, np.concatenate([self.lengths, other.lengths])[order])

    def keep(self, rows: Mask) -> None:
        if not rows.all():
            self.lengths, self.lines = self.lengths[rows], self.lines[rows]
            for i, column in enumerate(self.columns):
                self.columns[i] = column.filter(rows)

    def row(self, k: int) -> list[str]:
        return [column[int(k)].as_py().strip() for column in self.columns]


def convert(body: Body, layout: Layout, options: Options, draft: Draft) -> Draft:
    """Fill `draft` with the columns of `body`, or raise SpecError at the first cell in doubt."""
    draft.named = draft.how["header"] = layout.header is not None
    skipped = _drop_other_rows(body, options, draft)
    if not len(body.lines):
        raise unreadable("It has no rows of numbers.", "Send the table with its rows.")
    draft.how["first_line"] = int(body.lines[0])
    if not draft.named and body.lines[0] > options.skip_rows + 1:
        message = f"The text above line {body.lines[0]} does not name each column, so is not used."
        draft.warn("no_header", message)
    used = [
        i
        for i, c in enumerate(body.columns)
        if layout.names[i] or _cell(c, 0) or not _blank(c).all()
    ]
    # Columns with no name are numbered from the table's left edge, wherever that is on the sheet.
    names = [""] * used[0] + distinct(layout.names[used[0] :], draft) if used else []
    kept = [i for i in used if names[i] not in options.ignore]
    marks = numbers.decimal_marks([body.columns[i] for i in kept], options, body.delimiter)
    draft.how["decimal"] = "," if "," in marks else "."
    valued = any(map(long_form.is_value, names))
    last, tags = 0, [body.columns[i] for i in kept if long_form.is_tag(names[i], options)]
    for i, mark in zip(kept, marks, strict=True):
        name, column = names[i], body.columns[i]
        parsed = _parsed(column, mark, name, options, draft)
        if parsed.bad.any() and tags and long_form.is_value(name):
            labels = _labels(tags[0])
            parsed = _parsed_by_tag(column, labels, mark, options) if labels else parsed
        if _is_words(parsed) or (parsed.bad.any() and valued and long_form.is_tag(name, options)):
            _leave_out(draft, name, column, len(kept), options)
        elif parsed.bad.any():
            raise _flaw(body, int(parsed.bad.argmax()), i, name, layout, int(parsed.bad.sum()))
        else:
            draft.columns[name], last = parsed.values, i
            if unit := parsed.unit or spelling.unbracketed(layout.units[i]):
                draft.units[name] = unit
        body.columns[i] = None
    _check_lengths(body, last, draft)
    draft.columns |= {name: np.empty(0) for name in options.ignore if name in names}
    _account(draft, layout, skipped, options)
    return draft


def add_text(draft: Draft, name: str, texts: Strings | np.ndarray, options: Options) -> None:
    """Add a binary file's column of text, as numbers or times if that is what each cell is."""
    column = (
        pa.chunked_array([list(map(str, texts))], pa.string())
        if isinstance(texts, np.ndarray)
        else texts
    )
    if name in options.ignore:
        draft.columns[name] = np.empty(0)
        return
    [mark] = numbers.decimal_marks([column], options, None)
    parsed = _parsed(column, mark, name, options, draft)
    if parsed.bad.any() or np.isnan(parsed.values).all():
        draft.stamps = [other for other in draft.stamps if other != name]
        _leave_out(draft, name, column, len(draft.columns), options)
    else:
        draft.columns[name] = parsed.values
        draft.units |= {name: parsed.unit} if parsed.unit else {}


def _parsed(column: Strings, mark: str, name: str, options: Options, draft: Draft) -> Parsed:
    parsed = numbers.parse(column, mark, options.missing)
    if parsed.bad.any() and spelling.is_stamp(_cell(column, parsed.bad.argmax())):
        return _as_stamps(parsed, column, name, options, draft)
    return parsed


def _parsed_by_tag(column: Strings, tags: Labels, mark: str, options: Options) -> Parsed:
    """Read each tag's values on their own: one may be a switch, and another a batch's name."""
    values, bad = np.full(len(column), np.nan), np.zeros(len(column), bool)
    column = pa.chunked_array([column.combine_chunks()])
    for name, rows in zip(tags.names, tags.rows(), strict=True):
        if len(rows) and name not in options.ignore:
            own = numbers.parse(column.take(rows), mark, options.missing)
            if not _is_words(own):
                values[rows], bad[rows] = own.values, own.bad
    return Parsed(values, bad)


def _labels(column: Strings) -> Labels | None:
    encoded = pc.utf8_trim(column, ' \t"').combine_chunks().dictionary_encode()
    if len(encoded.dictionary) > _MOST_LABELS:
        return None
    # An accent may be written in two ways.
    composed = [unicodedata.normalize("NFC", name) for name in encoded.dictionary.to_pylist()]
    names = pa.array(composed, pa.string()).dictionary_encode()
    return Labels(names.indices.take(encoded.indices).to_numpy(), names.dictionary.to_pylist())


def _leave_out(draft: Draft, name: str, column: Strings, width: int, options: Options) -> None:
    draft.unread.append(name)
    if (width <= long_form.WIDEST or name == options.tags) and (labels := _labels(column)):
        draft.labels[name] = labels


def _blank(column: Strings) -> Mask:
    return flags(pc.equal(pc.utf8_trim_whitespace(column), ""))


def _cell(column: Strings, k: int | np.integer[Any]) -> str:
    return str(column[int(k)].as_py()).strip(' \t"')


def _as_stamps(
    parsed: Parsed, column: Strings, name: str, options: Options, draft: Draft
) -> Parsed:
    timed = stamps.parse(numbers.trimmed(column, options.missing), name, options)
    if timed.bad.sum() > parsed.bad.sum():
        return parsed
    if not _is_words(timed):
        draft.stamps.append(name)
        draft.origins[name] = timed.origin
    return timed


def _is_words(parsed: Parsed) -> bool:
    """Whether a column holds labels or notes, rather than numbers with a flaw."""
    if not (bad := int(np.count_nonzero(parsed.bad))):
        return False
    good = int(np.count_nonzero(~np.isnan(parsed.values)))
    sparse = bad + good < len(parsed.bad) / 4 and bad > good / 4
    return bad > good or sparse


def _drop_other_rows(body: Body, options: Options, draft: Draft) -> Counts:
    """Remove remarks, empty rows and a footer. Return the lines of empty rows between others."""
    if numbers.may_hold(body.columns[0], spelling.COMMENT_MARKS):
        remarks = flags(pc.match_substring_regex(body.columns[0], spelling.COMMENT))
        for k in np.flatnonzero(remarks):
            remarks[k] = spelling.is_comment(_cell(body.columns[0], k))
        if remarks.any():
            draft.how["comment_lines"] = int(remarks.sum())
            body.keep(~remarks)
    empty = body.lengths <= len(body.columns)
    for column in body.columns:
        if empty.any():
            empty &= _blank(column)
    filled: Counts = np.flatnonzero(~empty)
    filled = _without_footer(body, filled[: max(len(filled) - options.skip_footer, 0)], draft)
    inside = np.zeros(len(empty), bool)
    if len(filled):
        inside[filled[0] : filled[-1] + 1] = True
    # Windows programs often follow every row with an empty one.
    spaced = len(filled) > 2 and np.ptp(np.diff(filled)) == 0
    skipped = body.lines[inside & empty & (not spaced and options.empty_rows != "missing")]
    body.lengths[empty] = len(body.columns)
    body.keep(inside if options.empty_rows == "missing" else inside & ~empty)
    return skipped


def _without_footer(body: Body, filled: Counts, draft: Draft) -> Counts:
    end = len(filled)
    while end > max(len(filled) - 50, 1):
        kinds = [spelling.kind(cell) for cell in body.row(filled[end - 1])]
        if "value" in kinds or "text" not in kinds:
            break
        end -= 1
    if end < len(filled):
        line, text = body.lines[filled[end]], " ".join(body.row(filled[end])).strip()[:80]
        draft.warn("footer", f"The text from line {line} on, {text!r}, is not read.")
    if end > 1:
        last = zip(body.row(filled[end - 1]), body.columns, strict=True)
        # A label that other rows have too is a tag, or a mode.
        labels = [c for c, column in last if _SUMMARY.match(c) and _count(column, c) == 1]
        if label := next(iter(labels), None):
            raise unreadable(
                f"Line {body.lines[filled[end - 1]]}, {label!r}, is a summary and not a sample.",
                "Remove it, or set `skip_footer` to the number of such rows.",
            )
    return filled[:end]


def _count(column: Strings, cell: str) -> int:
    return int(flags(pc.equal(pc.utf8_trim_whitespace(column), cell)).sum())


def _flaw(body: Body, k: int, i: int, name: str, layout: Layout, count: int) -> Exception:
    line, cell = body.lines[k], _cell(body.columns[i], k)[:80]
    if cell == layout.names[i]:
        cause = f"Line {line} repeats the header, so the file holds several recordings."
        return unreadable(cause, "Upload each on its own, and list them in the job's `data`.")
    remedy = f"Correct it, set `missing` to {cell!r}, or set `ignore` to {name!r}."
    if re.fullmatch(r"[-+\d., ]+", cell):
        remedy += " If the decimal mark was misjudged, set `decimal`."
    if k == 0:
        remedy += " If that line holds names set `header` to true, and if a title, `skip_rows`."
    others = f" ({count} such cells)" if count > 1 else ""
    cause = (
        f"Line {line} has {cell!r} for {name!r}, which is not a finite number or a time{others}."
    )
    return unreadable(cause, remedy)


def _check_lengths(body: Body, last: int, draft: Draft) -> None:
    """A row with a cell too many or too few may have its values under the wrong names."""
    width, lengths = len(body.columns), body.lengths
    short = lengths <= last
    if short[-1] and body.cut and not short[-2:-1].any():
        # The logger stopped within the line, perhaps within a number.
        for values in reversed(draft.columns.values()):
            if not np.isnan(values[-1]):
                values[-1] = np.nan
                break
    wrong = lengths > width
    if body.delimiter == " ":
        wrong[:-1] |= short[:-1]
    if wrong.any():
        k = wrong.argmax()
        raise unreadable(
            f"Line {body.lines[k]} has {lengths[k]} cells, where the table has {width} columns.",
            "Correct it, with NaN for a missing value, or set `delimiter`.",
        )
    if short.any():
        draft.warn(
            "short_rows",
            f"{short.sum()} of the rows end early, the first on line {body.lines[short.argmax()]}. "
            "Their last columns are taken as missing.",
        )


def _account(draft: Draft, layout: Layout, skipped: Counts, options: Options) -> None:
    if (units := list(filter(None, layout.units))) and not any(map(spelling.is_unit, units)):
        message = (
            f"The row of {listed(units)} is taken for units. If it is a sample, set `missing`."
        )
        draft.warn("units_row", message)
    if not len(skipped):
        return
    draft.how["empty_rows"] = len(skipped)
    if options.empty_rows is None:
        if len(draft.columns) == 1:
            raise unreadable(
                f"Line {skipped[0]} is empty, which in a single column may be a missing value.",
                "Set `empty_rows` to 'missing' or to 'skip'.",
            )
        draft.warn(
            "empty_rows",
            f"Empty rows are passed over ({len(skipped)}, the first on line {skipped[0]}). If they "
            "are samples that are missing, set `empty_rows` to 'missing'.",
        )
