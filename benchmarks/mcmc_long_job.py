"""A long job through the service: memory for ten million draws, and the price of checkpoints.

Memory is the peak resident size of each process of the service, after the job has been stored,
summarised and downloaded in every format. Checkpoints are all the time between submission and
result that one slot does not spend computing, compiling or summarising.
"""

import tempfile
import time
from pathlib import Path

import harness
import numpy as np

from examples.short_record import MODEL, record
from tests.mcmc.posteriors import sample
from tests.plants import BJ, box_jenkins
from tests.service.harness import Service


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def timed(service, columns, model, **method):
    """Return the result, and the share of the time that went to storing and scheduling."""
    began = time.perf_counter()
    result = sample(service, columns, model, **method)
    seconds = time.perf_counter() - began
    return result, seconds, 1 - sum(result["timing"].values()) / seconds


def main():
    args = harness.options(__doc__, draws=10_000_000, formats="npz,netcdf,csv,json")
    short = dict(zip("uy", record(args.seed), strict=True))
    long = box_jenkins(np.random.default_rng(args.seed), 2000)
    with tempfile.TemporaryDirectory() as folder, Service(folder, workers=1) as service:
        sample(service, short, MODEL, draws=100)
        result, seconds, _ = timed(service, short, MODEL, draws=args.draws // 4)
        rows = [["job", seconds, f"ESS {result['sampling']['ess']:,.0f}"]]
        for kind in args.formats.split(","):
            began, path = time.perf_counter(), f"/v1/jobs/{service.last_job}/samples"
            with service.http.stream("GET", path, params={"format": kind}) as answer:
                size = sum(map(len, answer.raise_for_status().iter_bytes()))
            rows.append([kind, time.perf_counter() - began, f"{size / 1e6:.0f} MB"])
        harness.table(["step", "seconds", "outcome"], rows)
        processes = [service.processes[0], *service.processes[0].children(recursive=True)]
        print(f"Peak memory of any process: {max(map(peak_megabytes, processes)):.0f} MB")
        _, seconds, share = timed(service, long, BJ, draws=50_000, thin=10)
        print(f"Checkpoints and storage: {share:.1%} of a job of {seconds:.0f} s")


if __name__ == "__main__":
    main()
