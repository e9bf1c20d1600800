"""The labels of rows of which only some may have one."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from calwrap.data.classes import matched, positions_of
from calwrap.data.readers import arrays
from calwrap.data.readers.blocks import Table, column_among, column_for, word_of
from calwrap.data.readers.cells import MISSING, TRUTHS
from calwrap.data.readers.csv_files import Head, csv_blocks
from calwrap.data.readers.csv_labels import LABEL_WORDS
from calwrap.data.readers.folders import class_name
from calwrap.data.readers.objects import as_array
from calwrap.data.readers.table_formats import TITLE, is_csv, is_table, typed_blocks
from calwrap.data.roles import Roles
from calwrap.data.rows import NO_LABEL, Dataset, Rows
from calwrap.data.sources import ArraySource
from calwrap.schema.errors import CalwrapError


def some_labels(data: Any, roles: Roles, classes: Sequence[str], multi_label: bool) -> np.ndarray | None:
    """Of a table or of arrays, by position in `classes`. None if it has no column for them."""
    title = str(data) if isinstance(data, str | os.PathLike) else TITLE
    if is_table(data):
        cells = _table_cells(data, roles, title)
    else:
        if isinstance(data, str | os.PathLike) and Path(data).suffix.lower() in arrays.SUFFIXES:
            data = arrays.read_columns(Path(data))
        columns = {name.lower(): each for name, each in data.items()} if isinstance(data, Mapping) else {}
        names = [name.lower() for name in roles.label] or [name for name in ("labels", "label") if name in columns][:1]
        if lacking := [name for name in names if name not in columns]:
            raise CalwrapError(f'{title} has no array "{lacking[0]}" for --label.')
        cells = np.column_stack([as_array(columns[name]).astype(str) for name in names]) if names else None
        if cells is not None and "classes" in columns and not multi_label:
            by_number = {str(k): name for k, name in enumerate(as_array(columns["classes"]).astype(str))}
            cells = np.array([[by_number.get(_bare(cell), cell)] for cell in cells[:, 0]])
    if cells is None:
        return None
    if cells.shape[1] != (len(classes) if multi_label else 1):
        raise CalwrapError(f"{title} has {cells.shape[1]} labels for a row, which does not fit the file.")
    if not multi_label:
        return label_numbers(cells[:, 0].tolist(), classes, title)
    flags = np.vectorize(lambda cell: TRUTHS.get(_bare(cell).casefold(), NO_LABEL), [int])(cells)
    flags[(flags == NO_LABEL).any(1)] = NO_LABEL
    return flags[:, np.argsort(positions_of(roles.label, classes, title))] if len(roles.label) > 1 else flags


def label_numbers(cells: Sequence[str], classes: Sequence[str], title: str) -> np.ndarray:
    """An empty cell, "NA" or −1 is no label, unless it is the name of a class."""
    names = np.array(list(map(_bare, cells)))
    known, labels = (
        np.isin(names, classes) | ~np.isin(np.char.lower(names), (*MISSING, "-1")),
        np.full(len(names), NO_LABEL),
    )
    if known.any():
        distinct, which = np.unique(names[known], return_inverse=True)
        numbered = all(re.fullmatch(r"-?\d{1,9}", name) for name in distinct)
        rows = Rows.of(ArraySource({}), distinct.astype(int)[which] if numbered else which)
        labels[known] = matched(
            Dataset(title, {}, None if numbered else tuple(distinct.tolist())), rows, classes
        ).labels
    return labels


def _bare(cell: str) -> str:
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", class_name(cell))


def _table_cells(data: Any, roles: Roles, title: str) -> np.ndarray | None:
    words, inputs = (
        set(map(word_of, roles.label or LABEL_WORDS)),
        roles.intake.header_words() if roles.intake else set(),
    )
    layout = None
    if is_csv(data):
        layout = Head(Path(data)).naming(words | inputs)
        if layout is None or words.isdisjoint(map(word_of, layout.header)):
            if roles.label:
                raise CalwrapError(f'{title} has no column "{roles.label[0]}" for --label.')
            return None
    blocks = []
    for block in csv_blocks(layout) if layout else typed_blocks(data):
        usual = column_among(title, [word for word in LABEL_WORDS if word not in inputs], block.header)
        found: list[Any] = [column_for(title, "--label", name, block.header) for name in roles.label] or [usual]
        if found == [None]:
            blocks.append(np.full((len(block), 1), ""))
        else:
            blocks.append(np.array(list(Table.of([block.only(found)]).rows.values())))
    cells = np.concatenate(blocks)
    return cells if (cells != "").any() else None
