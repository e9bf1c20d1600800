"""The groups of a column: its values or, where those are many numbers such as ages, bands of them."""

import itertools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from calwrap.data.tables.numbers import rough_numbers
from calwrap.schema.errors import CalwrapError

MOST_GROUPS, MOST_NUMBERS, BANDS = 200, 20, 5


def bands_of(values: np.ndarray) -> list[float]:
    """The edges between bands of about equal size, as round numbers. None are needed for few values, or for words."""
    numbers = _numbers(values)
    present = numbers[~np.isnan(numbers)]
    if len(present) < 0.9 * (values != "").sum() or len(np.unique(present)) <= MOST_NUMBERS:
        return []
    edges = np.quantile(present, np.arange(1, BANDS) / BANDS, method="higher")
    digits = 1 - int(np.floor(np.log10(np.ptp(edges) or np.ptp(present))))
    return np.unique(edges.round(digits)).tolist()


def grouped(column: str, values: np.ndarray, bands: Sequence[float]) -> np.ndarray:
    """Each row's group, by name."""
    if bands:
        edges = [f"{edge:.10g}" for edge in bands]
        between = [f"{low} to under {high}" for low, high in itertools.pairwise(edges)]
        names = np.array([f"under {edges[0]}", *between, f"{edges[-1]} and over"], object)
        numbers = _numbers(values)
        values = np.where(np.isnan(numbers), "", names[np.searchsorted(bands, numbers, "right")])
    if (count := len(set(values.tolist()))) > MOST_GROUPS:
        raise CalwrapError(
            f'--by "{column}" has {count:,} values, over the limit of {MOST_GROUPS}. Choose a coarser column.'
        )
    return values


def _numbers(values: np.ndarray) -> np.ndarray:
    """NaN for anything else. A code such as 007 is a name."""
    numbers = rough_numbers(pa.array(values, pa.string()))
    is_code = np.array([text[:1] == "0" and text[1:2].isdecimal() for text in values.tolist()])
    return np.where(is_code | ~np.isfinite(numbers), np.nan, numbers)
