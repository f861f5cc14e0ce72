"""Files of named arrays: MATLAB, NumPy, Parquet and LabVIEW's TDMS."""

import io
import math
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from app.tables.record import Admit, Draft, Options, distinct, listed, unreadable
from core.errors import SpecError
from core.wording import suggest

Variables = dict[str, np.ndarray[Any, Any]]
_STEPS = ("ts", "dt", "sample_time", "sampletime", "sampling_time", "wf_increment")
_RATES = ("fs", "sample_rate", "samplerate", "sampling_rate")


def read(kind: str, data: bytes, options: Options, admit: Admit) -> Draft:
    load = {"matlab": _matlab, "npz": _numpy, "npy": _numpy, "parquet": _parquet, "tdms": _tdms}
    draft = Draft(how={"format": kind}, named=kind != "npy")
    variables = _asked(_shortened(dict(_flattened("", load[kind](data, admit)))), options.variables)
    numeric = {name: v for name, v in variables.items() if v.dtype.kind in "biufMm" and v.size}
    tables = {name: _upright(v) for name, v in numeric.items() if v.size > 1 and v.ndim <= 2}
    if not tables:
        raise unreadable(
            f"It holds no vector or matrix of real numbers, only {listed(variables) or 'objects'}.",
            "Save plain arrays; in MATLAB, first take a table, timeseries or iddata apart.",
        )
    sizes: Counter[int] = Counter()
    for table in tables.values():
        sizes[len(table)] += table.size
    rows, values = sizes.most_common(1)[0]
    admit(rows, values // rows)
    _add_columns(draft, {name: table for name, table in tables.items() if len(table) == rows})
    scalars = {name: v.item() for name, v in numeric.items() if v.size == 1 and v.dtype.kind < "m"}
    scalars = {name: float(x) for name, x in scalars.items() if isinstance(x, int | float)}
    _add_constants(draft, {name: x for name, x in scalars.items() if math.isfinite(x)})
    unused = [
        name
        for name, v in variables.items()
        if v.size > 1 and (len(tables[name]) != rows if name in tables else v.size >= rows)
    ]
    if unused:
        draft.warn(
            "other_variables",
            f"Left out, as not {rows} rows of real numbers: {listed(unused)}. Set `variables` to "
            "read those of another length.",
        )
    return draft


def _upright(values: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Return (rows, channels), with time along the longer side."""
    matrix = np.atleast_2d(values)
    return matrix.T if matrix.shape[1] > matrix.shape[0] else matrix


def _add_columns(draft: Draft, tables: Variables) -> None:
    def label(name: str, table: np.ndarray[Any, Any], i: int) -> str:
        return f"{name}_{i + 1}" if name and table.shape[1] > 1 else name

    named = [(label(n, t, i), column) for n, t in tables.items() for i, column in enumerate(t.T)]
    draft.named &= len(tables) > 1 or len(named) == 1
    for name, (_, column) in zip(distinct([n for n, _ in named], draft), named, strict=True):
        if column.dtype.kind in "Mm":
            column = (column - column[np.isnat(column).argmin()]) / np.timedelta64(1, "s")
            draft.stamps.append(name)
        draft.columns[name] = column.astype(float)


def _add_constants(draft: Draft, scalars: dict[str, float]) -> None:
    if scalars:
        draft.how["constants"] = dict(list(scalars.items())[:50])
    for name, value in scalars.items():
        if value > 0 and (last := name.rpartition(".")[2].lower()) in _STEPS + _RATES:
            draft.sample_time = value if last in _STEPS else 1 / value
            draft.how["sample_time_from"] = name
            break


def _flattened(path: str, node: Any) -> Iterator[tuple[str, np.ndarray[Any, Any]]]:
    """Yield the arrays in nested structures, under dotted names."""
    if isinstance(node, np.ndarray) and node.dtype.names:
        node = {name: node[name] for name in node.dtype.names}
    if isinstance(node, Mapping):
        for key, child in _labelled(node).items():
            if not key.startswith("__"):
                yield from _flattened(f"{path}.{key}".strip("."), child)
    elif isinstance(node, list) and not all(isinstance(x, int | float | str) for x in node):
        for place, child in enumerate(node, 1):
            yield from _flattened(f"{path}_{place}", child)
    else:
        yield path, np.squeeze(np.asarray(node))


def _labelled(node: Mapping[str, Any]) -> Mapping[str, Any]:
    """Name the signals of dSPACE's and Simulink's structures by their labels."""
    for group, label, values in (("Y", "Name", "Data"), ("signals", "label", "values")):
        signals = node.get(group)
        if isinstance(signals, Mapping) and label in signals and values in signals:
            several = isinstance(signals[values], list)
            names, arrays = (signals[k] if several else [signals[k]] for k in (label, values))
            texts = [name if isinstance(name, str) else "" for name in names]
            axis = node.get("X")
            time = axis.get("Data") if isinstance(axis, Mapping) else node.get("time")
            return {"time": time} | dict(zip(distinct(texts, Draft()), arrays, strict=True))
    return node


def _shortened(variables: Variables) -> Variables:
    """Drop the name of a structure that holds every signal."""
    outer = {name.partition(".")[:2] for name, values in variables.items() if values.size > 1}
    if len(outer) != 1 or not (shared := "".join(outer.pop())).endswith("."):
        return variables
    short = {name.removeprefix(shared): values for name, values in variables.items()}
    return _shortened(short) if len(short) == len(variables) else variables


def _asked(variables: Variables, asked: list[str]) -> Variables:
    def belongs(name: str, stem: str) -> bool:
        return name == stem or name.startswith(f"{stem}.")

    for stem in asked:
        if not any(belongs(name, stem) for name in variables):
            raise SpecError("variables", f"There is no {stem!r}.", suggest(stem, variables))
    return {
        name: values
        for name, values in variables.items()
        if not asked or values.size == 1 or any(belongs(name, stem) for stem in asked)
    }


def _matlab(data: bytes, admit: Admit) -> Any:
    import pymatreader

    if data.startswith(b"MATLAB 7.3") or data[512:516] == b"\x89HDF":
        _require_self_contained(data)
    with tempfile.NamedTemporaryFile(suffix=".mat") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        file.write(data)
        file.flush()
        return pymatreader.read_mat(file.name, ignore_fields=["#subsystem#"])


def _require_self_contained(data: bytes) -> None:
    """HDF5 can take its values from any other file on the machine that reads it."""
    import h5py

    def outside(item: Any) -> bool:
        return isinstance(item, h5py.Dataset) and bool(item.external or item.is_virtual)

    def check(name: str, link: Any) -> bool | None:
        return not isinstance(link, h5py.HardLink) or outside(file[name]) or _points(name) or None

    def _points(name: str) -> bool:
        # A reference can lead to a dataset that no link names.
        item = file[name]
        if not isinstance(item, h5py.Dataset) or item.dtype.kind != "O":
            return False
        targets = (
            file[ref] for ref in np.ravel(item[()]) if isinstance(ref, h5py.Reference) and ref
        )
        return any(target.name is None for target in targets)

    with h5py.File(io.BytesIO(data), "r") as file:
        if file.visititems_links(check):
            raise unreadable("It refers to other files.", "Save it with its own values.")


def _numpy(data: bytes, admit: Admit) -> Any:
    loaded = np.load(io.BytesIO(data), allow_pickle=False)
    return loaded if isinstance(loaded, np.ndarray) else dict(loaded)


def _parquet(data: bytes, admit: Admit) -> Any:
    import pyarrow as pa
    import pyarrow.parquet

    from app.tables import numbers, stamps

    def values(name: str, column: pa.ChunkedArray) -> np.ndarray[Any, Any]:
        kind = column.type
        if pa.types.is_temporal(kind):
            return (stamps.elapsed(column) * 1e9).round().astype("m8[ns]")
        try:
            return numbers.doubles(column)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pass
        if pa.types.is_string(kind) or pa.types.is_large_string(kind):
            timed = stamps.parse(numbers.trimmed(column, []), name, Options())
            if not timed.bad.any():
                return (timed.values * 1e9).round().astype("m8[ns]")
        return np.full(len(column), "")

    file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
    admit(file.metadata.num_rows, file.metadata.num_columns)
    table = file.read(use_threads=False).flatten()
    # This is what pandas calls an index that has no name.
    names = [name.replace("__index_level_0__", "index") for name in table.column_names]
    pairs = zip(distinct(names, Draft()), table.columns, strict=True)
    return {name: values(name, column) for name, column in pairs}


def _tdms(data: bytes, admit: Admit) -> Any:
    import nptdms

    groups = nptdms.TdmsFile.read(io.BytesIO(data)).groups()
    found = {group.name: {c.name: c[:] for c in group.channels()} for group in groups}
    steps = {c.properties.get("wf_increment") for group in groups for c in group.channels()}
    return found | ({"wf_increment": steps.pop()} if len(steps) == 1 else {})
