"""A coarse summary of each of a table's columns, and the test of whether later rows are like it.

It holds shares between rounded edges, and those of the common categories, so it gives no row away.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calwrap.calibration.shares import deviations
from calwrap.data.tables.cells import MISSING_CATEGORIES
from calwrap.schema.figures import Count, Share

TINY = 1e-9
MOST_SUMMED = 20_000  # rows
LEAST_IN_A_BIN, MOST_CATEGORIES = 10, 20
MISSING, NEW, RARE, FIRST = range(4)  # the bins of every column. Its own start at FIRST
DECILES, QUARTILES = np.linspace(0.1, 0.9, 9), np.linspace(0.25, 0.75, 3)


@dataclass(frozen=True)
class ColumnSummary:
    shares: list[Share]  # of each bin
    edges: list[float] = field(default_factory=list)  # between the bins of numbers
    categories: list[str] = field(default_factory=list)  # that have a bin of their own

    @property
    def is_whole(self) -> bool:
        return len(self.shares) == FIRST + max(len(self.edges) + 1, len(self.categories)) < 256

    def bins(self, values: np.ndarray, known: Sequence[str]) -> np.ndarray:
        """`known` are the model's categories. A column of free text has none, and is only missing or not."""
        if values.dtype.kind == "O":
            rare = [each for each in known if each not in MISSING_CATEGORIES]
            names = [*MISSING_CATEGORIES, *self.categories, *rare]
            codes = [MISSING] * len(MISSING_CATEGORIES) + list(range(FIRST, FIRST + len(self.categories)))
            places = pc.index_in(pa.array(values, pa.string()), pa.array(names, pa.string())).fill_null(-1)
            return np.array([*codes, *[RARE] * len(rare), NEW if known else RARE], np.uint8)[places.to_numpy()]
        numbers = _numbers(values)
        bins = FIRST + np.searchsorted(self.edges, numbers)
        if known:
            bins = np.where(np.isin(numbers, np.array(known, float).astype(values.dtype)), bins, NEW)
        return np.where(np.isnan(numbers), MISSING, bins).astype(np.uint8)

    def tests(self) -> Iterator[tuple[str, slice]]:
        """Each share that is watched, in words, and the bins that make it up."""
        yield "that is missing", slice(MISSING, MISSING + 1)
        yield "of new categories", slice(NEW, NEW + 1)
        if self.categories:
            yield "of rare categories", slice(RARE, RARE + 1)
        for at, name in enumerate(self.categories, FIRST):
            yield f'of "{name[:40]}"', slice(at, at + 1)
        for at, edge in enumerate(self.edges, FIRST):
            yield f"above {edge:,.10g}", slice(at + 1, None)


@dataclass(frozen=True)
class ColumnMove:
    column: int
    subject: str  # such as "above 40.5"
    expected: float
    observed: float
    deviations: float  # less what the largest of so many tests has by chance

    @property
    def size(self) -> float:
        return abs(self.observed - self.expected)

    @property
    def change(self) -> str:
        rose = self.observed > self.expected
        if self.subject.startswith("above"):
            return "higher" if rose else "lower"
        return {"that is missing": "missing", "of new categories": "new_categories"}.get(self.subject, "categories")


@dataclass(frozen=True)
class TableSummary:
    rows: Count  # the independent ones
    columns: list[ColumnSummary]

    @classmethod
    def fit(cls, values: Sequence[np.ndarray], known: Sequence[Sequence[str]], rows: int) -> "TableSummary":
        return cls(min(rows, len(values[0])), list(map(_summary, values, known)))

    def bins(self, values: Sequence[np.ndarray], known: Sequence[Sequence[str]]) -> np.ndarray:
        """uint8 [N, columns]."""
        return np.column_stack(list(map(ColumnSummary.bins, self.columns, values, known)))

    @cached_property
    def _plan(self) -> "_Plan":
        return _Plan.of(self.columns)

    def moves(self, bins: np.ndarray, rows: float, limit: float) -> list[ColumnMove]:
        """The columns that lie beyond `limit` deviations, largest first. The `bins` are worth so many `rows`."""
        plan = self._plan
        counts = np.bincount((bins + plan.starts).ravel(), minlength=len(plan.shares))
        (expected, before), (observed, now) = plan.watched(plan.shares), plan.watched(counts / len(bins))
        tests = plan.tests
        found = deviations(observed, rows * now + TINY, expected, self.rows * before + TINY)
        found = np.sqrt((found**2 - 2 * math.log(len(tests))).clip(0))
        moved = [
            ColumnMove(*tests[at], expected[at].item(), observed[at].item(), found[at].item())
            for at in np.flatnonzero(found > limit)
        ]
        largest: dict[int, ColumnMove] = {}
        for move in sorted(
            moved, key=lambda each: -each.size * (2 if each.change in ("missing", "new_categories") else 1)
        ):
            largest.setdefault(move.column, move)  # where the others fell because of it, it is the news
        return sorted(largest.values(), key=lambda each: -each.size)


@dataclass(frozen=True)
class _Plan:
    """All the columns' bins side by side, so that a window's tests are a few operations on arrays."""

    starts: np.ndarray  # of each column's bins
    shares: np.ndarray
    tests: list[tuple[int, str]]  # the column, and the share in words
    bounds: np.ndarray  # [4, tests]: the bins of each share, and those that it is a share of

    @classmethod
    def of(cls, columns: Sequence[ColumnSummary]) -> "_Plan":
        starts = np.cumsum([0, *(len(each.shares) for each in columns)])
        tests, bounds = [], []
        for at, column in enumerate(columns):
            end = len(column.shares)
            for subject, part in column.tests():
                # Numbers are compared among those that are there, or a missing value would count as a low one.
                among = FIRST if part.stop is None else 0
                tests.append((at, subject))
                bounds.append(starts[at] + np.array([part.start, part.stop or end, among, end]))
        return cls(starts[:-1], np.concatenate([each.shares for each in columns]), tests, np.transpose(bounds))

    def watched(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each test's share, and the share of the rows that it is taken among."""
        start, stop, first, last = np.r_[0, shares.cumsum()][self.bounds]
        return ((stop - start) / np.maximum(last - first, TINY)).clip(0, 1), last - first


def _numbers(values: np.ndarray) -> np.ndarray:
    """The lowest whole number stands for a missing one."""
    if values.dtype.kind == "i" and values.itemsize >= 4:
        return np.where(values == np.iinfo(values.dtype).min, np.nan, values)
    return values.astype(float)


def _summary(values: np.ndarray, known: Sequence[str]) -> ColumnSummary:
    edges, categories = [], []
    if values.dtype.kind != "O":
        edges = _edges(_numbers(values))
    elif known:
        counts = pc.value_counts(pa.array(values, pa.string())).to_pylist()
        common = sorted((-each["counts"], each["values"]) for each in counts if each["counts"] >= LEAST_IN_A_BIN)
        categories = [name for _, name in common if name in set(known) - set(MISSING_CATEGORIES)][:MOST_CATEGORIES]
    bins = ColumnSummary([], edges, categories).bins(values, known)
    counts = np.bincount(bins, minlength=FIRST + max(len(edges) + 1, len(categories)))
    return ColumnSummary((counts / len(bins)).round(4).tolist(), edges, categories)


def _edges(numbers: np.ndarray) -> list[float]:
    """Near the deciles and, where one value such as 0 holds several of those, the quartiles of the rest too."""
    numbers = np.sort(numbers[np.isfinite(numbers)])
    if len(numbers) < 2 * LEAST_IN_A_BIN:
        return []
    deciles, ties = np.unique(np.quantile(numbers, DECILES, method="lower"), return_counts=True)
    rest = numbers[~np.isin(numbers, deciles[ties > 2])]
    few = len(rest) < 4 * LEAST_IN_A_BIN or ties.max() <= 2
    marks = np.unique([*deciles, *([] if few else np.quantile(rest, QUARTILES, method="lower"))])
    gap = np.diff(marks).min() if len(marks) > 1 else np.diff(np.unique(numbers)).min(initial=max(abs(marks[0]), 1.0))
    gaps = np.minimum(np.diff(marks, prepend=-np.inf), np.diff(marks, append=np.inf)) if len(marks) > 1 else [gap]
    steps = 10.0 ** np.floor(np.log10(gaps))
    edges = [float(f"{each:.12g}") for each in (np.floor(marks / steps + 1e-3) + 0.5) * steps]
    if ties.max() == len(DECILES):  # a constant, which may move either way
        edges.append(
            float(f"{edges[np.searchsorted(marks, deciles[0])] - steps[np.searchsorted(marks, deciles[0])]:.12g}")
        )
    return sorted(set(edges))
