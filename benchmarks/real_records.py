"""Eight public records with no model given: the first 70% of the rows estimate, and the rest
validate.

The figure is the simulation fit on the validation rows, the mean over outputs. `hindsight` is the
best that any state-space model of order 1 to 8, with or without feedthrough and by either focus,
reaches on those same rows. Jobs go over HTTP, or with --local through `core`.
"""

import json
import tempfile
from contextlib import ExitStack

import harness
import numpy as np

from core.local import Local
from tests.records import FOLDER, Records
from tests.service.harness import Service

# The file, the columns of its inputs and outputs, the rows that are used, and hindsight.
RECORDS = {
    "gas furnace": ("bj_gas_furnace.csv", [0], [1], None, 50.1),
    "hair dryer": ("daisy_hair_dryer.dat", [0], [1], None, 91.5),
    "CD player arm": ("daisy_cd_player_arm.dat", [0, 1], [2, 3], None, 80.0),
    "heat exchanger": ("daisy_heat_exchanger.dat", [1], [2], None, 67.4),
    "stirred tank": ("daisy_cstr.dat", [1], [2, 3], None, 88.0),
    "evaporator": ("daisy_evaporator.dat", [0, 1, 2], [3, 4, 5], 3300, 45.2),
    "wall": ("daisy_wall.dat", [0, 1], [2], None, 84.3),
    "industrial dryer": ("daisy_industrial_dryer.dat", [1, 2, 3], [4, 5, 6], None, 27.1),
}


def job(runner, records, name):
    file, inputs, outputs, rows, _ = RECORDS[name]
    z = np.loadtxt(records / file, delimiter="," if file.endswith(".csv") else None)[:rows]
    columns = {f"c{i}": z[:, i] for i in (*inputs, *outputs)}
    names = {"inputs": [f"c{i}" for i in inputs], "outputs": [f"c{i}" for i in outputs]}
    part, split = {"dataset": runner.upload(columns), **names}, int(0.7 * len(z))
    return {"data": part | {"rows": [0, split]}, "validation": part | {"rows": [split, len(z)]}}


def main():
    args, rows = harness.options(__doc__, folder=FOLDER, local=False), []
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        runner = Local() if args.local else stack.enter_context(Service(folder, workers=1))
        for name, (*_, hindsight) in RECORDS.items():
            result = runner.run(job(runner, Records(args.folder), name) | {"seed": args.seed})
            result = result if isinstance(result, dict) else json.loads(result.to_json())
            fit = np.mean([score["simulation"] for score in result["fit"]["validation"].values()])
            seconds = result["timing"]["compute_seconds"] + result["timing"]["summary_seconds"]
            chosen = result["model"]["type"], result["verdict"]["level"]
            rows.append([name, float(fit), hindsight, *chosen, seconds])
    rows.append(["mean", *(float(np.mean([row[i] for row in rows])) for i in (1, 2)), *[None] * 3])
    harness.table(["record", "fit, %", "hindsight", "model", "verdict", "seconds"], rows)


if __name__ == "__main__":
    main()
