"""Telling a file's format from its first bytes; its name may be absent or wrong."""

import io
import re
import zipfile

from app.tables.record import unreadable

_SIGNATURES = {
    "matlab": rb"MATLAB \d\.\d MAT-file"
    # Version 4 begins with five integers: type, rows, columns, complex, and length of the name.
    rb"|[\x00-\x34]\0{3}.{8}[\0\1]\0{3}[\x02-\x40]\0{3}|\0\0[\3\4].{9}\0{3}[\0\1]\0{3}[\x02-\x40]",
    "octave": rb"(?:[#%][^\n]*\n)?[#%] name: \w+\r?\n[#%] type: ",
    "octave binary": rb"Octave-1-[LB]",
    "parquet": rb"PAR1.*\0",
    "npy": rb"\x93NUMPY",
    "tdms": rb"TDSm.*\0",
    "xls": rb"\xd0\xcf\x11\xe0|\x09[\x00\x02\x04\x08][\x04-\x14]\x00",
    "zip": rb"PK\x03\x04",
    "archive": rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|\x28\xb5\x2f\xfd",
    "other": rb"%PDF-|\x89PNG|\xff\xd8\xff|\x89HDF|SQLite format|\x80[\x02-\x05]|RIFF",
}
SUPPORTED = (
    "Send delimited text, xlsx, xls, MATLAB, Octave, Parquet, NPZ, or LabVIEW's lvm or tdms."
)
# A zip file's directory is read at once, and takes ten times its size. This holds 40,000 names.
_DIRECTORY_BYTES = 4 * 2**20


class _Archive(io.BytesIO):
    def read(self, size: int | None = -1) -> bytes:
        if size and size > _DIRECTORY_BYTES:
            raise unreadable("It is an archive of too many files.", SUPPORTED)
        return super().read(size)


def _signed(head: bytes) -> str:
    found = (kind for kind, start in _SIGNATURES.items() if re.match(start, head[:256], re.DOTALL))
    return next(found, "text")


def is_text(head: bytes) -> bool:
    return _signed(head) == "text"


def format_of(data: bytes) -> str:
    kind = _signed(data)
    if kind == "zip":
        kind = _zipped(data)
    if kind == "archive":
        raise unreadable("It is a compressed archive.", "Unpack it, and send the file inside.")
    if kind == "octave binary":
        raise unreadable("It is in Octave's binary format.", "Save it with `save -v7`.")
    if kind == "other":
        raise unreadable("It is in none of the formats that sysid reads.", SUPPORTED)
    return kind


def _zipped(data: bytes) -> str:
    try:
        names = zipfile.ZipFile(_Archive(data)).namelist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise unreadable("It is cut short or damaged.", "Save or copy it again.") from None
    if any(name.startswith("xl/") or name == "content.xml" for name in names):
        return "xlsx"
    return "npz" if all(name.endswith(".npy") for name in names) else "archive"
