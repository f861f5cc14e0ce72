"""From the `data` of a job to arrays."""

from collections.abc import Sequence

import numpy as np

from core.arrays import Matrix, Vector
from core.data.clocks import ROUNDING, Grid, first_break, is_regular
from core.data.records import Data, Experiment
from core.errors import SpecError
from core.problem.source import Source, Table
from core.schema.data import DataSpec
from core.schema.job import as_list
from core.schema.results import Channels
from core.wording import suggest

# Sums of squares of larger or smaller signals would leave the range of a double.
LARGEST, SMALLEST = 1e75, 1e-75
# Resampling may make a large record at most this many times longer.
GROWTH = 4


def select(
    experiments: DataSpec | list[DataSpec],
    source: Source,
    field: str,
    like: Channels | None = None,
    unnamed_outputs: Sequence[str] = (),
    own_times: bool = False,
) -> Data:
    """Return the experiments' rows and columns, with channels named and ordered as in `like`.

    Where the data have no outputs and there is no `like`, these are `unnamed_outputs`, all missing.
    With `own_times`, rows that are not resampled keep their times, and need not be evenly spaced.
    """
    parts = []
    for i, spec in enumerate(as_list(experiments)):
        place = f"{field}[{i}]" if isinstance(experiments, list) else field
        if spec.responses:
            raise SpecError(
                f"{place}.responses",
                "These are frequency responses, and the job's method or its other data call for "
                "records in time.",
                "Give data of one kind, and fit responses by pe or mcmc.",
            )
        table = table_of(spec, source, place)
        inputs = _columns(spec.inputs, table, f"{place}.inputs", like.inputs if like else None)
        outputs = _columns(spec.outputs, table, f"{place}.outputs", like.outputs if like else None)
        if both := set(inputs.values()) & set(outputs.values()):
            raise SpecError(
                f"{place}.outputs",
                f"The column {min(both)!r} is both an input and an output.",
                "Remove it from one of them.",
            )
        step = _sample_time(spec, table, like)
        if like is None:
            like = Channels(
                inputs=list(inputs),
                outputs=list(outputs or unnamed_outputs),
                sample_time=step or 1.0,
            )
        timed = own_times and not spec.resample
        if step and not timed and abs(step / like.sample_time - 1) > 0.01:
            raise SpecError(
                f"{place}.dataset",
                f"Its sample time is {step:g}, the model's {like.sample_time:g}.",
                "Set `resample` to the model's, or state `sample_time` when uploading each.",
            )
        parts.append(_experiment(spec, table, place, inputs, outputs, like, timed))
    assert like is not None
    return Data(tuple(parts), tuple(like.inputs), tuple(like.outputs), like.sample_time)


def table_of(spec: DataSpec, source: Source, place: str) -> Table:
    if (table := source.table(spec.dataset)) is None:
        raise SpecError(
            f"{place}.dataset",
            f"There is no dataset {spec.dataset!r}.",
            "Upload the record to /v1/datasets and use the ID in the answer.",
        )
    return table


def chosen_rows(spec: DataSpec, table: Table, place: str) -> tuple[int, int]:
    start, stop = spec.rows or (0, table.rows)
    if not start < stop <= table.rows:
        raise SpecError(
            f"{place}.rows",
            f"[{start}, {stop}) is not a range of rows in a dataset of {table.rows}.",
            f"Give a start below the end, and an end of at most {table.rows}.",
        )
    return start, stop


def has_uneven_inputs(experiments: DataSpec | list[DataSpec], source: Source) -> bool:
    """Whether some experiment has inputs, at times that are not even and are not resampled."""
    for spec in (spec for spec in as_list(experiments) if spec.inputs and not spec.resample):
        table = source.table(spec.dataset)
        if table is not None and (clock := table.clock) is not None and not clock.even:
            times = clock.scale * table.column(clock.column)[slice(*spec.rows or (None,))]
            if first_break(times, table.sample_time or 1.0):
                return True
    return False


def _sample_time(spec: DataSpec, table: Table, like: Channels | None) -> float | None:
    if not isinstance(spec.resample, bool):
        return spec.resample
    return like.sample_time if spec.resample and like and table.sample_time else table.sample_time


def _columns(
    asked: list[str] | dict[str, str], table: Table, field: str, names: list[str] | None
) -> dict[str, str]:
    """Return the column for each of the model's names."""
    columns = list(asked.values()) if isinstance(asked, dict) else asked
    for column in columns:
        if column not in table.names:
            remedy = suggest(column, table.names)
            raise SpecError(field, f"The dataset has no column {column!r}.", remedy)
        if columns.count(column) > 1:
            raise SpecError(field, f"The column {column!r} is named twice.", "Name it once.")
    mapping = asked if isinstance(asked, dict) else dict(zip(asked, asked, strict=True))
    if names is None or not mapping:
        return mapping
    if set(mapping) == set(names):
        return {name: mapping[name] for name in names}
    # Other column names stand in by position, unless that would put a known name in a new place.
    moved = any(a != b and a in names for a, b in zip(mapping, names, strict=False))
    if isinstance(asked, list) and len(asked) == len(names) and not moved:
        return dict(zip(names, asked, strict=True))
    raise SpecError(
        field,
        f"It names {list(mapping)}, but the model has {names}.",
        "Give a map from each of the model's names to a column.",
    )


def _experiment(
    spec: DataSpec,
    table: Table,
    place: str,
    inputs: dict[str, str],
    outputs: dict[str, str],
    like: Channels,
    timed: bool,
) -> Experiment:
    start, stop = chosen_rows(spec, table, place)
    grid = None if timed else _grid(spec, table, place, slice(start, stop), like.sample_time)
    times = _own_times(table, place, slice(start, stop), like.sample_time) if timed else None
    rows = grid.rows if grid else stop - start
    if spec.settle and spec.settle >= rows:
        raise SpecError(
            f"{place}.settle",
            f"Settling over {spec.settle} rows leaves none of the {rows} to score.",
            "Settle over fewer rows.",
        )
    if like.inputs and not inputs:
        raise SpecError(
            f"{place}.inputs", f"The model needs the inputs {like.inputs}.", "Name their columns."
        )
    u: Matrix = np.empty((stop - start, len(inputs)))
    y: Matrix = np.full((stop - start, len(like.outputs)), np.nan)
    for signals, columns, field in ((u, inputs, "inputs"), (y, outputs, "outputs")):
        for i, column in enumerate(columns.values()):
            signals[:, i] = signal = table.column(column)[start:stop]
            size = np.fmax.reduce(np.abs(signal))
            if size > LARGEST or 0 < size < SMALLEST:
                raise SpecError(
                    f"{place}.{field}",
                    f"The largest value of {column!r} is {size:g}.",
                    f"Rescale the column to between {SMALLEST:g} and {LARGEST:g}.",
                )
    for i, column in enumerate(inputs.values()):
        if (missing := np.isnan(u[:, i])).any():
            if spec.fill_inputs is None or missing.all():
                raise SpecError(
                    f"{place}.inputs",
                    f"The input {column!r} is missing in row {start + missing.argmax()} "
                    f"({missing.sum()} of {len(missing)} rows).",
                    "Choose other rows, or set `fill_inputs` to 'hold' or 'linear' in the data.",
                )
            hold = spec.fill_inputs == "hold"
            u[:, i] = filled(u[:, i], hold, grid.places if grid else times)
    if grid:
        u, y = grid.applied(u, linear=spec.fill_inputs == "linear"), grid.measured(y)
    return Experiment(u, y, start, spec.settle, _before(spec, place, inputs, u[0]), times)


def _before(spec: DataSpec, place: str, inputs: dict[str, str], first: Vector) -> Vector | None:
    """Return `inputs_before`, in which an input goes by the model's name or by its column's."""
    if spec.inputs_before is None:
        return None
    before = first.copy()
    places = {name: i for names in (inputs.values(), inputs) for i, name in enumerate(names)}
    for name, value in spec.inputs_before.items():
        if name not in places:
            remedy = suggest(name, places) if places else "Leave it out."
            raise SpecError(f"{place}.inputs_before", f"There is no input {name!r}.", remedy)
        before[places[name]] = value
    return before


def _grid(spec: DataSpec, table: Table, place: str, rows: slice, step: float) -> Grid | None:
    """Return the grid that `resample` asks for; without it, require rows that are even."""
    clock, usual = table.clock, table.sample_time or 1.0
    if not spec.resample and (clock is None or clock.even):
        return None
    if clock is None:
        times = usual * np.arange(rows.stop - rows.start, dtype=float)
    else:
        times = clock.scale * table.column(clock.column)[rows]
    found = first_break(times, usual, rows.start)
    if found and clock and not spec.resample:
        raise SpecError(
            f"{place}.resample",
            f"The rows are not evenly spaced in {clock.column!r}: {found.cause}.",
            "Set `resample` to true, choose `rows` that are even, use a model in continuous time, "
            "or upload the file with time=none if that column is wrong.",
        )
    if not found and (isinstance(spec.resample, bool) and abs(step / usual - 1) <= 0.01):
        return None
    _require_order(times, place, rows.start)
    if (grid := Grid(times, usual, step)).rows > most_rows(len(times)):
        raise SpecError(
            f"{place}.resample",
            f"A sample time of {step:g} would make {grid.rows} rows of {len(times)}.",
            "Use a longer one, or give the rows on each side of a long gap as an experiment.",
        )
    return grid


def most_rows(rows: int) -> int:
    """Return the most rows that resampling may make of so many."""
    return max(GROWTH * rows, 100_000)


def _own_times(table: Table, place: str, rows: slice, step: float) -> Vector | None:
    """Return the times of the rows from the first, or None if they are all `step` apart."""
    count = rows.stop - rows.start
    times = (table.sample_time or step) * np.arange(float(count))
    if (clock := table.clock) is not None:
        written = table.column(clock.column)[rows]
        _require_order(written, place, rows.start)
        if not (clock.even and is_regular(written)):
            times = clock.scale * (written - written[0])
    even = np.abs(times - step * np.arange(count)).max() <= ROUNDING * step / 2
    return None if even else times


def _require_order(times: Vector, place: str, first_row: int) -> None:
    if (lost := np.isnan(times) | (np.diff(times, prepend=times[0]) < 0)).any():
        raise SpecError(
            f"{place}.rows",
            f"The time is missing, or goes back, in row {first_row + lost.argmax()}.",
            "Give the rows before and after it as two experiments.",
        )


def filled(signal: Vector, hold: bool = False, times: Vector | None = None) -> Vector:
    """Return `signal` with gaps bridged by a line, or by the last known value."""
    rows = np.arange(len(signal))
    known = rows[~np.isnan(signal)]
    if hold:
        return signal[known[np.maximum(np.searchsorted(known, rows, side="right") - 1, 0)]]
    at = rows if times is None else times
    return np.where(np.isnan(signal), np.interp(at, at[known], signal[known]), signal)
