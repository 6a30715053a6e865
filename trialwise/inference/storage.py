"""A fit as a folder of files. None of them holds code."""

import functools
import json
import math
import os
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from trialwise.data import Trials
from trialwise.data.writing import write_csv
from trialwise.errors import InputError
from trialwise.inference.folders import MANIFEST, staged
from trialwise.inference.migration import migrate
from trialwise.inference.result import Fit
from trialwise.models import registry

FORMAT_VERSION = 3
LARGEST_SAVED_POINTWISE = 4_000_000  # data points × draws; a larger log_likelihood group is computed when asked for
LIBRARIES = ("trialwise", "pymc", "pytensor", "nutpie", "arviz", "numba", "numpy")


def save(
    fit: Fit, folder: str | os.PathLike[str], overwrite: bool = False, extras: Callable[[Path], None] | None = None
) -> None:
    """`extras` writes further files, such as figures, into the folder before it appears."""
    with staged(folder, overwrite) as new:
        small = {
            "summary": ("summary", fit.summary()),
            f"estimates per {fit.info['per'] or 'subject'}": ("estimates", fit.estimates()),
        }
        if len(contrasts := fit.contrasts()):
            small["contrasts"] = "contrasts", contrasts
        if "estimates per session" in fit.tables or _varies_by_session(fit):
            small.setdefault("estimates per session", ("session_estimates", fit.estimates("session")))
        for name, table in [*small.values(), ("latents", fit.latents())]:
            write_csv(table, new / f"{name}.csv")
        fit.trials.save(new / "trials.parquet")
        fit.add_log_likelihood(LARGEST_SAVED_POINTWISE)
        tree = fit.tree.copy()
        if "log_likelihood" in tree and tree["log_likelihood"].nbytes > 8.1 * LARGEST_SAVED_POINTWISE:
            del tree["log_likelihood"]
        # Built in memory: HDF5 can crash the interpreter when the disk fills under it.
        (new / "posterior.nc").write_bytes(tree.to_netcdf(engine="h5netcdf"))
        if extras:
            extras(new)
        model = registry.describe(fit.model)
        record = {
            "format_version": FORMAT_VERSION,
            "model": model.pop("name"),
            "options": model.pop("settings"),
            "model_details": model,
            "log_likelihood": fit.log_likelihood,
            "versions": {name: version(name) for name in LIBRARIES},
            **fit.info,
            "files": sorted(path.name for path in new.iterdir()),
            # The CSV files guard text against spreadsheets; these are the exact tables.
            "tables": {key: _as_record(table) for key, (_, table) in small.items()}
            | {"contrasts": _as_record(contrasts)},
        }
        (new / MANIFEST).write_text(json.dumps(_plain(record), indent=1, allow_nan=False), "utf-8")


def _varies_by_session(fit: Fit) -> bool:
    if fit.info["per"] or ("estimates per subject" in fit.tables and "design" not in vars(fit)):
        return False
    cells = (fit.design.predictors[name].cell for name in fit.design.parameters)
    several = fit.trials.session.max() >= len(fit.trials.subjects)
    return several and any((pd.Series(cell).groupby(fit.trials.subject).nunique() > 1).any() for cell in cells)


def _as_record(table: pd.DataFrame) -> dict[str, Any]:
    return {
        name: {"dtype": _dtype(column), "values": column.astype(_dtype(column)).tolist()}
        for name, column in table.items()
    }


def _dtype(column: pd.Series) -> str:
    return str(column.dtype) if column.dtype.kind in "biuf" else "str"


def _plain(value: Any) -> Any:
    """As strict JSON, which has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return None if value is pd.NA else value


def load_fit(folder: str | os.PathLike[str], model: Any = None) -> Fit:
    """Open a saved fit. A user's own agent opens for its numbers alone, unless its class is passed as `model`."""
    folder = Path(folder)
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} is no finished fit: it has no {MANIFEST}. Give the folder that --out named.")
    try:
        info = json.loads((folder / MANIFEST).read_text("utf-8"))
        if (found := info.pop("format_version")) > FORMAT_VERSION:
            raise InputError(f"{folder} has format {found}, from a later trialwise. Upgrade trialwise to open it.")
        record = {"name": info.pop("model"), "settings": info.pop("options"), **info.pop("model_details")}
        tables = {
            key: pd.DataFrame(
                {name: pd.Series(each["values"], dtype=object).astype(each["dtype"]) for name, each in table.items()}
            )
            for key, table in info.pop("tables").items()
        }
        del info["files"]
        trials, tree = (
            Trials.load(folder / "trials.parquet"),
            xr.load_datatree(folder / "posterior.nc", engine="h5netcdf"),
        )
        migrate(found, record, tree)
        stamp = (folder / "latents.csv").stat().st_mtime_ns
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder} is damaged ({type(error).__name__}: {error}). Restore it, or fit again.") from None
    fit = Fit(
        registry.restore(record) if model is None else registry.model(model, **record["settings"]), trials, tree, info
    )
    fit.tables |= tables | {
        "latents": functools.partial(_saved_latents, folder.resolve() / "latents.csv", stamp, trials)
    }
    return fit


def _saved_latents(path: Path, stamp: int, trials: Trials) -> pd.DataFrame | None:
    """None if the file has changed since the fit was opened."""
    if not path.exists() or path.stat().st_mtime_ns != stamp:
        return None
    keys, values = trials.keys(), pd.read_csv(path, engine="pyarrow")
    return trials.keyed(values.iloc[:, keys.shape[1] :].astype(float)) if len(values) == len(keys) else None
