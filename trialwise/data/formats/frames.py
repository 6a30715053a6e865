"""Tables whose columns already have names and types: DataFrames, Parquet and NWB."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from trialwise.data import limits
from trialwise.data.cells import TEXT, text_column
from trialwise.data.formats.grid import distinct_names
from trialwise.data.origin import Origin, RawTable
from trialwise.data.roles import Request
from trialwise.errors import InputError


def from_frame(frame: pd.DataFrame, source: str, origin: Origin | None = None) -> RawTable:
    """Named levels of the index become columns, and columns of Python objects become text."""
    limits.check_shape(source, *frame.shape)
    if origin is None:
        numbers = frame.index.to_numpy() if frame.index.dtype.kind in "iu" else np.arange(len(frame))
        origin = Origin.single(f"{source}, row", numbers)
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = (frame.reset_index(levels) if levels else frame).reset_index(drop=True)
    frame.columns = distinct_names(frame.columns)
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.SparseDtype):
            frame[name] = frame[name].sparse.to_dense()
            dtype = frame[name].dtype
        if isinstance(dtype, pd.ArrowDtype) and pa.types.is_dictionary(dtype.pyarrow_dtype):
            frame[name] = text_column(pa.array(frame[name].array).cast(pa.large_string()))
        elif isinstance(dtype, pd.CategoricalDtype):
            if dtype.categories.inferred_type not in ("string", "integer", "floating", "boolean"):
                frame[name] = frame[name].cat.rename_categories(distinct_names(dtype.categories))
        elif dtype.kind not in "iufbM" and not isinstance(dtype, pd.StringDtype):
            frame[name] = frame[name].dt.total_seconds() if dtype.kind == "m" else frame[name].astype(TEXT)
    return RawTable(frame, source, origin)


def counted_from_one(frame: pd.DataFrame, source: str) -> RawTable:
    return from_frame(frame, source, Origin.single(f"{source}, row", np.arange(len(frame)) + 1))


def read_parquet(path: Path, name: str, request: Request) -> RawTable:
    import pyarrow.parquet

    with open(path, "rb") as file:
        stored = pyarrow.parquet.ParquetFile(file)
        facts = stored.metadata
        limits.check_shape(name, facts.num_rows, facts.num_columns)
        size = sum(facts.row_group(group).total_byte_size for group in range(facts.num_row_groups))
        limits.check_expansion(name, path.stat().st_size, size)
        return counted_from_one(stored.read().to_pandas(), name)


def read_nwb(path: Path, name: str, request: Request) -> RawTable:
    """The trials table, with the file's subject and session beside it."""
    try:
        import h5py
        from pynwb import NWBHDF5IO
    except ImportError:
        raise InputError(f"{name}: NWB files need an extra. Run: pip install 'trialwise[nwb]'") from None
    with h5py.File(path, "r") as file:
        if "intervals/trials" not in file:
            raise InputError(f"{name} has no trials table. Add one, or export the trials as CSV.")
        check_hdf5_size(file["intervals/trials"], path, name)
    with NWBHDF5IO(str(path), "r") as reader:
        recording = reader.read()
        frame = recording.trials.to_dataframe(exclude={"timeseries"}, index=True).reset_index(drop=True)
        subject = recording.subject and recording.subject.subject_id
        for role, value in (("session", recording.session_start_time.isoformat()), ("subject", subject)):
            if value and not request.finds(role, frame.columns):
                frame.insert(0, role, value)
    return counted_from_one(frame, name)


def check_hdf5_size(group: Any, path: Path, name: str) -> None:
    sizes: list[int] = []
    group.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
    limits.check_expansion(name, path.stat().st_size, sum(sizes))


def check_zip_size(path: Path, name: str) -> None:
    with zipfile.ZipFile(path) as archive:
        limits.check_expansion(name, path.stat().st_size, sum(member.file_size for member in archive.infolist()))
