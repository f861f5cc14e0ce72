"""One log record a line, carrying the IDs of the request and the job that it concerns."""

import json
import logging
import sys
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import UTC, datetime

from app.settings import Settings

about: ContextVar[Mapping[str, object]] = ContextVar("about")
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "color_message", "data"}


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self.as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC)
        fields = {**about.get({}), **{k: v for k, v in vars(record).items() if k not in _STANDARD}}
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if not self.as_json:
            pairs = " ".join(f"{name}={value!r}" for name, value in fields.items())
            line = f"{time.astimezone():%X} {record.levelname:7} {record.getMessage()} {pairs}"
            return f"{line}\n{trace}".rstrip()
        head = {
            "time": time.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
        }
        return json.dumps(head | fields | ({"exception": trace} if trace else {}), default=str)


def configure(settings: Settings) -> None:
    """Log to standard error: as text on a terminal, otherwise as JSON."""
    auto = settings.log_format == "auto"
    handler = logging.StreamHandler()
    handler.setFormatter(
        _Formatter(not sys.stderr.isatty() if auto else settings.log_format == "json")
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    for package in ("app", "worker"):
        logging.getLogger(package).setLevel(settings.log_level.upper())
