"""Opening a saved fit. No file of it holds code, and one that has changed is computed again or refused."""

import functools
import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.csv
import xarray as xr

from trialwise.data import Trials
from trialwise.errors import InputError
from trialwise.models import registry
from trialwise.models.protocols import LacksCode
from trialwise.results.fit import Fit
from trialwise.results.latent_table import with_repeats
from trialwise.results.storage import early_formats, record
from trialwise.results.storage.migration import migrate
from trialwise.results.storage.packing import unpacked
from trialwise.results.storage.record import DRAWS, LATENTS, MANIFEST, TRIALS, damaged

type LatentsCheck = Callable[[bytes], bool]


def load_fit(folder: str | os.PathLike[str], model: Any = None) -> Fit:
    """Open a saved fit.

    Parameters
    ----------
    folder : str or path
        What `fit.save` or `trialwise fit --out` wrote.
    model : str, class or model, optional
        For a fit of your own agent or response: its class, or "their_file.py:TheirClass". Where both are yours, the
        file that holds them, or the whole model. Without it, such a fit opens for its saved numbers alone.

    Returns
    -------
    Fit
        Tables that are missing or were changed are computed again from the draws.

    Raises
    ------
    InputError
        If the draws, the trials or the model's record were changed or damaged. It names the file.

    Examples
    --------
    >>> tw.load_fit("results").summary()  # doctest: +SKIP
    """
    folder = Path(folder)
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} is no finished fit: it has no {MANIFEST}. Give the folder that --out named.")
    try:
        info, tables = record.read(folder / MANIFEST)
        found_format = info.pop("format_version")
        described = {"name": info.pop("model"), "settings": info.pop("options"), **info.pop("model_details")}
        del info["files"]
        if found_format >= record.FIRST_WITH_CHECKSUMS:
            trials, tree, is_intact = _open(folder, info.pop("file_checksums"))
        else:
            trials, tree, is_intact = _open_early(folder, tables["summary"], info["per"])
        migrate(found_format, described, tree)
    except InputError:
        raise
    except FileNotFoundError as error:
        raise damaged(Path(error.filename), "is missing") from None
    except PermissionError as error:
        raise InputError(f"{error.filename} cannot be read ({error.strerror}). Check its permissions.") from None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise damaged(folder, f"is damaged ({type(error).__name__}: {error})") from None
    model = registry.restore(described, model)
    fit = Fit(model, trials, tree, info)
    fit.tables |= tables
    fit.tables["latents"] = functools.partial(
        _saved_latents, folder.resolve() / LATENTS, is_intact, trials, can_recompute=not isinstance(model, LacksCode)
    )
    return fit


def _open(folder: Path, checksums: dict[str, list[str]]) -> tuple[Trials, xr.DataTree, LatentsCheck]:
    for name in (TRIALS, DRAWS):
        if record.file_checksum(folder / name) not in checksums[name]:
            raise damaged(folder / name)

    def is_intact(latents: bytes) -> bool:
        return record.checksum(latents) in checksums.get(LATENTS, ())

    return Trials.load(folder / TRIALS), _read_draws(folder / DRAWS), is_intact


def _open_early(folder: Path, summary: pd.DataFrame, per: str | None) -> tuple[Trials, xr.DataTree, LatentsCheck]:
    trials = Trials.load(folder / TRIALS)
    tree = _read_draws(folder / DRAWS)
    early_formats.check_draws(folder / DRAWS, tree, summary, per)
    path = folder.resolve() / LATENTS
    stamp = _stamp(path)

    def is_intact(latents: bytes) -> bool:
        # Another fit of the same table may have taken the folder since.
        return _stamp(path) == stamp and early_formats.latents_line_up(latents, trials)

    return trials, tree, is_intact


def _stamp(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


def _read_draws(path: Path) -> xr.DataTree:
    # HDF5 takes a lock on a file that it opens itself, which some network drives refuse.
    with path.open("rb") as file:
        try:
            # In xarray 2026.1 and before, `load_datatree` skips a variable that has the name of a group.
            with xr.open_datatree(file, engine="h5netcdf") as lazy:
                tree = lazy.map_over_datasets(lambda group: group.compute())
            tree["posterior"] = unpacked(tree["posterior"].to_dataset())
        except (OSError, RuntimeError, ValueError, KeyError, TypeError):
            raise damaged(path) from None
    return tree


def _saved_latents(path: Path, is_intact: LatentsCheck, trials: Trials, can_recompute: bool) -> pd.DataFrame | None:
    """None asks for them to be computed again."""
    try:
        content = path.read_bytes()
        if is_intact(content):
            return trials.keyed(with_repeats(_values(content, trials.keys().shape[1])))
    except (OSError, ValueError):
        pass
    if not can_recompute:
        raise InputError(
            f"{path} is missing or was changed, and computing it again needs your model: "
            'tw.load_fit(folder, model="their_file.py:TheirAgent").'
        )
    return None


def _values(content: bytes, key_count: int) -> pd.DataFrame:
    table = pyarrow.csv.read_csv(io.BytesIO(content), parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True))
    return table.select(range(key_count, table.num_columns)).to_pandas().astype(float)
