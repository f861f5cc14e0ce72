"""Requests that are repeated while the service is away."""

import contextlib
import io
import ipaddress
import json
import os
import ssl
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
import numpy as np
import orjson
from numpy.typing import NDArray

from sysid_client.errors import ServiceError, Unreachable

StrPath = str | os.PathLike[str]

_BUSY = (429, 503)
_GATEWAY = (502, 504)
# An address that has never answered is more likely wrong than restarting.
_FIRST_PATIENCE = 2.0


def path_of(kind: str, name: str) -> str:
    return f"/v1/{kind}/{quote(name, safe='') or '-'}"


class Connection:
    def __init__(self, url: str, key: str | None, patience: float) -> None:
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        self._patience, self._answered = patience, False
        self.http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {key.strip()}"} if key else {},
            timeout=httpx.Timeout(90, connect=10),
            # Loading the certificates takes longer than most requests. This trusts none.
            verify=not self.url.startswith("http://") or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            # A proxy cannot reach this machine's loopback address, and would see the key.
            trust_env=not _is_loopback(httpx.URL(self.url).host),
        )

    def json(self, method: str, path: str, repeatable: bool = True, **options: Any) -> Any:
        response = self.request(method, path, repeatable, **options)
        try:
            return orjson.loads(response.content)
        except ValueError:
            raise Unreachable(f"What answers at {self.url} is not a sysid service.") from None

    def arrays(self, path: str, **params: Any) -> dict[str, NDArray[np.float64]]:
        content = self.request("GET", path, params={"format": "npz", **params}).content
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            # By its full name, a member `u.npy.npy` cannot be mistaken for `u.npy`. One whose name
            # had to be escaped has the true name in its comment.
            return {
                json.loads(m.comment) if m.comment else m.filename[:-4]: archive[m.filename]
                for m in archive.zip.infolist()
            }

    def request(
        self, method: str, path: str, repeatable: bool = True, **options: Any
    ) -> httpx.Response:
        """Unless `repeatable`, try again only if the request cannot have had an effect."""
        for attempt in self._attempts(repeatable):
            with attempt:
                response = self._checked(self.http.request(method, path, **options))
                break
        return response

    def download(self, path: str, to: StrPath, **params: Any) -> Path:
        """Stream an answer into a file, which is replaced only once all of it has come."""
        target = Path(to).expanduser()
        partial = target.with_name(f".{target.name}.{os.getpid()}.part")
        try:
            for attempt in self._attempts(repeatable=True):
                with attempt, self.http.stream("GET", path, params=params) as response:
                    self._checked(response)
                    with partial.open("wb") as file:
                        file.writelines(response.iter_bytes())
                    break
            return partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def _checked(self, response: httpx.Response) -> httpx.Response:
        self._answered |= response.status_code not in _GATEWAY
        if response.is_success:
            return response
        response.read()
        if response.headers.get("content-type") == "application/problem+json":
            raise ServiceError(response.json())
        cause = f"{self.url} answered {response.status_code} {response.reason_phrase}."
        fault = {"field": "url", "cause": cause, "remedy": "Check the address, and any proxy."}
        raise ServiceError(fault | {"status": response.status_code})

    def _attempts(self, repeatable: bool) -> Iterator[contextlib.AbstractContextManager[None]]:
        """Yield contexts that swallow a passing fault, and pause, until patience runs out."""
        failing_since: list[float] = []

        @contextlib.contextmanager
        def attempt() -> Iterator[None]:
            try:
                yield
            except (httpx.TransportError, ServiceError) as error:
                failing_since.append(time.monotonic())
                waited = failing_since[-1] - failing_since[0]
                patience = min(self._patience, float("inf") if self._answered else _FIRST_PATIENCE)
                if _passes(error, repeatable) and waited < patience:
                    time.sleep(min(0.1 + waited / 4, 5))
                elif isinstance(error, ServiceError):
                    raise
                else:
                    raise Unreachable(
                        f"No answer from {self.url} ({str(error) or type(error).__name__}). "
                        "Check the address, or start a service with `sysid serve`."
                    ) from error

        while True:
            yield attempt()


def _passes(error: Exception, repeatable: bool) -> bool:
    if isinstance(error, ServiceError):
        return error.status in _BUSY or (repeatable and error.status in _GATEWAY)
    return repeatable or isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
