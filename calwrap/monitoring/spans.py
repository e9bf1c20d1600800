"""Cut a run of rows into windows, by their number or by their times."""

from dataclasses import dataclass

import numpy as np

from calwrap.data.times import UNITS
from calwrap.schema.errors import CalwrapError

MOST_WINDOWS = 10_000
NEARLY_WHOLE = 0.9


@dataclass(frozen=True)
class Span:
    rows: slice
    begins: float | None = None  # in seconds since 1970
    ends: float | None = None
    whole: bool = True

    @classmethod
    def of_rows(cls, start: int, stop: int, times: np.ndarray | None, whole: bool = True) -> "Span":
        if times is None:
            return cls(slice(start, stop), whole=whole)
        return cls(slice(start, stop), float(times[start]), float(times[min(stop, len(times) - 1)]), whole)


def by_count(rows: int, size: int, times: np.ndarray | None) -> list[Span]:
    """A last window of under a tenth of the size joins the one before."""
    starts = list(range(0, max(1, rows - size // 10), size))
    pairs = zip(starts, [*starts[1:], rows], strict=True)
    return [Span.of_rows(start, stop, times, stop - start >= NEARLY_WHOLE * size) for start, stop in pairs]


def by_time(times: np.ndarray, length: int) -> list[Span]:
    """From the start of the earliest day. A stretch with no rows has no window."""
    day = UNITS["d"]
    origin = times[0] // day * day
    numbers, starts = np.unique((times - origin) // length, return_index=True)
    if len(starts) > MOST_WINDOWS:
        raise CalwrapError(f"That makes over {MOST_WINDOWS:,} windows. Give a longer --window.")
    reached = times[-1] + (0 if (times % day).any() else day)  # a date alone stands for its whole day
    begins, stops = (origin + numbers * length).tolist(), [*starts[1:].tolist(), len(times)]
    return [
        Span(slice(start, stop), begin, begin + length, bool(reached >= begin + NEARLY_WHOLE * length))
        for start, stop, begin in zip(starts.tolist(), stops, begins, strict=True)
    ]
