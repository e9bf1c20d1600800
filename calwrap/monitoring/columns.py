"""A coarse summary of each of a table's columns, and the test of whether later rows are like it.

It holds shares between rounded edges, and those of the common categories, so it gives no row away.

The edges lie near the deciles, and the categories are the 20 commonest that had ten rows or more. A G-test is applied
to the share above each edge, of each category, of missing values, and of categories that the model does not know, with
an allowance for all those tests together. A column's `size` is the largest change in such a share, which for numbers is
close to the Kolmogorov–Smirnov distance. Each column is read alone, so a change in how two of them go together shows
only in the answers.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calwrap.calibration.shares import measure_share_deviations
from calwrap.data.tables.cells import MISSING_CATEGORIES
from calwrap.schema.figures import Count, Share

TINY = 1e-9  # keeps a divisor above 0
MOST_SUMMED = 20_000  # rows that a summary is made from
LEAST_IN_A_BIN = 10  # rows
MOST_CATEGORIES = 20  # that get a bin of their own
MISSING, NEW, RARE, FIRST = range(4)  # every column has the first three bins, and its own start at FIRST
DECILES = np.linspace(0.1, 0.9, 9)
QUARTILES = np.linspace(0.25, 0.75, 3)


@dataclass(frozen=True)
class ColumnSummary:
    """A histogram of one column on the calibration rows."""

    shares: list[Share]  # of each bin
    edges: list[float] = field(default_factory=list)  # between the bins of numbers
    categories: list[str] = field(default_factory=list)  # that have a bin of their own

    @property
    def is_whole(self) -> bool:
        """Whether there is a share for each bin, and the bins' numbers fit in a byte."""
        return len(self.shares) == FIRST + max(len(self.edges) + 1, len(self.categories)) < 256

    def find_bins(self, values: np.ndarray, known: Sequence[str]) -> np.ndarray:
        """Return each value's bin. `known` are the categories that the model has for this column, if any."""
        if values.dtype.kind == "O":
            return self._find_text_bins(values, known)
        numbers = _convert_to_floats(values)
        bins = FIRST + np.searchsorted(self.edges, numbers)
        if known:
            is_known = np.isin(numbers, np.array(known, float).astype(values.dtype))
            bins = np.where(is_known, bins, NEW)
        return np.where(np.isnan(numbers), MISSING, bins).astype(np.uint8)

    def _find_text_bins(self, values: np.ndarray, known: Sequence[str]) -> np.ndarray:
        """Return each string's bin. A column of free text has no categories, and is only missing or not."""
        rare = [name for name in known if name not in MISSING_CATEGORIES]
        names = [*MISSING_CATEGORIES, *self.categories, *rare]  # a name that stands twice is found at its first place
        bins = [MISSING] * len(MISSING_CATEGORIES)
        bins += range(FIRST, FIRST + len(self.categories))
        bins += [RARE] * len(rare)
        bins.append(NEW if known else RARE)  # at place −1, for every other string
        places = pc.index_in(pa.array(values, pa.string()), pa.array(names, pa.string())).fill_null(-1)
        return np.array(bins, np.uint8)[places.to_numpy()]

    def list_watched_shares(self) -> Iterator[tuple[str, slice]]:
        """Yield each share that is tested for drift: its description, and the bins that make it up."""
        yield "that is missing", slice(MISSING, MISSING + 1)
        yield "of new categories", slice(NEW, NEW + 1)
        if self.categories:
            yield "of rare categories", slice(RARE, RARE + 1)
        for number, name in enumerate(self.categories, FIRST):
            yield f'of "{name[:40]}"', slice(number, number + 1)
        for number, edge in enumerate(self.edges, FIRST):
            yield f"above {edge:,.10g}", slice(number + 1, None)


@dataclass(frozen=True)
class ColumnMove:
    """How far one share of a column's values lies from that share on the calibration rows."""

    column: int
    subject: str  # such as "above 40.5"
    expected: float
    observed: float
    deviations: float  # less what the largest of so many tests has by chance

    @property
    def size(self) -> float:
        """The distance between the observed share and the expected one."""
        return abs(self.observed - self.expected)

    @property
    def change(self) -> str:
        """The kind of move: higher, lower, missing, new_categories or categories."""
        if self.subject.startswith("above"):
            return "higher" if self.observed > self.expected else "lower"
        return {"that is missing": "missing", "of new categories": "new_categories"}.get(self.subject, "categories")

    @property
    def importance(self) -> float:
        """The size, doubled for missing values and new categories: a rise in those makes the other shares fall."""
        return self.size * (2 if self.change in ("missing", "new_categories") else 1)


@dataclass(frozen=True)
class TableSummary:
    """A histogram of each of a table's columns on the calibration rows."""

    rows: Count  # the effective sample size
    columns: list[ColumnSummary]

    @classmethod
    def fit(cls, values: Sequence[np.ndarray], known: Sequence[Sequence[str]], rows: int) -> "TableSummary":
        """Summarise the columns in `values`, given the model's categories for each and the effective sample size."""
        return cls(min(rows, len(values[0])), list(map(_summarise_column, values, known)))

    def find_bins(self, values: Sequence[np.ndarray], known: Sequence[Sequence[str]]) -> np.ndarray:
        """Return the bin of each value, as uint8 of shape [rows, columns]."""
        return np.column_stack(list(map(ColumnSummary.find_bins, self.columns, values, known)))

    @cached_property
    def _layout(self) -> "_BinLayout":
        return _BinLayout.from_columns(self.columns)

    def find_moves(self, bins: np.ndarray, rows: float, limit: float) -> list[ColumnMove]:
        """Return the main move of each column that lies beyond `limit` deviations, largest first.

        `rows` is the effective sample size of the rows in `bins`.
        """
        layout = self._layout
        counts = np.bincount((bins + layout.starts).ravel(), minlength=len(layout.shares))
        expected, expected_base = layout.sum_watched_shares(layout.shares)
        observed, observed_base = layout.sum_watched_shares(counts / len(bins))
        distances = measure_share_deviations(
            observed, rows * observed_base + TINY, expected, self.rows * expected_base + TINY
        )
        corrected = np.sqrt((distances**2 - 2 * math.log(len(layout.tests))).clip(0))
        drifted = [
            ColumnMove(*layout.tests[test], expected[test].item(), observed[test].item(), corrected[test].item())
            for test in np.flatnonzero(corrected > limit)
        ]
        by_column: dict[int, ColumnMove] = {}
        for move in sorted(drifted, key=lambda move: -move.importance):
            by_column.setdefault(move.column, move)
        return sorted(by_column.values(), key=lambda move: -move.size)


@dataclass(frozen=True)
class _BinLayout:
    """All the columns' bins side by side, so that a window's tests are a few operations on arrays."""

    starts: np.ndarray  # of each column's bins
    shares: np.ndarray
    tests: list[tuple[int, str]]  # the column, and the share in words
    bounds: np.ndarray  # [4, tests]: the bins of each share, and those that it is a share of

    @classmethod
    def from_columns(cls, columns: Sequence[ColumnSummary]) -> "_BinLayout":
        starts = np.cumsum([0, *(len(column.shares) for column in columns)])
        tests = []
        bounds = []
        for index, column in enumerate(columns):
            end = len(column.shares)
            for subject, part in column.list_watched_shares():
                # Numbers are compared among those that are there, or a missing value would count as a low one.
                base_start = FIRST if part.stop is None else 0
                tests.append((index, subject))
                bounds.append(starts[index] + np.array([part.start, part.stop or end, base_start, end]))
        shares = np.concatenate([column.shares for column in columns])
        return cls(starts=starts[:-1], shares=shares, tests=tests, bounds=np.transpose(bounds))

    def sum_watched_shares(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each test's share, and its base: the share of all the rows that it is taken among."""
        start, stop, base_start, base_stop = np.r_[0, shares.cumsum()][self.bounds]
        base = base_stop - base_start
        return ((stop - start) / np.maximum(base, TINY)).clip(0, 1), base


def _convert_to_floats(values: np.ndarray) -> np.ndarray:
    """Return the values as floats, with NaN for the lowest integer, which stands for a missing value."""
    if values.dtype.kind == "i" and values.itemsize >= 4:
        return np.where(values == np.iinfo(values.dtype).min, np.nan, values)
    return values.astype(float)


def _summarise_column(values: np.ndarray, known: Sequence[str]) -> ColumnSummary:
    """Choose a column's bins, and return the share of its values in each."""
    edges = []
    categories = []
    if values.dtype.kind != "O":
        edges = _choose_edges(_convert_to_floats(values))
    elif known:
        categories = _choose_categories(values, known)
    bins = ColumnSummary([], edges, categories).find_bins(values, known)
    counts = np.bincount(bins, minlength=FIRST + max(len(edges) + 1, len(categories)))
    return ColumnSummary((counts / len(bins)).round(4).tolist(), edges, categories)


def _choose_categories(values: np.ndarray, known: Sequence[str]) -> list[str]:
    """Return the known categories that are common enough for a bin of their own, commonest first."""
    tallies = pc.value_counts(pa.array(values, pa.string())).to_pylist()
    common = sorted((-tally["counts"], tally["values"]) for tally in tallies if tally["counts"] >= LEAST_IN_A_BIN)
    eligible = set(known) - set(MISSING_CATEGORIES)
    return [name for _, name in common if name in eligible][:MOST_CATEGORIES]


def _choose_edges(numbers: np.ndarray) -> list[float]:
    """Return rounded edges between bins, near the deciles of the numbers.

    Where one value such as 0 holds several deciles, the quartiles of the other values get edges too.
    """
    numbers = np.sort(numbers[np.isfinite(numbers)])
    if len(numbers) < 2 * LEAST_IN_A_BIN:
        return []
    deciles, ties = np.unique(np.quantile(numbers, DECILES, method="lower"), return_counts=True)
    untied = numbers[~np.isin(numbers, deciles[ties > 2])]
    marks = deciles
    if ties.max() > 2 and len(untied) >= 4 * LEAST_IN_A_BIN:
        marks = np.union1d(deciles, np.quantile(untied, QUARTILES, method="lower"))
    steps = _choose_rounding_steps(marks, numbers)
    edges = [_drop_float_noise(edge) for edge in (np.floor(marks / steps + 1e-3) + 0.5) * steps]
    if ties.max() == len(DECILES):  # a constant may move either way, so it gets an edge below it too
        constant = np.searchsorted(marks, deciles[0])
        edges.append(_drop_float_noise(edges[constant] - steps[constant]))
    return sorted(set(edges))


def _choose_rounding_steps(marks: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Return for each mark the largest power of ten that is within the gap to its nearest neighbour."""
    if len(marks) > 1:
        gaps = np.minimum(np.diff(marks, prepend=-np.inf), np.diff(marks, append=np.inf))
    else:
        gaps = np.array([np.diff(np.unique(numbers)).min(initial=max(abs(marks[0]), 1.0))])
    return 10.0 ** np.floor(np.log10(gaps))


def _drop_float_noise(number: float) -> float:
    """Round to 12 significant digits, so that 0.35000000000000003 is stored as 0.35."""
    return float(f"{number:.12g}")
