"""Texts in batches of like length, so that little of the work is on padding."""

from collections.abc import Iterator

import numpy as np

from calwrap.inputs.modality import Batch, Feeds
from calwrap.inputs.tokenizer import LENGTHS

CPU_TOKENS = 1024  # in a batch. More run no faster on a CPU, and attention's memory grows with them
GPU_TOKENS = 2**15
MOST_PADDING = 0.05  # of the longest text in a batch


def batches_by_length(feeds: Feeds, most: int, on_cpu: bool) -> Iterator[Batch]:
    """The feeds are padded on the right."""
    order = np.argsort(-feeds[LENGTHS], kind="stable")
    descending = feeds[LENGTHS][order]
    start = 0
    while start < len(order):
        longest = int(descending[start])
        count = min(most, (CPU_TOKENS if on_cpu else GPU_TOKENS) // longest)
        if on_cpu:
            count = int((descending[start : start + count] >= (1 - MOST_PADDING) * longest - 1).sum())
        rows = order[start : start + max(1, count)]
        yield Batch(rows, {name: each[rows, :longest] for name, each in feeds.items() if each.ndim == 2})
        start += len(rows)
