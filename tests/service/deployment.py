"""The service as it is deployed: an API with keys and separate workers, on either stack."""

import contextlib
import json
import os
import socket
from pathlib import Path

import sqlalchemy as sa

from app.settings import Settings
from app.store import schema, workers
from app.store.database import Database
from tests.service.harness import Caller, Service, alive, until
from tests.service.servers import Postgres, Redis

STACKS = ("sqlite", "postgres")
KEYS = {"alice": "alice-7f3a9c1e5b", "bob": "bob-2d8e6b4a0c"}


class Deployment(Service):
    """Its own requests are alice's. `sabotage` lets jobs and files cause faults inside it."""

    def __init__(self, folder, stack, workers=(2,), sabotage=False, **settings):
        keys = ",".join(f"{owner}:{key}" for owner, key in KEYS.items())
        # A spare slot takes seconds to start, and few tests would call it.
        usual = {"api_keys": keys, "spare_slot": False}
        super().__init__(folder, KEYS["alice"], **usual | settings)
        self.stack, self.sizes, self.sabotage = stack, workers, sabotage
        self.bob, self.stranger = Caller(self.url, KEYS["bob"]), Caller(self.url)
        self.api, self.workers = None, []
        self.postgres = self.redis = None
        self._servers = contextlib.ExitStack()

    def __enter__(self):
        try:
            self.start_stores()
            self.start_all()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        super().__exit__()
        self._servers.close()

    def start_stores(self):
        if self.stack == "postgres":
            self.postgres = self._servers.enter_context(Postgres())
            self.redis = self._servers.enter_context(Redis())
            self.settings["database_url"] = self.postgres.new_database()
            self.settings["broker_url"] = self.redis.url
        self.database = Database.of(Settings(**self.settings))
        self._servers.callback(self.database.engine.dispose)

    def environment(self, **settings):
        environment = super().environment(**settings)
        if self.sabotage:
            places = str(Path(__file__).with_name("sabotage")), environment.get("PYTHONPATH")
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, places))
        return environment

    def start_all(self):
        self.api = self.start("api")
        self.workers = [self.start_worker(size) for size in self.sizes]
        self.ready()

    def start_worker(self, size):
        # On Postgres a worker has no data directory to share: this one could not be made.
        unshared = {"data_dir": f"{os.devnull}/none"} if self.postgres else {}
        return self.start("worker", workers=size, **unshared)

    def ready(self):
        until(lambda: self.answers("/healthz"))
        until(lambda: not self.workers or (self.answers() and self._all_offer_slots()))

    def _all_offer_slots(self):
        if not all(map(alive, self.workers)):
            raise RuntimeError(f"a worker has stopped:\n{self.log.read_text()[-4000:]}")
        offering = {pid for _, pid, slots in workers.on_this_host(self.database) if slots}
        return offering >= {worker.pid for worker in self.workers}

    def busy_slots(self):
        held = {holding.claim.pid for holding in workers.holdings(self.database)}
        return [slot for slot in self.slots() if slot.pid in held]

    def traces_of(self, *ids):
        """Return the tables that still have a row about one of these datasets or jobs."""
        keys = (column for table in schema.metadata.tables.values() for column in table.primary_key)
        texts = (column for column in keys if isinstance(column.type, sa.Text))
        return {c.table.name for c in texts if self.database.row(sa.select(c).where(c.in_(ids)))}

    def answer_to(self, head):
        """Send the head of a request and no body, and return the start of the answer."""
        with socket.create_connection(("127.0.0.1", self.port), timeout=60) as connection:
            connection.sendall(head.encode())
            return connection.recv(4096).decode()

    def records(self):
        return [json.loads(line) for line in self.log.read_text().splitlines() if line[:1] == "{"]
