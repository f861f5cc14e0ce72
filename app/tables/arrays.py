"""Files of named arrays: which of them are the record, at what times, and with what sample time."""

import io
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from app.tables import own_times, time_names
from app.tables.record import Admit, Draft, Options, distinct, listed, unreadable
from app.tables.variables import Axis, Unread, Variable, as_seconds, flattened
from core.errors import SpecError
from core.wording import suggest

Variables = dict[str, Variable]
# The modules whose `load` gives a format's tree. Each is imported when it is needed.
_READERS = {"matlab": "matfile", "octave": "octave", "parquet": "parquet", "tdms": "tdms"}
# What a signal is called within its structure, when it has no name of its own.
_NAMELESS = re.compile(r"(?i)column\d+|values?|data")


def read(kind: str, data: bytes, options: Options, admit: Admit) -> Draft:
    load: Callable[[bytes, Admit], Any] = (
        import_module(f"app.tables.{_READERS[kind]}").load if kind in _READERS else _numpy
    )
    draft = Draft(how={"format": kind}, named=kind != "npy")
    leaves = _asked(_shortened(dict(flattened("", load(data, admit)))), options.variables)
    variables = {name: leaf for name, leaf in leaves.items() if isinstance(leaf, Variable)}
    tables = {name: _upright(v) for name, v in variables.items() if _is_table(v)}
    objects = [f"{name} ({leaf.kind})" for name, leaf in leaves.items() if isinstance(leaf, Unread)]
    sizes: Counter[int] = Counter()
    real: Counter[int] = Counter()
    for table in filter(_is_numeric, tables.values()):
        sizes[len(table.values)] += _size(table) * (1 + _is_complex(table))
        real[len(table.values)] += _size(table) * (not _is_complex(table))
    if not sizes:
        shapes = [f"{name} {np.shape(v.values)}".strip() for name, v in variables.items()]
        held = listed([*objects, *shapes]) or "empty ones"
        raise unreadable(
            f"It holds no vector or matrix of numbers, only {held}.",
            "Save plain arrays, or in MATLAB a table, timetable, timeseries or iddata.",
        )
    # A record's spectra must not outweigh the record itself.
    rows, _ = (+real or sizes).most_common(1)[0]
    admit(rows, sizes[rows] // rows)
    axis, together, apart = _record(tables, rows, asked=bool(options.variables))
    used = together | {name: table for _, others in apart for name, table in others.items()}
    if apart and axis:
        _add_merged(draft, [(axis, together), *apart], options, admit)
    else:
        _add_columns(draft, together, options)
        _note_axis(draft, axis, together)
    _add_constants(draft, variables, used, timed=bool(axis and axis.declared))
    unused = [
        name
        for name, v in variables.items()
        if name not in used and _size(v) > 1
        if (name in tables and _is_numeric(v)) or _size(v) >= rows
    ]
    if unused or objects:
        draft.warn(
            "other_variables",
            f"Left out, as not {rows} rows of numbers at the same times: "
            f"{listed([*unused, *objects])}. Set `variables` to read others.",
        )
    return draft


def _numpy(data: bytes, admit: Admit) -> Any:
    loaded = np.load(io.BytesIO(data), allow_pickle=False)
    return loaded if isinstance(loaded, np.ndarray) else dict(loaded)


def _size(leaf: Variable | Unread) -> int:
    if isinstance(leaf, Unread):
        return 0
    return leaf.values.size if isinstance(leaf.values, np.ndarray) else len(leaf.values)


def _is_numeric(variable: Variable) -> bool:
    return isinstance(variable.values, np.ndarray) and variable.values.dtype.kind in "biufcMm"


def _is_complex(variable: Variable) -> bool:
    return _is_numeric(variable) and variable.values.dtype.kind == "c"


def _is_table(variable: Variable) -> bool:
    values = variable.values
    if _size(variable) < 2 or not isinstance(values, np.ndarray):
        return _size(variable) > 1
    return (
        values.ndim <= (3 if _is_complex(variable) else 2)
        if _is_numeric(variable)
        else values.ndim == 1 and values.dtype.kind in "UT"
    )


def _upright(variable: Variable) -> Variable:
    """Return numbers as (rows, channels), with time along their axis, or else the longest side.

    A complex array may have two axes of channels, for the outputs and inputs of a response.
    """
    if not _is_numeric(variable):
        return variable
    matrix, axis = np.atleast_2d(variable.values), variable.axis
    rows = len(axis.times) if axis and axis.times is not None else max(matrix.shape)
    along = matrix.shape.index(rows) if rows in matrix.shape else -1
    return replace(variable, values=np.moveaxis(matrix, along, 0))


def _record(
    tables: Variables, rows: int, asked: bool
) -> tuple[Axis | None, Variables, list[tuple[Axis, Variables]]]:
    """Return the main axis of `rows` rows, the tables on it, and those at other times that were
    recorded along with them."""
    sets: dict[tuple[Axis, int], Variables] = {}
    for name, table in tables.items():
        if table.axis:
            sets.setdefault((table.axis, len(table.values)), {})[name] = table
    rivals = [key for key in sets if key[1] == rows]
    together = {name: table for name, table in tables.items() if len(table.values) == rows}
    if not rivals:
        return None, together, []
    main, _ = max(rivals, key=lambda key: sum(map(_size, sets[key].values())))
    others = [key for key in sets if key != (main, rows)]
    times, apart = main.seconds(rows) if others else np.empty(0), []
    tolerance = own_times.SCAN * np.nanmedian(np.abs(np.diff(times))) if others else 0
    for axis, length in others:
        own, members = axis.seconds(length), sets[axis, length]
        if length == rows and np.allclose(own, times, 0, tolerance, equal_nan=True):
            continue
        together = {name: table for name, table in together.items() if name not in members}
        overlaps = np.nanmin(own) < np.nanmax(times) and np.nanmin(times) < np.nanmax(own)
        # Signals of the same names are another run, or a thinned copy.
        fresh = not _signals(members) or not _signals(members) <= _signals(sets[main, rows])
        if overlaps and (asked or (fresh and (length == rows or axis.declared))):
            apart.append((axis, members))
    return main, together, apart


def _signals(tables: Variables) -> set[str]:
    names = (name.rpartition(".")[2] for name, table in tables.items() if not table.is_time)
    return {name for name in names if not _NAMELESS.fullmatch(name)}


def _parts(name: str, table: Variable) -> Iterator[tuple[str, Any]]:
    """Yield a table's columns with their names. A complex one is two, and missing if infinite."""
    if not _is_numeric(table):
        yield name, table.values
        return
    several = table.values.size > len(table.values)
    for place in np.ndindex(table.values.shape[1:]):
        column, numbers = table.values[:, *place], "_".join(str(i + 1) for i in place)
        if _is_complex(table):
            own = f"{name or 'column'}_{numbers}" if several or not name else name
            column = np.where(np.isfinite(column), column, complex(np.nan, np.nan))
            yield from ((f"{own}.real", column.real), (f"{own}.imag", column.imag))
        else:
            yield f"{name}_{numbers}" if name and several else name, column


def _add_columns(draft: Draft, tables: Variables, options: Options) -> None:
    named = [(n, table, part) for name, table in tables.items() for n, part in _parts(name, table)]
    draft.named &= len(tables) > 1 or len(named) == 1
    for name, (_, table, part) in zip(distinct([n for n, *_ in named], draft), named, strict=True):
        if table.unit is not None:
            draft.units[name] = table.unit
        if not _is_numeric(table):
            from app.tables import cells

            cells.add_text(draft, name, part, options)
        elif part.dtype.kind in "Mm":
            draft.columns[name], draft.origins[name] = as_seconds(part)
            draft.stamps.append(name)
        else:
            draft.columns[name] = part.astype(float)


def _note_axis(draft: Draft, axis: Axis | None, tables: Variables) -> None:
    if axis and axis.times is None:
        draft.steps[axis.source] = float(f"{axis.step * (axis.scale or 1):.12g}")
    for name, table in tables.items():
        # A loose vector named `time` is found, and held against other clocks, as in any table.
        if axis and table.axis is axis and table.is_time and (axis.declared or "." in name):
            draft.clock = name
            draft.units[name] = time_names.unit_of(axis.scale)


def _add_merged(
    draft: Draft, sets: list[tuple[Axis, Variables]], options: Options, admit: Admit
) -> None:
    groups = []
    for axis, tables in sets:
        draft.columns = {}
        _add_columns(draft, {n: table for n, table in tables.items() if not table.is_time}, options)
        if draft.columns:
            rows = len(next(iter(draft.columns.values())))
            groups.append(own_times.Signals(axis.seconds(rows), draft.columns))
    time = distinct([*(name for group in groups for name in group.columns), "time"], Draft())[-1]
    draft.units[time] = "s" if all(axis.scale for axis, _ in sets) else ""
    draft.named, draft.labels = True, {}
    own_times.merge(draft, time, groups, admit)


def _add_constants(draft: Draft, variables: Variables, used: Variables, timed: bool) -> None:
    """Note single numbers. A sample time among them is the signals' if it stands beside them or
    above them, and no more than a hint if it is in another structure, such as a controller's."""
    single = {n: v.values for n, v in variables.items() if _is_numeric(v) and v.values.size == 1}
    numbers = {n: float(x.item()) for n, x in single.items() if x.dtype.kind not in "cMm"}
    numbers = {name: x for name, x in numbers.items() if math.isfinite(x)}
    if numbers:
        draft.how["constants"] = dict(list(numbers.items())[:50])
    durations = {n: as_seconds(x.ravel())[1] for n, x in single.items() if x.dtype.kind == "m"}
    beside: dict[str, float] = {}
    above: dict[str, float] = {}
    homes = {"".join(name.rpartition(".")[:2]) for name in used}
    for name, value in (numbers | durations).items():
        outer, dot, last = name.rpartition(".")
        if step := time_names.step_in(last, value):
            is_above = any(home.startswith(outer + dot) for home in homes)
            (beside if outer + dot in homes else above if is_above else draft.hints)[name] = step
    if not timed:
        draft.steps |= beside or above


def _shortened(leaves: dict[str, Variable | Unread]) -> dict[str, Variable | Unread]:
    """Drop the name of a structure that holds every signal."""
    outer = {name.partition(".")[:2] for name, leaf in leaves.items() if _size(leaf) > 1}
    if len(outer) != 1 or not (shared := "".join(outer.pop())).endswith("."):
        return leaves
    short = {name.removeprefix(shared): leaf for name, leaf in leaves.items()}
    return _shortened(short) if len(short) == len(leaves) else leaves


def _asked(leaves: dict[str, Variable | Unread], asked: list[str]) -> dict[str, Variable | Unread]:
    """Keep what is asked for, with the times that the format gives it, and all single values."""

    def belongs(name: str, stem: str) -> bool:
        return name == stem or name.startswith(f"{stem}.")

    for stem in asked:
        if not any(belongs(name, stem) for name in leaves):
            raise SpecError("variables", f"There is no {stem!r}.", suggest(stem, leaves))
    kept = {name for name in leaves if not asked or any(belongs(name, stem) for stem in asked)}
    axes = {leaf.axis for name in kept if isinstance(leaf := leaves[name], Variable)}

    def is_needed(leaf: Variable | Unread) -> bool:
        if isinstance(leaf, Variable) and leaf.is_time and leaf.axis in axes:
            return bool(leaf.axis and leaf.axis.declared)
        return _size(leaf) == 1

    return {name: leaf for name, leaf in leaves.items() if name in kept or is_needed(leaf)}
