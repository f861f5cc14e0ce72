"""Which broker the service talks to, and whom it trusts."""

import re

import pytest
import redis

from app import queue
from app.processes import StartError
from app.queue import Queue
from app.settings import Settings, load
from tests.service.harness import Service, until
from tests.service.intermediaries import TlsRedis


@pytest.fixture(scope="module")
def tls():
    with TlsRedis() as server:
        yield server


@pytest.fixture
def inside(tls):
    with redis.from_url(tls.url(query=f"?ssl_ca_certs={tls.certificate}")) as client:
        client.config_resetstat()
        yield client


def logins(inside):
    commands = inside.info("commandstats")
    return sum(commands.get(f"cmdstat_{name}", {}).get("calls", 0) for name in ("auth", "hello"))


@pytest.mark.parametrize(
    ("host", "query", "cause"),
    [
        ("127.0.0.1", "", "self.signed"),
        ("127.0.0.1", "?ssl_ciphers=HIGH", "self.signed"),
        ("localhost", "?ssl_ca_certs={}", "mismatch"),
    ],
)
def test_an_unproven_server_never_gets_the_password(tls, inside, caplog, host, query, cause):
    assert Queue(Settings(broker_url=tls.url(host, query.format(tls.certificate)))).length() is None
    assert logins(inside) == 0
    (warning,) = (record for record in caplog.records if record.name == queue.log.name)
    assert re.search(cause, warning.cause)


@pytest.mark.parametrize("query", ["?ssl_ca_certs={}", "?ssl_cert_reqs=none"])
def test_the_url_may_name_an_authority_or_waive_the_check(tls, inside, query):
    assert Queue(Settings(broker_url=tls.url(query=query.format(tls.certificate)))).length() == 0
    assert logins(inside) > 0


def test_the_systems_authorities_are_trusted_for_their_own_hosts(tls, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tls.certificate))
    assert Queue(Settings(broker_url=tls.url())).length() == 0
    assert Queue(Settings(broker_url=tls.url("localhost"))).length() is None


@pytest.mark.parametrize("option", ["ssl_cert_reqs=yes", "ssl_ca_certs=/no/such/file"])
def test_a_wrong_option_is_named_at_start(option, monkeypatch):
    monkeypatch.setenv("SYSID_BROKER_URL", f"rediss://:secret@127.0.0.1/0?{option}")
    with pytest.raises(StartError, match=f"SYSID_BROKER_URL: .*{option.partition('=')[0]}") as said:
        load()
    assert "secret" not in str(said.value)


def test_a_worker_checks_the_certificate_too(tls, inside, tmp_path):
    service = Service(tmp_path, broker_url=tls.url(), workers=1, preload=False)
    try:
        service.start("worker")
        until(lambda: "Cannot connect" in service.log.read_text())
    finally:
        service.kill()
    assert "certificate verify failed" in service.log.read_text()
    assert tls.PASSWORD not in service.log.read_text()
    assert logins(inside) == 0


def test_a_job_runs_over_tls_whatever_celerys_own_variables_say(tls, inside, tmp_path, monkeypatch):
    for name in ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND"):
        monkeypatch.setenv(f"CELERY_{name}", f"redis+socket://{tmp_path}/absent")
    for name in ("CONFIG_MODULE", "LOADER"):
        monkeypatch.setenv(f"CELERY_{name}", "another_application")
    url = tls.url(query=f"?ssl_ca_certs={tls.certificate}")
    with Service(tmp_path, broker_url=url, workers=1, preload=False) as service:
        data = {"dataset": service.upload({"y": [1, 3, 2, 5, 4, 6, 5, 8]}), "outputs": ["y"]}
        assert "a1" in service.run({"data": data, "model": {"type": "arx", "na": 1}})["parameters"]
    assert inside.info("commandstats")["cmdstat_lpush"]["calls"] > 0
    assert "CELERY_BROKER_URL" in service.log.read_text()
