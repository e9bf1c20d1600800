"""Judge a calibrated file's accuracy by its latest labels. One window seldom has enough, so recent windows are pooled.

A window is a run of consecutive answers that is judged as one, such as a day's. A stretch is a run of consecutive rows.

The verdict also looks at the latest 30, 60 and 120 labels alone, so that older ones cannot hide a fall that has just
begun.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from calwrap.data.times import format_iso_time
from calwrap.monitoring.history import History
from calwrap.monitoring.spans import Span
from calwrap.schema.monitor_results import RecentLabels

FIRST_LOOK = 30  # labels in the shortest stretch of windows that is judged
ENOUGH_LABELS = 200  # no older window is pooled once a stretch has this many
CLEAR_FALL = 0.02  # in accuracy, beyond the whole interval
LARGE_FALL = 0.12  # labels that leave so large a fall open do not vouch for the file


def judge_recent_labels(history: History, spans: Sequence[Span], usual: float) -> RecentLabels | None:
    """Compare the accuracy in the latest labelled windows with the `usual` one. Return None if there are no labels.

    Shorter stretches are looked at too, so that older labels cannot hide a fall that has just begun.
    """
    stretches = list(_pool_windows(history, spans))
    if not stretches:
        return None
    fallen = [stretch for stretch in stretches if stretch["interval"][1] < usual - CLEAR_FALL]
    if fallen:
        return fallen[-1] | {"finding": "fallen"}
    longest = stretches[-1]
    doubtful = [stretch for stretch in stretches if _is_doubtful(stretch, usual, is_longest=stretch is longest)]
    if doubtful:
        return doubtful[-1] | {"finding": "unsure"}
    return longest


def _is_doubtful(stretch: RecentLabels, usual: float, is_longest: bool) -> bool:
    """Return whether a stretch's labels hint at a large fall in accuracy, and cannot rule it out."""
    low, high = stretch["interval"]
    leaves_large_fall_open = low < usual - LARGE_FALL
    if not is_longest:
        return high < usual and leaves_large_fall_open
    looks_lower = stretch["accuracy"] < usual - LARGE_FALL / 2
    return leaves_large_fall_open and (looks_lower or stretch["blank"] > 0)


def _pool_windows(history: History, spans: Sequence[Span]) -> Iterator[RecentLabels]:
    """Yield ever longer stretches that end with the last labelled window, until one has enough labels."""
    counts = np.array([history.labelled[span.rows].sum() for span in spans])
    if not counts.any():
        return
    last = int(np.flatnonzero(counts)[-1])
    earliest = int(np.flatnonzero(counts)[0])
    latest_whole = max((index for index, span in enumerate(spans) if span.whole), default=len(spans) - 1)
    is_current = last >= latest_whole or _was_sampled(history[spans[latest_whole].rows])
    if is_current:
        last = max(last, latest_whole)
    wanted = FIRST_LOOK
    for first in range(last, earliest - 1, -1):
        count = counts[first : last + 1].sum()
        if count < wanted and first > earliest:
            continue
        wanted = 2 * count if count >= ENOUGH_LABELS else min(2 * count, ENOUGH_LABELS)
        if stretch := _measure_stretch(history, spans[first], spans[last], is_current):
            yield stretch
            if stretch["labelled"] >= ENOUGH_LABELS:
                return


def _was_sampled(window: History) -> bool:
    """Return whether rows were drawn from this window's stretch, even if by chance none is in the window itself."""
    return window.rates is not None and bool(window.rates.any())


def _measure_stretch(history: History, first: Span, last: Span, is_current: bool) -> RecentLabels | None:
    """Return the accuracy that labels show from the `first` window to the `last`, or None if there are no labels."""
    rows = history[first.rows.start : last.rows.stop]
    sample = rows.take_sample()
    if sample is None:
        return None
    assert rows.rates is not None
    covered = first.rows.start + np.flatnonzero(rows.rates)
    accuracy, interval = sample.estimate_accuracy()
    is_scattered = rows.scattered is not None and bool(rows.scattered.any())
    return RecentLabels(
        start=int(covered[0]),
        n=len(covered),
        time=None if history.times is None else format_iso_time(float(history.times[covered[0]])),
        until=None if history.times is None else format_iso_time(float(history.times[covered[-1]])),
        current=is_current and not is_scattered,
        labelled=len(sample),
        blank=sample.blank,
        accuracy=accuracy,
        interval=list(interval),
        finding="steady",
    )
