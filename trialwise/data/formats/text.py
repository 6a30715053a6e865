"""Delimited text and JSON, compressed or not."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import chardet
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
from trialwise.errors import InputError, counted

# Short texts do not tell more encodings apart than these: Shift JIS, say, is also valid Windows-1252.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
# What another encoding looks like when it is read as Windows-1252.
_GARBLED = re.compile(r"[‚ƒ„†‡ˆ‰Š‹ŒŽ˜š›žŸ]|[ÂÃ][\xa0-\xbf]|[^\x00-\x7f]{4}")
_HEAD_BYTES = 1 << 18
_DIALECT_CHARACTERS = 10_000
_SAMPLE_ROWS = 10_000


def read_delimited(path: Path, name: str, request: Request) -> RawTable:
    notes: list[str] = []
    data = _utf8(path, name, request.encoding, notes)
    if data.count(b"\0", 0, 2000) > 50:
        raise _unknown_encoding(name)
    head = data[:_HEAD_BYTES].decode(errors="ignore").replace("\0", "").split("\n")[:HEAD_ROWS]
    delimiters = ",;\t|" if split_name(path)[1] in (".csv", ".tsv") else ",;\t| "
    delimiter = _delimiter(head, delimiters)
    if delimiter == " ":  # Columns lined up with runs of spaces.
        data = re.sub(rb"(?m)^ +| +$| +(?= )", b"", data)
        head = data[:_HEAD_BYTES].decode(errors="ignore").split("\n")[:HEAD_ROWS]

    csv.field_size_limit(max(csv.field_size_limit(), _HEAD_BYTES))
    reader = csv.reader(head, delimiter=delimiter, skipinitialspace=True)
    rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True)
    first, named = find_header(rows, request)
    header = list(rows[first])
    above = (0, *ends)[first]
    start = ends[first] if named else above
    if any(map(any, rows[:first])):
        notes.append(f"Skipped {counted(above, 'line')} above the header of {name}.")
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
    limits.check_shape(name, 1, len(header))
    if len(data) * len(header) > limits.MAX_CELLS:  # Only then is it worth counting the lines before parsing them.
        limits.check_shape(name, data.count(b"\n", offset), len(header))
    body, numbers = _parse(data, offset, delimiter, len(header), name, start + 1, notes)
    if len(header) > 1 and len(empty := rows_equal_to([""] * len(header), body)):
        # An empty line, unlike a row of empty cells, is only layout.
        line_ends = np.flatnonzero(np.frombuffer(b"\n" + data + b"\n", np.uint8) == ord("\n"))
        written = np.ones(len(numbers), bool)
        written[empty] = [bool(data[line_ends[line - 1] : line_ends[line] - 1].strip(b" ")) for line in numbers[empty]]
        body, numbers = [only_rows(column, written) for column in body], numbers[written]
    origin = Origin.single(f"{name}, line", numbers)
    return from_grid(header if named else None, body, name, origin, request, notes)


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
            # Prose has commas too. Swallowed rows have a row's worth for each line, or else leave the row uneven.
            is_suspect = (delimiters % max(width - 1, 1) == 0)[codes]
            is_suspect[list(uneven)] = True
            swallowed &= is_suspect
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
        notes.append(f"Rows that end early are filled with empty cells: {len(short):,}, first at {first}.")
    return body, numbers


def _encode(column: pa.ChunkedArray) -> pa.DictionaryArray:
    """As distinct texts and codes, so that all later work is done once a value.

    Hashing every cell would cost more than parsing the file did. The usual kinds of column can do without.
    """
    if len(column) > _SAMPLE_ROWS:
        sample = column[:_SAMPLE_ROWS]
        if 2 * len(sample.unique()) > len(sample):  # Measurements hardly repeat.
            return with_texts(np.arange(len(column), dtype=np.int32), column.combine_chunks())
        changes = pc.sum(pc.not_equal(sample[1:], sample[:-1])).as_py()
        if changes < len(sample) / 10:  # Subjects and sessions come in runs.
            starts = np.flatnonzero(np.append(True, pc.not_equal(column[1:], column[:-1]).to_numpy()))
            heads = column.take(starts).combine_chunks().dictionary_encode()
            codes = np.repeat(heads.indices.to_numpy(), np.diff(starts, append=len(column)))
            return with_texts(codes, heads.dictionary)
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
    notes: list[str] = []
    text = _utf8(path, name, request.encoding, notes).decode()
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
    return replace(from_frame(pd.DataFrame(list(records.values()), dtype=object), name, origin), notes=tuple(notes))


def _delimiter(head: list[str], candidates: str) -> str:
    # The detector's time grows with the square of a cell's length, and logs hold whole web pages and images.
    sample = "\n".join(head)
    if len(sample) > _DIALECT_CHARACTERS:
        sample = sample[:_DIALECT_CHARACTERS].rsplit("\n", 1)[0]
    if set(sample) & set(candidates) <= {","}:
        return ","
    import clevercsv  # slow to import

    dialect = clevercsv.Detector().detect(sample, delimiters=list(candidates))
    return (dialect and dialect.delimiter) or ","


def _utf8(path: Path, name: str, encoding: str | None, notes: list[str]) -> bytes:
    """The file's text as UTF-8, with Unix line ends."""
    chunks, size, lines = [], 0, 0
    with open(path, "rb") as stored, _unpacked(stored, path.suffix.lower(), name) as file:
        while chunk := file.read(max(path.stat().st_size, 1 << 24)):
            chunks.append(chunk)
            size += len(chunk)
            lines += int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))
            limits.check_shape(name, lines - HEAD_ROWS, 1)
            limits.check_expansion(name, stored.tell() if stored.seekable() else size, size)
    data = b"".join(chunks)
    if data.startswith((b"PK\x03\x04", b"PAR1", b"MATLAB")):
        raise InputError(f"{name}: this is no text. Give it the extension of its format, or save it as CSV.")
    if encoding or not data.isascii():
        data = _decoded(data, name, encoding, notes).removeprefix("\ufeff").encode()
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _decoded(data: bytes, name: str, given: str | None, notes: list[str]) -> str:
    encoding = given or chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data))["encoding"] or "utf-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise _unknown_encoding(f"{name}, line {data.count(b'\n', 0, error.start) + 1}") from None
    if not given and encoding == "Windows-1252":
        if garbled := _GARBLED.search(text):
            raise _unknown_encoding(f"{name}, line {text.count('\n', 0, garbled.start()) + 1}")
        notes.append("The text is read as Windows-1252. If its accents look wrong, give encoding= (--encoding).")
    return text


def _unknown_encoding(where: str) -> InputError:
    return InputError(
        f"{where}: the text's encoding is not clear. Name it, as in encoding='cp932' (--encoding cp932) for "
        "Japanese Windows, 'gbk', 'cp1251' or 'mac_roman'; or save the file as CSV UTF-8."
    )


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
