"""What cells mean: labels, numbers and emptiness. Work is done once for each distinct value, not once a row."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, time

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
EMPTY = frozenset({"", "na", "n/a", "n.a.", "#n/a", "nan", "<na>", "null", "[]"})
# Among numbers these say "no value"; among words they may be a level, as in drug = none.
NO_NUMBER = EMPTY | {"none", "-", "--", "–", "—", ".", "?", "missing", "undefined"}
TEXT = pd.StringDtype("pyarrow", na_value=np.nan)
_WHOLE = re.compile(r"([+-]?(?:0|[1-9]\d*))(?:\.0+)?", re.ASCII)
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\0\ufeff\u200b]")
_MISS_WORDS = re.compile(
    r"miss(ed|es)?(trial|response)?|no(response|resp|choice|answer|press|lick|key)|omi(t|tted|ssion)|"
    r"timed?out|too(slow|late)|abort(ed)?|ignored?|skip(ped)?|invalid"
)
_SIDES = {"left": "l", "right": "r"}


def tidy(text: str) -> str:
    """Without the differences that nobody can see: spaces around it, kinds of space, ways to store an accent."""
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).replace("\u00a0", " ")
    return text.strip()


def label(value: object) -> str:
    """One spelling for a value, so that 1, 1.0 and " 1" agree while "007" stays as it is."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    text = "" if value is None else tidy(str(value)).replace("−", "-")
    whole = _WHOLE.fullmatch(text)
    return text if not whole else "0" if whole[1] == "-0" else whole[1].removeprefix("+")


def number(text: str) -> float | None:
    return float(text) if NUMBER.fullmatch(text) else None


def squeezed(text: str) -> str:
    """Without case, spaces and punctuation: "Subj. ID" and "subj_id" agree."""
    return re.sub(r"[\W_]+", "", text).casefold()


def identity(value: object) -> str:
    """What the spellings of one code share: "Left", "left" and "L" agree, as do "01" and 1."""
    text = label(unicodedata.normalize("NFKC", label(value))).casefold()
    text = text.rstrip(".") or text
    as_number = number(text)
    return _SIDES.get(text, text) if as_number is None else label(as_number)


def several(values: object) -> list[object]:
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]


def is_miss(text: str) -> bool:
    return text.casefold() in NO_NUMBER or bool(_MISS_WORDS.fullmatch(squeezed(text)))


def natural(text: str) -> tuple[object, ...]:
    """A sort key: numbers by value, then text with its runs of digits by value, so that m2 precedes m10."""
    value = number(text)
    if value is not None:
        return (0, value, text)
    parts = re.split(r"([0-9]+)", text.casefold())
    return (1, [float(part) if odd % 2 else part for odd, part in enumerate(parts)], text)


def listed(items: Iterable[object], most: int = 8) -> str:
    texts = [shortened(str(item)) for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def shortened(text: str) -> str:
    """Users' text, made fit for a one-line message in a terminal."""
    shown = "".join(character if character.isprintable() else " " for character in text[:60])
    return shown + ("..." if len(text) > 60 else "")


@dataclass(frozen=True, eq=False)
class Labels:
    """A column as its distinct labels, and each row's position among them. An empty cell has the label ""."""

    codes: np.ndarray
    texts: list[str]

    @classmethod
    def of(cls, column: pd.Series) -> "Labels":
        if column.dtype.kind in "iufbM" or isinstance(column.dtype, pd.CategoricalDtype):
            codes, values = pd.factorize(column)
        else:
            values, codes = encoded(column)
        texts = [label(value) for value in values.tolist()]
        if codes.min(initial=0) < 0:
            codes = np.where(codes < 0, len(texts), codes)
            texts.append("")
        return cls(codes, texts).renamed(texts)

    def renamed(self, texts: list[str]) -> "Labels":
        """With new texts; those that are equal become one label."""
        positions = {text: position for position, text in enumerate(dict.fromkeys(texts))}
        if len(positions) == len(texts):
            return Labels(self.codes, texts)
        return Labels(self.spread([positions[text] for text in texts], np.int64), list(positions))

    def spread(self, values: Iterable[object], dtype: type) -> np.ndarray:
        """From one value a label to one value a row."""
        return np.array(list(values), dtype=dtype).take(self.codes)

    def first_row(self, text: str) -> int:
        return int(np.argmax(self.codes == self.texts.index(text)))

    def as_column(self) -> np.ndarray | pd.api.extensions.ExtensionArray:
        """Integers where that changes no label, and otherwise text."""
        if all(len(text) < 19 and _WHOLE.fullmatch(text) for text in self.texts):
            return self.spread(map(int, self.texts), np.int64)
        return text_column(pa.array([text or None for text in self.texts], pa.large_string()).take(self.codes))


def text_column(texts: pa.Array | pa.ChunkedArray) -> pd.api.extensions.ExtensionArray:
    return pd.array(texts, dtype=TEXT)


def encoded(column: pd.Series) -> tuple[pa.Array, np.ndarray]:
    """A column as texts and each row's position among them. Readers of text hand their columns over in this form."""
    cells = pa.array(column.array if isinstance(column.dtype, pd.ArrowDtype) else column.astype(TEXT))
    if not pa.types.is_dictionary(cells.type) or cells.null_count:
        cells = cells.cast(pa.large_string()).fill_null("").dictionary_encode()
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    return cells.dictionary, cells.indices.to_numpy()


def is_among(texts: pa.Array, words: frozenset[str]) -> pa.Array:
    return pc.is_in(pc.utf8_lower(texts), pa.array(sorted(words), texts.type))


def parse_numbers(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """The column as floats, with NaN for empty cells, and a mask of the cells that hold something else."""
    if column.dtype.kind in "iufb":
        values = column.to_numpy(dtype=np.float64, na_value=np.nan)
        return values, np.isinf(values)
    if column.dtype.kind == "M":
        return np.full(len(column), np.nan), column.notna().to_numpy()
    texts, codes = encoded(column)
    values, wrong = _parse_texts(texts)
    return values.take(codes), wrong.take(codes) if wrong.any() else np.zeros(len(codes), bool)


def _plain_numbers(texts: pa.Array) -> np.ndarray | None:
    """The quick way, for texts that are all numbers in their plainest form, or blank, or NA."""
    present = np.asarray(pc.binary_length(texts)) > 4
    short = np.flatnonzero(~present)
    present[short] = ~np.asarray(pc.is_in(texts.take(short), pa.array(["", "NA", "None"], texts.type)), bool)
    validity = pa.py_buffer(np.packbits(np.append(np.zeros(texts.offset, bool), present), bitorder="little"))
    filled = pa.Array.from_buffers(texts.type, len(texts), [validity, *texts.buffers()[1:]], offset=texts.offset)
    try:
        filled[:20].cast(pa.float64())  # Arrow would go through a whole column of words before it gave up.
        return filled.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def _parse_texts(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    values = _plain_numbers(texts)
    if values is not None:
        return values, np.isinf(values)
    texts = pc.replace_substring(pc.utf8_trim_whitespace(pc.utf8_normalize(texts, "NFKC")), "−", "-")
    numeric = pc.match_substring_regex(texts, f"^{NUMBER.pattern}$")
    values = pc.if_else(numeric, texts, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return values, ~np.isfinite(values) & ~np.asarray(is_among(texts, NO_NUMBER))


def typed(column: pd.Series) -> pd.Series:
    """A covariate as numbers or truth values if that is all it holds, and otherwise as text. Empty cells become NaN."""
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind == "M":
        return column
    if column.dtype.kind in "iufb":
        if isinstance(column.dtype, np.dtype):
            return column
        return column.astype(np.float64 if column.hasnans else column.dtype.numpy_dtype)
    texts, codes = encoded(column)
    values, wrong = _parse_texts(texts)
    if not wrong.any():
        whole = values[0] % 1 == 0 and np.abs(values).max() < 2**53 and (values == np.rint(values)).all()
        return pd.Series((values.astype(np.int64) if whole else values).take(codes), copy=False)
    words = [None if word.casefold() in EMPTY else word for word in map(tidy, texts.to_pylist())]
    if all(word is None or word.casefold() in ("true", "false") for word in words):
        flags = [np.nan if word is None else word.casefold() == "true" for word in words]
        return pd.Series(np.array(flags).take(codes))
    return pd.Series(text_column(pa.array(words, pa.large_string()).take(codes)))
