"""CmdStan from conda-forge, as a peer. It is installed, and a program compiled, at first use."""

import json
import resource
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import harness
import numpy as np
from arviz_stats.base.array import array_stats

from races.mcmc import errors
from races.track import Lap, LeftOut
from tests.mcmc.posteriors import draws_of

PACKAGE = "cmdstan=2.39.0"
# The fastest build that Stan's guide offers.
_MAKE = 'make -s -C "$CMDSTAN" STAN_NO_RANGE_CHECKS=true STANCFLAGS=--O1 "$0"'
# sysid runs so often. The first is not timed.
RUNS = 4


class Chains(NamedTuple):
    """Processor seconds of all chains with their warm-up, and each column as (chains, draws)."""

    seconds: float
    draws: dict


def _conda(*words):
    if not (tool := next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)):
        raise LeftOut("CmdStan comes from conda-forge: put micromamba, mamba or conda on the PATH")
    done = subprocess.run([tool, *map(str, words)], capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{tool} {words[0]} failed:\n{done.stderr[-2000:]}")


def program(track, name):
    """Return the executable of `peers/<name>.stan`."""
    prefix, source = track.envs / "v_stan", harness.PEERS / f"{name}.stan"
    if not (prefix / "bin" / "cmdstan").is_dir():
        _conda("create", "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge", PACKAGE)
    built, copy = prefix / "models" / name, prefix / "models" / source.name
    if not (built.is_file() and copy.read_text() == source.read_text()):
        built.parent.mkdir(exist_ok=True)
        built.unlink(missing_ok=True)
        shutil.copy(source, copy)
        _conda("run", "-p", prefix, "sh", "-c", _MAKE, built)
    return built


def _children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def sample(track, name, data, start, metric="diag_e", chains=4, draws=1000):
    """Run NUTS with Stan's defaults, from the parameters `start`, one chain after another."""
    executable = program(track, name)
    with tempfile.TemporaryDirectory() as folder:
        for file, values in (("data.json", data), ("start.json", start)):
            Path(folder, file).write_text(json.dumps(values, default=lambda array: array.tolist()))
        words = f"sample num_chains={chains} num_samples={draws} algorithm=hmc metric={metric} "
        words += f"data file=data.json init=start.json random seed={track.seed} output refresh=0"
        began = _children_seconds()
        subprocess.run([executable, *words.split()], cwd=folder, capture_output=True, check=True)
        seconds = _children_seconds() - began
        files = [
            [line.split(",") for line in file.read_text().splitlines() if line[:1] != "#"]
            for file in sorted(Path(folder).glob("*.csv"))
        ]
    values = np.array([rows[1:] for rows in files], float)
    return Chains(seconds, dict(zip(files[0][0], np.moveaxis(values, 2, 0), strict=True)))


def lap(track, task, peer, names, builds, target):
    """Race the jobs that `builds` return, each asked for the ESS that the `peer` has reached."""
    theirs = np.array([peer.draws[name] for name in names])
    wanted, times, pooled = int(min(map(array_stats.ess, theirs))), [], []
    for seed, own in zip(reversed(range(RUNS)), builds, strict=True):
        build = partial(own, target_ess=wanted)
        seconds = track.local.run(build(track.local) | {"seed": seed}).timing.compute_seconds
        draws = np.array([draws_of(track.local)[name] for name in names])
        thousands = min(map(array_stats.ess, draws)) / 1000
        times.append(seconds / thousands)
        pooled.append(draws.reshape(len(names), -1))
    ours, exact = np.hstack(pooled), (theirs.mean(axis=(1, 2)), theirs.std(axis=(1, 2)))
    shift, widening = errors(ours.mean(axis=1), ours.std(axis=1), exact)
    return Lap(
        task,
        np.mean(times[1:]),
        track.job(build, repeats=1) / thousands,
        "CmdStan",
        1000 * peer.seconds / wanted,
        target,
        f"{shift:.3f} sd, {widening:.1%} apart",
        shift < 0.1 and widening < 0.1,
    )
