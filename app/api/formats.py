"""Draws as JSON, CSV, NPZ and NetCDF, holding one parameter or one block at a time."""

import csv
import io
import itertools
import json
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from app.api import streams
from core.arrays import Array
from core.problem.source import Draws
from core.schema.groups import Variable

_READ = 2**20


@dataclass(frozen=True)
class Selection:
    """Every `thin`-th draw from `start` on, of the parameters `names`.

    NetCDF has them in a `group` of ArviZ's, beside the `others`, and says why any were `left_out`.
    """

    draws: Draws
    names: Sequence[str]
    start: int = 0
    thin: int = 1
    group: str = "posterior"
    others: Iterable[Variable] = ()
    left_out: str = ""

    def columns(self) -> Iterator[tuple[str, Array]]:
        for name in self.names:
            yield name, self.draws.column(name)[:, self.start :: self.thin]

    @property
    def numbers(self) -> range:
        return range(self.start, self.draws.shape[1], self.thin)


def as_json(chosen: Selection) -> Iterator[bytes]:
    return streams.json_object("samples", chosen.columns())


def as_csv(chosen: Selection) -> Iterator[bytes]:
    header = io.StringIO()
    # A spreadsheet would run a name that begins like a formula.
    names = (f"'{name}" if name[0] in "=+-@" else name for name in _unreserved(chosen.names))
    csv.writer(header, lineterminator="\n").writerow(["chain", "draw", *names])
    yield header.getvalue().encode()
    places = [chosen.draws.names.index(name) for name in chosen.names]
    for chain in range(chosen.draws.shape[0]):
        top = 0
        for block in chosen.draws.blocks(chain):
            first = max(chosen.start - top, (chosen.start - top) % chosen.thin)
            numbers = range(top + first, top + len(block), chosen.thin)
            top += len(block)
            if numbers:
                text = streams.dumps(block[first :: chosen.thin, places]).replace(b"null", b"")
                rows = zip(numbers, text[2:-2].split(b"],["), strict=True)
                yield b"".join([b"%d,%d,%s\n" % (chain, *row) for row in rows])


def as_npz(chosen: Selection) -> Iterator[bytes]:
    return streams.npz(chosen.columns())


def as_netcdf(chosen: Selection) -> Iterator[bytes]:
    """HDF5 must seek as it writes, so the file is made in temporary storage and sent from there."""
    import h5py

    axes = {"chain": np.arange(chosen.draws.shape[0]), "draw": np.array(chosen.numbers, np.int64)}
    own = (Variable(chosen.group, name, column, axes) for name, column in chosen.columns())
    with tempfile.NamedTemporaryFile() as file:
        # A NetCDF-4 file is HDF5 that records the order of creation, with scales for dimensions.
        with h5py.File(file.name, "w", track_order=True, locking=False) as root:
            draws = _group(root, chosen.group, axes)
            if chosen.left_out:
                draws.attrs["groups_left_out"] = chosen.left_out
            for variable in itertools.chain(own, chosen.others):
                _add(_group(root, variable.group, variable.axes), variable)
        while piece := file.read(_READ):
            yield piece


def _group(root: Any, name: str, axes: Mapping[str, Any]) -> Any:
    """Return a group of an HDF5 file, having added it and these dimensions where need be."""
    if name not in root:
        root.create_group(name, track_order=True).attrs["inference_library"] = "sysid"
    for axis in (axis for axis in axes if axis not in root[name]):
        root[name].create_dataset(axis, data=axes[axis], track_order=True).make_scale(axis)
    return root[name]


def _add(group: Any, variable: Variable) -> None:
    """A variable whose name had to be changed has the true one, as JSON, in an attribute."""
    # A slash would begin a group, so a division slash stands in for it.
    name = streams.escaped(variable.name).replace("/", "\N{DIVISION SLASH}")
    by_row = len(variable.axes.keys() - {"chain", "draw"}) > 0
    if name in ("chain", "draw", ".") or (by_row and re.fullmatch(r"row\d*", name)):
        name += "[]"
    while name in group:
        name += "_"
    # NetCDF has no truth values, and this is how xarray marks them.
    truth = variable.values.dtype == bool
    values = variable.values.astype(np.int8) if truth else variable.values
    stored = group.create_dataset(name, data=values, track_order=True)
    if truth:
        stored.attrs["dtype"] = "bool"
    if name != variable.name:
        stored.attrs["true_name"] = json.dumps(variable.name)
    for dimension, axis in zip(stored.dims, variable.axes, strict=True):
        dimension.attach_scale(group[axis])


def _unreserved(names: Sequence[str]) -> list[str]:
    return [f"{name}[]" if name in ("chain", "draw") else streams.escaped(name) for name in names]


# By `format`: the writer, the media type and the file's ending.
FORMATS: dict[str, tuple[Callable[[Selection], Iterator[bytes]], str, str]] = {
    "json": (as_json, "application/json", "json"),
    "csv": (as_csv, "text/csv", "csv"),
    "npz": (as_npz, "application/zip", "npz"),
    "netcdf": (as_netcdf, "application/x-netcdf", "nc"),
}
