"""Trials in one Parquet file: the table, then what was understood of it, as more columns and as JSON metadata."""

import json
import os

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from trialwise.data import limits
from trialwise.data.files import replacing
from trialwise.data.origin import Origin
from trialwise.data.trials import Trials
from trialwise.errors import InputError

FORMAT_VERSION = 1
_ARRAYS = ("choice", "reward", "forced", "subject", "session", "context", "time")
_VALUES = ("roles", "source", "block", "unknown_session_order")
_TUPLES = ("arms", "subjects", "notes")


def save(trials: Trials, path: str | os.PathLike[str]) -> None:
    # Parquet would turn categories that are numbers, such as doses, back into plain numbers.
    categorical = {name: column.cat for name, column in trials.table.items() if column.dtype == "category"}
    coded = trials.table.assign(**{name: each.codes for name, each in categorical.items()})
    table = pa.Table.from_pandas(coded, preserve_index=False)
    prefix = "trialwise:"
    while any(name.startswith(prefix) for name in table.column_names):
        prefix += ":"
    arrays = {name: getattr(trials, name) for name in _ARRAYS}
    for name, values in (arrays | {"part": trials.origin.part, "number": trials.origin.number}).items():
        table = table.append_column(prefix + name, pa.array(values))
    facts = {name: getattr(trials, name) for name in _VALUES + _TUPLES}
    facts |= {"format_version": FORMAT_VERSION, "prefix": prefix, "places": trials.origin.prefixes}
    facts["categories"] = {name: [each.categories.tolist(), each.ordered] for name, each in categorical.items()}
    table = table.replace_schema_metadata(table.schema.metadata | {b"trialwise": json.dumps(facts).encode()})
    with replacing(path) as partial, partial.open("wb") as file:
        pq.write_table(table, file, compression="zstd", write_page_checksum=True)


def load(path: str | os.PathLike[str]) -> Trials:
    try:
        with open(path, "rb") as file:
            stored = pq.ParquetFile(file, page_checksum_verification=True)
            limits.check_shape(str(path), stored.metadata.num_rows, 1)
            table = stored.read()
        facts = json.loads(table.schema.metadata[b"trialwise"])
        version = facts["format_version"]
        if version > FORMAT_VERSION:
            raise InputError(f"{path}: saved in format {version} by a newer trialwise. Upgrade to open it.")
        stored_names = {name: facts["prefix"] + name for name in (*_ARRAYS, "part", "number")}
        arrays = {name: table[column].to_numpy().copy() for name, column in stored_names.items()}
        frame = table.drop_columns(list(stored_names.values())).to_pandas()
        for name, (categories, ordered) in facts["categories"].items():
            frame[name] = pd.Categorical.from_codes(frame[name], categories, ordered)
        return Trials(
            table=frame,
            origin=Origin(tuple(facts["places"]), arrays.pop("part"), arrays.pop("number")),
            **arrays,
            **{name: facts[name] for name in _VALUES},
            **{name: tuple(facts[name]) for name in _TUPLES},  # type: ignore[arg-type]
        )
    except InputError:
        raise
    except (OSError, KeyError, TypeError, ValueError, pa.ArrowException) as error:
        raise InputError(f"{path}: this is no saved table of trials, or it is damaged. Run the fit again.") from error
