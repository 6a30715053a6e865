"""Trials in one Parquet file: the table, then what was understood of it, as more columns and as JSON metadata."""

import json
import os
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from trialwise.data import limits
from trialwise.data.files import replacing
from trialwise.data.origin import Origin
from trialwise.data.table import TrialTable
from trialwise.errors import InputError

FORMAT_VERSION = 1
_ARRAYS = ("choice", "reward", "forced", "subject", "session", "context", "time")
_VALUES = ("roles", "source", "block", "unknown_session_order", "inputs", "accuracy_coded")
_TUPLES = ("arms", "subjects", "notes")


def save(trials: TrialTable, path: str | os.PathLike[str]) -> None:
    # Parquet would turn categories that are numbers, such as doses, back into plain numbers.
    categorical = {name: column.cat for name, column in trials.table.items() if column.dtype == "category"}
    coded = trials.table.assign(**{name: each.codes for name, each in categorical.items()})
    prefix = "trialwise:"
    while any(name.startswith(prefix) for name in coded.columns):
        prefix += ":"
    index_columns, index_levels = _index_as_columns(trials.index, prefix)
    table = pa.Table.from_pandas(coded.assign(**index_columns), preserve_index=False)
    arrays = {name: getattr(trials, name) for name in _ARRAYS}
    for name, values in (arrays | {"part": trials.origin.part, "number": trials.origin.number}).items():
        table = table.append_column(prefix + name, pa.array(values))
    facts = {name: getattr(trials, name) for name in _VALUES + _TUPLES}
    facts |= {"format_version": FORMAT_VERSION, "prefix": prefix, "places": trials.origin.prefixes}
    facts["index"] = index_levels
    facts["categories"] = {name: [each.categories.tolist(), each.ordered] for name, each in categorical.items()}
    table = table.replace_schema_metadata(table.schema.metadata | {b"trialwise": json.dumps(facts).encode()})
    with replacing(path) as partial, partial.open("wb") as file:
        pq.write_table(table, file, compression="zstd", write_page_checksum=True)


def load(path: str | os.PathLike[str]) -> TrialTable:
    try:
        with open(path, "rb") as file:
            stored = pq.ParquetFile(file, page_checksum_verification=True)
            limits.check_shape(str(path), stored.metadata.num_rows, 1)
            table = stored.read()
        facts = json.loads(table.schema.metadata[b"trialwise"])
        version = facts["format_version"]
        if version > FORMAT_VERSION:
            raise InputError(f"{path}: saved in format {version} by a newer trialwise. Upgrade to open it.")
        # Earlier tables were fitted with no options on offer and no accuracy coding, whatever their columns.
        facts.setdefault("inputs", {f"offered_{arm}": "" for arm in facts["arms"]})
        facts.setdefault("accuracy_coded", False)
        stored_names = {name: facts["prefix"] + name for name in (*_ARRAYS, "part", "number")}
        arrays = {name: table[column].to_numpy().copy() for name, column in stored_names.items()}
        frame = table.drop_columns(list(stored_names.values())).to_pandas()
        for name, (categories, ordered) in facts["categories"].items():
            frame[name] = pd.Categorical.from_codes(frame[name], categories, ordered)
        index = _pop_index(frame, facts.get("index", []))
        return TrialTable(
            table=frame,
            index=index,
            origin=Origin(tuple(facts["places"]), arrays.pop("part"), arrays.pop("number")),
            **arrays,
            **{name: facts[name] for name in _VALUES},
            **{name: tuple(facts[name]) for name in _TUPLES},  # type: ignore[arg-type]
        )
    except InputError:
        raise
    except (OSError, KeyError, TypeError, ValueError, pa.ArrowException) as error:
        raise InputError(f"{path}: this is no saved table of trials, or it is damaged. Run the fit again.") from error


def _index_as_columns(index: pd.Index | None, prefix: str) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """A column for each level of the index, and what `_pop_index` needs to know of it."""
    columns, levels = {}, []
    for number in range(0 if index is None else index.nlevels):
        labels = index.get_level_values(number)  # type: ignore[union-attr]
        if isinstance(labels, pd.CategoricalIndex):
            labels = pd.Index(labels.to_numpy(), name=labels.name)
        # A Parquet column has one type, and an index may mix numbers, text and tuples.
        as_json = labels.dtype == object and labels.inferred_type not in ("string", "date", "time", "datetime", "bytes")
        column = f"{prefix}index {number}"
        columns[column] = [_to_json(label) for label in labels] if as_json else labels.array
        levels.append({"column": column, "name": _to_json(labels.name), "as_json": as_json})
    return columns, levels


def _pop_index(frame: pd.DataFrame, levels: list[dict[str, Any]]) -> pd.Index | None:
    indexes = []
    for level in levels:
        labels = frame.pop(level["column"])
        if level["as_json"]:
            labels = pd.Series([_hashable(json.loads(text)) for text in labels], dtype=object)
        indexes.append(pd.Index(labels).rename(_hashable(json.loads(level["name"]))))
    if len(indexes) > 1:
        return pd.MultiIndex.from_arrays(indexes)
    return indexes[0] if indexes else None


def _to_json(label: object) -> str:
    return json.dumps(label, default=lambda each: each.item() if isinstance(each, np.number) else str(each))


def _hashable(label: Any) -> Any:
    return tuple(map(_hashable, label)) if isinstance(label, list) else label
