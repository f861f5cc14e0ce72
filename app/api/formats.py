"""Draws as JSON, CSV, NPZ and NetCDF, holding one parameter or one block at a time."""

import csv
import io
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from app.api import streams
from core.arrays import Array
from core.problem.source import Draws

_READ = 2**20


@dataclass(frozen=True)
class Selection:
    """Every `thin`-th draw from `start` on, of the parameters `names`."""

    draws: Draws
    names: Sequence[str]
    start: int = 0
    thin: int = 1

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

    # A slash would begin a group, so a division slash stands in for it.
    names = [name.replace("/", "\N{DIVISION SLASH}") for name in _unreserved(chosen.names)]
    numbers = chosen.numbers
    axes = {
        "chain": np.arange(chosen.draws.shape[0]),
        "draw": np.arange(numbers.start, numbers.stop, numbers.step),
    }
    with tempfile.NamedTemporaryFile() as file:
        # A NetCDF-4 file is HDF5 that records the order of creation, with scales for dimensions.
        with h5py.File(file.name, "w", track_order=True, locking=False) as root:
            group = root.create_group("posterior", track_order=True)
            group.attrs["inference_library"] = "sysid"
            scales = [group.create_dataset(k, data=v, track_order=True) for k, v in axes.items()]
            for axis, scale in zip(axes, scales, strict=True):
                scale.make_scale(axis)
            for name, (_, column) in zip(names, chosen.columns(), strict=True):
                variable = group.create_dataset(name, data=column, track_order=True)
                for dimension, scale in zip(variable.dims, scales, strict=True):
                    dimension.attach_scale(scale)
        while piece := file.read(_READ):
            yield piece


def _unreserved(names: Sequence[str]) -> list[str]:
    return [f"{name}[]" if name in ("chain", "draw") else streams.escaped(name) for name in names]


# By `format`: the writer, the media type and the file's ending.
FORMATS: dict[str, tuple[Callable[[Selection], Iterator[bytes]], str, str]] = {
    "json": (as_json, "application/json", "json"),
    "csv": (as_csv, "text/csv", "csv"),
    "npz": (as_npz, "application/zip", "npz"),
    "netcdf": (as_netcdf, "application/x-netcdf", "nc"),
}
