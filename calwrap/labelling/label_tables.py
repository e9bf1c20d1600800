"""Read one table of labels: a sheet that `review` wrote, or a plain list of ids and labels.

A sheet is the CSV of randomly drawn rows that `calwrap review` writes for people to label. A key is the first cell of a
sheet's line, and identifies the line's row and the draw that chose it.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calwrap.data.labels import read_labels
from calwrap.data.reading import list_known_labels, read_name_columns
from calwrap.data.roles import Roles
from calwrap.data.tables.blocks import Block, Tabular
from calwrap.data.tables.csv_header import Hints
from calwrap.data.tables.formats import open_table
from calwrap.data.tables.frames import TITLE
from calwrap.data.tables.numbers import parse_numbers_leniently
from calwrap.data.truth_columns import LABEL_WORDS, TRUTH_WORDS, check_agreement, find_answer_columns
from calwrap.inputs.reader import Reader
from calwrap.labelling.keys import Key
from calwrap.labelling.label_cells import is_labelled, to_cells
from calwrap.schema.errors import CalwrapError
from calwrap.schema.flags import Flag

ID_WORDS = ("id", "logid", "path")


@dataclass(frozen=True)
class LabelTable:
    """One table of labels, not yet joined to the data. Each list and array has an entry for every line."""

    table: Tabular
    ids: list[str]  # of each line
    cells: np.ndarray  # its label, as `to_cells` gives it
    headings: list[str]  # of those cells
    keys: list[Key] | None  # of a sheet that has them
    is_sheet: bool  # its lines are a random sample, so a blank one is a row whose class is unknown

    @classmethod
    def read(cls, given: Any, roles: Roles, reader: Reader) -> "LabelTable":
        """Read a file or a data frame of labels, and work out whether it is a review sheet."""
        hints = Hints([("key",), (roles.id or "", *ID_WORDS), *roles.list_header_names(reader.reading)])
        table = open_table(given, hints)
        if table is None:
            raise CalwrapError(
                f'{Flag("labels")} must be a CSV, Parquet or JSON lines file with the columns "id" and "label".'
            )
        if table.title == TITLE:
            table.header.title = "The table of labels"
        keys = _read_keys(table) if has_keys(table) else None
        is_sheet = keys is not None or _is_sheet_without_keys(table)
        label_block = read_name_columns(table, _find_label_columns(table, roles, reader))
        if is_sheet and not reader.label_kind.is_exclusive:
            label_block = _fill_unmarked(label_block)
        labels = read_labels(label_block, list_known_labels(reader), partial=True)
        id_column = _find_id_column(table, roles, reader, is_sheet)
        if id_column is not None:
            ids = read_name_columns(table, [id_column]).columns[0].to_pylist()
        elif keys:
            ids = list(map(str, keys))
        else:
            raise CalwrapError(f'{table.title} has no "id" column, only {table.header}. Name it with {Flag("id")}.')
        headings = list(labels.classes or ()) if labels.values.ndim == 2 else ["label"]
        return cls(table, ids, to_cells(labels.values, labels.classes), headings, keys, is_sheet)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def title(self) -> str:
        return self.table.title

    @property
    def labelled(self) -> np.ndarray:
        return is_labelled(self.cells)

    def read_numbers(self, heading: str) -> np.ndarray | None:
        """Return the numbers under this heading, with NaN for any other cell, or None if there is no such column."""
        column = self.table.header.find(heading)
        return None if column is None else parse_numbers_leniently(read_name_columns(self.table, [column]).columns[0])


def is_review_sheet(table: Tabular, reader: Reader) -> bool:
    """Return whether `review` wrote this table: it has keys, or a column with each row's chance of being drawn."""
    has_chances = (
        "chance" not in reader.input_words and table.header.find_all_columns(["chance", "confidence"]) is not None
    )
    return has_chances or has_keys(table)


def has_keys(table: Tabular) -> bool:
    """Return whether the table has a column "key" whose first cells include a key that `review` wrote."""
    if "key" not in table.header.words:
        return False
    first_cells = table.sample([table.header.words.index("key")]).columns[0]
    return any(Key.parse(str(cell).strip()) for cell in first_cells.to_pylist())


def _is_sheet_without_keys(table: Tabular) -> bool:
    """Return whether a table has a sheet's other columns.

    The answers of `predict` have them too, but also have "abstain".
    """
    words = set(table.header.words)
    return "chance" in words or ({"class", "confidence"} <= words and "abstain" not in words)


def _read_keys(table: Tabular) -> list[Key]:
    """Return the key of each line, and raise an error for a line whose key was changed or is missing."""
    block = read_name_columns(table, [table.header.words.index("key")])
    keys = []
    for line, text in enumerate(block.columns[0].to_pylist()):
        key = Key.parse(text)
        if key is None:
            raise CalwrapError(
                f'{block.place(line)}: "{text[:70]}" is not a key as `review` wrote it. Restore that cell. Rows that '
                "`review` did not draw belong in a file of their own."
            )
        keys.append(key)
    return keys


def _find_id_column(table: Tabular, roles: Roles, reader: Reader, is_sheet: bool) -> int | None:
    """Return the column that names the rows, if there is one. A sheet names them under "id", whatever else it has."""
    named_column = roles.id or reader.reading.id_column or ""
    return table.header.find_first_column([*ID_WORDS, named_column] if is_sheet else [named_column, *ID_WORDS])


def _find_label_columns(table: Tabular, roles: Roles, reader: Reader) -> list[int]:
    """Return the columns that hold the true labels. A column of the model's own answers is never chosen unasked."""
    header = table.header
    recorded = reader.reading.label_columns
    if roles.label:
        return header.require_columns(roles.label, f" for {Flag('label')}")
    if not reader.label_kind.is_exclusive:
        return header.find_all_columns(recorded) or header.require_columns(
            reader.classes, ", which are the file's labels"
        )
    answers = find_answer_columns(table, inputs=(), recorded=())
    usual = [word for word in (*TRUTH_WORDS, *LABEL_WORDS) if word not in reader.input_words]
    candidates = [
        column
        for column in map(header.find, ["label", *recorded, *usual])
        if column is not None and column not in answers
    ]
    if not candidates:
        raise CalwrapError(f'{table.title} has no "label" column, only {header}. Name it with {Flag("label")}.')
    check_agreement(table, candidates[0], candidates)
    return candidates[:1]


def _fill_unmarked(block: Block) -> Block:
    """Return a multi-label sheet's cells with 0 in the empty ones of each row that has any mark."""
    empty = [pc.equal(column, "").to_numpy(zero_copy_only=False) for column in block.columns]
    has_mark = ~np.logical_and.reduce(empty)
    columns = [
        pc.if_else(pa.array(is_empty & has_mark), "0", cells)
        for is_empty, cells in zip(empty, block.columns, strict=True)
    ]
    return replace(block, columns=columns)
