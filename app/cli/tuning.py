"""`sysid fit --tune`: from a fit to a controller."""

from pathlib import Path
from typing import Any

from sysid_client import Client, Result, ServiceError

from app.cli import common

Json = dict[str, Any]


def method(controller: str | None, fields: Any) -> Json | None:
    """Return the `tune` method that the option and a job's `tune` ask for, if either does."""
    if controller is None and fields is None:
        return None
    if not isinstance(fields, dict | None):
        raise ValueError("`tune` is not an object. Write it as in --set tune.probability=0.99.")
    if controller not in (None, "pi", "pid"):
        raise ValueError(f"--tune {controller}: the controller is pi or pid.")
    return {**(fields or {}), "type": "tune"} | ({"controller": controller} if controller else {})


def report_beside(report: Path) -> Path:
    return report.with_stem(f"{report.stem}-tune")


def run(
    client: Client, fit: Result, tune: Json, report: Path | None, as_json: bool, lasting: bool
) -> Result:
    """Tune and print. The JSON has the fit's result too, even if the tuning is refused."""
    results = {"fit": fit.raw}
    try:
        job = client.submit({"model": fit.model, "method": tune, "seed": fit.get("seed")})
        result = common.followed(job, lasting).result()
    except ServiceError as error:
        error.problem = {**error.problem, **results}
        raise
    if as_json:
        common.print_json(results | {"tune": result.raw})
    else:
        common.console().print()
        common.print_result(result, as_json=False)
    if report:
        common.tell(f"Saved {job.save_report(report_beside(report))}", "dim")
    return result
