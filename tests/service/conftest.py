import contextlib
import functools

import pytest

from tests.service import servers
from tests.service.deployment import STACKS, Deployment


@pytest.fixture(scope="module", params=STACKS)
def stack(request):
    if request.param == "postgres" and (reason := servers.missing()):
        pytest.skip(reason)
    return request.param


@pytest.fixture(scope="module")
def postgres():
    if reason := servers.missing():
        pytest.skip(reason)
    with servers.Postgres() as server:
        yield server


@pytest.fixture
def url(stack, tmp_path, request):
    if stack == "sqlite":
        return f"sqlite:///{tmp_path}/sysid.sqlite"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture(scope="session")
def deployments(tmp_path_factory):
    with contextlib.ExitStack() as running:

        @functools.cache
        def on(stack):
            folder = tmp_path_factory.mktemp(stack)
            return running.enter_context(Deployment(folder, stack, (1, 1), slice_seconds=0.2))

        yield on


@pytest.fixture(scope="module")
def deployed(deployments, stack):
    """An API with keys and two workers of one slot each, for tests that break nothing."""
    return deployments(stack)
