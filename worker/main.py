"""The Celery worker: a pool of slots, one task, and a sweeper beside them."""

import logging
import os
import signal
import warnings
from typing import Any

import billiard.pool
from billiard.util import get_logger
from celery import Celery, shared_task, signals
from celery.exceptions import CPendingDeprecationWarning, SecurityWarning

from app import logs, processes, queue
from app.settings import Settings, load
from app.store import workers
from app.store.migrate import open_database, when_superseded
from worker import memory
from worker.relief import IDENTITY
from worker.sweeper import Sweeper

log = logging.getLogger(__name__)


class App(Celery):  # type: ignore[misc]
    """A slot rebuilds the app from its class, which imports this module and so finds the task."""


@shared_task(name=queue.TASK)  # type: ignore[untyped-decorator]
def work() -> None:
    _slot().work()


def _slot() -> Any:
    # Only slots load the numerical code.
    from worker.slot import this_slot

    return this_slot(os.environ[IDENTITY])


@signals.setup_logging.connect  # type: ignore[untyped-decorator]
def _configure_logs(**_: Any) -> None:
    logs.configure(Settings())
    get_logger().propagate = True


@signals.worker_process_init.connect  # type: ignore[untyped-decorator]
def _prepare_slot(**_: Any) -> None:
    processes.when_orphaned(lambda: os._exit(1))
    # billiard goes by the peak, and would replace a warm slot after every large job.
    billiard.pool.mem_rss = memory.idle_kib
    get_logger().addFilter(_unless_routine)
    _slot()
    os.kill(int(os.environ[processes.PARENT]), signal.SIGUSR2)


def _unless_routine(record: logging.LogRecord) -> bool:
    """billiard warns of an exceeded limit when it replaces an idle slot, which harms no job."""
    if record.getMessage().startswith(billiard.pool.MAXMEM_USED_FMT.partition("{")[0]):
        log.info("replacing an idle slot, to free its memory")
        return False
    return True


def _configuration(settings: Settings) -> dict[str, Any]:
    embedded = settings.broker_url is None
    return queue.configuration(settings, timeout=5.0) | {
        # A forked child would share the parent's database connections.
        "worker_pool_start_method": "spawn",
        "worker_proc_alive_timeout": 120,
        "worker_lost_wait": 1.0,
        "worker_max_memory_per_child": memory.IDLE_KIB,
        "worker_prefetch_multiplier": 1,
        "worker_enable_prefetch_count_reduction": False,
        "worker_cancel_long_running_tasks_on_connection_loss": False,
        "worker_redirect_stdouts": False,
        "broker_connection_retry_on_startup": True,
        "broker_connection_max_retries": None,
        # Either way, a worker takes a wake-up only when it has a slot free.
        "task_acks_late": embedded,
        "worker_disable_prefetch": not embedded,
        "worker_enable_remote_control": not embedded,
    }


def main() -> None:
    settings = load()
    logs.configure(settings)
    processes.when_orphaned(_terminate)
    identity = workers.identity()
    os.environ |= {IDENTITY: identity, processes.PARENT: str(os.getpid())}
    # Celery's advice names options that `sysid` does not have.
    for advice in (SecurityWarning, CPendingDeprecationWarning):
        warnings.filterwarnings("ignore", category=advice)
    database = open_database(settings)
    queue.drop_overrides()
    app = App("sysid", fixups=[])
    app.conf.update(_configuration(settings))
    worker = app.Worker(
        hostname=identity,
        concurrency=settings.workers,
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    sweeper = Sweeper(settings, database, identity, lambda: _pids(worker))
    signal.signal(signal.SIGUSR2, lambda *_: sweeper.offer_slots())
    signals.worker_shutting_down.connect(lambda **_: sweeper.drain(), weak=False)
    # Celery can miss a slot's death, and by itself looks again only every five seconds.
    worker.timer.call_repeatedly(0.25, lambda: worker.pool.maintain_pool())
    sweeper.start()
    explain = when_superseded(database, _terminate)
    try:
        worker.start()
    finally:
        sweeper.finish()
        explain()
    raise SystemExit(worker.exitcode)


def _terminate() -> None:
    os.kill(os.getpid(), signal.SIGTERM)


def _pids(worker: Any) -> list[int]:
    pool = worker.pool._pool
    return [process.pid for process in list(pool._pool) if process.pid] if pool else []
