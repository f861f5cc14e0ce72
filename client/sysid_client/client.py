"""Upload a record, submit a job, and wait for its result."""

from collections.abc import Mapping, Sequence
from typing import Any

import httpx


class ServiceError(Exception):
    """A refusal or a failed job. `problem` is the service's answer."""

    def __init__(self, problem: dict[str, Any]) -> None:
        super().__init__(problem["detail"])
        self.problem = problem


class Client:
    def __init__(self, url: str = "http://127.0.0.1:8000", key: str | None = None) -> None:
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._http = httpx.Client(base_url=url, headers=headers, timeout=90)

    def upload(
        self, columns: Mapping[str, Sequence[float]], sample_time: float | None = None
    ) -> str:
        """Store columns, and return the dataset's ID."""
        body = {"columns": columns, "sample_time": sample_time}
        return str(self._request("POST", "/v1/datasets", json=body).json()["id"])

    def submit(self, job: Mapping[str, Any]) -> str:
        """Queue a job, and return its ID."""
        return str(self._request("POST", "/v1/jobs", json=job).json()["id"])

    def result(self, job: str) -> Any:
        """Wait for a job to end, and return its result."""
        while True:
            response = self._request("GET", f"/v1/jobs/{job}/result", params={"wait": 60})
            if response.status_code == httpx.codes.OK:
                return response.json()

    def _request(self, method: str, path: str, **options: Any) -> httpx.Response:
        response = self._http.request(method, path, **options)
        if response.is_error:
            raise ServiceError(response.json())
        return response
