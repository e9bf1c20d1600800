"""A feeder makes a graph's inputs from rows. There is a subclass for each kind of input.

The arrays that a graph is run on, by input name, are called feeds.

The backbone is the user's own model, as it sits inside a calibrated file. A gate is the part of a calibrated file that
abstains on inputs which are unlike the calibration rows.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from calwrap.data.rows import Rows
from calwrap.data.sources import Columns
from calwrap.inputs.images.views import Views
from calwrap.inputs.ports import match_arrays_to_ports
from calwrap.inputs.tokenizer import Tokenizer
from calwrap.schema.manifest import InputSpec
from calwrap.schema.port import Port
from calwrap.schema.preprocessing import Preprocessing
from calwrap.schema.reading import Kind

Feeds = Mapping[str, np.ndarray]  # an array for each of a graph's inputs, by that input's name
PROBE_ROWS = 3  # how many made-up rows are run to try a graph
BATCH_BYTES = 2**21  # larger batches run slower on a CPU, because their feature maps leave its cache
SCORING_VALUES = 2**14  # about how many input values are prepared at a time for a backbone
ASSUMED_SIZE = 128  # of a dimension that the graph leaves open


@dataclass(frozen=True)
class Batch:
    """The feeds of some rows, which a session runs together."""

    rows: np.ndarray | slice  # their positions among the rows that were fed
    feeds: Feeds


@dataclass(frozen=True)
class Feeder:
    """Turns rows into the arrays that one graph takes, and splits those into batches.

    This class feeds the plainest kind of input itself: named arrays, which go in as they are.
    """

    kind: Kind
    spec: InputSpec
    ports: Sequence[Port]
    metadata: Mapping[str, str]  # the file's, which holds any tokenizer and the categories of a table
    batch_growth: int = 1  # batches are this many times as large as usual

    counts_words: ClassVar[bool] = False  # the file can refuse a text that has too few known words
    rows_in_a_run: ClassVar[int] = 64  # the default batch size when predicting

    @property
    def scoring_rows(self) -> int:
        """How many rows to prepare at a time for a backbone."""
        values_per_row = np.prod([size or ASSUMED_SIZE for size in self.ports[0].shape[1:]]) if self.ports else 1
        return int(np.clip(SCORING_VALUES // values_per_row, 8, 512))

    @property
    def prefix(self) -> Preprocessing | None:
        """The preprocessing that the file itself runs before the backbone."""
        return None

    @property
    def tokenizer(self) -> Tokenizer | None:
        return None

    @property
    def gate_categories(self) -> Sequence[Sequence[str]] | None:
        """The values that the model knows for each column of a table, or None if a gate can read no columns."""
        return None

    def size_for_cascade(self, kept: float) -> "Feeder":
        """Return the feeder for a whole cascade, whose first model keeps this share of the rows."""
        return self

    def make_feeds(self, columns: Columns, index: np.ndarray) -> Feeds:
        """Return the graph's inputs for the rows at `index`."""
        return match_arrays_to_ports(self.ports, columns, index)

    def make_probe(self) -> Feeds | None:
        """Return a few made-up rows to try the graph on, or None if their shape is not known."""
        if not all(port.shape and all(port.shape[1:]) for port in self.ports):
            return None
        random = np.random.default_rng(0)
        feeds = {}
        for port in self.ports:
            shape = (PROBE_ROWS, *(size or 1 for size in port.shape[1:]))
            values = np.full(shape, "a") if port.dtype.kind == "O" else random.random(shape)
            feeds[port.name] = values.astype(port.dtype)
        return feeds

    def split_batches(self, feeds: Feeds, most_rows: int, on_cpu: bool) -> Iterator[Batch]:
        """Yield the feeds in batches of at most `most_rows`, or of fewer where that runs faster."""
        count = count_rows(feeds)
        if on_cpu:
            total_bytes = max(1, sum(values.nbytes for values in feeds.values()))
            most_rows = min(most_rows, max(1, BATCH_BYTES * count // total_bytes))
        for start in range(0, count, most_rows):
            rows = slice(start, start + most_rows)
            yield Batch(rows, {name: values[rows] for name, values in feeds.items()})

    def split_columns(self, feeds: Feeds) -> list[np.ndarray]:
        """Return each column of a table as the model receives it. Other kinds of input have no columns."""
        return []

    def find_preprocessing(self, rows: Rows) -> Preprocessing | None:
        """Return how these rows must be prepared if they are raw images, and otherwise None."""
        return None

    def plan_views(self, rows: Rows, allowed: np.ndarray, scored_rows: int, seed: int) -> Views | None:
        """Return corrupted copies of the `allowed` rows to rehearse on, or None if the rows are not images."""
        return None

    def make_excerpts(self, rows: Rows, seed: int) -> Rows | None:
        """Return a short part of each long row, which a gate should also take for familiar. Only texts have parts."""
        return None

    def find_cache_key(self, rows: Rows) -> str | None:
        """Return whatever else these rows' scores depend on, beside the backbone and its preprocessing."""
        return None

    def warn_of_truncation(self, rows: Rows) -> None:
        """Warn if the model will read only a part of some of these rows."""


@dataclass(frozen=True)
class ScoreFeeder(Feeder):
    """Feeds saved scores to a graph that only turns them into logits."""

    rows_in_a_run = 2**13

    @property
    def scoring_rows(self) -> int:
        """How many rows to prepare at a time for a backbone."""
        return int(np.clip(2**19 // (self.ports[0].width or 1), 8, 512))


def count_rows(feeds: Feeds) -> int:
    """Return how many rows these feeds hold."""
    return len(next(iter(feeds.values())))
