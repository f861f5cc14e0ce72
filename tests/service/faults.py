"""Faults of real processes. Each is a context: it strikes on entry, and is repaired on exit."""

import contextlib
import resource
import signal
from contextlib import contextmanager

import psutil

from app.store import schema, workers
from tests.service.harness import alive, until


def _a_slot(service):
    """Return a slot that holds a run, if any does."""
    return until(lambda: service.busy_slots() or service.slots())[0]


def _a_worker(service):
    """Return the place of a worker that holds a run, if any does."""
    busy = service.busy_slots()
    return next((i for i, w in enumerate(service.workers) if set(w.children()) & set(busy)), 0)


def _replace_worker(service, place):
    service.workers[place] = service.start_worker(service.sizes[place])


@contextmanager
def slot_killed(service):
    with contextlib.suppress(psutil.NoSuchProcess):
        _a_slot(service).kill()
    yield


@contextmanager
def slot_frozen(service):
    """It stays frozen until its worker does away with it."""
    slot = _a_slot(service)
    with contextlib.suppress(psutil.NoSuchProcess):
        slot.suspend()
    yield
    until(lambda: not alive(slot))


@contextmanager
def worker_killed(service):
    worker = service.workers[place := _a_worker(service)]
    family = worker.children(recursive=True)
    worker.kill()
    until(lambda: not any(map(alive, family)))
    yield
    _replace_worker(service, place)


@contextmanager
def worker_frozen(service):
    """It wakes after its lease has passed, and its slot then tries to commit a stale slice."""
    worker = service.workers[_a_worker(service)]
    family = [worker, *worker.children(recursive=True)]
    pids = {process.pid for process in family}
    # One that is frozen in the middle of a write holds SQLite's only lock, which nobody can break.
    with contextlib.nullcontext() if service.postgres else service.database.write():
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.suspend()
    yield
    until(lambda: not any(h.claim.pid in pids for h in workers.holdings(service.database)))
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.resume()


@contextmanager
def worker_terminated(service):
    """SIGTERM to all its processes at once, as a service manager sends it."""
    worker = service.workers[place := _a_worker(service)]
    family = worker.children(recursive=True)
    for process in (worker, *family):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.terminate()
    until(lambda: not any(map(alive, [worker, *family])))
    yield
    _replace_worker(service, place)


@contextmanager
def api_killed(service):
    service.kill(service.api)
    yield
    service.api = service.start("api")
    until(lambda: service.answers("/healthz"))


@contextmanager
def everything_killed(service):
    service.kill()
    stores = [store for store in (service.postgres, service.redis) if store]
    for store in stores:
        store.stop()
    yield
    for store in stores:
        store.start()
    service.start_all()


@contextmanager
def answers_lost(service):
    """Writes commit, but their callers see a timeout."""
    flag = service.folder / "lose-answers"
    flag.touch()
    yield
    flag.unlink()


@contextmanager
def disk_full(service):
    with (_postgres_full if service.postgres else _files_cannot_grow)(service):
        yield


@contextmanager
def _files_cannot_grow(service):
    def limit(size):
        for parent in filter(alive, service.processes):
            for process in (parent, *parent.children(recursive=True)):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    limit(0)
    try:
        yield
    finally:
        limit(resource.RLIM_INFINITY)


@contextmanager
def _postgres_full(service):
    """Every new row version meets the error that Postgres gives when it cannot extend a file."""

    def execute(statement):
        with service.database.read() as connection:
            connection.exec_driver_sql(statement)

    def full(truth):
        execute(
            "CREATE OR REPLACE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql AS "
            f"$$ BEGIN IF {truth} THEN RAISE disk_full; END IF; RETURN NEW; END $$"
        )

    full(False)
    for table in schema.metadata.tables:
        trigger = f"BEFORE INSERT OR UPDATE ON {table} FOR EACH ROW EXECUTE FUNCTION full_disk()"
        execute(f"CREATE OR REPLACE TRIGGER full_disk {trigger}")
    full(True)
    yield
    full(False)


@contextmanager
def redis_wiped(service):
    service.redis.wipe()
    yield


@contextmanager
def redis_down(service):
    service.redis.stop()
    yield
    service.redis.start()


@contextmanager
def redis_frozen(service):
    service.redis.process.send_signal(signal.SIGSTOP)
    yield
    service.redis.process.send_signal(signal.SIGCONT)


@contextmanager
def postgres_down(service):
    service.postgres.stop()
    yield
    service.postgres.start()


EVERYWHERE = [
    slot_killed,
    slot_frozen,
    worker_killed,
    worker_frozen,
    worker_terminated,
    api_killed,
    everything_killed,
    answers_lost,
    disk_full,
]
BY_STACK = {
    "sqlite": EVERYWHERE,
    "postgres": [*EVERYWHERE, redis_wiped, redis_down, redis_frozen, postgres_down],
}
