"""A historian's long form: each row is one sample, of the signal that its tag names."""

import re

import numpy as np

from app.tables import own_times, spelling, time_names
from app.tables.record import Admit, Draft, Labels, Options, distinct, listed
from core.arrays import Mask, Vector
from core.errors import SpecError
from core.wording import suggest

# A table with more columns than this is not searched for tags.
WIDEST = 16
_TAG = re.compile(
    r"(?:tag|var|variable|signal|channel|sensor|point|item|metric|parameter|entity|node|series)"
    r"(?:name|id|index|path|key)?|name|key|field|topic|measurement|messstelle"
)
_VALUE = re.compile(r"(?:var|tag|float|numeric|raw)?(?:value|val)|reading|state|(?:mess)?wert")
_QUALITY = re.compile(r"(?:opc|data)?(?:quality|status)(?:code)?|dataintegrity|qualität")
_UNIT = re.compile(r"(?:eng|engineering)?units?|uom|einheit")
# OPC's quality is a byte: 192 is good, and those below 64 are bad.
_OPC_GOOD, _OPC_UNCERTAIN = 192, 64


def _is(kind: re.Pattern[str], name: str) -> bool:
    return bool(kind.fullmatch(re.sub(r"[\W_]", "", spelling.split_unit(name)[0].lower())))


def is_tag(name: str, options: Options) -> bool:
    return name == options.tags if options.tags else _is(_TAG, name)


def is_value(name: str) -> bool:
    return _is(_VALUE, name)


def spread(draft: Draft, options: Options, admit: Admit) -> list[str]:
    """If the draft is in long form, give each tag a column. Return those that `ignore` names."""
    if options.tags == "none" or not (options.tags or len(draft.columns) <= WIDEST):
        return []
    if not (rivals := _possible_tags(draft, options)):
        return []
    time = _time(draft, options, rivals)
    values = [n for n in draft.columns if n not in (time, *rivals, *draft.stamps)]
    values = [n for n in values if _is(_VALUE, n)] or [n for n in values if not _is(_QUALITY, n)]
    keys = [key for key in rivals if options.tags or _holds_tags(draft, key, rivals, time, values)]
    if not keys or not values:
        return []
    if time is None:
        raise SpecError(
            "time",
            f"The rows hold several signals, named in {keys[0]!r}, but no times to match them by.",
            "Set `time` to the column that has them, or `tags` to none to keep the rows.",
        )
    keys, tags = _full_tags(keys[0], rivals, draft.columns[time])
    used = [time, *keys, *values, *_drop_bad_quality(draft, values)]
    units = next((name for name in draft.labels if _is(_UNIT, name)), None)
    if rest := [name for name in draft.columns if name not in (*used, *draft.stamps)]:
        draft.warn("other_variables", f"Left out, as not the values of tags: {listed(rest)}.")
    draft.unread = [name for name in draft.unread if name not in (*used, units)]
    draft.how["tags"] = keys[0]
    groups = _by_tag(draft, tags, time, values, draft.labels.get(units or ""), options)
    draft.stamps, draft.named = [time] * (time in draft.stamps), True
    own_times.merge(draft, time, groups, admit)
    return [name for name in options.ignore if name in tags.names]


def _possible_tags(draft: Draft, options: Options) -> dict[str, Labels]:
    """Return the columns that could hold tags, with those first that are named so."""
    if options.tags and options.tags not in (names := [*draft.labels, *draft.columns]):
        raise SpecError(
            "tags", f"There is no column {options.tags!r}.", suggest(options.tags, names)
        )
    found = {
        name: labels
        for name, labels in draft.labels.items()
        if 2 <= len(labels.names) <= len(labels.codes) / 2
        and not any(_is(kind, name) for kind in (_QUALITY, _UNIT, _VALUE))
    }
    for name, values in draft.columns.items():
        numbered = _is(_TAG, name) and any(_is(_VALUE, other) for other in draft.columns)
        if name == options.tags or (numbered and not found and not np.mod(values, 1).any()):
            numbers, codes = np.unique(values, return_inverse=True)
            if name == options.tags or 2 <= len(numbers) <= len(values) / 2:
                found[name] = Labels(codes, [f"{name}_{x:.15g}" for x in numbers])
    if options.tags in draft.labels:
        found[options.tags] = draft.labels[options.tags]
    return dict(sorted(found.items(), key=lambda p: (p[0] != options.tags, not _is(_TAG, p[0]))))


def _time(draft: Draft, options: Options, tags: dict[str, Labels]) -> str | None:
    names = [name for name in draft.columns if name not in tags]
    if told := options.time or draft.clock:
        return told if told in names else None
    found = [name for name in draft.stamps if name in names]
    found += [n for n in names if time_names.is_time(n) or time_names.split(n)[0] in ("t", "ts")]
    # A query's bounds may stand beside each sample, as InfluxDB's `_start` and `_stop` do.
    moving = [name for name in found if any(time_names.directions(draft.columns[name]))]
    moving.sort(key=lambda name: draft.units.get(name) == "date")
    unnamed = [] if draft.named or len(names) < 2 else names
    return next(iter(moving or unnamed), None)


def _holds_tags(
    draft: Draft, key: str, rivals: dict[str, Labels], time: str | None, values: list[str]
) -> bool:
    """Whether a column of labels names signals, rather than modes of the plant, or runs."""
    codes, named = rivals[key].codes, _is(_TAG, key)
    valued = any(_is(_VALUE, name) for name in values)
    # Beside other signals, `name` and `state` may be those of a recipe's steps.
    others = [n for n in draft.columns if n not in (time, *values, *draft.stamps)]
    if (
        named
        and valued
        and key in draft.labels
        and not (others and "state" in map(str.lower, values))
    ):
        return True
    if time is None or not values:
        return False
    times, changes = draft.columns[time], codes[1:] != codes[:-1]
    steps = np.diff(times)
    if (changes & (steps == 0)).mean() > 0.25 and _repeats(codes, times) < 0.05:
        return True
    if (steps[changes] * np.median(np.sign(steps)) < 0).mean() > 0.9:
        # The time starts again with each label: tags one after another, or runs of an experiment.
        if len(values) == 1 and (named or valued or not draft.named):
            return True
        message = f"The time starts again with each label in {key!r}. If those name signals, and "
        draft.warn("long_form", message + f"not experiments, set `tags` to {key!r}.")
        return False
    alone = np.count_nonzero(changes[1:] & changes[:-1])
    in_turn = bool(alone >= max(5, changes.sum() / 4))
    return in_turn and (named or all(_leaps(draft.columns[n], codes, changes) for n in values))


def _leaps(values: Vector, codes: np.ndarray, changes: Mask) -> bool:
    """Whether values differ far more from one label to the next than within each."""
    order = np.argsort(codes, kind="stable")
    within = np.abs(np.diff(values[order]))[np.diff(codes[order]) == 0]
    across = np.abs(np.diff(values))[changes]
    within, across = within[~np.isnan(within)], across[~np.isnan(across)]
    return bool(len(within) and len(across) and np.median(across) > 4 * np.median(within))


def _repeats(codes: np.ndarray, times: Vector) -> float:
    """Return the share of rows whose label and time another row has too."""
    order = np.lexsort((times, codes))
    return float(np.mean((np.diff(codes[order]) == 0) & (np.diff(times[order]) == 0)))


def _full_tags(key: str, rivals: dict[str, Labels], times: Vector) -> tuple[list[str], Labels]:
    """Add the labels, such as a device's, without which a tag has several values at a time."""
    keys, tags = [key], rivals[key]
    for name, more in rivals.items():
        if name != key and (repeats := _repeats(tags.codes, times)) > 0.05:
            size = len(more.names)
            pairs, codes = np.unique(
                tags.codes.astype(int) * size + more.codes, return_inverse=True
            )
            if _repeats(codes, times) < 0.9 * repeats:
                names = [f"{more.names[k % size]}.{tags.names[k // size]}" for k in pairs]
                keys, tags = [*keys, name], Labels(codes, names)
    return keys, tags


def _drop_bad_quality(draft: Draft, values: list[str]) -> list[str]:
    """Make samples missing that the historian marks as bad. Return the columns that say so."""
    marks = {
        name: np.array([text.lower().startswith("bad") for text in labels.names])[labels.codes]
        for name, labels in draft.labels.items()
        if _is(_QUALITY, name) and any(re.match("(?i)good|bad", text) for text in labels.names)
    }
    for name, codes in draft.columns.items():
        if _is(_QUALITY, name) and (codes == _OPC_GOOD).any():
            marks[name] = codes < _OPC_UNCERTAIN
    for name, bad in marks.items():
        if bad.any():
            draft.warn("bad_quality", f"{bad.sum()} samples are bad by {name!r}, so are missing.")
            draft.columns |= {n: np.where(bad, np.nan, draft.columns[n]) for n in values}
    return list(marks)


def _by_tag(
    draft: Draft, tags: Labels, time: str, values: list[str], units: Labels | None, options: Options
) -> list[own_times.Signals]:
    for asked in options.variables:
        if draft.how["format"] in ("text", "xlsx", "xls") and asked not in tags.names:
            raise SpecError("variables", f"There is no tag {asked!r}.", suggest(asked, tags.names))
    wanted = (set(options.variables) & set(tags.names) or set(tags.names)) - set(options.ignore)
    # In the order in which they first appear.
    found = sorted(
        (
            pair
            for pair in zip(tags.names, tags.rows(), strict=True)
            if pair[0] in wanted and len(pair[1])
        ),
        key=lambda pair: pair[1][0],
    )
    empty = [tag for tag, at in found if all(np.isnan(draft.columns[n][at]).all() for n in values)]
    draft.unread += empty
    if not (found := [pair for pair in found if pair[0] not in set(empty)]):
        raise SpecError("tags", "No tag has a value that is a number.", "Set `tags` to none.")
    given = [tag if len(values) == 1 else f"{tag}.{name}" for tag, _ in found for name in values]
    names = iter(distinct([time, *given], draft)[1:])
    groups = []
    for _, at in found:
        columns = {next(names): draft.columns[name][at] for name in values}
        if units and len(values) == 1:
            draft.units |= dict.fromkeys(columns, units.names[units.codes[at[0]]])
        groups.append(own_times.Signals(draft.columns[time][at], columns))
    return groups
