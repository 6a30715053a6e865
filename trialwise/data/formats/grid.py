"""Find the table in a grid of text: under titles, between empty rows, beside empty columns."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from trialwise.data import limits
from trialwise.data.cells import NO_NUMBER, label, number, parse_numbers, text_column
from trialwise.data.formats.decimals import with_plain_numbers
from trialwise.data.origin import Origin, RawTable
from trialwise.data.roles import Request, usual_role
from trialwise.errors import InputError

HEAD_ROWS = 60
_SUMMARIES = {"total", "totals", "grand total", "sum", "mean", "average"}


def known_names(row: Sequence[str], request: Request) -> int:
    """How many different cells of this row name a column that is looked for."""
    return len({cell.casefold() for cell in map(label, row) if usual_role(cell) or request.names(cell)} - {""})


def find_header(rows: Sequence[Sequence[str]], request: Request) -> tuple[int, bool]:
    """The position of the table's first row among the top rows of a file, and whether it holds the names."""
    cells = [[cell.strip() for cell in row if cell.strip()] for row in rows]
    filled = [at for at, row in enumerate(cells) if row and not row[0].startswith("```")]
    if not filled:
        return 0, True
    numbers = [sum(number(cell.replace(",", ".")) is not None for cell in row) for row in cells]
    worded = [at for at in filled if numbers[at] <= len(cells[at]) / 2]
    best = max(worded, key=lambda at: known_names(cells[at], request), default=None)
    if best is not None and known_names(cells[best], request) >= 2:
        return best, True
    filled = [at for at in filled if not cells[at][0].startswith(("#", "%", "sep="))] or filled
    width = np.median([len(cells[at]) for at in filled[len(filled) // 2 :]])
    wide = [at for at in filled if len(cells[at]) > width / 2]
    # Details of an export can be as wide as a narrow table. An empty row sets them apart from it.
    for at in wide[:10]:
        if at and not cells[at - 1] and not numbers[at] and len(cells[at]) >= width and any(numbers[at + 1 : at + 2]):
            return at, True
    first = wide[0]
    if numbers[first] and all(
        number(cell.replace(",", ".")) is not None or cell.casefold() in NO_NUMBER for cell in cells[first]
    ):
        return filled[0], filled[0] != first
    return first, True


def distinct_names(header: Sequence[object]) -> list[str]:
    """A repeated name gains underscores, so that both columns remain candidates for its role."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = label(cell) or f"column_{position}"
        while name in names:
            name += "_"
        names[name] = None
    return list(names)


def blank(texts: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return np.asarray(pc.equal(pc.utf8_trim_whitespace(texts), ""))


def from_grid(
    header: Sequence[str] | None, body: pa.Table, source: str, origin: Origin, decimal: str | None, notes: list[str]
) -> RawTable:
    """`body` holds the text under the header. Without a header, columns are named by position."""
    limits.check_shape(source, body.num_rows, body.num_columns)
    header = header or [str(position + 1) for position in range(body.num_columns)]
    columns = {
        name: column
        for name, cell, column in zip(distinct_names(header), header, body.columns, strict=True)
        if cell.strip() or not blank(column).all()
    }
    empty = _rows_equal_to([""] * len(header), body)
    repeated = _rows_equal_to(header, body) if len(columns) > 1 and number(header[0]) is None else empty[:0]
    if len(repeated):
        notes.append(f"The header is repeated {len(repeated)} time(s), first at {origin.where(repeated[0])}.")
    columns = with_plain_numbers(columns, decimal, notes)
    frame = pd.DataFrame({name: text_column(column) for name, column in columns.items()}, copy=False)
    if len(empty) or len(repeated):
        kept = np.ones(len(frame), bool)
        kept[empty] = kept[repeated] = False
        gaps = empty[empty < np.flatnonzero(kept).max(initial=0)]
        if len(gaps) and not any(_is_key(column[kept]) for _, column in frame.items()):
            # With no key to show a gap, leaving the row out would close up the time around it.
            kept[gaps] = True
            notes.append(f"{len(gaps):,} empty row(s) count as trials with no data, first at {origin.where(gaps[0])}.")
        frame, origin = frame[kept].reset_index(drop=True), origin.select(kept)
    _refuse_summary_row(frame, origin)
    return RawTable(frame, source, origin, tuple(notes))


def _rows_equal_to(cells: Sequence[str], body: pa.Table) -> np.ndarray:
    rows = None
    for cell, column in zip(cells, body.columns, strict=True):
        matches = np.asarray(
            pc.equal(pc.utf8_trim_whitespace(column if rows is None else column.take(rows)), cell.strip())
        )
        rows = np.flatnonzero(matches) if rows is None else rows[matches]
        if not len(rows):
            break
    return np.empty(0, np.int64) if rows is None else rows


def _is_key(column: pd.Series) -> bool:
    """Whether rows without this cell can be no trials: it names the subject or the like, or it counts time."""
    if usual_role(str(column.name)) in ("subject", "session", "trial", "context"):
        return True
    steps = np.diff(parse_numbers(column.iloc[:1000])[0])
    return len(steps) > 3 and bool((steps > 0).all())


def _refuse_summary_row(frame: pd.DataFrame, origin: Origin) -> None:
    for _, column in frame.items() if len(frame) > 2 else ():
        last = column.iloc[-1]
        if last.strip(" :").casefold() in _SUMMARIES and (column == last).sum() == 1:
            raise origin.bad_cell(len(frame) - 1, column, "begins a row of totals, which is no trial. Remove the row.")
