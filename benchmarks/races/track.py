"""Where a race is run: the seed, the peers' scripts, and sysid in this process and as a service."""

import json
import os
import subprocess
from dataclasses import dataclass

import harness

from core.local import Local

MANY_RUNS = "many_runs.py"


class LeftOut(Exception):
    """A race cannot be run here, for the reason given."""


@dataclass
class Lap:
    """Seconds for the same work by sysid's estimator, its job over HTTP, and the peer.

    `target` is the least ratio of the peer's time to the estimator's, and `equal` says whether
    sysid was as accurate, by the rule of the race.
    """

    task: str
    estimator: float
    job: float | None
    peer: str
    theirs: float
    target: float
    accuracy: str
    equal: bool


class Track:
    def __init__(self, seed, envs, service):
        self.seed, self.service, self.local, self.envs = seed, service, Local(), envs.absolute()
        self.workloads = harness.workloads()

    def peer(self, env, script, *words, budget=10):
        """Run a script in the peers' folder and the environment `v_<env>`; return its rows."""
        if not (self.envs / f"v_{env}/installed").exists():
            raise LeftOut(f"peers/{env}.txt could not be installed under {self.envs}")
        printed = subprocess.run(
            [self.envs / f"v_{env}/bin/python", "-B", script, *map(str, words)],
            cwd=harness.PEERS,
            env=os.environ | {"BENCH_SEED": str(self.seed), "BENCH_BUDGET": str(budget)},
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        ).stdout
        return [json.loads(line) for line in printed.splitlines() if line.startswith("{")]

    def estimator(self, build):
        """Return the estimator's time and the result, for the job that `build(runner)` returns."""
        spec = build(self.local)
        return harness.best_of(lambda: self.local.run(spec), lambda r: r.timing.compute_seconds)

    def job(self, build, repeats=3):
        """Return the time of that job over HTTP, from submission to the result's last byte."""
        spec = build(self.service)
        return harness.best_of(lambda: self.service.timed(spec), float, repeats)[0]
