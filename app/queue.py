"""The broker carries anonymous wake-ups for idle slots. What to run is decided in SQL."""

import logging
import os
import ssl
import threading
from typing import Any

from celery import Celery
from kombu.exceptions import ChannelError

from app.settings import Settings

QUEUE, TASK = "sysid", "sysid.work"
# More wake-ups than this would find nothing left to do.
BACKLOG = 32
# Celery puts these before any configuration. Where one is set, it is another application's.
_OVERRIDES = (
    "CELERY_BROKER_URL",
    "CELERY_BROKER_READ_URL",
    "CELERY_BROKER_WRITE_URL",
    "CELERY_RESULT_BACKEND",
    "CELERY_CONFIG_MODULE",
    "CELERY_LOADER",
)
# Left to itself, kombu checks nothing. `ssl_` options in the URL take the place of these, and the
# driver's own defaults are the same.
_VERIFIED = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}

log = logging.getLogger(__name__)


def drop_overrides() -> None:
    """Clear the environment of what would override `configuration`. Call it before `Celery`."""
    if found := [name for name in _OVERRIDES if os.environ.pop(name, None)]:
        log.info("ignoring Celery's own variables", extra={"names": ",".join(found)})


def configuration(settings: Settings, timeout: float) -> dict[str, Any]:
    """Return the Celery settings that publishers and workers share."""
    shared = {"task_default_queue": QUEUE, "task_ignore_result": True, "task_publish_retry": False}
    if settings.broker_url is None:
        return shared | {
            "broker_url": "memory://localhost",
            "broker_transport": "app.broker:Transport",
            "broker_transport_options": {"path": str(settings.file("broker.sqlite"))},
        }
    url = settings.broker_url.get_secret_value()
    return shared | {
        "broker_url": url,
        "broker_use_ssl": url.startswith("rediss://") and _VERIFIED,
        "broker_transport_options": {"socket_timeout": timeout, "socket_connect_timeout": timeout},
    }


class Queue:
    """Sends wake-ups from a thread of its own, so that no caller waits for the broker."""

    def __init__(self, settings: Settings) -> None:
        drop_overrides()
        self._celery = Celery(set_as_current=False, fixups=[])
        self._celery.conf.update(configuration(settings, timeout=0.5))
        self._connection: Any = None
        self._in_use = threading.Lock()
        self._wanted = threading.Semaphore(0)
        self._down = False
        threading.Thread(target=self._publish, name="wake-ups", daemon=True).start()

    def wake(self, count: int = 1) -> None:
        if count > 0:
            self._wanted.release(min(count, BACKLOG))

    def length(self) -> int | None:
        """Return the number of wake-ups that wait, or None if the broker cannot be reached."""
        return self._top_up(0)

    def _publish(self) -> None:
        while self._wanted.acquire():
            count = 1
            while self._wanted.acquire(blocking=False):
                count += 1
            self._top_up(count)

    def _top_up(self, count: int) -> int | None:
        with self._in_use:
            try:
                length = self._length()
                for _ in range(min(count, BACKLOG - length)):
                    self._celery.send_task(TASK, connection=self._connection, ignore_result=True)
            except Exception as error:
                # Each transport has errors of its own, and the sweeper makes up for any of them.
                if not self._down:
                    log.warning("the broker is unavailable", extra={"cause": str(error)})
                if self._connection is not None:
                    self._connection.collect()
                self._connection, self._down = None, True
                return None
            self._down = False
            return length

    def _length(self) -> int:
        if self._connection is None:
            self._connection = self._celery.connection_for_write()
            self._connection.ensure_connection(max_retries=0)
        try:
            queue = self._connection.default_channel.queue_declare(QUEUE, passive=True)
        except ChannelError:
            # Redis has no key for an empty list.
            return 0
        return int(queue.message_count)
