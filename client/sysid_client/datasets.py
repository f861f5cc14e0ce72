"""A stored record, and what can be uploaded as one."""

import contextlib
import dataclasses
import io
import os
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import orjson
from numpy.typing import NDArray

from sysid_client.connection import Connection
from sysid_client.wording import printable

if TYPE_CHECKING:
    import pandas

T = TypeVar("T")
Vector = NDArray[np.float64]

# More values than this are sent as NPZ, which is smaller and quicker to read than JSON.
_JSON_VALUES = 500_000
_NPZ_NAME = re.compile(r"(?!__|[ .]|.*  ).{1,190}(?<![ .])(?<!\.npy)")


def built(kind: type[T], fields: Mapping[str, Any]) -> T:
    """Return a dataclass from JSON, passing over fields that a newer service has added."""
    known = {field.name for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in fields.items() if name in known})


@dataclass(frozen=True)
class Message:
    code: str
    message: str


@dataclass(frozen=True)
class Column:
    name: str
    unit: str | None
    missing: int
    mean: float | None
    std: float | None
    min: float | None
    max: float | None


class Dataset:
    """An uploaded record. It can stand for its ID in a job. `raw` is the service's answer."""

    def __init__(self, connection: Connection, raw: dict[str, Any]) -> None:
        self._connection, self.raw = connection, raw
        self.id: str = raw["id"]
        self.rows: int = raw["rows"]
        self.sample_time: float | None = raw["sample_time"]
        self.read_as: dict[str, Any] = raw["read_as"]
        self.columns = {column["name"]: built(Column, column) for column in raw["columns"]}
        self.warnings = [built(Message, warning) for warning in raw["warnings"]]

    def __repr__(self) -> str:
        head = f"<Dataset {self.id}: {self.rows} rows of {list(self.columns)}"
        warnings = "".join(f"\n  {printable(warning.message)}" for warning in self.warnings)
        return f"{head}, sample time {self.sample_time}{warnings}>"

    def warnings_about(self, columns: Sequence[str]) -> list[Message]:
        """Return the warnings, less those that are only about other columns."""
        return [
            warning
            for warning in self.warnings
            if not warning.code.endswith(("_channel", "_values"))
            or any(repr(name) in warning.message for name in columns)
        ]

    def data(self) -> dict[str, Vector]:
        """Return the columns as they are stored, with NaN for missing values."""
        return self._connection.arrays(f"/v1/datasets/{self.id}/data")

    def to_pandas(self) -> "pandas.DataFrame":
        """Return the columns, indexed by time in the unit of the sample time."""
        import pandas

        columns = self.data()
        times = (self.sample_time or 1) * np.arange(self.rows)
        if clock := self.raw["clock"]:
            times = clock["scale"] * columns.pop(clock["column"])
        frame = pandas.DataFrame(columns, pandas.Index(times, name="time"), copy=False)
        frame.attrs["sample_time"] = self.sample_time
        return frame

    def delete(self) -> None:
        self._connection.request("DELETE", f"/v1/datasets/{self.id}", repeatable=False)


@contextlib.contextmanager
def upload_request(source: Any, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield httpx's arguments for a path, bytes, an open file, a DataFrame, a dict or an array."""
    if isinstance(source, str | os.PathLike):
        with Path(source).expanduser().open("rb") as file:
            yield {"files": {"file": file}, "params": options}
    elif isinstance(source, bytes) or hasattr(source, "read"):
        yield {"content": source if isinstance(source, bytes) else source.read(), "params": options}
    else:
        columns, time = _columns(source)
        options = ({"time": time} if time else {}) | options
        if sum(map(len, columns.values())) > _JSON_VALUES and _fit_for_npz(columns):
            yield {"content": _npz(columns), "params": options}
        else:
            _require_finite(columns)
            text = orjson.dumps({"columns": columns}, option=orjson.OPT_SERIALIZE_NUMPY)
            headers = {"Content-Type": "application/json"}
            yield {"content": text, "headers": headers, "params": options}


def response_columns(
    frequencies: Any, response: Any, std: Any
) -> tuple[dict[str, Any], list[dict[str, str]]]:
    """Return the columns of a frequency response, and the `responses` that name them."""
    lines, values = np.ravel(frequencies), np.asarray(response)
    if not np.iscomplexobj(values) or values.ndim not in (1, 3) or len(values) != len(lines):
        raise ValueError(
            f"The response is {values.dtype} of the shape {values.shape}. Give complex values as "
            f"({len(lines)},) or ({len(lines)}, outputs, inputs)."
        )
    shape = values.shape if values.ndim == 3 else (len(lines), 1, 1)
    sizes = None if std is None else np.broadcast_to(std, values.shape).reshape(shape)
    columns, responses = {"frequency": lines}, []
    for i, j in np.ndindex(shape[1:]):
        y, u = "y" + str(i + 1) * (shape[1] > 1), "u" + str(j + 1) * (shape[2] > 1)
        columns[name := f"{y}_{u}"] = values.reshape(shape)[:, i, j]
        responses.append({"input": u, "output": y, "complex": name})
        if sizes is not None:
            columns[f"{name}_std"], responses[-1]["std"] = sizes[:, i, j], f"{name}_std"
    return columns, responses


def _columns(source: Any) -> tuple[dict[str, Vector], str | None]:
    """Return columns of numbers, and the name of one that held timestamps."""
    if hasattr(source, "to_frame"):
        source = source.to_frame()
    if hasattr(source, "columns"):
        pairs = [(str(name), source[name]) for name in source.columns]
        pairs = [*_index(source), *pairs]
    elif isinstance(source, Mapping):
        pairs = [(str(name), values) for name, values in source.items()]
    else:
        matrix = np.ma.asarray(source).reshape(len(source), -1)
        pairs = [(f"column{i + 1}", values) for i, values in enumerate(matrix.T)]
    columns, time = {}, None
    for name, values in _real(pairs):
        if name in columns:
            raise ValueError(f"Two columns are named {name!r}. Rename one.")
        if (seconds := _seconds(values)) is not None:
            columns[name], time = seconds, time or name
        elif (numbers := _numbers(name, values)) is not None:
            columns[name] = numbers
        elif isinstance(source, Mapping):
            raise ValueError(f"The column {name!r} does not hold numbers.")
        else:
            advice = "If it holds the time, use pandas.to_datetime; if tags, DataFrame.pivot."
            warnings.warn(f"The column {name!r} is left out as text. {advice}", stacklevel=5)
    return columns, time


def _real(pairs: list[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Yield the columns, with two for each complex one, named as the service would name them."""
    for name, values in pairs:
        if np.iscomplexobj(values):
            array = np.ma.filled(np.ma.masked_invalid(values), complex(np.nan, np.nan))
            yield from ((f"{name}.real", array.real.copy()), (f"{name}.imag", array.imag.copy()))
        else:
            yield name, values


def _index(frame: Any) -> list[tuple[str, Any]]:
    """Return a pandas index as a column, unless it only counts the rows."""
    index = getattr(frame, "index", None)
    if index is None or (index.name or "index") in frame.columns:
        return []
    if index.name or index.dtype.kind in "fMm":
        return [(str(index.name or ("index" if "time" in frame.columns else "time")), index)]
    # Rows that were filtered out leave gaps in the count, which the service must see.
    if index.dtype.kind in "iu" and len(np.unique(np.diff(index))) > 1:
        return [("index", index)]
    return []


def _seconds(values: Any) -> Vector | None:
    dtype = getattr(values, "dtype", None)
    if (kind := getattr(dtype, "kind", None) or np.asarray(values).dtype.kind) not in "Mm":
        return None
    ticks = np.asarray(values, f"{kind}8[ns]")
    return np.asarray((ticks - ticks[np.isnat(ticks).argmin()]) / np.timedelta64(1, "s"))


def _numbers(name: str, values: Any) -> Vector | None:
    """Return None for a column of text."""
    try:
        if hasattr(values, "isna"):
            values = values.to_numpy(float, na_value=np.nan)
        numbers: Vector = np.ma.filled(np.ma.asarray(values, float), np.nan)
    except (TypeError, ValueError):
        return None
    if numbers.size != max(numbers.shape, default=0):
        raise ValueError(f"The column {name!r} has the shape {numbers.shape}. Give one vector.")
    return np.ravel(numbers)


def _require_finite(columns: dict[str, Vector]) -> None:
    for name, values in columns.items():
        if np.isinf(values).any():
            raise ValueError(f"{name!r} is infinite in row {np.isinf(values).argmax()}. Use NaN.")


def _fit_for_npz(columns: dict[str, Vector]) -> bool:
    """Whether the service would keep every column of an NPZ file under its own name."""
    plain = all(name.isprintable() and _NPZ_NAME.fullmatch(name) for name in columns)
    # It takes names that all begin with `rig.` for the fields of one structure.
    stems = {name.partition(".")[:2] for name in columns}
    structure = len(stems) == 1 and bool(stems.pop()[1])
    return plain and not structure and len(set(map(len, columns.values()))) == 1


def _npz(columns: dict[str, Vector]) -> bytes:
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, values in columns.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values)
    return file.getvalue()
