"""The error of `smc`'s evidence over many seeds, beside the error that it reports."""

import argparse
import time

import numpy as np

from core.local import Local
from tests.mcmc.posteriors import sample
from tests.mcmc.test_smc import regression, two_signs

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    seeds = range(1, parser.parse_args().seeds + 1)
    print("| Model | Largest error | RMS error | RMS reported | Seconds |")
    for make in (regression, two_signs):
        (columns, model, exact, *_), rows = make(), []
        for seed in seeds:
            began = time.process_time()
            result = sample(Local(), columns, model, seed=seed, sampler="smc")
            seconds = time.process_time() - began
            rows.append([result.log_evidence - exact, result.log_evidence_mcse, seconds])
        errors, reported, times = np.array(rows).T
        spreads = (np.sqrt(np.mean(one**2)) for one in (errors, reported))
        figures = np.abs(errors).max(), *spreads, np.median(times)
        print(f"| {make.__name__} |", *(f"{x:.2g} |" for x in figures), flush=True)
