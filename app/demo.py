"""`sysid demo`: PE, EM and MCMC through a service of its own."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table
from sysid_client import Client, wording

from app.temporary import temporary_service

# The Nile's yearly flow at Aswan, 1871-1970, in 10⁸ m³. Public domain; from G. W. Cobb, "The
# problem of the Nile", Biometrika 65 (1978).
NILE = [
    1120, 1160, 963, 1210, 1160, 1160, 813, 1230, 1370, 1140, 995, 935, 1110, 994, 1020, 960, 1180,
    799, 958, 1140, 1100, 1210, 1150, 1250, 1260, 1220, 1030, 1100, 774, 840, 874, 694, 940, 833,
    701, 916, 692, 1020, 1050, 969, 831, 726, 456, 824, 702, 1120, 1100, 832, 764, 821, 768, 845,
    864, 862, 698, 845, 744, 796, 1040, 759, 781, 865, 845, 944, 984, 897, 822, 1010, 771, 676, 649,
    846, 812, 742, 801, 1040, 860, 874, 848, 890, 744, 749, 838, 1050, 918, 986, 797, 923, 975, 815,
    1020, 906, 901, 1170, 912, 746, 919, 718, 714, 740,
]  # fmt: skip

# A title, a job, and the values to expect of it.
Case = tuple[str, dict[str, Any], dict[str, float]]


def _nile_cases(client: Client) -> Iterator[Case]:
    data = {"dataset": client.upload({"flow": NILE}, sample_time=1.0), "outputs": ["flow"]}
    fixed = {
        name: {"value": value, "fixed": True} for name, value in zip("ACS", (1, 1, 0), strict=True)
    }
    level = {"type": "state_space", "order": 1, "offset": False, "initial_state": "diffuse"}
    yield (
        "The Nile, 1871-1970: a local level by EM, beside Durbin and Koopman's variances",
        {"data": data, "model": level | {"parameters": fixed}, "method": {"type": "em"}},
        {"R[0,0]": 15099.0, "Q[0,0]": 1469.1},
    )


def _plant_cases(client: Client) -> Iterator[Case]:
    rng = np.random.default_rng(1)
    u = np.repeat(rng.choice([-1.0, 1.0], 100), 5)
    y = np.convolve(u, [0, *0.2 * 0.8 ** np.arange(100)])[: len(u)] + rng.normal(0, 0.1, len(u))
    dataset = client.upload({"u": u, "y": y}, sample_time=0.1)
    data = {"dataset": dataset, "inputs": ["u"], "outputs": ["y"]}
    job = {"data": data | {"rows": [0, 300]}, "model": {"type": "oe", "nb": 1, "nf": 1}}
    truth = {"b1": 0.2, "f1": -0.8, "noise_variance": 0.01}
    yield (
        "A simulated plant, 0.2/(z - 0.8): output error by PE, beside the true values",
        job | {"validation": data | {"rows": [300, 500]}, "method": {"type": "pe"}},
        truth,
    )
    yield "The same plant: its posterior by MCMC", job | {"method": {"type": "mcmc"}}, truth


def _show(console: Console, result: dict[str, Any], expected: dict[str, float]) -> None:
    columns = {"value": "estimate", "std": "std", "ess_bulk": "ESS", "r_hat": "R-hat"}
    first = result["parameters"][next(iter(expected))]
    columns = {key: title for key, title in columns.items() if first.get(key) is not None}
    table = Table("parameter", "expected", *columns.values())
    for name, value in expected.items():
        figures = (value, *(result["parameters"][name][key] for key in columns))
        table.add_row(name, *("-" if x is None else f"{x:.5g}" for x in figures))
    console.print(table)
    for name, score in ((result.get("fit") or {}).get("validation") or {}).items():
        console.print(f"Simulation of {name} on other rows: {score['simulation']:.1f}% fit")
    for warning in result["warnings"]:
        console.print(f"Warning: {warning['message']}")
    console.print(wording.verdict(result["verdict"]))


def main() -> None:
    console = Console(markup=False, highlight=False)
    console.print("Starting the service. Its first jobs on this machine also compile their code.")
    with temporary_service() as service:
        service.wait_for("/readyz")
        client, began = Client(service.url, service.key), time.perf_counter()
        cases = [*_plant_cases(client), *_nile_cases(client)]
        jobs = [client.submit({**job, "seed": 1}) for _, job, _ in cases]
        for job, (title, _, expected) in zip(jobs, cases, strict=True):
            console.print(f"\n{title}", style="bold")
            _show(console, job.result().raw, expected)
        seconds = time.perf_counter() - began
    console.print(
        f"\n{len(jobs)} jobs took {seconds:.1f} s. `sysid serve` starts a service to keep."
    )
