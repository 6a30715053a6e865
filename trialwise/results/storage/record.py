"""fit.json: a saved fit's model, details and exact tables, with checksums of itself and of the other files."""

import hashlib
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from trialwise.errors import InputError

FORMAT_VERSION = 3
FIRST_WITH_CHECKSUMS = 3

MANIFEST = "fit.json"  # a folder without it is no result
DRAWS = "posterior.nc"
TRIALS = "trials.parquet"
LATENTS = "latents.csv"


def damaged(path: Path, what: str = "was changed or damaged since the fit was saved") -> InputError:
    return InputError(f"{path} {what}. Restore it from a copy, or fit again.")


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def encode(record: dict[str, Any], stored: dict[str, Any]) -> str:
    """`stored` has the tables `as_columns`. Their checksum is their own: they can be computed again, the rest not."""
    sealed = _plain(record) | {"not_finite": list(_not_finite(record)), "tables_checksum": _json_checksum(stored)}
    return json.dumps(sealed | {"checksum": _json_checksum(sealed), "tables": stored}, indent=1, allow_nan=False)


def read(path: Path) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """The record and the tables that `encode` was given. Tables that have changed are left out."""
    content = path.read_bytes()
    try:
        record = dict(json.loads(content))
        if (found := record["format_version"]) > FORMAT_VERSION:
            raise InputError(f"{path} has format {found}, from a later trialwise. Upgrade trialwise to open it.")
        stored = record.pop("tables")
        if found >= FIRST_WITH_CHECKSUMS or "checksum" in record:
            if record.pop("checksum") != _json_checksum(record):
                raise damaged(path)
            if record.pop("tables_checksum") != _json_checksum(stored):
                stored = {}
            _restore_not_finite(record)
        return record, {name: _table(columns) for name, columns in stored.items()}
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise damaged(path, f"is damaged ({type(error).__name__}: {error})") from None


def _json_checksum(value: Any) -> str:
    """Of the content, so that a change of line ends or of indentation is none."""
    return checksum(json.dumps(value).encode())


def as_columns(table: pd.DataFrame) -> dict[str, Any]:
    columns = {}
    for name, column in table.items():
        dtype = str(column.dtype) if column.dtype.kind in "biuf" else "str"
        columns[name] = {"dtype": dtype, "values": column.astype(dtype).tolist()}
    return _plain(columns)


def _table(columns: dict[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(
        {name: pd.Series(each["values"], dtype=object).astype(each["dtype"]) for name, each in columns.items()}
    )


def _plain(value: Any) -> Any:
    """As strict JSON, which has no NaN or infinity."""
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    # An odd value in `info`, such as a date, must not cost the draws.
    return None if value is pd.NA else str(value)


def _not_finite(value: Any, place: tuple[str | int, ...] = ()) -> Iterator[tuple[str | int, ...]]:
    """The keys that lead to each number which `_plain` turns into null or text."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _not_finite(each, (*place, str(key)))
    elif isinstance(value, list | tuple):
        for position, each in enumerate(value):
            yield from _not_finite(each, (*place, position))
    elif hasattr(value, "tolist"):
        yield from _not_finite(value.tolist(), place)
    elif isinstance(value, float) and not math.isfinite(value):
        yield place


def _restore_not_finite(record: dict[str, Any]) -> None:
    for *outer, last in record.pop("not_finite"):
        holder = record
        for key in outer:
            holder = holder[key]
        holder[last] = float(holder[last] or "nan")
