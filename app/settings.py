"""Settings, read from `SYSID_*` environment variables."""

import ipaddress
import os
import re
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import parse_qsl

from pydantic import (
    ByteSize,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from app.processes import StartError

Bytes = Annotated[ByteSize, Field(gt=0)]
MIB, GIB = 2**20, 2**30
_CERTIFICATE_RULES = ("required", "optional", "none", "CERT_REQUIRED", "CERT_OPTIONAL", "CERT_NONE")


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def _owners(keys: str) -> dict[str, str]:
    owners: dict[str, str] = {}
    for place, entry in enumerate(keys.split(","), 1):
        owner, _, key = (part.strip() for part in entry.partition(":"))
        if not re.fullmatch(r"[\w.@-]{1,100}", owner) or not re.fullmatch(r"[!-~]+", key):
            raise ValueError(f"entry {place} is not of the form owner:key")
        if owners.setdefault(key, owner) != owner:
            raise ValueError(f"entry {place} gives one key to two owners")
    return owners


def _check_tls_options(url: str) -> None:
    """A mistake in one would show only as a broker that is never up."""
    options = dict(parse_qsl(url.partition("?")[2]))
    if options.get("ssl_cert_reqs", "required") not in _CERTIFICATE_RULES:
        raise ValueError("ssl_cert_reqs is `required`, as by default, or `none`")
    for name in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"):
        if name in options and not os.access(options[name], os.R_OK):
            raise ValueError(f"{name} names {options[name]}, which cannot be read")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="SYSID_", env_ignore_empty=True, hide_input_in_errors=True, frozen=True
    )

    data_dir: Path = Path("sysid-data")
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    api_keys: SecretStr | None = None
    workers: PositiveInt = Field(default_factory=lambda: min(_cores(), 8))
    spare_slot: bool = True
    preload: bool = True
    slice_seconds: PositiveFloat = 1.0
    lease_seconds: float = Field(default=10.0, ge=2)
    retention_days: PositiveFloat | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "json", "text"] = "auto"

    max_upload_bytes: Bytes = ByteSize(512 * MIB)
    max_spool_bytes: Bytes = ByteSize(2 * GIB)
    max_job_bytes: Bytes = ByteSize(4 * MIB)
    max_rows: PositiveInt = 20_000_000
    max_columns: PositiveInt = 2_000
    max_values: PositiveInt = 100_000_000
    max_json_values: PositiveInt = 10_000_000
    max_order: PositiveInt = 500
    max_particles: PositiveInt = 1_000_000
    max_draws: PositiveInt = 100_000_000
    max_memory_bytes: Bytes = ByteSize(4 * GIB)
    max_storage_bytes: Bytes = ByteSize(16 * GIB)
    max_owner_bytes: Bytes = ByteSize(256 * GIB)
    max_seconds: PositiveFloat = 7 * 86_400.0
    max_step_seconds: PositiveFloat = 3_600.0
    max_queued_jobs: PositiveInt = 10_000
    max_connections: PositiveInt = 10_000
    stall_seconds: PositiveFloat = 30.0

    @field_validator("api_keys")
    @classmethod
    def _well_formed(cls, keys: SecretStr | None) -> SecretStr | None:
        if keys is not None:
            _owners(keys.get_secret_value())
        return keys

    @field_validator("database_url")
    @classmethod
    def _supported_database(cls, url: SecretStr | None) -> SecretStr | None:
        supported = r"postgres(ql)?(\+psycopg)?://|sqlite(\+pysqlite)?:///(?!:memory:)."
        if url is not None and not re.match(supported, url.get_secret_value()):
            raise ValueError("give postgresql://user:password@host/name, or sqlite:///path")
        return url

    @field_validator("broker_url")
    @classmethod
    def _supported_broker(cls, url: SecretStr | None) -> SecretStr | None:
        if url is not None and not re.match(r"redis(s|\+socket)?://", url.get_secret_value()):
            raise ValueError("give redis://host:port/0, or nothing for the embedded broker")
        if url is not None:
            _check_tls_options(url.get_secret_value())
        return url

    @property
    def owners(self) -> dict[str, str]:
        """The owner of each key."""
        return _owners(self.api_keys.get_secret_value()) if self.api_keys else {}

    def file(self, name: str) -> Path:
        """Return a path in the data directory, which only its user may enter."""
        try:
            self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise StartError(f"{error}; choose another --data-dir") from None
        return self.data_dir.resolve() / name


def load() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        faults = (f"SYSID_{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors())
        raise StartError("; ".join(faults)) from None
