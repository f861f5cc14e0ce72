"""A job from a job file, the command's options and the records that they name."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml.error import YAMLError
from sysid_client import Client, Dataset
from sysid_client.client import rows_before

from app.cli import documents
from app.cli.common import tell

Json = dict[str, Any]

_RESPONSE_COLUMNS = ("frequency", "real", "imaginary", "magnitude", "decibels", "phase", "std")


@dataclass(frozen=True)
class Choice:
    """The options of `sysid fit` that concern the data."""

    inputs: list[str] | None
    outputs: list[str] | None
    rows: str | None
    validate: str | None
    resample: bool
    reading: list[tuple[str, Any]]


def scalar(text: str) -> Any:
    """Return an option's value as YAML reads it, so that 3 is a number and [1, 2] a list."""
    try:
        return documents.from_yaml(text)
    except (YAMLError, TypeError):
        return text
    except ValueError as error:
        raise ValueError(f"The value {text[:40]!r} cannot be read: {error}") from None


def response(text: str) -> Json:
    """Read `real=re,imaginary=im`, or the name of a complex array."""
    if "=" not in text:
        return {"complex": text}
    pairs = (piece.partition("=") for piece in re.split(r",\s*(?=\w+=)", text))
    return {name.strip(): value.strip() for name, _, value in pairs}


def load(file: Path, job: Path | None, folder: Path | None) -> "Recipe":
    """`file` is a record, unless it is the job itself. A job's files lie in `folder`, or by it."""
    if job is not None:
        return Recipe(_parsed(job), folder or job.parent, file)
    if file.suffix.lower() in (".yaml", ".yml", ".json"):
        own = _parsed(file)
        if "columns" not in own or file.suffix.lower() != ".json":
            return Recipe(own, folder or file.parent, None)
    return Recipe({}, file.parent, file)


def _parsed(path: Path) -> Json:
    text = path.read_bytes()
    try:
        job = (documents.from_json if path.suffix.lower() == ".json" else documents.from_yaml)(text)
    except (YAMLError, ValueError, TypeError) as error:
        raise ValueError(f"{path} cannot be read: {error}") from None
    if not isinstance(job, dict):
        raise ValueError(f"{path} is not a job. Give it `data`, `model` and `method`.")
    return job


@dataclass
class Recipe:
    """A job whose experiments may name a `file`, from `folder`, in place of a `dataset`."""

    job: Json
    folder: Path
    record: Path | None
    _uploaded: dict[str, Dataset] = field(default_factory=dict)

    def apply(self, fields: Json) -> None:
        """Set fields by their dotted paths. None is not given."""
        job = self.job
        if self.record:
            job["data"] = job.get("data") or {}
        for key in ("model", "method"):
            if isinstance(job.get(key), str):
                job[key] = {"type": job[key]}
        for path, value in fields.items():
            if value is not None:
                _put(job, path, value)
        documents.require_shallow(job)

    @property
    def parallel(self) -> bool:
        """Whether the job has chains or starts, which can run side by side."""
        method = self.job.get("method")
        return isinstance(method, dict) and (method.get("type") == "mcmc" or "starts" in method)

    def completed(self, client: Client, choice: Choice) -> Json:
        job = self.job
        first = next(iter(_experiments(job, "data")), {})
        if self.record:
            _forget_own_record(job, first)
        if choice.validate:
            job["validation"] = {"rows": choice.validate}
        # Validation data need only say how they differ from the first experiment.
        for part in _experiments(job, "validation"):
            same = ["inputs", "outputs", "resample", "fill_inputs"]
            same += ["frequency", "frequency_unit", "responses"]
            same += [] if part.keys() & {"file", "dataset"} else ["file", "dataset", "read"]
            part.update({name: first[name] for name in same if name in first} | part)
        for part in _experiments(job, "data"):
            self._complete(part, client, choice, choice.rows)
        for part in _experiments(job, "validation"):
            self._complete(part, client, choice, choice.validate)
        if choice.validate and not first.get("rows"):
            first["rows"] = rows_before(job["validation"]["rows"])
        return _with_types(job)

    def _complete(self, part: Json, client: Client, choice: Choice, rows: str | None) -> None:
        own = part.pop("file", None)
        path = self.record if own is None else self.folder / str(own)
        if isinstance(part.get("dataset"), str) and not own:
            dataset = client.dataset(part["dataset"])
        elif path is None:
            raise ValueError("The job's data name no `file` or `dataset`.")
        elif not path.exists():
            raise ValueError(f"There is no file {path}. If it lies elsewhere, give --folder.")
        else:
            dataset = self._upload(client, path, part.pop("read", None) or {}, choice)
        known = dataset.id in self._uploaded
        self._uploaded[dataset.id], part["dataset"] = dataset, dataset.id
        used = _complete_responses(part, dataset)
        for role, given in (("inputs", choice.inputs), ("outputs", choice.outputs)):
            asked = given or part.get(role, [])
            if isinstance(asked, list | str):
                names = [asked] if isinstance(asked, str) else asked
                asked = [name for text in names for name in _columns(str(text), dataset)]
            part[role] = asked
            used += asked.values() if isinstance(asked, dict) else asked
        if not known:
            _describe(dataset, used, timed="frequency" not in part)
        if not used:
            raise ValueError(f"Name the columns with --input and --output. {_offer(dataset)}")
        part |= {"rows": _rows(rows, dataset)} if rows else {}
        part |= {"resample": True} if choice.resample and not part.get("resample") else {}

    def _upload(self, client: Client, path: Path, own: Json, choice: Choice) -> Dataset:
        given: Json = {}
        for name, value in choice.reading:
            if value is not None:
                given.setdefault(name, []).append(value)
        options = dict(own) | given
        if (once := f"{path.resolve()} {options}") not in self._uploaded:
            self._uploaded[once] = client.upload(path, **options)
        return self._uploaded[once]


def _experiments(job: Json, part: str) -> list[Json]:
    found = job.get(part)
    return [one for one in (found if isinstance(found, list) else [found]) if isinstance(one, dict)]


def _forget_own_record(job: Json, first: Json) -> None:
    """Clear the way for the command's record, wherever the job names that of its first data."""
    own = first.get("file"), first.get("dataset")
    for role in ("data", "validation"):
        for part in _experiments(job, role):
            if (named := (part.get("file"), part.get("dataset"))) == own:
                part.pop("file", None)
                part.pop("dataset", None)
            elif role == "data" and any(named):
                raise ValueError("The job's data name several records, so one cannot replace them.")


def _put(job: Json, path: str, value: Any) -> None:
    *steps, last = path.split(".")
    for step in steps:
        if not isinstance(job := job.setdefault(step, {}), dict):
            raise ValueError(f"{path} cannot be set, as {step} is not an object.")
    job[last] = value


def _with_types(job: Json) -> Json:
    """Give each part the type that its fields imply. One with no fields is left to the service."""
    for part in ("model", "method"):
        if job.get(part) == {}:
            del job[part]
    model, method = job.get("model"), job.get("method", {})
    if isinstance(method, dict) and method:
        method.setdefault("type", "pe")
    if isinstance(model, dict) and "type" not in model:
        by_em = isinstance(method, dict) and method.get("type") == "em"
        if by_em or model.keys() & {"order", "feedthrough", "continuous"}:
            model["type"] = "state_space"
        elif model.keys() & {"poles", "zeros"}:
            model["type"] = "transfer_function"
        elif model.keys() & {"lags", "underdamped", "zero", "integrator", "dead_time"}:
            model["type"] = "process"
        elif model.keys() & {"na", "nb", "nc", "nd", "nf"}:
            model["type"] = "polynomial"
        else:
            job["model"] = {"type": "polynomial", "nk": "auto"} | model
    return job


def _columns(text: str, dataset: Dataset) -> list[str]:
    """Return the column that a name stands for, whatever its case and unit, or a number does."""

    def bare(name: str) -> str:
        return re.sub(r"[\[(].*[\])]$|[\W_]", "", name.strip().casefold())

    names = list(dataset.columns)
    if text in names:
        return [text]
    if "," in text:
        return [name for piece in text.split(",") for name in _columns(piece.strip(), dataset)]
    if text.isdecimal() and 1 <= int(text) <= len(names):
        return [names[int(text) - 1]]
    alike = [name for name in names if bare(name) == bare(text)]
    if len(alike) == 1 and not text.endswith((")", "]")):
        return alike
    raise ValueError(f"There is no column {text!r}. {_offer(dataset)}")


def _complete_responses(part: Json, dataset: Dataset) -> list[str]:
    """Spell out the columns of any frequency responses, and return them."""
    given, used = part.get("responses"), []
    responses = [one for one in given if isinstance(one, dict)] if isinstance(given, list) else []
    for one in (part, *responses):
        for key in (key for key in _RESPONSE_COLUMNS if key in one):
            one[key] = _columns(str(one[key]), dataset)[0]
            used.append(one[key])
    return used + [f"{one['complex']}.real" for one in responses if "complex" in one]


def _offer(dataset: Dataset) -> str:
    return f"The columns are {', '.join(map(repr, dataset.columns))}."


def _rows(text: str, dataset: Dataset) -> list[int]:
    """Read `100:500`, `100:` or `70%:`."""
    if not (found := re.fullmatch(r"(\d+%?)?:(\d+%?)?", text)):
        raise ValueError(f"{text!r} is not a range of rows. Write START:STOP, as in 0:200 or 70%:")
    ends = found[1] or "0", found[2] or "100%"
    return [dataset.rows * int(end[:-1]) // 100 if "%" in end else int(end) for end in ends]


def _describe(dataset: Dataset, used: list[str], timed: bool) -> None:
    step = f"sample time {dataset.sample_time:.6g}" if dataset.sample_time else ""
    step = step or "no sample time, so 1 is used (see --sample-time)"
    tell(f"{dataset.raw['name'] or dataset.id}: {dataset.rows:,} rows" + f", {step}" * timed, "dim")
    for warning in dataset.warnings_about(used):
        # A resonance is no stray value, and frequencies are no clock.
        if timed or not warning.code.startswith(("time_", "uneven_", "suspicious_")):
            tell(f"Warning: {warning.message}", "yellow")
