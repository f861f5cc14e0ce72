"""MAT-files, of any version, as plain dicts, lists and arrays."""

import io
import tempfile
import warnings
from typing import Any

import h5py
import matio
import numpy as np
import pandas
import scipy.sparse
from matio.utils import matclass

from app.tables import matlab_objects, modelica
from app.tables.record import Admit, Draft, distinct, unreadable
from app.tables.variables import Axis, Unread, Variable, as_seconds, timed


def load(data: bytes, admit: Admit) -> Any:
    if data.startswith(b"MATLAB 7.3") or data[512:516] == b"\x89HDF":
        _require_self_contained(data)
    with tempfile.NamedTemporaryFile(suffix=".mat") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        file.write(data)
        file.flush()
        found = matio.load_from_mat(file.name, add_table_attrs=True)
    if modelica.is_result(found):
        return modelica.variables(found)
    return {name: _plain(node, admit, {}) for name, node in found.items() if name[:2] != "__"}


def _plain(node: Any, admit: Admit, seen: dict[int, Any]) -> Any:
    """`seen` holds the objects met so far, since handles may refer to each other."""

    def inner(child: Any) -> Any:
        return _plain(child, admit, seen)

    if isinstance(node, pandas.DataFrame):
        return _table(node)
    if isinstance(node, pandas.Categorical):
        return np.asarray(node, str)
    if scipy.sparse.issparse(node):
        admit(max(node.shape), min(node.shape))
        return node.toarray()
    if isinstance(node, matclass.MatlabOpaque):
        if id(node) not in seen:
            seen[id(node)] = Unread(node.classname)
            fields = node.properties if isinstance(node.properties, dict) else {}
            fields = {key: inner(child) for key, child in fields.items()}
            seen[id(node)] = matlab_objects.instance(node.classname, fields)
        return seen[id(node)]
    if isinstance(node, matclass.MatlabFunction) or not isinstance(node, np.ndarray):
        return node if isinstance(node, str) else np.empty(0)
    if node.dtype.names:
        fields = {name: inner(np.asarray(node[name])) for name in node.dtype.names}
        if isinstance(node, matclass.MatlabObject):
            return matlab_objects.instance(node.classname, fields)
        return matlab_objects.structure(fields)
    if node.dtype.kind == "O":
        return matlab_objects.cell([inner(child) for child in node.ravel("F")], node.shape)
    return matlab_objects.array(node)


def _table(frame: pandas.DataFrame) -> dict[str, Any]:
    """Return a table's columns, after a timetable's times."""
    names = distinct(map(str, [frame.index.name or "Time", *frame.columns]), Draft())
    units = frame.attrs.get("VariableUnits") or frame.attrs.get("varUnits") or []
    # A variable of several columns has one unit, so the two lists no longer match.
    units = units if len(units) == frame.shape[1] else [""] * frame.shape[1]
    columns = [_column(series) for _, series in frame.items()]
    if frame.index.dtype.kind not in "Mm" or frame.empty:
        names = distinct(map(str, frame.columns), Draft())
        return {
            n: Variable(c, unit=u or None) for n, c, u in zip(names, columns, units, strict=True)
        }
    times = frame.index.to_numpy()
    axis = Axis(np.add(*as_seconds(times)))
    signals = timed(dict(zip(names[1:], columns, strict=True)), axis, units)
    return {names[0]: Variable(times, axis, is_time=True)} | signals


def _column(series: pandas.Series) -> np.ndarray:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind != "O":
        return np.asarray(series.to_numpy())

    def text(cell: Any) -> str:
        single = np.asarray(cell)
        return str(single.item()) if single.size == 1 and single.dtype.kind in "iufUT" else ""

    return np.array([cell if type(cell) is str else text(cell) for cell in series], str)


def _require_self_contained(data: bytes) -> None:
    """HDF5 can take its values from any other file on the machine that reads it."""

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
