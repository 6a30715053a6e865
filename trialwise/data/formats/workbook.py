"""Excel workbooks."""

import warnings
from collections.abc import Iterator
from datetime import datetime
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pyarrow as pa

from trialwise.data import limits
from trialwise.data.cells import label, listed
from trialwise.data.formats.frames import check_zip_size
from trialwise.data.formats.grid import HEAD_ROWS, find_header, from_grid, known_names
from trialwise.data.origin import Origin, RawTable
from trialwise.data.roles import Request, match_column
from trialwise.errors import InputError, counted, unknown


def read_workbook(path: Path, name: str, request: Request) -> RawTable:
    check_zip_size(path, name)
    with open(path, "rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # They are about styles and validation rules.
        sheets = {
            sheet.title: sheet for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        }
        title = _choose_sheet(sheets, name, request)
        rows, width = [], 0
        for row in _rows(sheets[title]):
            rows.append(row)
            width = max(width, len(row))
            limits.check_shape(name, len(rows) - HEAD_ROWS, width)
    first, named = find_header(rows[:HEAD_ROWS], request)
    if not any(rows[first + named :]):
        raise InputError(f"{name} has no trials: sheet {title!r} has no rows under a header. Export it again.")
    notes = [f"Of the sheets {listed(sheets)}, {title!r} is read."] if len(sheets) > 1 else []
    if any(rows[:first]):
        notes.append(f"Skipped {counted(first, 'row')} above the header of {name}.")
    columns = list(zip_longest(*rows[first:], fillvalue=""))
    body = [pa.array(column[named:], pa.large_string()).dictionary_encode() for column in columns]
    place = f"{name}, sheet {title}, row" if len(sheets) > 1 else f"{name}, row"
    origin = Origin.single(place, np.arange(first + named, len(rows)) + 1)
    return from_grid([column[0] for column in columns] if named else None, body, name, origin, request, notes)


def _rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs state the sheet's size wrongly, which would cut the table short.
    for row in sheet.iter_rows(values_only=True):
        cells = [_text(value) for value in row]
        while cells and not cells[-1]:
            cells.pop()
        yield cells


def _text(value: object) -> str:
    if isinstance(value, float) and 1 <= abs(value) < 1000 and len(repr(value).partition(".")[2]) == 3:
        return f"{value}0"  # Beside text with decimal commas, 1.234 would pass for a thousand and more.
    return "" if value is None else label(value) if isinstance(value, datetime) else str(value)


def _choose_sheet(sheets: dict[str, Any], name: str, request: Request) -> str:
    if request.sheet is not None:
        title = match_column(request.sheet, sheets)
        if title is None:
            raise unknown("sheet", request.sheet, sheets, name)
        return title
    heads = {title: list(islice(_rows(sheet), HEAD_ROWS)) for title, sheet in sheets.items()}
    headers = {title: rows[find_header(rows, request)[0]] for title, rows in heads.items() if any(rows)}
    candidates = (
        [title for title, header in headers.items() if request.finds("choice", header)]
        or [title for title, header in headers.items() if known_names(header, request)]
        or [title for title, header in headers.items() if len(header) > 1]
        or list(headers)
        or list(sheets)[:1]
    )
    if len(candidates) > 1:
        raise InputError(
            f"{name}: sheets {listed(candidates)} could each hold the trials. Name one with sheet= (--sheet)."
        )
    return candidates[0]
