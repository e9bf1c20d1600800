"""A column of times, as people and databases write them. One with no zone is taken for UTC."""

import datetime
import re

import numpy as np

from calwrap.schema.errors import CalwrapError

YEAR_LAST = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(\d{4})\b(.*)")
YEAR_FIRST = re.compile(r"(\d{4})[./-](\d{1,2})[./-](\d{1,2})\b(.*)")
UNIX = re.compile(r"(\d{9,10})(\.\d*|\d{3}|\d{6}|\d{9})?")  # seconds, and finer units
UNITS = {"m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def duration_of(text: str) -> int | None:
    """In seconds, from a text such as 7d."""
    found = re.fullmatch(r"([1-9]\d{0,5}) ?([mhdw])", text.strip().lower())
    return int(found[1]) * UNITS[found[2]] if found else None


def seconds_of(cells: np.ndarray, what: str) -> np.ndarray:
    """Since 1970. `what` names the column for a message."""
    distinct, which = np.unique(cells.astype(str), return_inverse=True)
    texts = distinct.tolist()
    day_first = _is_day_first(texts, what)
    seconds = []
    for text in texts:
        try:
            seconds.append(_seconds(text, day_first))
        except (ValueError, OverflowError):
            raise CalwrapError(f'{what} has "{text[:40]}", which is no time. Write it as 2025-03-31 14:05.') from None
    return np.array(seconds)[which]


def time_text(seconds: float) -> str:
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat(timespec="milliseconds")


def _is_day_first(texts: list[str], what: str) -> bool:
    dates = list(filter(None, map(YEAR_LAST.fullmatch, texts)))
    if not dates or any(each[2] == "." or int(each[1]) > 12 for each in dates):
        return True
    if not any(int(each[3]) > 12 for each in dates):
        raise CalwrapError(f'In {what}, "{dates[0][0]}" may have the day or the month first. Write it as 2025-03-31.')
    return False


def _seconds(text: str, day_first: bool) -> float:
    if unix := UNIX.fullmatch(text):
        return float(f"{unix[1]}.{(unix[2] or '').lstrip('.')}")
    if found := YEAR_LAST.fullmatch(text):
        day, month = (found[1], found[3]) if day_first else (found[3], found[1])
        text = f"{found[4]}-{month}-{day}{found[5]}"
    if found := YEAR_FIRST.fullmatch(text):
        clock = re.sub(r"^ (\d):", r" 0\1:", found[4]).removesuffix(" UTC")
        text = f"{found[1]}-{found[2]:0>2}-{found[3]:0>2}{clock}"
    time = datetime.datetime.fromisoformat(text)
    return time.replace(tzinfo=time.tzinfo or datetime.UTC).timestamp()
