"""Merge labels from several sources, and decide which to trust, for `wrap`, `evaluate`, `compare` and `monitor`.

A label is "believed", which means used, as far as its source is known. It belongs to one row (`joining`), a person gave
it (`data.truth_columns`), and it was drawn at random from the rows that it represents (`rounds`, `sampling_rates`).
`scoring.label_checks` adds what only the calibrated model can show: that the labels are not its own answers, and were
not used to fit it.

A sheet is the CSV of randomly drawn rows that `calwrap review` writes for people to label. A round is one random draw
of rows by `calwrap review`.

Labels that came with the data count in `monitor` beside those of `--labels`. The other commands measure on the sample
that `--labels` gives, and the rest can only teach `--learn`. Where `--labels` contradicts over a tenth of the data's
own labels, those are passed over with a warning.
"""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from calwrap.data.roles import Roles
from calwrap.data.rows import WHOLE, Dataset, Rows
from calwrap.inputs.reader import Reader
from calwrap.labelling.joining import join_labels
from calwrap.labelling.label_cells import from_cells, is_labelled, spell_as_classes, to_cells
from calwrap.labelling.label_tables import LabelTable
from calwrap.labelling.named_rows import NamedRows
from calwrap.labelling.rounds import DELETED, Round, find_rounds
from calwrap.schema.errors import CalwrapError, join_names
from calwrap.schema.flags import Flag
from calwrap.system.notices import note, warn

MOST_DISAGREEING = 0.1  # of the rows that both label. With more, the data's own labels are not believed


@dataclass(frozen=True)
class BelievedLabels:
    """The trusted labels of the data, merged from all their sources. Each array has an entry for every row."""

    title: str
    cells: np.ndarray  # as `to_cells` gives them
    headings: list[str]
    listed: np.ndarray  # a plain table of ids labels the row
    own: np.ndarray  # the label came with the data, and no table of labels has one for the row
    rounds: list[Round]  # that have any label

    @property
    def labelled(self) -> np.ndarray:
        return is_labelled(self.cells)

    @property
    def last_round(self) -> int:
        """The number of rounds so far, each of which is one more chance for a statistical test to pass by luck.

        A second draw from the same rows counts as another round, even if its sheet gives it the same number.
        """
        draws_by_pool = Counter(each.draw.pool for each in self.rounds if each.draw)
        return max([*(each.number for each in self.rounds), *draws_by_pool.values()], default=0)

    def find_drawn(self, rounds: Sequence[Round], whole: bool = False) -> tuple[np.ndarray, int]:
        """Return a mask of the rows that these rounds drew, and a count of the drawn rows that cannot be found.

        A round counts only up to its last labelled row or, with `whole`, to its end.
        """
        samples = [round_.rows if whole else round_.rows[: round_.reached] for round_ in rounds]
        places = np.concatenate([np.empty(0, int), *samples])
        return np.isin(np.arange(len(self.cells)), places), int((places == DELETED).sum())

    def label_rows(self, rows: Rows, chosen: np.ndarray, reader: Reader) -> Dataset:
        """Return the `chosen` rows with their labels, which they must all have."""
        labels = from_cells(self.cells[chosen], self.headings, self.title, reader)
        return Dataset(self.title, {WHOLE: replace(rows.take(chosen), labels=labels.values)}, labels.classes)


def list_tables(given: Any) -> list[Any]:
    """Return the tables that `--labels` names: one, a list of them, or paths with commas between them."""
    is_several = isinstance(given, list | tuple) and not any(isinstance(each, Mapping) for each in given)
    tables = []
    for item in given if is_several else [given]:
        if isinstance(item, str) and not os.path.exists(item):  # noqa: PTH110
            tables += [path.strip() for path in item.split(",") if path.strip()]
        elif item is not None:
            tables.append(item)
    return tables


def believe_labels(given: Any, data: NamedRows, roles: Roles, reader: Reader) -> BelievedLabels:
    """Read the tables that `--labels` names, match their lines to the data's rows, and return the trusted labels.

    A row that no table labels keeps the label that came with the data, unless the tables often contradict those.
    """
    tables = [LabelTable.read(each, roles, reader) for each in list_tables(given)]
    if not tables:
        raise CalwrapError(f"{Flag('labels')} names no file.")
    return believe_joined([(table, join_labels(table, data)) for table in tables], data, reader)


def believe_joined(joined: Sequence[tuple[LabelTable, np.ndarray]], data: NamedRows, reader: Reader) -> BelievedLabels:
    """Return the trusted labels from tables whose lines have already been matched to the rows of the data.

    Each item of `joined` is a table and, for each of its lines, the position of that line's row in the data.
    """
    title = join_names(dict.fromkeys(table.title for table, _ in joined))
    headings = joined[0][0].headings
    cells = _merge_tables(joined, data, title, reader)
    given = is_labelled(cells)
    if not given.any():
        raise CalwrapError(f"{title} labels no row of the data. Fill in its labels.")
    note(f"{title}: labels for {given.sum():,} of the {len(data):,} rows")

    listed = np.zeros(len(data), bool)
    for table, rows in joined:
        if not table.is_sheet:
            listed[rows[(rows >= 0) & table.labelled]] = True
    sheets = [(table, rows) for table, rows in joined if table.is_sheet]
    rounds = [each for each in find_rounds(sheets, data) if each.reached] if sheets else []

    own_cells = _believe_own_labels(data, cells, headings, title, reader)
    own = is_labelled(own_cells) & ~given
    if own.any():
        cells = spell_as_classes(np.where(own[:, None], own_cells, cells), reader)
    return BelievedLabels(title, cells, headings, listed=listed & given, own=own, rounds=rounds)


def _merge_tables(
    joined: Sequence[tuple[LabelTable, np.ndarray]], data: NamedRows, title: str, reader: Reader
) -> np.ndarray:
    """Return each row's label. A row that is given two different labels has none."""
    rows_by_table = []
    cells_by_table = []
    for table, rows in joined:
        if table.headings != joined[0][0].headings:
            raise CalwrapError(f"{table.title} and {joined[0][0].title} do not have the same columns of labels.")
        usable = (rows >= 0) & table.labelled
        rows_by_table.append(rows[usable])
        cells_by_table.append(table.cells[usable])
    rows = np.concatenate(rows_by_table)
    labels = np.concatenate(cells_by_table)
    cells = np.full((len(data), labels.shape[1]), "", object)
    cells[rows] = labels

    differs = (spell_as_classes(cells[rows], reader) != spell_as_classes(labels, reader)).any(1)
    differing = np.unique(rows[differs])
    repeated = np.setdiff1d(np.flatnonzero(np.bincount(rows) > 1), differing)
    faults = {"with the same label, and count once": repeated, "with different labels, and are left out": differing}
    for fault, doubled in faults.items():
        if len(doubled):
            warn(f"{len(doubled):,} ids in {title} are doubled {fault}: {name_rows(data, doubled)}.")
    cells[differing] = ""
    return cells


def _believe_own_labels(
    data: NamedRows, cells: np.ndarray, headings: list[str], title: str, reader: Reader
) -> np.ndarray:
    """Return the labels that came with the data, or empty cells if they disagree too often with `cells`.

    `cells` holds the labels from the separate tables, which are trusted more.
    """
    own_cells = to_cells(data.rows.labels, data.dataset.classes)
    count = int(is_labelled(own_cells).sum())
    blanks = np.full(cells.shape, "", object)
    if not count:
        return blanks
    if own_cells.shape != cells.shape or (
        own_cells.shape[1] > 1 and list(data.dataset.classes or headings) != headings
    ):
        warn(f"The {count:,} labels in the data are passed over, since they have other columns than {title}.")
        return blanks
    both = is_labelled(own_cells) & is_labelled(cells)
    differs = (spell_as_classes(own_cells[both], reader) != spell_as_classes(cells[both], reader)).any(1)
    finding = f"{title} contradicts the data's label for {differs.sum():,} of the {both.sum():,} rows that have both"
    if differs.sum() > MOST_DISAGREEING * both.sum():
        warn(f"{finding}, so the {count:,} labels in the data are passed over.")
        return blanks
    if differs.any():
        warn(f"{finding}, and is believed.")
    return own_cells


def name_rows(data: NamedRows, positions: np.ndarray) -> str:
    """Return the ids of the first few of these rows, for a message."""
    return join_names((data.ids[row][:40] for row in positions.tolist()), 5)
