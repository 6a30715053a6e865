"""Find the table in a grid of text: under titles, between empty rows, beside empty columns."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from trialwise.data import limits
from trialwise.data.cells import NO_NUMBER, is_miss, label, number, parse_numbers
from trialwise.data.formats.decimals import with_plain_numbers
from trialwise.data.origin import Origin, RawTable
from trialwise.data.roles import Request, usual_role
from trialwise.errors import counted

HEAD_ROWS = 60
_SUMMARIES = {"total", "totals", "grand total", "sum", "mean", "average"}


def known_names(row: Sequence[str], request: Request) -> int:
    """How many different cells of this row name a column that is looked for."""
    return len(
        {
            cell.casefold()
            for cell in map(label, row)
            if usual_role(cell) or (request.names(cell) and not cell.isdigit())
        }
    )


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
    if cells[first] == [str(position) for position in range(len(cells[first]))] and len(cells[first]) > 2:
        return first, True  # What pandas calls columns that have no names.
    by_position = any(name.isdigit() for name in request.columns)
    blanks = sum(cell.casefold() in NO_NUMBER for cell in cells[first])
    if numbers[first] and (by_position or numbers[first] + blanks == len(cells[first])):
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


def from_grid(
    header: Sequence[str] | None,
    body: list[pa.DictionaryArray],
    source: str,
    origin: Origin,
    request: Request,
    notes: list[str],
) -> RawTable:
    """`body` holds the columns of text under the header. Without a header, they are named by position."""
    limits.check_shape(source, len(body[0]), len(body))
    header = header or [str(position + 1) for position in range(len(body))]
    columns = {
        name: column
        for name, cell, column in zip(distinct_names(header), header, body, strict=True)
        if cell.strip() or not _texts_equal(column, "").all()
    }
    empty = rows_equal_to([""] * len(header), body)
    repeated = rows_equal_to(header, body) if len(columns) > 1 and number(header[0]) is None else empty[:0]
    if len(repeated):
        notes.append(f"The header is repeated {counted(len(repeated), 'time')}, first at {origin.where(repeated[0])}.")
    index = None
    if len(empty) or len(repeated):
        kept = np.ones(len(body[0]), bool)
        kept[empty] = kept[repeated] = False
        gaps = empty[empty < np.flatnonzero(kept).max(initial=0)]
        has_key = (_is_key(name, column.filter(kept)) for name, column in columns.items())
        if len(gaps) and not request.picks_rows and not any(has_key):
            # With no key to show a gap, leaving the row out would close up the time around it.
            kept[gaps] = True
            notes.append(f"Empty rows count as trials with no data: {len(gaps):,}, first at {origin.where(gaps[0])}.")
        columns, origin = {name: only_rows(column, kept) for name, column in columns.items()}, origin.select(kept)
        index = pd.Index(np.flatnonzero(kept))  # pandas.read_csv counts these rows too.
    texts = with_plain_numbers(
        {name: column.dictionary for name, column in columns.items()}, request.decimal, source, notes
    )
    frame = pd.DataFrame(
        {
            name: pd.arrays.ArrowExtensionArray(with_texts(column.indices, texts[name]))
            for name, column in columns.items()
        },
        copy=False,
    )
    if not request.picks_rows:
        _refuse_summary_row(frame, origin)
        _refuse_units_row(frame, origin)
    return RawTable(frame, source, origin, tuple(notes), index)


def with_texts(codes: np.ndarray | pa.Array, texts: pa.Array) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(codes, texts, safe=False)


def only_rows(column: pa.DictionaryArray, kept: np.ndarray) -> pa.DictionaryArray:
    """The rows of a mask, without the texts that only the other rows had."""
    codes = column.indices.to_numpy()[kept]
    used = np.zeros(len(column.dictionary), bool)
    used[codes] = True
    return with_texts((np.cumsum(used, dtype=np.int32) - 1).take(codes), column.dictionary.filter(used))


def rows_equal_to(cells: Sequence[str], body: list[pa.DictionaryArray]) -> np.ndarray:
    matches = np.ones(len(body[0]), bool)
    for cell, column in sorted(zip(cells, body, strict=True), key=lambda pair: len(pair[1].dictionary)):
        equal = _texts_equal(column, cell)
        if not equal.any():
            return np.empty(0, np.int64)
        matches &= equal.take(column.indices.to_numpy())
    return np.flatnonzero(matches)


def _texts_equal(column: pa.DictionaryArray, cell: str) -> np.ndarray:
    return np.asarray(pc.equal(pc.utf8_trim_whitespace(column.dictionary), cell.strip()), bool)


def _is_key(name: str, column: pa.DictionaryArray) -> bool:
    """Whether rows without this cell can be no trials: it names the subject or the like, or it counts time."""
    if usual_role(name) in ("subject", "session", "trial", "context"):
        return True
    counts = parse_numbers(pd.Series(column[:1000].to_pylist()))[0]
    return len(counts) > 4 and bool((counts[1:] > counts[:-1]).all())


def _refuse_units_row(frame: pd.DataFrame, origin: Origin) -> None:
    """Words above numbers would otherwise become a trial, and turn numeric covariates into categories."""
    if frame.empty:
        return
    problem = "looks like a row of units under the header. Remove the row."
    tops = {name: [label(cell) for cell in column.iloc[:6].tolist()] for name, column in frame.items()}
    dashes = [name for name, top in tops.items() if top[0] == "-"]
    if dashes and all(top[0] in ("", "-") for top in tops.values()) and "-" not in frame[dashes[0]].tolist()[1:]:
        raise origin.bad_cell(0, frame[dashes[0]], problem)
    above_numbers = [
        name
        for name, (first, *rest) in tops.items()
        if not is_miss(first) and len(rest) > 1 and all(number(cell) is not None for cell in rest)
    ]
    if any(number(top[0]) is not None for top in tops.values()) or not above_numbers:
        return
    if len(above_numbers) > 1 or tops[above_numbers[0]][0][0] in "([":
        raise origin.bad_cell(0, frame[above_numbers[0]], problem)


def _refuse_summary_row(frame: pd.DataFrame, origin: Origin) -> None:
    for _, column in frame.items() if len(frame) > 2 else ():
        last = column.iloc[-1]
        if last.strip(" :").casefold() in _SUMMARIES and column.tolist().count(last) == 1:
            raise origin.bad_cell(len(frame) - 1, column, "begins a row of totals, which is no trial. Remove the row.")
