"""A million rows by ten columns of CSV: the upload, the report of a fit, and `sysid --help`.

The upload is timed over HTTP until it is stored, beside pandas reading the same file from disk.
Meanwhile another caller asks for the list of jobs, and the API's memory is watched.
"""

import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import harness
import numpy as np
import pandas
import psutil
import pyarrow as pa
import pyarrow.csv
import scipy.signal

from tests.service.harness import Caller, Service, body

FIGURES = ["s", "API's CPU s", "API's peak MB so far", "another caller's longest wait, s"]


def records(rng, rows):
    """Yield a name, the bytes of a file and its columns."""
    u = np.repeat(rng.normal(size=rows // 10), 10)
    y = scipy.signal.lfilter([0, 0.2], [1, -0.8], u) + rng.normal(0, 0.1, rows)
    columns = {"time": np.arange(rows) / 100, "u": u, "y": y}
    columns |= {f"x{i}": rng.normal(size=rows) for i in range(7)}

    def text(table):
        pyarrow.csv.write_csv(pa.table(table), sink := pa.BufferOutputStream())
        return sink.getvalue().to_pybytes()

    short = {name: values.round(5) for name, values in columns.items()}
    yield "5 decimals", text(short), short, {}
    yield "17 digits", text(columns), columns, {}
    german = text(short).replace(b",", b";").replace(b".", b",")
    yield "decimal comma", german, short, {"sep": ";", "decimal": ","}


def watched(service, action):
    """Return the outcome and its figures, which `FIGURES` names."""
    api, other, done = (
        psutil.Process(service.processes[0].pid),
        Caller(service.url),
        threading.Event(),
    )
    sizes, waits = [], []

    def watch():
        while not done.wait(0.02):
            began = time.perf_counter()
            other.http.get("/v1/jobs?limit=1")
            waits.append(time.perf_counter() - began)
            sizes.append(api.memory_info().rss)

    (watcher := threading.Thread(target=watch)).start()
    used, began, outcome = sum(api.cpu_times()[:2]), time.perf_counter(), action()
    seconds, used = time.perf_counter() - began, sum(api.cpu_times()[:2]) - used
    done.set()
    watcher.join()
    status = Path(f"/proc/{api.pid}/status")
    if status.exists():
        sizes.append(1024 * int(status.read_text().split("VmHWM:")[1].split()[0]))
    return outcome, [seconds, used, max(sizes) / 1e6, max(waits, default=0.0)]


def upload(service, path, columns, dialect):
    def send():
        with path.open("rb") as file:
            return body(service.http.post("/v1/datasets", files={"file": file}), 201)

    dataset, figures = watched(service, send)
    began = time.perf_counter()
    pandas.read_csv(path, **dialect)
    peer = time.perf_counter() - began
    error = max(abs(c["mean"] - columns[c["name"]].mean()) for c in dataset["columns"])
    return dataset["id"], [path.stat().st_size / 1e6, *figures, peer / figures[0], error]


def main():
    args = harness.options(__doc__, rows=1_000_000)
    rows = []
    with tempfile.TemporaryDirectory() as folder, Service(folder, workers=1) as service:
        for name, text, columns, dialect in records(np.random.default_rng(args.seed), args.rows):
            (path := Path(folder, "record.csv")).write_bytes(text)
            dataset, figures = upload(service, path, columns, dialect)
            rows.append([name, *figures])
        header = ["file", "MB", *FIGURES, "pandas (reading only) / sysid"]
        harness.table([*header, "error of means"], rows)
        data, rows = {"dataset": dataset, "inputs": ["u"], "outputs": ["y"]}, []
        model = {"type": "oe", "nb": 1, "nf": 1}
        for method in ("pe", "simulate"):
            service.ended(
                job := service.submit({"data": data, "model": model, "method": {"type": method}})
            )
            model = {"type": "fitted", "job": job}
            page, figures = watched(
                service, lambda job=job: service.http.get(f"/v1/jobs/{job}/report")
            )
            rows.append([method, len(page.raise_for_status().content) / 1e6, *figures])
        harness.table(["report of", "MB", *FIGURES], rows)
    command = [Path(sys.executable).with_name("sysid"), "--help"]
    seconds, _ = harness.best_of(lambda: subprocess.run(command, capture_output=True, check=True))
    harness.table(["command", "s"], [["sysid --help", seconds]])


if __name__ == "__main__":
    main()
