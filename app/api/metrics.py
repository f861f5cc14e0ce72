"""Prometheus metrics: this process's requests, and the queue as the database has it."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from app.store import workers
from app.store.database import Database, Unavailable
from app.store.schema import ACTIVE

_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60)


class Metrics(Collector):
    def __init__(self, database: Database) -> None:
        self._database, self.registry = database, CollectorRegistry()
        self._requests = Histogram(
            "sysid_http_request_seconds", "Time to answer a request, long polls included.",
            ["method", "route", "status"], buckets=_BUCKETS, registry=self.registry,
        )  # fmt: skip
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def observe(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests.labels(method, route, status).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        try:
            counts = workers.census(self._database)
        except Unavailable:
            counts = {}
        yield GaugeMetricFamily("sysid_database_up", "Whether the database answers.", bool(counts))
        if not counts:
            return
        active = GaugeMetricFamily("sysid_jobs", "Jobs that have not ended.", labels=["status"])
        ended = CounterMetricFamily("sysid_jobs_ended", "Jobs that have ended.", labels=["status"])
        for status in (*ACTIVE, "succeeded", "failed", "cancelled"):
            (active if status in ACTIVE else ended).add_metric([status], counts[status])
        yield from (active, ended)
        yield GaugeMetricFamily("sysid_slots", "Slots of live workers.", counts["slots"])
        yield GaugeMetricFamily("sysid_runs_running", "Runs that hold a slot.", counts["busy"])
        yield GaugeMetricFamily("sysid_runs_ready", "Runs that wait for a slot.", counts["ready"])
        yield CounterMetricFamily(
            "sysid_interruptions", "Slices lost with a slot or a worker.", counts["interruptions"]
        )
        yield CounterMetricFamily(
            "sysid_slot_seconds", "Processor time of jobs.", counts["seconds"]
        )
