"""Numbers as spreadsheets show them (0,5 or 1,234.5 or 90%), rewritten as plain ones."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trialwise.data.cells import NO_NUMBER, is_among, listed

_SPACES = " \u00a0\u202f'’"
_OTHER_MARK = {".": ",", ",": "."}


def _form(mark: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{_OTHER_MARK[mark]}{_SPACES}]\d{{3}})+)"
    return rf"^[-+−]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+| ?%)?$"


def with_plain_numbers(
    columns: dict[str, pa.ChunkedArray], decimal: str | None, notes: list[str]
) -> dict[str, pa.ChunkedArray]:
    """1,234 can be read in two ways. It follows `decimal`, or else the rest of the table, or else stays text."""
    if decimal != "," and not any(map(_may_need_rewriting, columns.values())):
        return columns
    numeric, shown = {}, set()
    for name, column in columns.items():
        encoded = column.combine_chunks().dictionary_encode()
        texts = pc.utf8_trim_whitespace(encoded.dictionary)
        fits = {mark: np.asarray(pc.match_substring_regex(texts, _form(mark))) for mark in ".,"}
        either = fits["."] | fits[","]
        if either.sum() > (~either & ~np.asarray(is_among(texts, NO_NUMBER))).sum():
            numeric[name] = (texts, encoded.indices, fits)
            shown |= {mark for mark in ".," if (fits[mark] & ~fits[_OTHER_MARK[mark]]).any()}
    decimal = decimal or (shown.pop() if len(shown) == 1 else None)
    plain, doubtful = dict(columns), []
    for name, (texts, indices, fits) in numeric.items():
        only = {mark: fits[mark] & ~fits[_OTHER_MARK[mark]] for mark in ".,"}
        own = [mark for mark in ".," if only[mark].any()]
        mark = own[0] if len(own) == 1 else decimal
        if mark is None and (fits["."] & fits[","] & np.asarray(pc.match_substring(texts, ","))).any():
            doubtful.append(name)
            continue
        rewritten = texts
        for each in ".,":
            bare = pc.replace_substring_regex(texts, f"[{_OTHER_MARK[each]}{_SPACES}]", "")
            bare = pc.replace_substring(pc.replace_substring(bare, ",", "."), "%", "e-2")
            rewritten = pc.if_else(fits[each] if each == (mark or ".") else only[each], bare, rewritten)
        plain[name] = pa.chunked_array([rewritten.take(indices)])
    if doubtful:
        notes.append(
            f"Commas in {listed(doubtful)} may mark decimals or thousands. Say which with decimal= (--decimal)."
        )
    return plain


def _may_need_rewriting(column: pa.ChunkedArray) -> bool:
    """A quick look at the raw bytes, which spares plain tables all the work above."""
    raw = b"".join(chunk.buffers()[2] or b"" for chunk in column.chunks)
    return not raw.isascii() or any(sign in raw for sign in (b",", b"%", b"'", b" "))
