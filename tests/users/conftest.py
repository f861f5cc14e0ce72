import subprocess
import sys
from pathlib import Path

import pytest
from sysid_client import Client

from tests.users.heater import CSV, OE


@pytest.fixture(scope="module")
def client(service):
    with Client(service.url) as connected:
        yield connected


@pytest.fixture(scope="module")
def record(client):
    return client.upload(CSV)


@pytest.fixture(scope="module")
def fit(client, record):
    return client.fit(record, "heater", "temp", OE, validation=(400, 600))


@pytest.fixture
def sysid(service, tmp_path):
    """Run the installed command in an empty folder, on the shared service unless `url` is None."""

    def run(*words, url=service.url):
        return subprocess.run(
            [Path(sys.executable).with_name("sysid"), *map(str, words)],
            env=service.environment(**({"url": url} if url else {})),
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )

    return run
