"""sysid and the fastest peers in one sitting, on one core, each ratio beside the accuracy reached.

`make bench SEED=1` installs the peers and runs this. It fails if a ratio or an accuracy is missed.
A race whose peer cannot be installed is left out, and its row says why.
"""

import importlib
import sys
import tempfile
from pathlib import Path

import harness
from races.track import LeftOut, Track

from tests.service.harness import Service

RACES = (
    "polynomial process state_space em wiener filters smoothers mcmc pelts regimes evidence "
    "optimum margins tune responses impulses"
)
HEADER = ["task", "estimator", "job", "peer", "its time", "ratio", "of the job", "target"]


def duration(seconds):
    power = sum(seconds < size for size in (1, 1e-3, 1e-6))
    return f"{figure(seconds * 1000**power)} {('s', 'ms', 'µs', 'ns')[power]}"


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def laps(name, track):
    try:
        yield from importlib.import_module(f"races.{name}").run(track)
    except LeftOut as reason:
        harness.row([name, *[None] * (len(HEADER) - 1), reason, "left out"])


def main():
    args = harness.options(__doc__, only=RACES, envs=Path(".peers"))
    harness.one_core()
    harness.table([*HEADER, "accuracy: sysid; peer", "holds"], [], end="")
    missed = 0
    with tempfile.TemporaryDirectory() as folder, Service(folder, workers=1) as service:
        track = Track(args.seed, args.envs, service)
        for name in args.only.split():
            for lap in laps(name, track):
                ratio = lap.theirs / lap.estimator
                verdict = "slow" if ratio < lap.target else "yes" if lap.equal else "inaccurate"
                missed += verdict != "yes"
                cells = [lap.task, duration(lap.estimator), lap.job and duration(lap.job), lap.peer]
                cells += [
                    duration(lap.theirs),
                    figure(ratio),
                    lap.job and figure(lap.theirs / lap.job),
                ]
                harness.row([*cells, lap.target, lap.accuracy, verdict])
    sys.exit(f"\nMissed on seed {args.seed}: {missed}." if missed else 0)


if __name__ == "__main__":
    main()
