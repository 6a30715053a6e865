"""Sparse matrices for compiled code, with their long runs of entries set apart so that products use vectors.

In a run, consecutive rows have an entry in one column, as all subjects do for a population mean, or in consecutive
columns, as they do for their own offsets.
"""

from typing import Any

import numpy as np
from scipy import sparse

from trialwise.compiler.machine.native import floats, inner, integers

SHORTEST_RUN = 16
# A matrix takes this many places in a table of arguments. The entries outside its runs come first, row by row.
PARTS = 6
ROW_STARTS, COLUMNS, VALUES, SEGMENT_STARTS, RUNS, RUN_VALUES = range(PARTS)
# What `RUNS` holds for each.
RUN_FIELDS = 5
FIRST_ROW, FIRST_COLUMN, COLUMN_STEP, LENGTH, FIRST_VALUE = range(RUN_FIELDS)

Matrix = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def parts_of(matrix: Any, segment: np.ndarray) -> Matrix:
    """`segment` numbers each row's. A run stays within one."""
    entries = sparse.coo_array(matrix)
    rows, columns, values = entries.row.astype(np.int64), entries.col.astype(np.int64), entries.data.astype(float)
    loose = np.arange(len(rows))
    runs, run_values, stored = [], [], 0
    for step in (0, 1):
        line = columns[loose] - step * rows[loose]
        order = np.lexsort((rows[loose], line))
        loose, line = loose[order], line[order]
        is_first = np.ones(len(loose), bool)
        is_first[1:] = (np.diff(line) != 0) | (np.diff(rows[loose]) != 1) | (np.diff(segment[rows[loose]]) != 0)
        lengths = np.diff(np.flatnonzero(is_first), append=len(loose))
        is_long = lengths >= SHORTEST_RUN
        in_run = np.repeat(is_long, lengths)
        firsts, lengths = loose[is_first][is_long], lengths[is_long]
        places = stored + np.cumsum(lengths) - lengths
        runs.append(np.column_stack([rows[firsts], columns[firsts], np.full_like(firsts, step), lengths, places]))
        run_values.append(values[loose[in_run]])
        stored += lengths.sum()
        loose = loose[~in_run]

    table = np.concatenate(runs)
    table = table[np.argsort(segment[table[:, FIRST_ROW]], kind="stable")]
    segment_starts = np.searchsorted(segment[table[:, FIRST_ROW]], np.arange(segment.max() + 2))
    rest = sparse.csr_array((values[loose], (rows[loose], columns[loose])), shape=entries.shape)
    row_starts, rest_columns = rest.indptr.astype(np.int64), rest.indices.astype(np.int64)
    return row_starts, rest_columns, rest.data, segment_starts, table, np.concatenate(run_values)


@inner(_nrt=False)
def matrix_at(table: Any, position: int) -> Matrix:
    return (
        integers(table, position + ROW_STARTS),
        integers(table, position + COLUMNS),
        floats(table, position + VALUES),
        integers(table, position + SEGMENT_STARTS),
        integers(table, position + RUNS),
        floats(table, position + RUN_VALUES),
    )


# Indices are unsigned below, so that Numba adds no code for negative ones.


@inner(_nrt=False, forceinline=True)
def has_loose_entries(matrix: Matrix, first: int, end: int) -> bool:
    """Whether some entry of these rows is in no run."""
    return matrix[ROW_STARTS][first] != matrix[ROW_STARTS][end]


@inner(_nrt=False, forceinline=True)
def dot(matrix: Matrix, row: int, vector: np.ndarray) -> float:
    """Of a row's entries that are in no run."""
    starts, columns, values = matrix[ROW_STARTS], matrix[COLUMNS], matrix[VALUES]
    total = 0.0
    for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
        total += values[entry] * vector[np.uint64(columns[entry])]
    return total


@inner(_nrt=False, forceinline=True)
def spread(matrix: Matrix, row: int, weight: float, to: np.ndarray) -> None:
    """The transpose of `dot`, added to `to`."""
    starts, columns, values = matrix[ROW_STARTS], matrix[COLUMNS], matrix[VALUES]
    for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
        to[np.uint64(columns[entry])] += values[entry] * weight


@inner(_nrt=False, forceinline=True)
def _run(matrix: Matrix, number: int) -> tuple[Any, Any, Any, Any, Any]:
    runs, at = matrix[RUNS], RUN_FIELDS * number
    return (
        np.uint64(runs[at + FIRST_ROW]),
        np.uint64(runs[at + FIRST_COLUMN]),
        runs[at + COLUMN_STEP],
        np.uint64(runs[at + LENGTH]),
        np.uint64(runs[at + FIRST_VALUE]),
    )


@inner(_nrt=False)
def add_runs(matrix: Matrix, segment: int, vector: np.ndarray, to: np.ndarray) -> None:
    """Add the product of a segment's runs and the vector."""
    starts, values = matrix[SEGMENT_STARTS], matrix[RUN_VALUES]
    for number in range(starts[segment], starts[segment + 1]):
        row, column, is_diagonal, length, first = _run(matrix, number)
        if is_diagonal:
            for i in range(length):
                to[row + i] += values[first + i] * vector[column + i]
        else:
            shared = vector[column]
            for i in range(length):
                to[row + i] += values[first + i] * shared


@inner(_nrt=False, fastmath={"contract", "reassoc"})
def spread_runs(matrix: Matrix, segment: int, weights: np.ndarray, to: np.ndarray) -> None:
    """The transpose of `add_runs`."""
    starts, values = matrix[SEGMENT_STARTS], matrix[RUN_VALUES]
    for number in range(starts[segment], starts[segment + 1]):
        row, column, is_diagonal, length, first = _run(matrix, number)
        if is_diagonal:
            for i in range(length):
                to[column + i] += values[first + i] * weights[row + i]
        else:
            total = 0.0
            for i in range(length):
                total += values[first + i] * weights[row + i]
            to[column] += total
