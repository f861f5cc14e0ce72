"""Upload a record, submit a job, and wait for its result."""

import json
import os
import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from numpy.typing import ArrayLike

from sysid_client.connection import Connection, path_of
from sysid_client.datasets import Dataset, response_columns, upload_request
from sysid_client.jobs import Job, Status
from sysid_client.results import Result

DEFAULT_URL = "http://127.0.0.1:8000"

Names = str | Sequence[str] | Mapping[str, str]
Part = str | Mapping[str, Any]


class Client:
    """A service at `url` or SYSID_URL, with `key` or SYSID_API_KEY if it has keys.

    While a service that has answered before is away or busy, requests are repeated for
    `patience` seconds.
    """

    def __init__(
        self, url: str | None = None, key: str | None = None, patience: float = 600.0
    ) -> None:
        url = url or os.environ.get("SYSID_URL") or DEFAULT_URL
        self._connection = Connection(url, key or os.environ.get("SYSID_API_KEY"), patience)
        self.url = self._connection.url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.http.close()

    def upload(self, source: Any, sample_time: float | None = None, **options: Any) -> Dataset:
        """Store a file (a path, bytes or an open file), a DataFrame, a dict of vectors or an array.

        `options`, such as `sheet` or `decimal`, override how a file is read.
        """
        given = {k: v for k, v in {"sample_time": sample_time, **options}.items() if v is not None}
        with upload_request(source, given) as request:
            raw = self._connection.json("POST", "/v1/datasets", False, timeout=600, **request)
        return Dataset(self._connection, raw)

    def submit(self, job: Mapping[str, Any], idempotency_key: str | None = None) -> Job:
        """Queue a job, exactly once however often the request has to be repeated.

        It may hold NumPy's arrays and numbers, and a Dataset or a Job in place of its ID.
        """
        headers = {
            "Content-Type": "application/json",
            "Idempotency-Key": idempotency_key or str(uuid.uuid4()),
        }
        content = json.dumps(job, default=_as_json)
        raw = self._connection.json("POST", "/v1/jobs", content=content, headers=headers)
        return Job(self._connection, raw)

    def run(self, job: Mapping[str, Any], progress: bool = True) -> Result:
        """Submit a job and wait for its result."""
        return self.submit(job).result(progress=progress)

    def fit(
        self,
        data: Any,
        inputs: Names = (),
        outputs: Names = (),
        model: Part | None = None,
        method: Part | None = None,
        *,
        rows: tuple[int, int] | None = None,
        validation: tuple[int, int] | None = None,
        inputs_before: Mapping[str, float] | None = None,
        resample: bool | float = False,
        sample_time: float | None = None,
        seed: int | None = None,
        progress: bool = True,
    ) -> Result:
        """Fit a model to a Dataset, or to anything that `upload` takes.

        `validation` is a range of the same record's rows. With no `model`, the service chooses.
        """
        names = {"inputs": _listed(inputs), "outputs": _listed(outputs)}
        if not isinstance(data, Dataset):
            data = self.upload(data, sample_time)
            for warning in data.warnings_about([*_columns(inputs), *_columns(outputs)]):
                warnings.warn(warning.message, stacklevel=2)
        elif sample_time is not None:
            raise ValueError("A dataset has its sample time already. Give it to `upload`.")
        part = {"dataset": data, **names, "resample": resample}
        before = {} if inputs_before is None else {"inputs_before": dict(inputs_before)}
        job = {
            "data": part | {"rows": rows or rows_before(validation)} | before,
            "validation": validation and part | {"rows": validation},
            "model": model and _typed(model),
            "method": method and _typed(method),
            "seed": seed,
        }
        return self.run({name: part for name, part in job.items() if part is not None}, progress)

    def fit_response(
        self,
        frequencies: ArrayLike,
        response: ArrayLike,
        model: Part | None = None,
        method: Part | None = None,
        *,
        unit: str = "Hz",
        std: ArrayLike | None = None,
        seed: int | None = None,
        progress: bool = True,
    ) -> Result:
        """Fit a model to a complex response, (lines,) or (lines, outputs, inputs).

        `std` has its shape, or is one number. Channels are named `u` and `y`, or `u1`, `y1`, ...
        """
        columns, responses = response_columns(frequencies, response, std)
        data = {"dataset": self.upload(columns, time="none"), "responses": responses}
        job = {
            "data": data | {"frequency": "frequency", "frequency_unit": unit},
            "model": model and _typed(model),
            "method": method and _typed(method),
            "seed": seed,
        }
        return self.run({name: part for name, part in job.items() if part is not None}, progress)

    def analyse(self, fit: Result, method: str, data: Any = None, **fields: Any) -> Result:
        """Run an analysis, such as `margins` with its `controller`, on a fit."""
        return self.run({"data": data, "model": fit.model, "method": {"type": method, **fields}})

    def job(self, job: str) -> Job:
        return Job(self._connection, self._connection.json("GET", path_of("jobs", job)))

    def dataset(self, dataset: str) -> Dataset:
        return Dataset(self._connection, self._connection.json("GET", path_of("datasets", dataset)))

    def jobs(
        self, status: Status | None = None, labels: Mapping[str, str] | None = None
    ) -> Iterator[Job]:
        """Yield jobs, newest first."""
        query: dict[str, Any] = {"label": [f"{k}={v}" for k, v in (labels or {}).items()]}
        query |= {"status": status} if status else {}
        return (Job(self._connection, raw) for raw in self._items("/v1/jobs", query))

    def datasets(self) -> Iterator[Dataset]:
        """Yield datasets, newest first."""
        return (Dataset(self._connection, raw) for raw in self._items("/v1/datasets", {}))

    def _items(self, path: str, query: dict[str, Any]) -> Iterator[dict[str, Any]]:
        while True:
            page = self._connection.json("GET", path, params=query)
            yield from page["items"]
            if not page["next"]:
                return
            query = query | {"cursor": page["next"]}


def rows_before(validation: Sequence[int] | None) -> tuple[int, int] | None:
    """Return the rows to estimate from if only those to validate on are given."""
    if validation and not validation[0]:
        raise ValueError("The validation begins at row 0. Give the `rows` to estimate from too.")
    return (0, validation[0]) if validation else None


def _typed(part: Part) -> Mapping[str, Any]:
    return {"type": part} if isinstance(part, str) else part


def _listed(names: Names) -> list[str] | Mapping[str, str]:
    if isinstance(names, str):
        return [names]
    return names if isinstance(names, Mapping) else list(names)


def _columns(names: Names) -> list[str]:
    return list(names.values() if isinstance(names, Mapping) else _listed(names))


def _as_json(value: Any) -> Any:
    if isinstance(value, Dataset | Job):
        return value.id
    if isinstance(value, Result):
        return value.model
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"A job cannot hold a {type(value).__name__}.")
