"""Rows in the order of time are often like their neighbours. Where they are, blocks of them stand in for cases."""

import math
from collections.abc import Iterable

import numpy as np

DEVIATIONS = 3.4  # that neighbours' likeness must reach at some length of block
UNLINKED = 0.1  # a correlation between neighbouring blocks that can be ignored


def run_length(signals: Iterable[np.ndarray], cases: np.ndarray, longest: int) -> int:
    """How many cases in a row to take together, up to `longest`. It is 1 where no signal comes in runs.

    Each signal has a number for each row, and `cases` are numbered in the order in which they first appear.
    """
    lengths = [_length(np.bincount(cases, values - values.mean(dtype=float)), longest) for values in signals]
    return max(1, min(max(lengths), longest))


def without_steps(values: np.ndarray, window: int) -> np.ndarray:
    """Less each window's mean before and after its clearest change. One lasting change is drift, and no run."""
    parts = []
    for part in np.split(values.astype(float), range(window, len(values), window)):
        sums = np.cumsum(part - part.mean())
        before = np.arange(1, len(part) + 1)
        change = 1 + int(np.argmax(sums**2 / (before * (len(part) - before)).clip(1)))
        parts += [each - each.mean() for each in np.split(part, [change]) if len(each)]
    return np.concatenate(parts)


def is_sorted(values: np.ndarray) -> bool:
    """Rows that were sorted by a score are like their neighbours too, and are as good as shuffled ones."""
    steps = np.sign(np.diff(values))
    steps = steps[steps != 0]
    return bool((steps[1:] != steps[:-1]).sum() <= 0.05 * len(steps) + 1)


def _length(residuals: np.ndarray, longest: int) -> int:
    links = {2**power: _link(residuals, 2**power) for power in range(max(1, longest).bit_length())}
    clearest = max(links, key=lambda length: links[length][1])
    if links[clearest][1] < DEVIATIONS:
        return 1
    unlinked = (length for length, (correlation, _) in links.items() if length > clearest and correlation < UNLINKED)
    return next(unlinked, longest)


def _link(residuals: np.ndarray, length: int) -> tuple[float, float]:
    """The correlation of neighbouring blocks, and in deviations. Its own spread scales that, as rare mistakes need."""
    sums = residuals[: len(residuals) // length * length].reshape(-1, length).sum(1)
    products = sums[1:] * sums[:-1]
    total = float(products.sum())
    return total / max(float(sums @ sums), 1e-12), total / max(math.sqrt(products @ products), 1e-12)
