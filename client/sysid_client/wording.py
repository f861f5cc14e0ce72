"""A result in words and tables of text, for a terminal or a page to lay out."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

Json = Mapping[str, Any]

CURVES = (
    "outputs",
    "states",
    "step_response",
    "frequency_response",
    "closed_loop",
    "noise_spectrum",
    "impulse_response",
)
MARGINS = ("gain_margin", "lower_gain_margin", "phase_margin", "delay_margin", "peak_sensitivity")
_MODELS = {
    "auto": "Automatic",
    "arx": "ARX",
    "armax": "ARMAX",
    "oe": "Output-error",
    "bj": "Box-Jenkins",
    "polynomial": "Polynomial",
    "state_space": "State-space",
    "process": "Process",
    "transfer_function": "Transfer-function",
    "impulse_response": "Impulse-response",
    "bilinear": "Bilinear",
    "hammerstein_wiener": "Hammerstein-Wiener",
    "equations": "Equation",
    "fitted": "Fitted",
}
_METHODS = {"pe": " by prediction error", "em": " by EM", "mcmc": " by MCMC"}
_MOST_TAPS = 9
_MATRIX = re.compile(r"[A-S]\[\d+,\d+\]")
_DAMPING = re.compile(r"pole\[\d+\]\.damping")
_ORDERS = ("order", "na", "nb", "nc", "nd", "nf", "nk", "lags", "poles", "zeros")
_MOST_MODES = 6
_ENDS = {"closed": "{}", "bound": "{} (bound)", "open": "open", "unfinished": "not found"}
_FIGURES = {
    "iteration": "iteration {:,}",
    "log_likelihood": "log-likelihood {:.6g}",
    "draws": "{:,} draws",
    "ess": "ESS {:.0f}",
    "best": "best so far {}",
}


@dataclass(frozen=True)
class Table:
    """The first column holds names, and the others figures."""

    header: list[str]
    rows: list[list[str]]


def printable(words: str) -> str:
    """Return one line, with `?` for each character that a terminal would obey."""
    return words if words.isprintable() else "".join(c if c.isprintable() else "?" for c in words)


def orders(model: Json) -> str:
    if model.get("type") != "equations" and isinstance(outputs := model.get("outputs"), dict):
        given = {
            name: {k: v for k, v in own.items() if v is not None} for name, own in outputs.items()
        }
        if any(own.keys() & _ORDERS for own in given.values()):
            each = {name: orders({**model, **own, "outputs": None}) for name, own in given.items()}
            return "; ".join(f"{name}: {text}" for name, text in each.items())
    stated = {name: model[name] for name in _ORDERS if model.get(name) is not None}
    return ", ".join(f"{name} {_by_channel(value)}" for name, value in stated.items())


def _by_channel(order: Any) -> Any:
    return list(order.values()) if isinstance(order, dict) else order


def title(model: Json, method: Json) -> str:
    """Return words such as `Output-error model (nb 1, nf 1, nk 1) by MCMC`."""
    if method["type"] == "spectrum":
        return "Spectrum"
    subject = f"{_MODELS.get(model['type'], model['type'])} model"
    subject += f" ({orders(model)})" if orders(model) else ""
    if method.get("prior_only"):
        return f"{subject}: its priors alone"
    return subject + _METHODS.get(method["type"], f": {method['type'].replace('_', ' ')}")


def equation(result: Json) -> str:
    """Return the service's text, or else the matrices of a small state-space model."""
    if result.get("equation") or (result.get("model") or {}).get("type") != "state_space":
        return str(result.get("equation") or "")
    if not (system := result.get("continuous") or result.get("system")):
        return ""
    lines = ["x[k+1] = A x[k] + B (u[k] - input_offset) + noise"]
    lines += ["y[k]   = C x[k] + D (u[k] - input_offset) + offset + noise"]
    if result.get("continuous"):
        lines = ["dx/dt = A x + B (u - input_offset)"]
        lines += ["y     = C x + D (u - input_offset) + offset + noise"]
    if max(len(system["A"]), *map(len, system["D"]), len(system["D"])) <= 8:
        for name in "ABCD":
            rows = ["".join(f"{figure(entry):>11}" for entry in row) for row in system[name]]
            lines += [f"{name} =" + "\n   ".join(rows)] * any(rows)
    return "\n".join(lines)


def verdict(found: Json) -> str:
    return f"Verdict: {found['level']}. {found['summary']}"


def progress(job: Json) -> str:
    """Return words such as `sampling, 2,000 draws, 0:01:05 left`."""
    made = job["progress"]
    if job["status"] == "running" and not any(made.values()):
        return "starting (a machine's first job of a kind compiles its code)"
    words = [made.get("phase") or job["status"]]
    words += [form.format(made[name]) for name, form in _FIGURES.items() if made.get(name)]
    if left := made.get("eta_seconds"):
        words.append(f"{timedelta(seconds=round(min(left, 1e9)))} left")
    return printable(", ".join(words))


def figure(value: float | None, digits: int = 4) -> str:
    if value is None:
        return "-"
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e7 else f"{value:.{digits}g}"


def percent(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.{2 if value > 99 else 1}f}%" if value > -1e4 else f"{value:.2g}%"


def quantities(result: Json) -> dict[str, Json]:
    """Return the summaries other than parameters: gains and poles, margins, and functionals."""
    margins = {name: result[name] for name in MARGINS if result.get(name)}
    return (result.get("derived") or {}) | margins | (result.get("values") or {})


def telling(found: Json) -> dict[str, Json]:
    """Leave out a real pole's damping of 1, and the frequency that its time constant gives."""
    real = {
        name.removesuffix("damping")
        for name, summary in found.items()
        if _DAMPING.fullmatch(name) and abs(summary["value"] or 1) == 1
    }
    plain = {pole + reading for pole in real for reading in ("damping", "frequency")}
    return {name: summary for name, summary in found.items() if name not in plain}


def controller(result: Json, method: Json) -> str:
    """Return the controller that was tuned or was given to `margins`, as a formula."""
    given = method.get("controller") if method.get("type") == "margins" else None
    if not (found := result.get("controller") or given):
        return ""
    if "kp" not in found:
        top, bottom = (found.get(part, [1]) for part in ("numerator", "denominator"))
        ratio = " / ".join(f"[{', '.join(figure(c, 6) for c in p)}]" for p in (top, bottom))
        return f"K = {ratio}, in falling powers of {found.get('domain', 'z')}"
    terms = {"ti": " + 1/(ti s)", "td": " + td s/(1 + td s/filter)"}
    used = [name for name in terms if found.get(name)]
    values = {"filter": 10, **found}
    shown = ["kp", *used, *["filter"] * ("td" in used)]
    settings = ", ".join(f"{name} = {figure(values[name])}" for name in shown)
    return f"K = kp (1{''.join(terms[name] for name in used)}) with {settings}"


def determined(parameters: Json) -> dict[str, Json]:
    """Leave out the initial state, the entries of matrices that depend on a free basis, and the
    taps of an impulse response, which is a curve."""
    curve = {"offset", "noise_variance"} <= {name.partition("[")[0] for name in parameters}
    curve = curve and sum(name.startswith("g[") for name in parameters) > _MOST_TAPS
    free = any(s["std"] is None and _MATRIX.fullmatch(name) for name, s in parameters.items())
    estimated = any(summary["std"] for summary in parameters.values())
    return {
        name: summary
        for name, summary in parameters.items()
        if not name.startswith(("x0[", "g[", "d[") if curve else "x0[")
        and not (free and estimated and _MATRIX.fullmatch(name) and not summary["std"])
    }


def summaries(found: Json, heading: str) -> Table:
    sampled = any(summary.get("ess_bulk") for summary in found.values())
    rows = []
    for name, summary in found.items():
        value, std = summary["value"], summary["std"]
        # Enough digits are shown to tell the ends of the interval apart.
        digits = 4 if not (value and std) else min(max(2 + _decades(value, std), 4), 10)
        low, high = (figure(end, digits) for end in summary["interval"] or (None, None))
        spread = [figure(std, 2), f"{low} to {high}" if std else "-"]
        rows.append(
            [name, figure(value, digits), *(["fixed", ""] if summary.get("fixed") else spread)]
        )
        if sampled:
            r_hat, ess = summary.get("r_hat"), summary.get("ess_bulk")
            rows[-1] += [f"{ess:.0f}" if ess else "-", f"{r_hat:.3f}" if r_hat else "-"]
    return Table([heading, "value", "std", "95% interval", *["ESS", "R-hat"] * sampled], rows)


def _decades(value: float, std: float) -> int:
    return math.ceil(math.log10(abs(value)) - math.log10(std))


def fits(result: Json) -> Table:
    if errors := result.get("response_errors"):
        rows = [
            [f"{name} → {output}, {part}", "-" if error is None else f"{figure(100 * error, 3)}%"]
            for part, by_output in errors.items()
            for output, by_input in by_output.items()
            for name, error in by_input.items()
        ]
        return Table(["response", "relative error"], rows)
    each = {f"validation[{i}]": own for i, own in enumerate(result.get("validations") or [])}
    rows = [
        [
            f"{name}, {part}",
            *(percent(score[kind]) for kind in ("simulation", "prediction", "naive")),
            figure(score["simulation_rmse"], 3),
        ]
        for part, scores in ((result.get("fit") or {}) | each).items()
        for name, score in (scores or {}).items()
    ]
    return Table(["fit", "simulation", "prediction", "last value", "simulation RMSE"], rows)


def modes(result: Json) -> Table:
    """Return the means in each mode of a posterior that has several, the heaviest first."""
    found = (result.get("modes") or [])[:_MOST_MODES]
    if len(found) < 2:
        return Table([], [])
    rows = [
        [
            "share",
            *(_with_error(100 * m["share"], 100 * (m["share_mcse"] or 0)) + "%" for m in found),
        ]
    ]
    for name in determined(found[0]["parameters"]):
        own = (mode["parameters"][name] for mode in found)
        rows.append([name, *(_with_error(one["value"], one["std"]) for one in own)])
    heading = f"of {len(result['modes'])} modes"
    return Table([heading, *(f"mode {i + 1}" for i in range(len(found)))], rows)


def _with_error(value: float, error: float | None) -> str:
    if not (value and error):
        return figure(value)
    return f"{figure(value, min(max(2 + _decades(value, error), 3), 10))} ± {figure(error, 2)}"


def profiles(result: Json) -> Table:
    rows = []
    for name, one in (result.get("profiles") or {}).items():
        value, (low, high) = one["value"], one["interval"]
        digits = (
            4 if not (value and low and high and high > low) else 3 + _decades(value, high - low)
        )
        limits = (
            _ENDS[end].format(figure(limit, min(max(digits, 4), 10)))
            for limit, end in zip(one["interval"], one["ends"], strict=True)
        )
        rows.append([name, figure(value, min(max(digits, 4), 10)), *limits])
    return Table(["profile", "value", "from", "to"], rows)


def peaks(result: Json) -> Table:
    """Return the resonances of a spectrum."""
    rows = [
        [
            f"{peak['input']} → {peak['output']}",
            *map(figure, (peak["frequency"], peak["frequency"] / math.tau, peak["magnitude"])),
            figure(peak["damping"], 2),
        ]
        for peak in result.get("resonances") or []
    ]
    header = ["resonance", "radians per unit of time", "cycles", "magnitude", "damping"]
    return Table(header, rows)


def facts(result: Json) -> dict[str, str]:
    """Return the single figures of a result, by their labels."""
    criteria = result.get("criteria") or {}
    figures = {"log-likelihood": result.get("log_likelihood")}
    figures |= {"AIC": criteria.get("aic"), "BIC": criteria.get("bic")}
    found = {label: figure(value, 6) for label, value in figures.items() if value is not None}
    if (evidence := result.get("log_evidence")) is not None:
        found["log evidence"] = _with_error(evidence, result.get("log_evidence_mcse"))
    if len(result.get("modes") or []) > 1:
        found["modes"] = str(len(result["modes"]))
    for label, name in (("stable", "probability_stable"), ("requirements met", "probability_met")):
        if result.get(name) is not None:
            found[f"P({label})"] = figure(result[name], 3)
    if sampling := result.get("sampling"):
        found["draws"] = f"{sampling['chains']} × {sampling['draws']:,} by {sampling['sampler']}"
    return found
