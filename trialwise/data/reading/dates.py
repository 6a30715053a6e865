"""The orders that labels can have as dates."""

import re
from contextlib import suppress
from datetime import datetime, timedelta

import numpy as np
from dateutil.parser import parse

_LOOKS_LIKE_A_DATE = re.compile(
    r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}|(?=.*\d).*(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)",
    re.IGNORECASE,
)
# 122823, 12282023, m1_122823 or m1_12_28_23. A spreadsheet drops the leading zero of 010424.
_PACKED_DATE = re.compile(r"^\d{5}$|(?<!\d)(\d{6,8}|\d\d[-._]\d\d[-._](\d{4}|\d\d(?![-._]\d\d(?!\d))))(?!\d)")
_YEAR_FIRST = re.compile(r"(?<!\d)(19|20)\d\d[-._]\d\d[-._]\d\d")
_PACKED_FORMATS = {6: ("%m%d%y", "%d%m%y", "%y%m%d"), 8: ("%m%d%Y", "%d%m%Y", "%Y%m%d")}
_LONGEST_STUDY = timedelta(days=5 * 365)


def date_ranks(texts: list[str]) -> list[np.ndarray]:
    """Each distinct order that the labels can have as dates, whichever part comes first. Empty if they are no dates."""
    if not all(_LOOKS_LIKE_A_DATE.match(text) for text in texts):
        return []
    readings = [[_date(text, first) for text in texts] for first in ("month", "day", "year")]
    return _distinct([_ranks(dates) for dates in readings if None not in dates])


def packed_date_ranks(texts: list[str]) -> list[np.ndarray]:
    """The same for labels, in their natural order, that hold a date as digits alone. They may be mere numbers."""
    found = [_PACKED_DATE.search(text) for text in texts if not _YEAR_FIRST.search(text)]
    digits = [re.sub(r"\D", "", match[0]) for match in found if match]
    if len(digits) < len(texts) or len(set(digits)) < 2:
        return []
    longest = max(map(len, digits))
    width = 6 if longest <= 6 else 8
    readings = []
    for form in _PACKED_FORMATS[width]:
        with suppress(ValueError):
            readings.append([datetime.strptime(text.zfill(width), form) for text in digits])
    # Read with the year first, the days of one month would lie decades apart.
    likely = [dates for dates in readings if max(dates) - min(dates) <= _LONGEST_STUDY]
    orders = [_ranks(dates) for dates in likely or readings]
    if readings and (not likely or longest < width):
        orders.append(np.arange(len(texts)))
    return _distinct(orders)


def _ranks(dates: list) -> np.ndarray:
    return np.argsort(np.argsort(np.array(dates, "datetime64[us]"), kind="stable"))


def _distinct(orders: list[np.ndarray]) -> list[np.ndarray]:
    return list({order.tobytes(): order for order in orders}.values())


def _date(text: str, first: str) -> datetime | None:
    """Read 01/02/03 with the given part first. Left to itself, dateutil would decide that anew for each label."""
    parts = re.match(r"(\d\d?)([-/.])(\d\d?)\2(\d+)", text)
    if parts:
        one, two, three = parts[1], parts[3], parts[4]
        year, month, day = {"month": (three, one, two), "day": (three, two, one), "year": (one, two, three)}[first]
        if int(month) > 12 or int(day) > 31 or (parts[2] == "." and first == "month"):
            return None
        text = f"{int(year) + 2000 * (len(year) <= 2)}-{month}-{day}{text[parts.end() :]}"
    try:
        return parse(text.replace("_", " "), ignoretz=True, default=datetime(2000, 1, 1))
    except (ValueError, OverflowError):
        return None
