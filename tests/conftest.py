import os
from pathlib import Path

import pytest

from core.local import Local


@pytest.fixture(scope="session")
def records():
    """The folder of public records, which are not part of the project."""
    root = Path(os.environ.get("SYSID_SHARED", Path(__file__).resolve().parents[2] / "shared"))
    if not (root / "data").is_dir():
        pytest.skip("the public records are not in ../shared/data; set SYSID_SHARED")
    return root / "data"


@pytest.fixture
def local():
    return Local()
