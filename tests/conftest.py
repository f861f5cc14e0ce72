import os
from pathlib import Path

import pytest

from core.local import Local
from tests.service.harness import Service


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


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """`sysid serve` with default settings and two slots, shared by the whole session."""
    with Service(tmp_path_factory.mktemp("service")) as running:
        yield running


def _forbid_skip(report):
    """CI installs everything, so a skip there would be a test that never runs."""
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))
