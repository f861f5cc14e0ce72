"""Draws as JSON, CSV, NPZ and NetCDF, holding one parameter or one block at a time."""

import csv
import io
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from app.api import streams
from core.arrays import Array
from core.source import Draws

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
    names = (f"'{name}" if name[0] in "=+-@\t\r" else name for name in _unreserved(chosen.names))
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


class _Pipe(io.RawIOBase):
    """A file that cannot seek, from which what has been written can be taken."""

    def __init__(self) -> None:
        self._written = bytearray()

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._written += data
        return len(data)

    def take(self) -> bytes:
        taken, self._written = bytes(self._written), bytearray()
        return taken


def as_npz(chosen: Selection) -> Iterator[bytes]:
    pipe = _Pipe()
    with zipfile.ZipFile(pipe, "w") as archive:
        for name, values in chosen.columns():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": values.dtype.str, "fortran_order": False, "shape": values.shape}
                np.lib.format.write_array_header_1_0(member, header)
                for chain in values:
                    for start in range(0, len(chain), _READ // 8):
                        member.write(chain[start : start + _READ // 8].tobytes())
                        yield pipe.take()
    yield pipe.take()


def as_netcdf(chosen: Selection) -> Iterator[bytes]:
    """HDF5 must seek as it writes, so the file is made in temporary storage and sent from there."""
    import h5netcdf

    # A slash would begin a group, so a division slash stands in for it.
    names = [name.replace("/", "\N{DIVISION SLASH}") for name in _unreserved(chosen.names)]
    numbers = chosen.numbers
    axes = {
        "chain": np.arange(chosen.draws.shape[0]),
        "draw": np.arange(numbers.start, numbers.stop, numbers.step),
    }
    with tempfile.TemporaryFile() as file:
        with h5netcdf.File(file, "w") as root:
            group = root.create_group("posterior")
            group.attrs["inference_library"] = "sysid"
            group.dimensions = {axis: len(values) for axis, values in axes.items()}
            for axis, values in axes.items():
                group.create_variable(axis, (axis,), data=values)
            for name, (_, column) in zip(names, chosen.columns(), strict=True):
                group.create_variable(name, tuple(axes), data=column)
        file.seek(0)
        while piece := file.read(_READ):
            yield piece


def _unreserved(names: Sequence[str]) -> list[str]:
    return [f"{name}[]" if name in ("chain", "draw") else name for name in names]


# By `format`: the writer, the media type and the file's ending.
FORMATS: dict[str, tuple[Callable[[Selection], Iterator[bytes]], str, str]] = {
    "json": (as_json, "application/json", "json"),
    "csv": (as_csv, "text/csv", "csv"),
    "npz": (as_npz, "application/zip", "npz"),
    "netcdf": (as_netcdf, "application/x-netcdf", "nc"),
}
