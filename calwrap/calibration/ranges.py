"""How far a table's values lie outside the range of familiar rows."""

import warnings
from dataclasses import dataclass

import numpy as np

FAR = 2.0  # times as far from the median as any familiar value on that side
LEAST_REACH = 0.1  # of the whole range, for a side that familiar values hardly enter
FARTHEST = 100.0  # a new category, or a missing value where there were none


@dataclass(frozen=True)
class Ranges:
    """Each is [columns]. A value's excess is its distance from the median, over the reach on its side."""

    median: np.ndarray
    below: np.ndarray
    above: np.ndarray
    missing: np.ndarray  # the excess of a missing value

    @classmethod
    def fit(cls, values: np.ndarray, spared: int = 0) -> "Ranges":
        """As if the `spared` lowest, highest and missing values of each column were not there."""
        finite = np.where(np.isfinite(values), values, np.nan).astype(float)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # a column may be all missing
            median = np.nan_to_num(np.nanmedian(finite, 0))
            median = _rounded(median, np.nan_to_num(np.nanmax(finite, 0) - np.nanmin(finite, 0)))
        below, above = (np.nan_to_num(-np.sort(sign * (finite - median), 0)[spared]).clip(0) for sign in (1, -1))
        # A constant column has no scale but its own size. If it is whole, it may be a rare flag that was never set.
        constant = np.maximum(LEAST_REACH * np.abs(median), median == median.round())
        least = np.where(below + above > 0, LEAST_REACH * (below + above), constant).clip(1e-30)
        missing = np.where(np.isnan(values).sum(0) > spared, 0, FARTHEST)
        return cls(median, _coarse(np.maximum(below, least)), _coarse(np.maximum(above, least)), missing)

    def excess(self, values: np.ndarray) -> np.ndarray:
        gaps = values - self.median
        return np.where(np.isnan(values), self.missing, np.maximum(gaps / self.above, -gaps / self.below)).clip(
            0, FARTHEST
        )


def _rounded(median: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """To about a hundredth of the spread. A median, like an extreme, is some one row's value."""
    step = 2.0 ** np.floor(np.log2(spread.clip(1e-30) / 64))
    return np.where(spread > 0, np.round(median / step) * step, median)


def _coarse(reach: np.ndarray) -> np.ndarray:
    """Up to the next of four steps in each doubling."""
    return 2.0 ** (np.ceil(4 * np.log2(reach) - 1e-9) / 4)


def far_threshold(values: np.ndarray, rate: float) -> float:
    """FAR, unless more than `rate` of familiar rows would pass that. Each is judged by ranges without its extremes."""
    excess = Ranges.fit(values, spared=1).excess(values).max(1)
    return float(np.clip(np.quantile(excess, 1 - rate, method="higher"), FAR, FARTHEST / 2))
