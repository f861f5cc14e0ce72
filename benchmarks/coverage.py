"""How often 95% intervals cover on short records, and where the errors are coloured.

Every fit counts. `--only` keeps the cases whose name matches a regular expression.
"""

import re

import harness
import numpy as np

from tests.intervals import COLOURED, SHORT, coverage

KINDS = ["coefficients", "noise", "gain", "poles", "responses", "margins", "functional", "forecast"]


def main():
    args = harness.options(__doc__, fits=1000, only="")
    harness.table(["case", "% covered", *KINDS], [], end="")
    for name, case in (SHORT | COLOURED).items():
        if re.search(args.only, name):
            found = coverage(case, np.random.default_rng([args.seed, *name.encode()]), args.fits)
            kinds = [f"{found[kind][0]:.1f}" if kind in found else None for kind in KINDS]
            harness.row([name, "{:.1f} ± {:.1f}".format(*found["all"]), *kinds])


if __name__ == "__main__":
    main()
