"""Limits on input. Each is far above real use, so that a mistaken file is refused before it fills the memory."""

from trialwise.errors import InputError

MAX_ROWS = 20_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 400_000_000
MAX_ARMS = 100
MAX_FILES = 100_000
MAX_BYTES = 2_000_000_000  # of one file, after decompression
MAX_EXPANSION = 200  # times the stored size, for contents larger than FREE_EXPANSION_BYTES
FREE_EXPANSION_BYTES = 250_000_000


def check_shape(source: str, rows: int, columns: int) -> None:
    for count, limit, what in (
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise InputError(f"{source}: {count:,} {what} is past the limit of {limit:,}. Split or trim the table.")


def check_bytes(source: str, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{source}: its contents are past the limit of {MAX_BYTES:,} bytes. Split or trim the file.")


def check_expansion(source: str, stored: int, expanded: int) -> None:
    check_bytes(source, expanded)
    if expanded > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * stored):
        raise InputError(
            f"{source}: it expands past the limit of {MAX_EXPANSION} times its size. "
            "If it really is a table of trials, save it without compression."
        )
