"""MATLAB's and Octave's containers, and the objects and structures that hold signals."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from app.tables import time_names
from app.tables.record import Draft, distinct
from app.tables.variables import Axis, Unread, Variable, timed

Fields = Mapping[str, Any]


@dataclass(frozen=True)
class _Other(Unread):
    """An object of another class, which may yet be a part of one that is read."""

    fields: Fields


class _Series(dict[str, Variable]):
    """A timeseries, with the name that it has within a Simulink dataset."""

    name = ""


def array(values: np.ndarray) -> Any:
    """Return a single number or text as Python's, and any other array as it is."""
    return values.item() if values.size == 1 and values.dtype.kind in "biufUT" else values


def cell(items: list[Any], shape: tuple[int, ...]) -> Any:
    """Return a cell array, given by columns, as its one item, a list, or a list of its columns."""
    if len(items) == 1:
        return items[0]
    if len(shape) != 2 or min(shape) < 2:
        return items
    return [items[start : start + shape[0]] for start in range(0, len(items), shape[0])]


def structure(fields: Fields) -> Fields:
    """Name the signals of dSPACE's and Simulink's structures by their labels."""
    signals, axes = fields.get("Y"), fields.get("X")
    if isinstance(signals, Mapping) and {"Name", "Data"} <= signals.keys():
        times = _each(axes.get("Data")) if isinstance(axes, Mapping) else [fields.get("time")]
        rasters = _each(signals.get("XIndex", 1)) if len(times) > 1 else []
        return _labelled(times, rasters, signals["Name"], signals["Data"], signals.get("Unit"))
    signals = fields.get("signals")
    if isinstance(signals, Mapping) and {"label", "values"} <= signals.keys():
        return _labelled([fields.get("time")], [], signals["label"], signals["values"], None)
    return fields


def _labelled(times: list[Any], rasters: list[Any], labels: Any, data: Any, units: Any) -> Fields:
    """`rasters` has each signal's place among `times`, from 1, if there are several."""
    axes = [Axis(np.ravel(each).astype(float)) if np.size(each) > 1 else None for each in times]
    arrays = _each(data)
    names = distinct(_texts(labels, len(arrays)), Draft())
    names = distinct(["time"] * len(axes) + names, Draft())
    found = {
        name: Variable(axis.times, axis, is_time=True)
        for name, axis in zip(names, axes, strict=False)
        if axis
    }
    given = zip(names[len(axes) :], arrays, _texts(units, len(arrays)), strict=True)
    for place, (name, values, unit) in enumerate(given):
        found[name] = _on(axes[int(rasters[place]) - 1 if rasters else 0], values, unit)
    return found


def _on(axis: Axis | None, values: Any, unit: str) -> Variable:
    values = np.squeeze(np.asarray(values))
    fits = axis and (axis.times is None or len(axis.times) in values.shape)
    return Variable(values, axis if fits else None, unit or None)


def _each(node: Any) -> list[Any]:
    return node if isinstance(node, list) else [node]


def _texts(node: Any, count: int) -> list[str]:
    items = node.ravel().tolist() if isinstance(node, np.ndarray) else _each(node)
    return [*(item if isinstance(item, str) else "" for item in items), *[""] * count][:count]


def _first(node: Any) -> float | None:
    """Return a single number, or None for anything else."""
    return float(node) if isinstance(node, int | float) and np.isfinite(node) else None


def _scale(unit: Any) -> float | None:
    return time_names.seconds_in(_texts(unit, 1)[0])


def instance(kind: str, fields: Fields) -> Any:
    """Return the signals in an object of class `kind`."""
    # A property may be stored under its name and an underscore, beside an empty one without.
    stored = sorted(fields.items(), key=lambda pair: not _is_empty(pair[1]))
    own = {key.rstrip("_").lower(): value for key, value in stored}
    if kind == "iddata":
        return _iddata(own)
    if kind == "timeseries":
        return _timeseries(own)
    if kind == "Simulink.SimulationOutput" and isinstance(own.get("data"), Mapping):
        return own["data"]
    if kind.startswith("Simulink.") and (series := _series_within(own)):
        if len(series) == 1 and "values" in own:
            series[0].name = _texts(own.get("name"), 1)[0] or series[0].name
            return series[0]
        return dict(zip(distinct([each.name for each in series], Draft()), series, strict=True))
    return _Other(kind, own)


def _is_empty(node: Any) -> bool:
    return (isinstance(node, list) and not node) or getattr(node, "size", 1) == 0


def _series_within(node: Any) -> list[_Series]:
    if isinstance(node, _Series):
        return [node]
    children = list(node.values()) if isinstance(node, Mapping) else node
    return (
        [s for child in children for s in _series_within(child)] if type(children) is list else []
    )


def _parts(node: Any) -> Fields:
    return node.fields if isinstance(node, _Other) else {}


def _timeseries(own: Fields) -> Any:
    """Even times are stored as a start, an increment and a length."""
    about, data = _parts(own.get("timeinfo")), own.get("data", 0)
    times = next((t for t in (own.get("time", 0), about.get("time", 0)) if np.size(t) > 1), None)
    if times is None and (step := _first(about.get("increment"))) and np.size(data) > 1:
        rows = int(_first(about.get("length")) or max(np.shape(data)))
        if rows in np.shape(data):
            times = (_first(about.get("start")) or 0.0) + step * np.arange(rows)
    if times is None or not isinstance(data, np.ndarray):
        return Unread("timeseries")
    axis = Axis(np.ravel(times).astype(float), scale=_scale(about.get("units", "seconds")))
    unit = _texts(_parts(own.get("datainfo")).get("units"), 1)[0]
    # With no name of its own, the signal has that of the variable.
    found = _Series({"time": Variable(axis.times, axis, is_time=True), "": _on(axis, data, unit)})
    found.name = _texts(own.get("name"), 1)[0]
    return found


def _iddata(own: Fields) -> Any:
    """The second of each pair of names is Octave's."""

    def field(matlab: str, octave: str) -> Any:
        return own.get(matlab, own.get(octave, np.empty(0)))

    if _texts(own.get("domain"), 1)[0].lower() == "frequency" or own.get("timedomain") == 0:
        return Unread("iddata in the frequency domain")
    data = {"u": _each(field("inputdata", "u")), "y": _each(field("outputdata", "y"))}
    names = {"u": field("inputname", "inname"), "y": field("outputname", "outname")}
    units = {"u": field("inputunit", "inunit"), "y": field("outputunit", "outunit")}
    count, scale = max(map(len, data.values())), _scale(own.get("timeunit"))

    def of(experiment: int, node: Any) -> Any:
        return next(iter(_each(node)[experiment:] or _each(node)), np.empty(0))

    def experiment(k: int) -> Fields:
        given, columns, their_units = [], [], []
        for role in "uy":
            matrix = np.asarray(of(k, data[role]))
            signals = list(matrix.T) if matrix.size and matrix.ndim == 2 else []
            texts = _texts(names[role], len(signals))
            given += [text or f"{role}{i}" for i, text in enumerate(texts, 1)]
            columns += signals
            their_units += _texts(units[role], len(signals))
        time, *distinct_names = distinct(["time", *given], Draft())
        found = dict(zip(distinct_names, columns, strict=True))
        step, instants = _first(of(k, field("ts", "tsam"))), of(k, own.get("samplinginstants"))
        if step and step > 0:
            start = _first(of(k, own.get("tstart")))
            axis = Axis(start=step if start is None else start, step=step, scale=scale, source="Ts")
            return timed(found, axis, their_units)
        if np.size(instants) < 2:
            return found
        axis = Axis(np.ravel(instants).astype(float), scale=scale)
        return {time: Variable(axis.times, axis, is_time=True)} | timed(found, axis, their_units)

    experiments = [experiment(k) for k in range(count)]
    if not any(experiments):
        return Unread("iddata")
    titles = _texts(field("experimentname", "expname"), count)
    titles = distinct([title or f"Exp{k}" for k, title in enumerate(titles, 1)], Draft())
    return experiments[0] if count == 1 else dict(zip(titles, experiments, strict=True))
