"""How often a job that is data alone finds the gains, and whether its verdict can be trusted.

accurate: every gain is within 10%. covered: the share of gains inside their 95% intervals. good:
the verdict's level. misled: good, with a gain over 5% and four standard errors off, or nothing to
learn. In situations marked * the data may not determine the gains, and only `misled` counts. Jobs
go over HTTP, or with --local through `core`. Seconds are processor time, without compiling.
"""

import json
import re
import tempfile
from contextlib import ExitStack

import harness
import numpy as np

from core.local import Local
from tests import situations
from tests.service.harness import Service


def study(runner, make, seed, each):
    rows = []
    for case in range(each):
        rng = np.random.default_rng([seed, case, *make.__name__.encode()])
        made = make(rng)
        result = runner.run(situations.job(runner, rng, made))
        result = result if isinstance(result, dict) else json.loads(result.to_json())
        seconds = result["timing"]["compute_seconds"] + result["timing"]["summary_seconds"]
        rows.append([*situations.judged(result, made), seconds, made.answerable])
    return np.array(rows, float)


def line(name, rows, counted):
    shares = [*(100 * counted[:, :3].mean(axis=0)), 100 * rows[:, 3].mean()]
    return [name, *map(float, shares), float(np.median(rows[:, 4])), float(rows[:, 4].max())]


def main():
    args = harness.options(__doc__, each=20, only=".", held_out=False, local=False)
    chosen = situations.HELD_OUT if args.held_out else situations.TUNED
    header = ["situation", "accurate, %", "covered", "good", "misled", "seconds, median", "most"]
    harness.table(header, [], end="")
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        runner = Local() if args.local else stack.enter_context(Service(folder, workers=1))
        every = []
        for make in (make for make in chosen if re.search(args.only, make.__name__)):
            every.append(rows := study(runner, make, args.seed, args.each))
            harness.row(line(make.__name__ + "*" * (not rows[0, 5]), rows, rows))
    rows = np.concatenate(every)
    harness.row(line("all", rows, rows[rows[:, 5] > 0]))


if __name__ == "__main__":
    main()
