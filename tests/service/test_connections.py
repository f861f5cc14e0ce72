"""What a connection may hold, and for how long, with or without a key."""

import contextlib
import gzip
import select
import time

import numpy as np
import pytest

from app.api import connections
from tests.service import costly
from tests.service.costly import connection, head, last_answer, stalled_upload, until_closed
from tests.service.deployment import Deployment
from tests.service.harness import body, until
from tests.service.jobs import job, plant

CSV = b"y\n" + b"0.5\n" * 100_000


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("impatient"), "sqlite", (), stall_seconds=1) as service:
        yield service


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    """No stalled connection is closed for its age."""
    limits = {"max_connections": 20, "max_spool_bytes": 600_000, "stall_seconds": 600}
    with Deployment(tmp_path_factory.mktemp("narrow"), "sqlite", (), **limits) as service:
        yield service


def is_served(service):
    return service.answer_to("GET /healthz HTTP/1.1\r\n\r\n").startswith("HTTP/1.1 200")


@pytest.mark.parametrize(
    "sent",
    [
        b"GET /healthz HTTP/1.1\r\nX: " + b"a" * 2**16 + b"\r\n\r\n",
        b"GET /healthz?" + b"a" * 2**20,
        b"GET /healthz HTTP/1.1\r\n" + b"X: a\r\n" * 101 + b"\r\n",
    ],
    ids=["header", "query", "count"],
)
def test_a_head_over_a_limit(impatient, sent):
    assert body(last_answer(connection(impatient, sent)), 431)["field"] == "headers"


def test_heads_within_the_limits_are_served_one_after_another(impatient):
    headers = {f"X-{k}": "a" * 600 for k in range(90)}
    for _ in range(3):
        assert impatient.http.get("/v1/jobs", headers=headers).status_code == 200


def test_trailers_are_limited_as_a_head_is(narrow):
    opening = head(narrow, "POST /v1/datasets", Transfer_Encoding="chunked")
    assert until_closed(connection(narrow, opening + b"1\r\ny\r\n0\r\nX: " + b"a" * 2**20)) == b""


def test_a_silent_connection_is_closed_and_a_trickled_head_refused(impatient):
    silent, slow = connection(impatient), connection(impatient, b"GET /healthz HTTP/1.1\r\nX: ")
    with contextlib.suppress(ConnectionError):
        while not select.select([slow], [], [], 0.1)[0]:
            slow.sendall(b"a")
    assert "SYSID_STALL_SECONDS" in body(last_answer(slow), 408)["cause"]
    assert until_closed(silent) == b""


def test_a_stalled_body_is_refused_and_one_that_nobody_reads_is_not_waited_for(impatient):
    known = stalled_upload(impatient, CSV)
    unknown = connection(impatient, head(impatient.stranger, "POST /v1/jobs", Content_Length=9))
    assert unknown.recv(12) == b"HTTP/1.1 401"
    unknown.sendall(b"{")
    assert until_closed(unknown).endswith(b"}")
    assert "SYSID_STALL_SECONDS" in body(last_answer(known), 408)["cause"]


def test_a_slow_body_and_a_long_poll_are_no_stall(impatient):
    def slowly():
        for start in range(0, len(CSV), len(CSV) // 20):
            time.sleep(0.1)
            yield CSV[start : start + len(CSV) // 20]

    assert body(impatient.http.post("/v1/datasets", content=slowly()), 201)["rows"] == 100_000
    queued = impatient.submit(job(impatient.upload(plant())))
    assert impatient.job(queued, wait=2)["status"] == "queued"


def test_downloads_that_nobody_reads_are_dropped_and_give_up_their_turns(impatient):
    values = np.random.default_rng(0).normal(size=500_000)
    path = f"/v1/datasets/{impatient.upload({'y': values})}/data"
    unread = [connection(impatient, head(impatient, f"GET {path}")) for _ in range(8)]
    for opened in unread:
        assert opened.recv(12) == b"HTTP/1.1 200"
    assert body(impatient.http.get(path), 200)["columns"]["y"] == values.tolist()
    until(lambda: len(impatient.api.net_connections("tcp")) <= 2)
    assert not any(until_closed(opened).endswith(b"0\r\n\r\n") for opened in unread)


def test_requests_cannot_pile_up_on_one_connection(narrow):
    request = b"GET /healthz HTTP/1.1\r\n\r\n"
    last = b"GET /healthz HTTP/1.1\r\nConnection: close\r\n\r\n"
    assert until_closed(connection(narrow, request * 5 + last)).count(b"HTTP/1.1 200") == 6
    flood = until_closed(connection(narrow, request * 10_000))
    assert flood.count(b"HTTP/1.1 200") <= connections.MOST_PIPELINED


def test_idle_connections_make_way_for_new_ones(narrow):
    idle = [connection(narrow, b"GET /" * (k % 2)) for k in range(30)]
    assert is_served(narrow)
    assert [until_closed(opened) for opened in idle[:10]] == [b""] * 10
    for opened in idle:
        opened.close()


def test_one_owner_cannot_hold_every_connection(narrow):
    stalled = [stalled_upload(narrow, b"y\n1\n") for _ in range(10)]
    until(lambda: narrow.http.get("/v1/jobs").status_code == 429)
    narrow.bob.upload(plant())
    for opened in stalled:
        opened.close()
    until(lambda: narrow.http.get("/v1/jobs").is_success)


def test_an_owners_spool_is_limited_and_holds_only_what_was_sent(narrow):
    def post(caller):
        return caller.http.post("/v1/datasets", content=CSV)

    bomb = costly.packed(b"y\n", b"1\n", 2**24)
    assert len(bomb) < 600_000 - len(CSV) < len(gzip.decompress(bomb))
    with stalled_upload(narrow, bomb, Content_Encoding="gzip"):
        body(post(narrow), 201)
    with stalled_upload(narrow, CSV):
        # The older of two goes on, so this one must begin after the other has been received.
        narrow.bob.upload(plant())
        assert "SYSID_MAX_SPOOL_BYTES" in body(post(narrow), 429)["cause"]
        body(post(narrow.bob), 201)
        narrow.submit(job(narrow.upload(plant())))
    until(lambda: post(narrow).is_success)
