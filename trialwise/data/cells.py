"""What cells mean: labels, numbers and emptiness. Work is done once for each distinct value, not once a row."""

import re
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
_WHOLE = re.compile(r"([+-]?(?:0|[1-9]\d*))(?:[.,]0{1,2}|\.0+)?", re.ASCII)


def label(value: object) -> str:
    """One spelling for a value, so that 1, 1.0 and " 1" agree while "007" stays as it is."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    text = "" if value is None else str(value).strip().replace("−", "-")
    whole = _WHOLE.fullmatch(text)
    return text if not whole else "0" if whole[1] == "-0" else whole[1].removeprefix("+")


def number(text: str) -> float | None:
    return float(text) if NUMBER.fullmatch(text) else None


def squeezed(text: str) -> str:
    """Without case, spaces and punctuation: "Subj. ID" and "subj_id" agree."""
    return re.sub(r"[\W_]+", "", text).casefold()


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
        codes, values = pd.factorize(column)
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
        return np.array(list(values), dtype=dtype)[self.codes]

    def first_row(self, text: str) -> int:
        return int(np.argmax(self.codes == self.texts.index(text)))

    def as_column(self) -> np.ndarray | pd.api.extensions.ExtensionArray:
        """Integers where that changes no label, and otherwise text."""
        if all(len(text) < 19 and _WHOLE.fullmatch(text) for text in self.texts):
            return self.spread(map(int, self.texts), np.int64)
        return text_column(pa.array([text or None for text in self.texts], pa.large_string()).take(self.codes))


def text_column(texts: pa.Array | pa.ChunkedArray) -> pd.api.extensions.ExtensionArray:
    return pd.array(texts, dtype=pd.StringDtype("pyarrow", na_value=np.nan))


def as_arrow_text(column: pd.Series) -> pa.Array:
    texts = pa.array(column.astype(pd.StringDtype("pyarrow", na_value=np.nan)), pa.large_string())
    return texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts


def is_among(texts: pa.Array, words: frozenset[str]) -> pa.Array:
    return pc.is_in(pc.utf8_lower(texts), pa.array(sorted(words), texts.type))


def parse_numbers(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """The column as floats, with NaN for empty cells, and a mask of the cells that hold something else."""
    if column.dtype.kind in "iufb":
        values = column.to_numpy(dtype=np.float64, na_value=np.nan)
        return values, np.isinf(values)
    encoded = as_arrow_text(column).fill_null("").dictionary_encode()
    texts = pc.replace_substring(pc.utf8_trim_whitespace(encoded.dictionary), "−", "-")
    numeric = pc.match_substring_regex(texts, f"^{NUMBER.pattern}$")
    values = pc.if_else(numeric, texts, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
    wrong = ~np.isfinite(values) & ~is_among(texts, NO_NUMBER).to_numpy(zero_copy_only=False)
    codes = encoded.indices.to_numpy()
    return values[codes], wrong[codes]


def typed(column: pd.Series) -> pd.Series:
    """A covariate as numbers if that is all it holds, and otherwise as trimmed text. Empty cells become NaN."""
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype):
        return column
    texts = as_arrow_text(column)
    if not parse_numbers(column.iloc[:50])[1].any():
        try:
            values, wrong = texts.cast(pa.float64()).to_numpy(zero_copy_only=False), np.False_
        except pa.ArrowInvalid:
            values, wrong = parse_numbers(column)  # type: ignore[assignment]
        if not wrong.any():
            whole = np.abs(values).max() < 2**53 and (values == np.rint(values)).all()
            return pd.Series(values.astype(np.int64) if whole else values)
    encoded = texts.dictionary_encode()
    words = pc.utf8_trim_whitespace(encoded.dictionary)
    return pd.Series(text_column(pc.if_else(is_among(words, EMPTY), None, words).take(encoded.indices)))
