import os

import pytest

from core.local import Local
from tests.records import ABSENT, Records
from tests.service.harness import Service


@pytest.fixture(scope="session")
def records():
    return Records()


@pytest.fixture
def local():
    return Local()


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """`sysid serve` with default settings and two slots, shared by the whole session."""
    with Service(tmp_path_factory.mktemp("service")) as running:
        yield running


def _forbid_skip(report):
    """CI installs all but the public records, so any other skip is a test that never runs."""
    excused = hasattr(report, "wasxfail") or (report.skipped and ABSENT in str(report.longrepr))
    if os.environ.get("CI") and report.skipped and not excused:
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))
