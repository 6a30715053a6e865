"""Delimited text and JSON, compressed or not."""

import bz2
import codecs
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
from trialwise.data.formats.frames import from_frame
from trialwise.data.formats.grid import HEAD_ROWS, find_header, from_grid, only_rows, rows_equal_to, with_texts
from trialwise.data.formats.names import split_name
from trialwise.data.origin import Origin, RawTable
from trialwise.data.roles import Request
from trialwise.errors import InputError

# What labs' computers write. Among all encodings, a file with one accent is often taken for a rare one.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "cp932"]
_HEAD_BYTES = 1 << 18
_SAMPLE_ROWS = 10_000


def read_delimited(path: Path, name: str, request: Request) -> RawTable:
    data = _utf8(path, name)
    if data.startswith((b"PK\x03\x04", b"PAR1", b"MATLAB")) or data.count(b"\0", 0, 2000) > 50:
        raise InputError(f"{name}: this is no text. Give it the extension of its format, or save it as CSV.")
    head = data[:_HEAD_BYTES].decode(errors="ignore").replace("\0", "").split("\n")[:HEAD_ROWS]
    delimiters = ",;\t|" if split_name(path)[1] in (".csv", ".tsv") else ",;\t| "
    sample = head[: max(3, int(np.searchsorted(np.cumsum([len(line) for line in head]), 10_000)))]
    dialect = clevercsv.Detector().detect("\n".join(sample), delimiters=list(delimiters))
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
    limits.check_shape(name, data.count(b"\n") if len(data) * len(header) > limits.MAX_CELLS else 1, len(header))
    body, numbers = _parse(data, offset, delimiter, len(header), name, start + 1, notes)
    if len(header) > 1 and len(empty := rows_equal_to([""] * len(header), body)):
        # An empty line, unlike a row of empty cells, is only layout.
        line_ends = np.flatnonzero(np.frombuffer(b"\n" + data + b"\n", np.uint8) == ord("\n"))
        written = np.ones(len(numbers), bool)
        written[empty] = [bool(data[line_ends[line - 1] : line_ends[line] - 1].strip(b" ")) for line in numbers[empty]]
        body, numbers = [only_rows(column, written) for column in body], numbers[written]
    origin = Origin.single(f"{name}, line", numbers)
    return from_grid(header if named else None, body, name, origin, request.decimal, notes)


def _parse(
    data: bytes, offset: int, delimiter: str, width: int, name: str, first_line: int, notes: list[str]
) -> tuple[list[pa.DictionaryArray], np.ndarray]:
    """Every cell as text, and the line on which each row begins."""
    quoted = b'"' in data
    table, uneven = _split(pa.py_buffer(data)[offset:], delimiter, quoted, width)
    limits.check_shape(name, table.num_rows + len(uneven), width)
    if uneven:
        padded = [(row + [""] * width)[:width] if row != ["```"] else [""] * width for row in uneven.values()]
        positions = np.concatenate([np.delete(np.arange(table.num_rows + len(uneven)), list(uneven)), list(uneven)])
        rest = pa.table([list(column) for column in zip(*padded, strict=True)], schema=table.schema)
        table = pa.concat_tables([table, rest]).take(np.argsort(positions))
    body = [_encode(column) for column in table.columns]
    numbers = np.arange(first_line, first_line + table.num_rows)
    for column in body if quoted else ():
        breaks = np.asarray(pc.count_substring(column.dictionary, "\n"))
        if breaks.any():
            codes = column.indices.to_numpy()
            numbers[1:] += np.cumsum(breaks[codes])[:-1]
            delimiters = np.asarray(pc.count_substring(column.dictionary, delimiter))
            swallowed = ((breaks > 0) & (delimiters >= np.maximum(breaks - 1, 1) * (width - 1)))[codes]
            if swallowed.any():
                line = numbers[np.argmax(swallowed)]
                raise InputError(f'{name}, line {line}: a quote (") is not closed on this line. Close or remove it.')
    for at, row in uneven.items():
        if any(cell.strip() for cell in row[width:]):
            raise InputError(
                f"{name}, line {numbers[at]}: {len(row)} cells, but the header names {width}. "
                f"Name every column, and put quotes round a value that holds {delimiter!r}."
            )
    short = [at for at, row in uneven.items() if len(row) < width and "".join(row).strip(" \t`")]
    if short:
        first = f"{name}, line {numbers[short[0]]}"
        notes.append(f"{len(short):,} row(s) end early and are filled with empty cells, first at {first}.")
    return body, numbers


def _encode(column: pa.ChunkedArray) -> pa.DictionaryArray:
    """As distinct texts and codes, so that all later work is done once a value.

    Hashing every cell would cost more than parsing the file did. The usual kinds of column can do without.
    """
    if len(column) > _SAMPLE_ROWS:
        sample = column[:_SAMPLE_ROWS]
        if 2 * len(sample.unique()) > len(sample):  # Measurements hardly repeat.
            return with_texts(np.arange(len(column), dtype=np.int32), column.combine_chunks())
        if (
            pc.sum(pc.not_equal(sample[1:], sample[:-1])).as_py() < len(sample) / 10
        ):  # Subjects and sessions come in runs.
            starts = np.flatnonzero(np.append(True, pc.not_equal(column[1:], column[:-1]).to_numpy()))
            heads = column.take(starts).combine_chunks().dictionary_encode()
            return with_texts(
                np.repeat(heads.indices.to_numpy(), np.diff(starts, append=len(column))), heads.dictionary
            )
        if all(pc.all(pc.equal(pc.binary_length(cells), 1)).as_py() for cells in (sample, column)):  # Such as 0 and 1.
            characters = column.combine_chunks().buffers()[2]
            coded = pa.Array.from_buffers(pa.uint8(), len(column), [None, characters]).dictionary_encode()
            return with_texts(coded.indices, pa.array(list(map(chr, coded.dictionary.to_pylist())), pa.string()))
    return column.dictionary_encode().combine_chunks()


def _split(text: pa.Buffer, delimiter: str, quoted: bool, width: int) -> tuple[pa.Table, dict[int, list[str]]]:
    """The rows that have one cell a column, and the others by their position."""
    uneven: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        uneven[row.number - 1] = row.text
        return "skip"

    schema = pa.schema([(str(position), pa.string()) for position in range(width)])
    table = pyarrow.csv.read_csv(
        pa.BufferReader(text),
        # Arrow numbers the uneven rows only when it reads on one thread.
        pyarrow.csv.ReadOptions(column_names=schema.names, use_threads=False, block_size=1 << 21),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=quoted, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        pyarrow.csv.ConvertOptions(column_types=schema, check_utf8=False),
    )
    return table, {at: next(csv.reader(io.StringIO(row), delimiter=delimiter), []) for at, row in uneven.items()}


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
    with open(path, "rb") as stored, _unpacked(stored, path.suffix.lower(), name) as file:
        while chunk := file.read(max(path.stat().st_size, 1 << 24)):
            chunks.append(chunk)
            size, lines = size + len(chunk), lines + int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))
            limits.check_shape(name, lines - HEAD_ROWS, 1)
            limits.check_expansion(name, stored.tell() if stored.seekable() else size, size)
    matches = charset_normalizer.from_bytes(b"".join(chunks), cp_isolation=_ENCODINGS, threshold=1)
    # No other text is valid UTF-8 by chance, however unlikely its words look.
    match = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    if match is None:
        raise InputError(f"{name}: this is no text in a known encoding. Save it as CSV UTF-8.")
    data = bytes(match.raw).removeprefix(codecs.BOM_UTF8) if match.encoding == "utf_8" else str(match).encode()
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _unpacked(stored: IO[bytes], suffix: str, name: str) -> IO[bytes]:
    if suffix == ".zst":
        return pa.input_stream(stored, compression="zstd")
    if suffix == ".zip":
        archive = zipfile.ZipFile(stored)
        members = [member for member in archive.namelist() if not re.search(r"^__MACOSX/|/$", member)]
        if len(members) != 1:
            raise InputError(f"{name} holds {len(members)} files, not one. Unpack it, and give the folder.")
        return archive.open(members[0])
    openers: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
    return openers[suffix](stored) if suffix in openers else stored
