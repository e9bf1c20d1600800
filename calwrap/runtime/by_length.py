"""Run texts in batches of like length, so that little of the work is on padding."""

from collections.abc import Iterator, Mapping

import numpy as np

from calwrap.data.texts import LENGTHS
from calwrap.runtime.sessions import Session, stacked

CPU_TOKENS = 1024  # in a batch. More run no faster on a CPU, and attention's memory grows with them
MOST_PADDING = 0.05  # of the longest text in a batch


def run_by_length(session: Session, feeds: Mapping[str, np.ndarray], most_rows: int) -> dict[str, np.ndarray]:
    """The outputs are in the order of the feeds, which are padded on the right."""
    order = np.argsort(-feeds[LENGTHS], kind="stable")
    lengths, inputs = feeds[LENGTHS][order], {name: each for name, each in feeds.items() if each.ndim == 2}
    parts = [
        session.run({name: each[order[batch], : lengths[batch.start]] for name, each in inputs.items()})
        for batch in _batches(lengths, most_rows, session.on_cpu)
    ]
    return {name: values[np.argsort(order)] for name, values in stacked(parts).items()}


def _batches(descending: np.ndarray, most_rows: int, on_cpu: bool) -> Iterator[slice]:
    start = 0
    while start < len(descending):
        longest, rows = int(descending[start]), most_rows
        if on_cpu:
            alike = (descending[start : start + rows] >= (1 - MOST_PADDING) * longest - 1).sum()
            rows = max(1, min(int(alike), CPU_TOKENS // longest))
        yield slice(start, start := start + rows)
