"""The service's NetCDF file as ArviZ's data."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import arviz


def read(file: Path) -> "arviz.InferenceData":
    """Return all of it in memory, with the names that NetCDF could not hold."""
    import arviz
    import xarray

    groups = {}
    for path, stored in xarray.open_groups(file, engine="h5netcdf").items():
        with stored:
            if name := path.strip("/"):
                groups[name] = stored.load().rename(_true_names(stored))
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**groups)
    return xarray.DataTree.from_dict(groups)


def _true_names(group: Any) -> dict[str, str]:
    changed = {
        key: json.loads(v.attrs["true_name"]) for key, v in group.items() if "true_name" in v.attrs
    }
    return {key: name for key, name in changed.items() if name not in group.variables}


def draws_of(data: "arviz.InferenceData") -> Any:
    """Return the group that holds the parameters."""
    return data.posterior if hasattr(data, "posterior") else data.prior
