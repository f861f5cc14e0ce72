"""From the `responses` of a job's data to lines."""

import math
import re

import numpy as np

from core.arrays import Mask, Vector
from core.data.records import Experiment
from core.data.responses import Complex, Lines, ResponseData, sample_time_for
from core.errors import SpecError
from core.problem.selection import LARGEST, SMALLEST, chosen_rows, table_of
from core.problem.source import Source, Table
from core.schema.data import DataSpec, ResponseSpec
from core.schema.job import as_list
from core.schema.results import Channels
from core.wording import suggest

_RADIANS_IN = {"rad/s": 1.0} | {
    f"{prefix}Hz": 2 * math.pi * 1000.0**power for power, prefix in enumerate(["", "k", "M", "G"])
}
# A column's name that shows it not to be in Hz.
_OTHER_UNIT = re.compile(r"(?i)(?<![a-z])(?:rad|omega|ω|w(?![a-z])|[kmg]hz|rpm)")
# Beyond these, the powers of a frequency in even a small model leave the range of a double.
_HIGHEST, _LOWEST = 1e18, 1e-18
_FEWEST_FREQUENCIES = 3


def select_responses(
    parts: DataSpec | list[DataSpec], source: Source, field: str, like: Channels | None = None
) -> ResponseData:
    """Return the lines of each channel, pooled over the parts, with the channels of `like`."""
    found: dict[tuple[str, str], list[Lines]] = {}
    stated = like.sample_time if like else None
    for i, spec in enumerate(as_list(parts)):
        place = f"{field}[{i}]" if isinstance(parts, list) else field
        if not spec.responses:
            raise SpecError(
                place,
                "It is a record in time, and the job's other data are frequency responses.",
                "Give data of one kind. To try the fit on a record in time, `simulate` it there.",
            )
        table = table_of(spec, source, place)
        # A column of frequencies may have been taken for a clock.
        stated = stated or (None if table.clock else table.sample_time)
        columns = _Columns(table, slice(*chosen_rows(spec, table, place)))
        frequencies = _frequencies(spec, columns, place)
        for j, response in enumerate(spec.responses):
            if any(_is_same_channel(response, other) for other in spec.responses[:j]):
                raise SpecError(
                    f"{place}.responses[{j}]",
                    f"The response from {response.input!r} to {response.output!r} is given twice.",
                    "Give each its own `input` or `output`. To pool repeated measurements, list "
                    "each as an experiment of its own.",
                )
            lines = _lines(response, frequencies, columns, f"{place}.responses[{j}]")
            found.setdefault((response.output, response.input), []).append(lines)
    outputs, inputs = (list(dict.fromkeys(names)) for names in zip(*found, strict=True))
    if like is not None:
        if (set(inputs), set(outputs)) != (set(like.inputs), set(like.outputs)):
            raise SpecError(
                f"{field}.responses",
                f"They lead from {inputs} to {outputs}, and the model from {like.inputs} to "
                f"{like.outputs}.",
                "Give each response the model's `input` and `output`.",
            )
        inputs, outputs = like.inputs, like.outputs
    pooled = tuple(_pooled(found.get((y, u), []), y, u, field) for y in outputs for u in inputs)
    step = stated or sample_time_for(max(lines.band[1] for lines in pooled))
    no_rows = Experiment(np.empty((0, len(inputs))), np.empty((0, len(outputs))))
    return ResponseData((no_rows,), tuple(inputs), tuple(outputs), step, pooled)


def _is_same_channel(one: ResponseSpec, other: ResponseSpec) -> bool:
    return one.input == other.input and one.output == other.output


class _Columns:
    """The chosen rows of a dataset."""

    def __init__(self, table: Table, rows: slice) -> None:
        self._table, self._rows = table, rows

    def read(self, name: str, field: str) -> Vector:
        names = self._table.names
        if name not in names:
            remedy = suggest(name, names)
            if f"{name}.real" in names:
                remedy = f"It is a complex array: give it as `complex`, or name {name + '.real'!r}."
            raise SpecError(field, f"The dataset has no column {name!r}.", remedy)
        return self._table.column(name)[self._rows]

    def refuse(self, wrong: Mask, values: Vector, field: str, what: str, remedy: str) -> None:
        """Raise SpecError about the first row that is `wrong`, if there is one."""
        if wrong.any():
            row = int(wrong.argmax())
            cause = f"The {what} in row {self._rows.start + row} is {values[row]:g}."
            raise SpecError(field, cause, remedy)


def _frequencies(spec: DataSpec, columns: _Columns, place: str) -> Vector:
    assert spec.frequency is not None
    field = f"{place}.frequency"
    written = columns.read(spec.frequency, field)
    if spec.frequency_unit is None and _OTHER_UNIT.search(spec.frequency):
        raise SpecError(
            f"{place}.frequency_unit",
            f"The default is Hz, but the name {spec.frequency!r} suggests another unit.",
            f"Give one of {', '.join(_RADIANS_IN)}.",
        )
    mirror = "Negative frequencies mirror the others: choose `rows` without them."
    columns.refuse(written < 0, written, field, "frequency", mirror)
    extreme = (written > _HIGHEST) | ((written > 0) & (written < _LOWEST))
    remedy = f"Give frequencies between {_LOWEST:g} and {_HIGHEST:g}, or 0."
    columns.refuse(extreme, written, field, "frequency", remedy)
    return written * _RADIANS_IN[spec.frequency_unit or "Hz"]


def _values(spec: ResponseSpec, columns: _Columns, place: str) -> Complex:
    parts = {field: columns.read(name, f"{place}.{field}") for field, name in spec.columns.items()}
    if "real" in parts:
        return parts["real"] + 1j * parts["imaginary"]
    if "magnitude" in parts:
        size, remedy = parts["magnitude"], "If the column is in dB, give it as `decibels`."
        columns.refuse(size < 0, size, f"{place}.magnitude", "magnitude", remedy)
    else:
        level, remedy = parts["decibels"], "If the column is a ratio, give it as `magnitude`."
        loud = level > 20 * math.log10(LARGEST)
        columns.refuse(loud, level, f"{place}.decibels", "level", remedy)
        size = 10 ** (level / 20)
    return np.asarray(size * np.exp(1j * np.radians(parts["phase"])))


def _lines(spec: ResponseSpec, frequencies: Vector, columns: _Columns, place: str) -> Lines:
    """A row that lacks its frequency or a part of its value is passed over."""
    values, std = _values(spec, columns, place), None
    known = ~np.isnan(frequencies) & ~np.isnan(values)
    size = float(np.abs(values[known]).max(initial=0.0))
    if known.any() and not SMALLEST <= size <= LARGEST:
        remedy = f"Check its columns, or rescale them to between {SMALLEST:g} and {LARGEST:g}."
        raise SpecError(place, f"Its largest magnitude is {size:g}.", remedy)
    if spec.std is not None:
        std = columns.read(spec.std, f"{place}.std")
        wrong = known & ~((std >= SMALLEST * size) & (std <= LARGEST * size))
        remedy = "Give each line one above 0, in the response's own unit, or leave `std` out."
        columns.refuse(wrong, std, f"{place}.std", "standard deviation", remedy)
    return Lines(frequencies, values, std)[known]


def _pooled(parts: list[Lines], output: str, name: str, field: str) -> Lines:
    channel, field = f"from {name!r} to {output!r}", f"{field}.responses"
    if not parts:
        raise SpecError(
            field,
            f"There is no response {channel}.",
            "Give one from each input to each output, or fit the others in jobs of their own.",
        )
    stds = [lines.std for lines in parts if lines.std is not None]
    if 0 < len(stds) < len(parts):
        cause = f"Only some of the responses {channel} have a `std`."
        raise SpecError(field, cause, "Give it for all of them, or for none.")
    lines = Lines(
        np.concatenate([lines.frequencies for lines in parts]),
        np.concatenate([lines.values for lines in parts]),
        np.concatenate(stds) if stds else None,
    )
    lines = lines[np.argsort(lines.frequencies, kind="stable")]
    if lines.distinct < _FEWEST_FREQUENCIES:
        raise SpecError(
            field,
            f"The response {channel} has values at fewer than {_FEWEST_FREQUENCIES} frequencies.",
            "Check its columns, and `frequency` and `rows`.",
        )
    return lines
