"""The one way in which the project writes CSV."""

import csv
import io
import os
import re
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from trialwise.data.cells import NUMBER
from trialwise.data.files import replacing

_STARTS_A_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write the columns, not the index. NaN is an empty cell; text that would run as a formula gets a leading "'"."""
    with replacing(path) as partial, partial.open("wb") as file:
        stream_csv(frame, file)


def stream_csv(frame: pd.DataFrame, file: BinaryIO) -> None:
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(_as_text(name) for name in frame.columns)
    arrays, quoting = [], "none"
    for _, column in frame.items():
        if column.dtype.kind in "iufb":
            arrays.append(pa.array(column, from_pandas=True))
            continue
        codes, values = pd.factorize(column)
        texts = [_as_text(value) for value in values]
        if any(map(_NEEDS_QUOTES.search, texts)):
            quoting = "needed"  # Arrow then quotes every text cell, so ask only when one needs it.
        arrays.append(pa.array(texts, pa.string()).take(pa.array(codes, mask=np.less(codes, 0))))
    table = pa.table(arrays, names=[str(position) for position in range(len(arrays))])
    file.write(header.getvalue().encode())
    pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting))


def _as_text(value: object) -> str:
    text = str(value)
    return "'" + text if _STARTS_A_FORMULA.match(text) and not NUMBER.fullmatch(text) else text
