"""A job on the service."""

import contextlib
import tempfile
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import orjson

from sysid_client import inference
from sysid_client.connection import Connection, StrPath, path_of
from sysid_client.datasets import Vector
from sysid_client.errors import JobFailed, ServiceError
from sysid_client.progress import display
from sysid_client.results import Result, Verdict, verdict_of

if TYPE_CHECKING:
    import arviz

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
DRAW_FORMATS = {".csv": "csv", ".json": "json", ".npz": "npz", ".nc": "netcdf"}
_LEFT_OUT = "groups_left_out"


def draw_format(path: StrPath) -> str:
    if (kind := DRAW_FORMATS.get(Path(path).suffix.lower())) is None:
        raise ValueError(f"Give {Path(path).name!r} one of the endings {', '.join(DRAW_FORMATS)}.")
    return kind


class Job:
    """A job as it was last seen; `raw` is the service's answer. It can stand for its ID."""

    def __init__(self, connection: Connection, raw: dict[str, Any]) -> None:
        self._connection, self.raw = connection, raw
        self.id: str = raw["id"]
        self._path = path_of("jobs", self.id)

    def __repr__(self) -> str:
        return f"<Job {self.id}: {self.status}>"

    @property
    def status(self) -> Status:
        status: Status = self.raw["status"]
        return status

    @property
    def verdict(self) -> Verdict | None:
        """None until the job has ended."""
        return verdict_of(self.raw)

    @property
    def ended(self) -> bool:
        return self.status not in ("queued", "running")

    def refresh(self, wait: float = 0) -> Self:
        """Fetch the job again, once it has ended or `wait` seconds have passed."""
        self.raw = self._connection.json("GET", self._path, params={"wait": wait})
        return self

    def wait(self, timeout: float | None = None, progress: bool = True) -> Self:
        """Wait for the job to end in any way, through restarts of the service.

        Raise TimeoutError after `timeout` seconds; the job goes on.
        """
        deadline = time.monotonic() + (timeout := float("inf") if timeout is None else timeout)
        if not self.ended:
            # Most jobs end before a bar would be worth drawing.
            self.refresh(min(max(timeout, 0), 0.2))
        progress = progress and not self.ended
        with display() if progress else contextlib.nullcontext(lambda _: None) as show:
            while not self.ended:
                left = max(deadline - time.monotonic(), 0)
                show(self.refresh(min(left, 0.5 if progress else 30)).raw)
                if not left and not self.ended:
                    raise TimeoutError(f"The job {self.id} is still {self.status}.")
        return self

    def result(self, timeout: float | None = None, progress: bool = True) -> Result:
        """Wait for the result. Raise JobFailed, with the cause, if there is none."""
        while True:
            self.wait(timeout, progress)
            try:
                answer = self._connection.request("GET", f"{self._path}/result")
            except ServiceError as error:
                raise (JobFailed(error.problem) if error.status == 409 else error) from None
            if answer.status_code == 200:
                return Result(self, orjson.loads(answer.content))
            # Another caller has extended it since it was last seen.
            self.raw = answer.json()

    def cancel(self) -> Self:
        """Stop the job. Its draws are kept."""
        self.raw = self._connection.json("POST", f"{self._path}/cancel")
        return self

    def extend(self, draws: int) -> Self:
        """Continue an MCMC job until each chain has `draws` draws in all."""
        path, body = f"{self._path}/extend", {"draws": int(draws)}
        self.raw = self._connection.json("POST", path, json=body, repeatable=False)
        return self

    def delete(self) -> None:
        self._connection.request("DELETE", self._path, repeatable=False)

    def samples(
        self, parameters: Sequence[str] = (), start: int = 0, thin: int = 1
    ) -> dict[str, Vector]:
        """Return the draws so far by name, each (chains, draws)."""
        path = f"{self._path}/samples"
        return self._connection.arrays(path, parameters=parameters, start=start, thin=thin)

    def to_arviz(
        self, parameters: Sequence[str] = (), thin: int = 1, predictive: bool = True
    ) -> "arviz.InferenceData":
        """Return the draws so far and the sampler's statistics, under the service's names.

        A job that has succeeded also gives its data, their likelihood by row and replicated data,
        unless `predictive` is false.
        """
        query = {"format": "netcdf", "parameters": parameters, "thin": thin}
        query |= {} if predictive else {"predictive": False}
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "draws.nc")
            data = inference.read(self._connection.download(f"{self._path}/samples", file, **query))
        if self.status == "succeeded" and (why := inference.draws_of(data).attrs.get(_LEFT_OUT)):
            warnings.warn(
                f"There is no likelihood by row, and no replicated data. {why}", stacklevel=2
            )
        return data

    def save_samples(
        self, path: StrPath, parameters: Sequence[str] = (), start: int = 0, thin: int = 1
    ) -> Path:
        """Write the draws so far as .csv, .json, .npz or .nc (NetCDF)."""
        kind = draw_format(path)
        query = {"format": kind, "parameters": parameters, "start": start, "thin": thin}
        return self._connection.download(f"{self._path}/samples", path, **query)

    def save_report(self, path: StrPath) -> Path:
        """Write the report, one HTML page that needs nothing else."""
        return self._connection.download(f"{self._path}/report", path)

    def save_mat(self, path: StrPath) -> Path:
        """Write the fit of a job that has succeeded as a MATLAB file."""
        return self._connection.download(f"{self._path}/result.mat", path)
