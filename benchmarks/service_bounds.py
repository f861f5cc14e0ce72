"""What costly requests cost an API process with the default limits, on both stacks. Linux only.

Each row is one new request to an API whose memory is capped. It gives the processor time of the API
and its children, and the rise in the API's peak resident memory and, apart, in its children's.
"""

import contextlib
import gzip
import resource
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import harness
import numpy as np
import psutil

from core.schema.results import Result
from tests.service import costly
from tests.service.deployment import STACKS, Deployment
from tests.service.jobs import OE, job, plant

HEADROOM, TARGET_SECONDS, TARGET_MB = 400 * 2**20, 0.5, 100
# A name, the status that is right, and what sends the request and returns the status.
Case = tuple[str, int, Callable[[], int]]


def seconds(api: psutil.Process) -> float:
    return float(sum(sum(process.cpu_times()[:4]) for process in (api, *api.children())))


def peak_mb(process: psutil.Process) -> float:
    return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1e3


def measure(api: psutil.Process, send: Callable[[], int]) -> tuple[int, float, float, float]:
    before = {}
    for process in (api, *api.children()):
        # This sets the peak to what is resident now.
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")
        before[process] = peak_mb(process)
    began, status = seconds(api), send()
    apart = sum(peak_mb(child) - before.get(child, 0) for child in api.children())
    return status, round(seconds(api) - began, 2), round(peak_mb(api) - before[api]), round(apart)


def submitting(service: Deployment, spec: Any) -> Callable[[], int]:
    return lambda: service.http.post("/v1/jobs", json=spec).status_code


def fetching(service: Deployment, path: str) -> Callable[[], int]:
    return lambda: service.http.get(path).status_code


def uploads(service: Deployment) -> Iterator[Case]:
    def sending(content: bytes) -> Callable[[], int]:
        return lambda: costly.upload(service, content).status_code

    yield "JSON of 600,000 columns", 422, sending(costly.many_columns())
    for name, opening, repeated in (
        ("one line of text", b"", b"1,"),
        ("one line of JSON", b'{"columns": {"y": [', b"1,"),
        ("rows", b"y\n", b"1\n"),
        ("rows of 1,000 columns", b"", b"1," * 999 + b"1\n"),
    ):
        yield (
            f"500 MB of {name}, gzipped",
            422,
            sending(costly.packed(opening, repeated, 5 * 10**8)),
        )


def connections(service: Deployment) -> Iterator[Case]:
    def opening(sent: bytes, count: int = 1) -> Callable[[], int]:
        def send() -> int:
            opened = [costly.connection(service, sent) for _ in range(count)]
            return max(int((costly.until_closed(one) or b"- 0").split()[1]) for one in opened)

        return send

    request = b"GET /healthz HTTP/1.1\r\nX: "
    yield "a 64 MB header, with no key", 431, opening(request + b"a" * 64 * 10**6 + b"\r\n\r\n")
    yield "400 half-sent headers of 60 kB", 408, opening(request + b"a" * 60_000, 400)
    yield "400 idle connections, which are closed", 0, opening(b"", 400)
    bomb = gzip.compress(b"1.5,2.5\n" * 10**7)
    fields = {"Content_Length": len(bomb) + 1, "Content_Encoding": "gzip"}
    for caller, status in ((service, 408), (service.stranger, 401)):
        sent = costly.head(caller, "POST /v1/datasets", Connection="close", **fields) + bomb
        key = "a key" if caller is service else "no key"
        yield f"20 stalled gzip uploads of 80 MB, with {key}", status, opening(sent, 20)


def results(service: Deployment) -> Iterator[Case]:
    dataset = service.upload(plant(10))
    curve = np.random.default_rng(0).normal(size=2_125_000).tolist()
    simulated = Result(outputs={"y": dict.fromkeys(("value", "std", "lower", "upper"), curve)})
    simulation = job(dataset, "simulate", OE | {"parameters": {"b1": 1, "f1": -0.5}})
    for name, spec, result, status in (
        ("simulation", simulation, simulated, 422),
        ("fit", job(dataset), costly.long_fit(2915), 202),
    ):
        done, size = costly.succeeded(service, spec, result), len(result.to_json()) / 1e6
        name = f"a {name} of {size:.0f} MB"
        yield f"{name}, fetched", 200, fetching(service, f"/v1/jobs/{done}/result")
        yield f"{name}, as `fitted`", status, submitting(service, costly.step_response(done))


def jobs(service: Deployment) -> Iterator[Case]:
    small = service.upload(plant(10))
    yield "1,000 experiments resampled to 1e-4", 422, submitting(service, costly.resampled(small))
    # The largest of each kind that the API vets itself.
    spec = job(service.upload(plant(2990)))
    yield (
        "1,000 experiments of 2,990 rows",
        202,
        submitting(service, spec | {"data": [spec["data"]] * 1000}),
    )
    yield "29,000 faults", 422, submitting(service, job(small, model=OE | {"nb": ["x"] * 29_000}))
    text = "+".join(f"sin(a*u*{k})" for k in range(550))
    model = {"type": "equations", "parameters": {"a": 1}, "outputs": {"y": text}}
    model["states"] = {"x": {"initial": "0", "rate": text.replace("u", "x")}}
    yield "15 kB of equations", 202, submitting(service, job(small, model=model))
    long = costly.long_job(small, 85_000)
    yield "a 3 MB job, with the child's start", 202, submitting(service, long)
    yield "the same again", 202, submitting(service, long)
    for _ in range(18):
        service.submit(long)
    yield "the list, with twenty of them", 200, fetching(service, "/v1/jobs")


def over_the_limit(service: Deployment) -> Iterator[Case]:
    long = costly.long_job(service.upload(plant(10)), 85_000)
    yield "a 3 MB job past the owner's limit", 422, submitting(service, long)


@contextlib.contextmanager
def capped(stack: str, **limits: Any) -> Iterator[Deployment]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Deployment(folder, stack, (), stall_seconds=5, **limits) as service,
    ):
        cap = service.api.memory_info().data + HEADROOM
        service.api.rlimit(resource.RLIMIT_DATA, (cap, resource.RLIM_INFINITY))
        yield service


def main() -> None:
    args = harness.options(__doc__, stacks=",".join(STACKS))
    header = ("request", "stack", "status", "seconds", "MB", "MB in children", "")
    harness.table(header, [], end="")
    for stack in args.stacks.split(","):
        # Only what is stored depends on the stack.
        kinds = [results, jobs] + [uploads, connections] * (stack == "sqlite")
        for limits, groups in (({}, kinds), ({"max_owner_bytes": "2MiB"}, [over_the_limit])):
            with capped(stack, **limits) as service:
                for name, right, send in (case for group in groups for case in group(service)):
                    status, spent, own, apart = measure(service.api, send)
                    assert status == right, (name, status)
                    within = spent <= TARGET_SECONDS and own + apart <= TARGET_MB
                    harness.row((name, stack, status, spent, own, apart, "" if within else "over"))


if __name__ == "__main__":
    main()
