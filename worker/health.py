"""A container's health check: exits with 0 if a worker on this host offers slots under a lease."""

from app.settings import load
from app.store import workers
from app.store.database import Database

if __name__ == "__main__":
    raise SystemExit(not any(slots for *_, slots in workers.on_this_host(Database.of(load()))))
