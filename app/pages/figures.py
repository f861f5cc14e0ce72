"""The charts of a report, from a result's outline and a job's draws."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from sysid_client.wording import figure, percent

from app.pages.charts import Chart
from app.store.results import POINTS
from core.arrays import Array, Vector
from core.numerics.thinning import peaks

Json = Mapping[str, Any]
_PROFILE_POINTS = 16
_FREQUENCY = "frequency, radians per unit of time"


def _banded(chart: Chart, x: Any, band: Json, label: str | None = None) -> Chart:
    if band.get("lower") is not None:
        ends, centre = (
            np.array([band["lower"], band["upper"]], float),
            np.array(band["value"], float),
        )
        reach = np.fmax.reduce(centre) - np.fmin.reduce(centre)
        if chart.log_y:
            # A band that reaches zero has no end on a logarithmic axis.
            ends = np.maximum(ends, 1e-300)
        wide = chart.log_y or np.fmax.reduce(ends[1] - ends[0]) > 20 * reach > 0
        chart.add("band", "model", x, ends, label and "95% band", framed=not wide)
    return chart.add("line", "model", x, band["value"], label)


def _pairs(response: Json | None) -> list[tuple[str, Json]]:
    channels = response["channels"] if response else {}
    return [
        (f"{u} → {y}", curve) for y, by_input in channels.items() for u, curve in by_input.items()
    ]


def comparisons(result: Json) -> Iterator[Chart]:
    plots, step = result.get("plots") or {}, result["channels"]["sample_time"]
    for name in plots.get("estimation", ()):
        for part in ("estimation", "validation"):
            if not (curves := (plots.get(part) or {}).get(name)):
                continue
            # With no input there is nothing to simulate from.
            kind = "simulation" if result["channels"]["inputs"] else "prediction"
            key = "simulated" if kind == "simulation" else "predicted"
            score, time = result["fit"][part][name], step * np.array(curves["rows"])
            if curves.get("times"):
                time = _end_to_end(curves["times"], step)
            chart = Chart(f"{name}, {part} data", "time", "full", 250)
            chart.note = f"{kind} fit {percent(score[kind])}"
            chart.add("line", "measured", time, curves["measured"], "measured")
            yield chart.add(
                "line", "model", time, curves[key], key, framed=(score[kind] or 0) > -100
            )


def measured_responses(result: Json) -> Iterator[Chart]:
    """Yield the Bode plot of each channel that was fitted to a response, over its lines."""
    plots, label = result["plots"], "frequency, radians per second"
    curves, parts = plots["frequency_response"], plots["measured_responses"]
    lines = {part: dict(_pairs({"channels": own})) for part, own in parts.items()}
    for pair, curve in _pairs(curves):
        gain = Chart("Magnitude", label, log_x=True, log_y=True, heading=pair)
        phase = Chart("Phase in degrees", label, log_x=True, angles=True)
        for chart, key in ((gain, "magnitude"), (phase, "phase")):
            for (part, own), style in zip(lines.items(), ("measured", "second"), strict=False):
                name = None if chart is phase else part.replace("estimation", "measured")
                values = own[pair]["phase"] if chart is phase else own[pair][key]["value"]
                chart.add("dots", style, own[pair]["frequencies"], values, name)
            yield _banded(chart, curves["frequencies"], curve[key], "model" * (chart is gain))


def outputs(result: Json, measured: Mapping[str, Vector]) -> Iterator[Chart]:
    for name, band in (result.get("outputs") or {}).items():
        chart, own = Chart(name, "time", "full", 250), measured.get(name)
        if own is not None and not np.isnan(own).all():
            rows = peaks(own, POINTS)
            chart.add("line", "measured", _times(result, rows), own[rows], "measured")
        yield _banded(chart, _times(result, band["rows"]), band, "model")


def states(result: Json) -> Iterator[Chart]:
    for name, track in (result.get("states") or {}).items():
        mean, std = np.array(track["mean"], float), np.array(track["std"], float)
        band = {"value": mean, "lower": mean - 1.96 * std, "upper": mean + 1.96 * std}
        yield _banded(Chart(name, "time", "full", 200), _times(result, track["rows"]), band, "mean")


def _times(result: Json, rows: Any) -> Vector:
    step = result["channels"]["sample_time"]
    if result.get("times"):
        return np.asarray(_end_to_end(result["times"], step)[np.array(rows, int)])
    return np.asarray(step * np.array(rows, float))


def _end_to_end(times: list[float], step: float) -> Vector:
    """Return times that begin anew in each experiment, with one experiment after another."""
    gaps = np.diff(times, prepend=0.0)
    return np.cumsum(np.where(gaps < 0, step + np.array(times), gaps))


def residuals(result: Json) -> Iterator[Chart]:
    for name, tests in (result.get("residuals") or {}).items():
        titles = {f"{name} with its own past": tests["whiteness"]}
        titles |= {f"{name} with {u}": test for u, test in tests["independence"].items()}
        for title, test in titles.items():
            if lags := test["lags"]:
                chart, band = Chart(title, "lag, in rows", height=190), test["band"] or 0.0
                chart.note = f"{'passed' if test['passed'] else 'failed'}, "
                chart.note += f"p = {figure(test['p_value'], 2)}"
                chart.add("band", "measured", [lags[0], lags[-1]], [[-band] * 2, [band] * 2])
                yield chart.add(
                    "stems", "model" if test["passed"] else "alarm", lags, test["correlation"]
                )


def responses(result: Json) -> Iterator[Chart]:
    """Yield magnitude, phase and step response for each input and output."""
    source = result.get("plots") or result
    frequency, step = source.get("frequency_response"), source.get("step_response")
    bode, steps = dict(_pairs(frequency)), dict(_pairs(step))
    measured = dict(_pairs({"channels": source.get("spectrum") or {}}))
    size = "third" if bode and steps else "half" if bode else "full"
    for pair in bode or steps:
        if frequency:
            x, unit = frequency["frequencies"], _FREQUENCY
            gain = Chart("Magnitude", unit, size, log_x=True, log_y=True, heading=pair)
            phase = Chart("Phase in degrees", unit, size, log_x=True, angles=True)
            points = measured.get(pair)
            _banded(gain, x, bode[pair]["magnitude"], "model" if points else None)
            _banded(phase, x, bode[pair]["phase"])
            if points and (at := points["frequencies"]):
                ends = np.maximum([points["magnitude"][end] for end in ("lower", "upper")], 1e-300)
                gain.add("bars", "second", at, ends, framed=False)
                gain.add("dots", "second", at, points["magnitude"]["value"], "data")
                phase.add("dots", "second", at, points["phase"])
            yield from (gain, phase)
        if step:
            chart = Chart("Step response", "time", size, heading="" if bode else pair)
            yield _banded(chart, step["time"], steps[pair])


def closed_loop(result: Json) -> Iterator[Chart]:
    titles = {
        "setpoint": "Output, after a step in the set point",
        "control": "Input, after that step",
        "disturbance": "Output, after a step in the load",
    }
    if curves := result.get("closed_loop"):
        for name, title in titles.items():
            yield _banded(Chart(title, "time", "third"), curves["time"], curves[name])


def spectra(result: Json) -> Iterator[Chart]:
    """Yield the coherence and the noise spectrum of each output."""
    for name, noise in (result.get("noise_spectrum") or {}).items():
        x, size = result["frequency_response"]["frequencies"], "full"
        if result["channels"]["inputs"]:
            chart = Chart(f"Coherence of {name}", _FREQUENCY, size := "half", log_x=True)
            chart.add("line", "guide", [min(x), max(x)], [1, 1])
            yield chart.add("line", "model", x, result["coherence"][name])
        chart = Chart(f"Noise spectrum of {name}", _FREQUENCY, size, log_x=True, log_y=True)
        if distortion := (result.get("distortion_spectrum") or {}).get(name):
            chart.add("line", "second", x, distortion, "distortion")
        yield _banded(chart, x, noise, "noise")


def impulses(result: Json) -> Iterator[Chart]:
    for pair, band in _pairs(result.get("impulse_response")):
        yield _banded(Chart(pair, "time", "full", 220), result["impulse_response"]["time"], band)


def poles(result: Json) -> Iterator[Chart]:
    if not result.get("poles"):
        return
    chart, turn = (
        Chart("Poles and zeros", "real part", height=330, square=True),
        np.radians(range(361)),
    )
    chart.add("line", "guide", np.cos(turn), np.sin(turn))
    zeros = np.array((result.get("plots") or {}).get("zeros") or [], float).reshape(-1, 2)
    if (near := np.hypot(*zeros.T) < 3).any():
        chart.add("rings", "second", zeros[near, 0], zeros[near, 1], "zeros")
    if not near.all():
        chart.note = f"zeros beyond radius 3: {np.count_nonzero(~near)}"
    real, imaginary = np.array(result["poles"], float).T
    yield chart.add("crosses", "model", real, imaginary, "poles")


def nonlinearities(curves: Json | None, side: str = "") -> Iterator[Chart]:
    for name, curve in (curves or {}).items():
        if isinstance(curve.get("x"), list):
            yield _banded(
                Chart(f"{name} {side}", "before the nonlinearity", height=260), curve["x"], curve
            )
        else:
            yield from nonlinearities(curve, f"({name.removesuffix('s')})")


def convergence(result: Json) -> Iterator[Chart]:
    trace = np.array((result.get("trace") or {}).get("log_likelihood") or [], float)
    if len(trace) > 1:
        rows = peaks(trace, 600)
        chart = Chart("Log-likelihood", "iteration").add("line", "model", rows, trace[rows])
        yield chart.add("dots", "model", rows, trace[rows]) if len(trace) < 60 else chart


def profiles(result: Json) -> Iterator[Chart]:
    for name, one in (result.get("profiles") or {}).items():
        x, y = np.array([one["values"], one["log_likelihood"]], float)
        chart, ends = Chart(f"Profile of {name}", name, height=200), dict.fromkeys(one["ends"])
        chart.note = ", ".join(end for end in ends if end != "closed")
        # An open side goes on for decades, which would leave no room for the rest.
        reach = np.sort(np.abs(x - one["value"]))[:_PROFILE_POINTS][-1]
        limits = [abs(end - one["value"]) for end in one["interval"] if end is not None]
        shown = np.abs(x - one["value"]) <= max(reach, 2 * max(limits, default=0.0))
        x, y = x[shown], y[shown]
        chart.add("line", "guide", x[[0, -1]], [one["threshold"]] * 2, "limit")
        yield chart.add("line", "model", x, y).add("dots", "model", x, y)


def trace(name: str, chains: Array) -> Chart:
    chart = Chart(name, "draw", height=170)
    for place, chain in enumerate(chains[:4]):
        rows = peaks(chain, 400)
        chart.add("line", f"chain chain{place}", rows, chain[rows])
    chart.note = f"4 of {len(chains)} chains" if len(chains) > 4 else ""
    return chart


def density(name: str, summary: Json) -> Iterator[Chart]:
    if not (curve := summary.get("density")):
        return
    x, y = np.array(curve["x"], float), np.array(curve["y"], float)
    chart = Chart(f"Density of {name}", "", height=170)
    low, high = np.array(summary["interval"] or (None, None), float)
    within = np.concatenate([[low], x[(low < x) & (x < high)], [high]])
    chart.add("band", "model", within, [0 * within, np.interp(within, x, y)], framed=False)
    chart.note = f"95%: {figure(summary['interval'][0])} to {figure(summary['interval'][1])}"
    yield chart.add("line", "model", x, y).add("line", "guide", x[[0, -1]], [0, 0])
