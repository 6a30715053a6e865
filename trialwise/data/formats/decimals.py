"""Numbers as spreadsheets show them (0,5 or 1,234.5 or 90%), rewritten as plain ones."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trialwise.data.cells import NO_NUMBER, is_among, listed
from trialwise.errors import InputError

_SPACES = " \u00a0\u202f'’"
_OTHER_MARK = {".": ",", ",": "."}


def _form(mark: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{_OTHER_MARK[mark]}{_SPACES}]\d{{3}})+)"
    return rf"^[-+−]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+| ?%)?$"


def with_plain_numbers(
    columns: dict[str, pa.Array], decimal: str | None, source: str, notes: list[str]
) -> dict[str, pa.Array]:
    """1,234 can be read in two ways. It follows `decimal`, or else the rest of the table, or else stays text."""
    if decimal != "," and not any(map(_may_need_rewriting, columns.values())):
        return columns
    numeric, shown = {}, set()
    for name, column in columns.items():
        texts = pc.utf8_trim_whitespace(column)
        fits = {mark: np.asarray(pc.match_substring_regex(texts, _form(mark))) for mark in ".,"}
        either = fits["."] | fits[","]
        if either.sum() > (~either & ~np.asarray(is_among(texts, NO_NUMBER))).sum():
            numeric[name] = (texts, fits)
            shown |= {mark for mark in ".," if (fits[mark] & ~fits[_OTHER_MARK[mark]]).any()}
    decimal = decimal or (shown.pop() if len(shown) == 1 else None)
    plain, doubtful = dict(columns), []
    for name, (texts, fits) in numeric.items():
        only = {mark: fits[mark] & ~fits[_OTHER_MARK[mark]] for mark in ".,"}
        own = [mark for mark in ".," if only[mark].any()]
        mark = own[0] if len(own) == 1 else decimal
        if mark is None and _looks_grouped(texts, "."):
            raise InputError(
                f"{source}, column {name!r}: its points may mark decimals or thousands. "
                "Say which is the decimal mark, with decimal= (--decimal)."
            )
        if mark is None and _looks_grouped(texts, ","):
            mark = "."
            notes.append(f"Commas in {name!r} are read as marking thousands.")
        if mark is None and (fits["."] & fits[","] & np.asarray(pc.match_substring(texts, ","))).any():
            doubtful.append(name)
            continue
        rewritten = texts
        for each in ".,":
            bare = pc.replace_substring_regex(texts, f"[{_OTHER_MARK[each]}{_SPACES}]", "")
            bare = pc.replace_substring(pc.replace_substring(bare, ",", "."), "%", "e-2")
            rewritten = pc.if_else(fits[each] if each == (mark or ".") else only[each], bare, rewritten)
        plain[name] = rewritten
    if doubtful:
        notes.append(
            f"Commas in {listed(doubtful)} may mark decimals or thousands. Say which with decimal= (--decimal)."
        )
    return plain


def _looks_grouped(texts: pa.Array, sign: str) -> bool:
    """Whether whole hundreds stand beside numbers that all have three digits after the sign, as 963 beside 1.120."""
    cells = " ".join(texts[:200].to_pylist()).split()
    signed = [cell for cell in cells if sign in cell]
    grouped = signed and all(re.fullmatch(rf"-?[1-9]\d{{0,2}}([{sign}]\d{{3}})+", cell) for cell in signed)
    return bool(grouped) and any(re.fullmatch(r"-?\d{3}", cell) for cell in cells)


def _may_need_rewriting(texts: pa.Array) -> bool:
    """Whether some cell has a mark, and nothing but what numbers have. The raw bytes rule most columns out at once."""
    if _looks_grouped(texts, "."):
        return True
    raw = bytes(texts.buffers()[2] or b"")
    if raw.isascii() and not any(sign in raw for sign in b",%' "):
        return False
    marked = rf"^\s*[-+−]?[\d.]*(,|\d ?%|\d[{_SPACES}]\d)[\d.,%eE+\-{_SPACES}]*$"
    return bool(pc.any(pc.match_substring_regex(texts, marked)).as_py())
