"""Delimited text and JSON, compressed or not."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
import zipfile
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import clevercsv
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from trialwise.data import limits
from trialwise.data.formats import split_name
from trialwise.data.formats.frames import from_frame
from trialwise.data.formats.grid import HEAD_ROWS, find_header, from_grid
from trialwise.data.origin import Origin, RawTable
from trialwise.data.roles import Request
from trialwise.errors import InputError

# What labs' computers write. Among all encodings, a file with one accent is often taken for a rare one.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "cp932"]
_HEAD_BYTES = 1 << 18


def read_delimited(path: Path, name: str, request: Request) -> RawTable:
    data = _utf8(path, name)
    if data.startswith((b"PK\x03\x04", b"PAR1", b"MATLAB")) or data.count(b"\0", 0, 2000) > 50:
        raise InputError(f"{name}: this is no text. Give it the extension of its format, or save it as CSV.")
    head = data[:_HEAD_BYTES].decode(errors="ignore").replace("\0", "").split("\n")[:HEAD_ROWS]
    delimiters = ",;\t|" if split_name(path)[1] in (".csv", ".tsv") else ",;\t| "
    dialect = clevercsv.Detector().detect("\n".join(line[:300] for line in head), delimiters=list(delimiters))
    delimiter = (dialect and dialect.delimiter) or ","
    if delimiter == " ":  # Columns lined up with runs of spaces.
        data = re.sub(rb"(?m)^ +| +$| +(?= )", b"", data)
        head = data[:_HEAD_BYTES].decode(errors="ignore").split("\n")[:HEAD_ROWS]

    reader = csv.reader(head, delimiter=delimiter, skipinitialspace=True)
    rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True)
    first, named = find_header(rows, request)
    header = list(rows[first])
    above = (0, *ends)[first]
    start = ends[first] if named else above
    notes = [f"{above} line(s) above the header of {name} are skipped."] if any(map(any, rows[:first])) else []
    below = [row for row in rows[first + 1 :] if row]
    if below and len(header) > 1 and all(len(row) == len(header) + 1 for row in below):
        if not any(row[-1].strip() for row in below):
            header.append("")
        elif [row[0] for row in below] == [str(count + 1) for count in range(len(below))]:
            header.insert(0, "")  # R's write.table gives its row names no header.
    if len(header) > 1 and head[above].count(delimiter + " ") == len(header) - 1:
        data = data.replace(f'{delimiter} "'.encode(), f'{delimiter}"'.encode())

    offset = 0
    for _ in range(start):
        offset = data.find(b"\n", offset) + 1 or len(data)
    if offset >= len(data) or not header:
        raise InputError(f"{name} has no trials: there are no rows under a header. Export it again.")
    lines = data.count(b"\n", offset) + (not data.endswith(b"\n"))
    limits.check_shape(name, lines, len(header))
    body, numbers = _parse(data, offset, delimiter, len(header), lines, name, start + 1, notes)
    if len(header) > 1 and data.find(b"\n\n", offset - 1) >= 0:  # Empty lines, unlike rows of empty cells, are layout.
        written = np.diff(np.flatnonzero(np.frombuffer(b"\n" + data + b"\n", np.uint8) == ord("\n")))[numbers - 1] > 1
        body, numbers = body.filter(written), numbers[written]
    decimal = request.decimal
    return from_grid(header if named else None, body, name, Origin.single(f"{name}, line", numbers), decimal, notes)


def _parse(
    data: bytes, offset: int, delimiter: str, width: int, lines: int, name: str, first_line: int, notes: list[str]
) -> tuple[pa.Table, np.ndarray]:
    """Every cell as text, and the line on which each row begins."""
    uneven: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        uneven[row.number - 1] = row.text
        return "skip"

    schema = pa.schema([(str(position), pa.large_string()) for position in range(width)])
    body = pyarrow.csv.read_csv(
        pa.BufferReader(pa.py_buffer(data)[offset:]),
        # Arrow numbers the uneven rows only when it reads on one thread.
        pyarrow.csv.ReadOptions(column_names=schema.names, use_threads=False, block_size=1 << 24),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=b'"' in data,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=schema, check_utf8=False),
    )
    cells = {at: next(csv.reader(io.StringIO(text), delimiter=delimiter), []) for at, text in uneven.items()}
    if cells:
        padded = [(row + [""] * width)[:width] if row != ["```"] else [""] * width for row in cells.values()]
        positions = np.concatenate([np.delete(np.arange(body.num_rows + len(cells)), list(cells)), list(cells)])
        rest = pa.table([list(column) for column in zip(*padded, strict=True)], schema=schema)
        body = pa.concat_tables([body, rest]).take(np.argsort(positions))
    numbers = first_line + np.arange(body.num_rows)
    if body.num_rows != lines:
        breaks = [np.asarray(pc.count_substring(column, "\n")) for column in body.columns]
        numbers[1:] += np.cumsum(np.sum(breaks, axis=0))[:-1]
        for column, count in zip(body.columns, breaks, strict=True):
            swallowed = (count > 0) & (np.asarray(pc.count_substring(column, delimiter)) >= count * (width - 1))
            if swallowed.any():
                line = numbers[np.argmax(swallowed)]
                raise InputError(f'{name}, line {line}: a quote (") is not closed on this line. Close or remove it.')
    for at, row in cells.items():
        if any(cell.strip() for cell in row[width:]):
            raise InputError(
                f"{name}, line {numbers[at]}: {len(row)} cells, but the header names {width}. "
                f"Name every column, and put quotes round a value that holds {delimiter!r}."
            )
    short = [at for at, row in cells.items() if len(row) < width and "".join(row).strip(" \t`")]
    if short:
        notes.append(
            f"{len(short):,} row(s) end early and are filled with empty cells, first at {name}, line {numbers[short[0]]}."
        )
    return body, numbers


def read_json(path: Path, name: str, request: Request) -> RawTable:
    """One object a line, or one list of objects."""
    text = _utf8(path, name).decode()
    is_list = text.lstrip().startswith("[")
    records: dict[int, Any] = {}
    for line, piece in enumerate([text] if is_list else text.split("\n"), 1):
        try:
            if piece.strip():
                records[line] = json.loads(piece)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{name}, line {line + error.lineno - 1}: this is no JSON ({error.msg}). Write one whole object a line."
            ) from None
    records = dict(enumerate(records[1], 1)) if is_list else records
    origin = Origin.single(f"{name}, {'object' if is_list else 'line'}", np.array(list(records)))
    for row, record in enumerate(records.values()):
        if not isinstance(record, dict):
            raise InputError(f'{origin.where(row)}: a trial must be an object, such as {{"choice": "left"}}.')
    limits.check_shape(name, len(records), len(set().union(*records.values())))
    return from_frame(pd.DataFrame(list(records.values()), dtype=object), name, origin)


def _utf8(path: Path, name: str) -> bytes:
    """The file's text as UTF-8, with Unix line ends."""
    chunks, size, lines = [], 0, 0
    with _open(path, name) as file:
        while chunk := file.read(1 << 24):
            chunks.append(chunk)
            size, lines = size + len(chunk), lines + chunk.count(b"\n")
            limits.check_shape(name, lines - HEAD_ROWS, 1)
            limits.check_expansion(name, path.stat().st_size, size)
    match = charset_normalizer.from_bytes(b"".join(chunks), cp_isolation=_ENCODINGS, threshold=1).best()
    if match is None:
        raise InputError(f"{name}: this is no text in a known encoding. Save it as CSV UTF-8.")
    data = str(match).encode()
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _open(path: Path, name: str) -> IO[bytes]:
    suffix = path.suffix.lower()
    if suffix == ".zst":
        return pa.input_stream(str(path), compression="zstd")
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.namelist() if not re.search(r"^__MACOSX/|/$", member)]
            if len(members) != 1:
                raise InputError(f"{name} holds {len(members)} files, not one. Unpack it, and give the folder.")
            return archive.open(members[0])
    openers: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
    return openers.get(suffix, open)(path, "rb")
