"""The report of a job: a verdict, and then a section for each thing that its result holds."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from sysid_client import wording
from sysid_client.wording import Json, Table

from app.pages import figures
from app.pages.charts import Chart
from app.store.source import StoredSource
from core.arrays import Vector
from core.errors import SpecError
from core.problem.selection import select
from core.problem.source import Draws
from core.schema.job import JobSpec, as_list
from core.schema.results import Channels

# These bound the size of the page, and the draws that are read for it.
MOST_CHARTS, MOST_ROWS, MOST_TRACES, MOST_TRACED_VALUES = 12, 200, 12, 40_000_000
_BASES = {"draws": "the draws", "asymptotic": "the asymptotic covariance"}
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Verdict:
    """The card at the top. `tone` is a verdict's level, or busy."""

    tone: str
    headline: str
    reasons: list[str]
    figures: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Section:
    title: str
    about: str
    charts: list[Chart]
    tables: list[Table]
    left_out: bool


def verdict(job: Json, result: Json | None) -> Verdict:
    if error := job["error"]:
        return Verdict(
            "unusable", "The job failed", ["{field}: {cause} {remedy}".format_map(error)]
        )
    if job["status"] == "cancelled":
        return Verdict("unusable", "The job was cancelled", ["It has no result."])
    if result is None:
        done = f"{job['progress']['fraction']:.0%} done: {wording.progress(job)}."
        return Verdict("busy", f"The job is {job['status']}", [done])
    warnings = [warning["message"] for warning in result.get("warnings", [])]
    level, summary = job["verdict"]["level"], job["verdict"]["summary"]
    untried = result.get("converged") and not (result.get("fit") or {}).get("validation")
    reasons = warnings or ["The model has not been tried on other data."] * bool(untried)
    return Verdict(level, f"{level.capitalize()}. {summary}", reasons, _headline_figures(result))


def _headline_figures(result: Json) -> dict[str, str]:
    fit, shown = result.get("fit") or {}, {}
    part = "validation" if fit.get("validation") else "estimation"
    if errors := (result.get("response_errors") or {}).get(part):
        each = [error or 0.0 for by_input in errors.values() for error in by_input.values()]
        label = f"{'worst ' * (len(each) > 1)}relative error, {part}"
        shown[label] = f"{wording.figure(100 * max(each), 3)}%"
    elif scores := (fit.get(part) or {}).values():
        kinds = ["simulation"] * bool(result["channels"]["inputs"]) + ["prediction"]
        for kind in kinds:
            least = min((s[kind] for s in scores if s[kind] is not None), default=None)
            shown[f"{'worst ' * (len(scores) > 1)}{kind} fit, {part}"] = wording.percent(least)
    tuned = result.get("controller") or {}
    shown |= {name: wording.figure(tuned[name]) for name in ("kp", "ti", "td") if tuned.get(name)}
    for name, unit in (("gain_margin", ""), ("phase_margin", "°")):
        if result.get(name) and result[name]["value"] is not None:
            shown[name.replace("_", " ")] = wording.figure(result[name]["value"], 3) + unit
    return shown | wording.facts(result)


def _section(
    title: str,
    about: str,
    charts: Iterable[Chart] = (),
    tables: Sequence[Table] = (),
    most: int = MOST_CHARTS,
) -> Section:
    drawn = list(itertools.islice(charts, most + 1))
    cut = [Table(table.header, table.rows[:MOST_ROWS]) for table in tables if table.rows]
    left_out = len(drawn) > most or any(len(table.rows) > MOST_ROWS for table in tables)
    return Section(title, about, drawn[:most], cut, left_out)


def sections(
    job: Json, result: Json | None, draws: Draws | None, source: StoredSource
) -> list[Section]:
    found = [_posterior(result or {}, draws)]
    if result is not None:
        estimates = [_parameters(result), _modes(result)]
        found = [_profiles(job, result), *_evidence(job, result, source), *estimates, *found]
        found += _numbers(result)
    return [section for section in found if section.charts or section.tables]


def _evidence(job: Json, result: Json, source: StoredSource) -> Iterator[Section]:
    basis = _BASES.get(result.get("uncertainty") or "")
    about_bands = f"Bands are 95% and come from {basis}." if basis else "No uncertainty is known."
    if job["spec"]["method"].get("prior_only"):
        about_bands = "The median and 95% band of the data that the priors predict."
    if result.get("response_errors"):
        about = f"The relative error is ‖measured - model‖/‖measured‖. {about_bands}"
        bode, errors = figures.measured_responses(result), wording.fits(result)
        yield _section("Measured and modelled", about, bode, [errors], most=32)
        result = {**result, "fit": None, "response_errors": None}
        result["plots"] = {**result["plots"], "frequency_response": None}
    compared = figures.comparisons(result), figures.outputs(result, _measured(job, result, source))
    yield _section(
        "Measured and modelled" if result.get("fit") else "Outputs",
        "A fit of 100% is exact, and 0% no better than the mean. A prediction should beat "
        "repeating the last value."
        if result.get("fit")
        else about_bands,
        itertools.chain(*compared),
        [wording.fits(result)],
    )
    loop = f"Responses to unit steps; a load adds to the plant's input. {about_bands}"
    yield _section("Closed loop", loop, figures.closed_loop(result))
    yield _section("States", "Means, with 95% bands.", figures.states(result))
    yield _section(
        "Residuals",
        "Correlations of the one-step errors. If the model is right, 99% lie within the band.",
        figures.residuals(result),
    )
    yield _section("Impulse response", "Bands are 95% of the posterior.", figures.impulses(result))
    title = "Frequency response" if result.get("coherence") else "Frequency and step response"
    yield _section(title, about_bands, figures.responses(result), [wording.peaks(result)], most=27)
    yield _section(
        "Coherence and noise",
        "Coherence is the share of an output's power that is a linear response to the inputs.",
        figures.spectra(result),
    )
    curves = figures.nonlinearities(result.get("nonlinearities"))
    yield _section("Nonlinearities", about_bands, curves)
    charts = [*figures.poles(result), *figures.convergence(result)]
    for chart in charts[1:]:
        chart.height = charts[0].height
    titles = {"Poles and zeros": "poles and zeros", "Log-likelihood": "convergence"}
    yield _section("; ".join(titles[chart.title] for chart in charts).capitalize(), "", charts)


def _parameters(result: Json) -> Section:
    every, basis = result.get("parameters") or {}, _BASES.get(result.get("uncertainty") or "")
    known, about = wording.determined(every), f"Intervals come from {basis}. " if basis else ""
    if len(known) < len(every):
        about += "The initial state, and entries that depend on the basis, are in the JSON."
    derived = wording.summaries(wording.telling(result.get("derived") or {}), "quantity")
    return _section("Parameters", about, tables=[wording.summaries(known, "parameter"), derived])


def _modes(result: Json) -> Section:
    about = "Each one's share of the posterior, and the means and standard deviations within it."
    return _section("Modes", about, tables=[wording.modes(result)])


def _profiles(job: Json, result: Json) -> Section:
    level = job["spec"]["method"].get("level", 0.95)
    about = (
        "The log-likelihood along one parameter, with all others at their best. The values above "
        f"the limit make the {100 * level:g}% interval."
    )
    charts, table = figures.profiles(result), wording.profiles(result)
    return _section("Likelihood profiles", about, charts, [table], most=2 * MOST_CHARTS)


def _measured(job: Json, result: Json, source: StoredSource) -> dict[str, Vector]:
    """Return the outputs that a simulation or a prediction was scored on, while they are stored."""
    if result.get("outputs") and job["spec"].get("data"):
        with contextlib.suppress(SpecError):
            channels = Channels(**result["channels"])
            experiments, timed = as_list(JobSpec(**job["spec"]).data), bool(result.get("times"))
            data = select(experiments, source, "data", channels, own_times=timed)
            return dict(zip(data.outputs, data.y.T, strict=True))
    return {}


def _posterior(result: Json, draws: Draws | None) -> Section:
    summaries = result.get("parameters") or {}

    def charts() -> Iterator[Chart]:
        if draws is None or not draws.shape[1]:
            return
        # A chain that mixes badly must not be among those that are left out.
        unmixed = [n for n, summary in summaries.items() if (summary.get("r_hat") or 0) >= 1.01]
        known = [n for n, summary in wording.determined(summaries).items() if summary["std"]]
        chosen = [name for name in dict.fromkeys(unmixed + known) if name in draws.names]
        names = chosen or draws.names[: MOST_TRACES // 2]
        affordable = MOST_TRACED_VALUES // (draws.shape[0] * draws.shape[1])
        for place, name in enumerate(names):
            if place < affordable:
                yield figures.trace(name, draws.column(name))
            yield from figures.density(name, summaries.get(name, {}))
        for name, summary in wording.telling(result.get("derived") or {}).items():
            yield from figures.density(name, summary)

    about = "Each colour is a chain, after warm-up. Chains that have mixed lie over one another."
    return _section("Traces and posterior densities", about, charts(), most=2 * MOST_TRACES)


def _numbers(result: Json) -> Iterator[Section]:
    margins = {name: result[name] for name in wording.MARGINS if result.get(name)}
    for title, about, found in (
        ("Margins", "Gain margins are ratios, and the phase margin is in degrees.", margins),
        ("Values", "", result.get("values") or {}),
    ):
        charts = (c for name, s in found.items() for c in figures.density(name, s))
        yield _section(title, about, charts, [wording.summaries(found, "quantity")])
    tried = result.get("search") or []
    rows = [
        [
            wording.orders(row["orders"]),
            str(row["parameters"]),
            *(wording.figure(row.get(name), 6) for name in ("score", "loss", "aic", "bic")),
        ]
        for row in tried[:8]
    ]
    table = Table(["orders", "parameters", "score", "loss", "AIC", "BIC"], rows)
    yield _section("Order search", f"The best of {len(tried)} that were tried.", tables=[table])
    priors = [list(pair) for pair in (result.get("priors") or {}).items()]
    yield _section("Priors", "", tables=[Table(["parameter", "prior"], priors)])


def context(
    job: Json, result: Json | None, draws: Draws | None, source: StoredSource
) -> dict[str, Any]:
    """Return what the template `report.html` shows."""
    spec, known = job["spec"], result or {}
    data = spec.get("data") or []
    tables = (
        source.table(part["dataset"]) for part in (data if isinstance(data, list) else [data])[:5]
    )
    files = [table.dataset.name for table in tables if table and table.dataset.name]
    equation = wording.controller(known, spec["method"]) or wording.equation(known)
    text = json.dumps(spec, indent=1, ensure_ascii=False)
    return {
        "job": job,
        "result": known,
        "title": wording.title(known.get("model") or spec["model"], spec["method"]),
        "equation": re.sub(r"(?<=q)\^(-\d+)", lambda power: power[1].translate(_RAISED), equation),
        "files": list(dict.fromkeys(files)),
        "verdict": verdict(job, result),
        "sections": sections(job, result, draws, source),
        "spec": text if len(text) < 20_000 else f"{text[:20_000]}\n…",
    }
