"""Small requests that ask for much. Tests check their answers, and a benchmark their cost."""

import contextlib
import gzip
import json
import socket

import httpx
import numpy as np

from app.store import runs
from core.jobs.run import Slice
from core.schema.progress import Progress
from core.schema.results import Covariance, Result
from tests.service.jobs import OE, job

GZIP = {"Content-Encoding": "gzip"}


def packed(opening, repeated, size):
    """Return gzip of `opening` and then about `size` bytes of `repeated`."""
    block = repeated * (2**22 // len(repeated))
    return gzip.compress(opening) + gzip.compress(block) * -(-size // len(block))


def many_columns(count=600_000):
    return gzip.compress(json.dumps({"columns": {f"c{k}": [0] for k in range(count)}}).encode(), 1)


def upload(caller, content, **headers):
    return caller.http.post("/v1/datasets", content=content, headers=GZIP | headers)


def resampled(dataset, experiments=1000, step=1e-4):
    spec = job(dataset)
    return spec | {"data": [spec["data"] | {"resample": step}] * experiments}


def long_job(dataset, points=100_000):
    """Return a job that can run, with some 36 bytes of a table for each of `points`."""
    x = [k / 7 for k in range(points)]
    model = {
        "type": "equations",
        "parameters": {"a": 1.0},
        "tables": {"f": {"x": x, "y": x}},
        "outputs": {"y": "a*f(u)"},
    }
    return job(dataset, model=model)


def succeeded(service, spec, result):
    """Give a job this result, on a service that has no worker and no other unfinished job."""
    submitted = service.submit(spec)
    claim, _ = runs.claim(service.database, "worker", 1)
    assert claim.job == submitted
    runs.commit(service.database, claim, Slice("finished", None, Progress(), result=result), 1, 9)
    return submitted


def long_fit(size):
    """Return the result of `job`, with a covariance of `size` rows and columns."""
    values = {"b1": 0.2, "f1": -0.8, "noise_variance": 0.01}
    row = np.random.default_rng(0).normal(size=size).tolist()
    return Result(
        model=OE,
        channels={"inputs": ["u"], "outputs": ["y"], "sample_time": 1.0},
        parameters={name: {"value": x, "std": 0.1, "interval": None} for name, x in values.items()},
        covariance=Covariance.model_construct(names=list(map(str, row)), matrix=[row] * size),
        seed=0,
    )


def step_response(fit):
    return {"model": {"type": "fitted", "job": fit}, "method": {"type": "step_response"}}


def connection(service, sent=b""):
    """Return a connection on which these bytes were sent, or as many as the service would take."""
    opened = socket.socket()
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
    opened.settimeout(120)
    opened.connect(("127.0.0.1", service.port))
    with contextlib.suppress(ConnectionError):
        opened.sendall(sent)
    return opened


def head(caller, request, **headers):
    fields = {"Host": "127.0.0.1", "Authorization": caller.http.headers.get("Authorization")}
    fields |= {name.replace("_", "-"): value for name, value in headers.items()}
    lines = [f"{name}: {value}" for name, value in fields.items() if value]
    return "\r\n".join([f"{request} HTTP/1.1", *lines, "", ""]).encode()


def stalled_upload(service, content, caller=None, **headers):
    """Send all but the last byte of an upload."""
    opening = head(caller or service, "POST /v1/datasets", Content_Length=len(content), **headers)
    return connection(service, opening + content[:-1])


def until_closed(opened):
    """Return all that the service sends before it closes a connection."""
    received = bytearray()
    with opened:
        try:
            while piece := opened.recv(2**20):
                received += piece
        except ConnectionResetError:
            pass
    return bytes(received)


def last_answer(opened):
    """Return the one answer on a connection that the service then closes."""
    opening, _, content = until_closed(opened).partition(b"\r\n\r\n")
    return httpx.Response(int(opening.split()[1]), content=content)
