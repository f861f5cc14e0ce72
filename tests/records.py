"""The folder of public records, which `records.toml` lists."""

import hashlib
import os
import tomllib
from pathlib import Path

import pytest

LISTED = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
FOLDER = Path(os.environ.get("SYSID_RECORDS") or Path(__file__).parents[2] / "shared" / "data")
ABSENT = "a public record is absent"


class Records:
    """`records / name` is the path of a listed record; it skips the test if that one is absent."""

    def __init__(self, folder=FOLDER):
        self.folder = folder.resolve()

    def __truediv__(self, name):
        path, entry = self.folder / name, LISTED[name]
        if not path.is_file():
            pytest.skip(f"{ABSENT}: put {name} ({entry['publisher']}) in SYSID_RECORDS")
        found = hashlib.sha256(path.read_bytes()).hexdigest()
        assert found == entry["sha256"], f"{path} is not the file that tests/records.toml lists"
        return path
