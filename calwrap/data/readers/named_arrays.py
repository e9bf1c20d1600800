"""Tell a model's inputs from the labels, ids and groups among named arrays."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from calwrap.data.labels import Labels, is_numeral, read_labels
from calwrap.data.readers.folders import class_name
from calwrap.data.readers.objects import as_array
from calwrap.data.roles import Roles
from calwrap.data.rows import NO_LABEL
from calwrap.data.sources import SCORE_NAMES, Columns
from calwrap.data.tables.blocks import Block
from calwrap.data.tables.cells import as_names, is_text
from calwrap.data.tables.frames import column_of
from calwrap.schema.errors import CalwrapError, listing
from calwrap.schema.reading import Reading

SPELLINGS = {"label": "labels"} | {name: name for name in ("labels", "images", "classes", *SCORE_NAMES)}


@dataclass(frozen=True)
class NamedArrays:
    rows: int
    inputs: Columns
    labels: Block | None
    classes: tuple[str, ...] | None  # the array `classes`
    ids: pa.Array | None
    by: dict[str, pa.Array]

    @classmethod
    def of(
        cls, title: str, given: Mapping[str, Any], roles: Roles, record: Reading, ports: Collection[str]
    ) -> "NamedArrays":
        """Every array but `labels`, `classes` and those that have a role is an input. An id may be one too."""
        columns = {_key(name): column for name, column in given.items() if column.shape}
        label_names = _present(title, columns, roles.label, roles) or _present(title, columns, record.label_columns)
        id_name = _present(title, columns, [roles.id or ""], roles)
        if roles.id is None:
            id_name = _present(title, columns, [record.id_column or ""])
        by_name = _present(title, columns, roles.by, roles) + _present(title, columns, [record.group_column or ""])
        label_names = label_names or _present(title, columns, ["labels"])
        taken = {"labels", "classes", *label_names, *(name for name in (*id_name, *by_name) if name not in ports)}
        inputs = {name: _as_input(column) for name, column in columns.items() if name not in taken}
        if not inputs or (roles.labelled == "all" and not label_names):
            raise CalwrapError(f'{title} needs an array called "labels" and the inputs. It has: {listing(given)}.')
        rows = _common_length(title, {name: len(column) for name, column in columns.items() if name != "classes"})

        classes = None
        if "classes" in columns and len(label_names) < 2:
            classes = tuple(map(class_name, np.asarray(columns["classes"]).astype(str).ravel()))
        labels = None
        if label_names and roles.labelled != "none":
            labels = _label_arrays(title, {name: np.asarray(columns[name]) for name in label_names}, classes, roles)
        ids = _names(title, id_name[0], columns[id_name[0]]) if id_name else None
        return cls(rows, inputs, labels, classes, ids, {name: _names(title, name, columns[name]) for name in by_name})

    def listed_labels(self, partial: bool) -> Labels:
        """Where `classes` lists the names, a label is one of them, or its position there."""
        assert self.labels and self.classes
        found = read_labels(self.labels, self.classes, partial, as_numbers=False)
        positions = {name: k for k, name in enumerate(self.classes)}
        if not is_text(self.labels.columns[0]):
            positions = {str(k): k for k in range(len(self.classes))}
        for name in found.names:
            if name not in positions:
                place = found.place_of(name)
                raise CalwrapError(f"{place}: the label {name[:40]} is not one of its {len(self.classes)} classes.")
        return Labels(np.array([*map(positions.get, found.names), NO_LABEL])[found.values], self.classes)


def label_block(title: str, given: Any, roles: Roles) -> Block:
    """One column of labels or, where a row has several, a column for each."""
    labels = as_array(given)
    several = labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "biuf"
    if several and (roles.labelled == "some" or (np.isin(labels, (0, 1)).all() and (labels.sum(1) != 1).any())):
        headings = [name if isinstance(name, str) else "" for name in getattr(given, "columns", [""] * labels.shape[1])]
        return Block(title, headings, list(map(column_of, labels.T)), np.arange(len(labels)))
    if not labels.shape or labels.size != len(labels) or labels.dtype.kind not in "biufUSO":
        raise CalwrapError(
            f"{title}: labels must be one number or name for each row, not {labels.dtype} {list(labels.shape)}. "
            "For one-hot labels, save labels.argmax(1). Several labels for a row must each be 0 or 1."
        )
    column = column_of(labels.ravel().astype(np.int8) if labels.dtype.kind == "b" else labels.ravel())
    block = Block(title, ["labels"], [column], np.arange(len(labels)))
    if labels.dtype.kind in "iuf":
        names = as_names(column)
        for name in names.unique().to_pylist():
            if not is_numeral(name) and (name or roles.labelled == "all"):
                place = block.place(names.index(name).as_py())
                raise CalwrapError(f"{place}: the label {name or 'nan'} is not a class number.")
    return block


def _label_arrays(title: str, arrays: dict[str, np.ndarray], classes: tuple[str, ...] | None, roles: Roles) -> Block:
    if len(arrays) > 1:
        if any(each.size != len(each) for each in arrays.values()):
            raise CalwrapError(f"{title}: each of the arrays {listing(arrays)} must have one value for each row.")
        columns = [column_of(each.ravel()) for each in arrays.values()]
        return Block(title, list(arrays), columns, np.arange(len(columns[0])))
    block = label_block(title, next(iter(arrays.values())), roles)
    if len(block.columns) == 1 or not classes:
        return block
    if len(classes) != len(block.columns):
        raise CalwrapError(f"{title} has {len(block.columns)} labels for each row, and {len(classes)} names for them.")
    return replace(block, headings=list(classes))


def _key(name: str) -> str:
    return SPELLINGS.get(str(name).lower(), name)


def _present(title: str, columns: Columns, names: Collection[str], asked: Roles | None = None) -> list[str]:
    """The arrays of these names, if all are there. Those that were `asked` for must be."""
    keys = [_key(name) for name in names if name]
    lacking = [key for key in keys if key not in columns]
    if lacking and asked and asked.labelled != "none":
        raise CalwrapError(f'{title} has no array "{lacking[0]}". It has: {listing(columns)}.')
    return [] if lacking else keys


def _as_input(column: Any) -> Any:
    return column.astype(str) if isinstance(column, np.ndarray) and column.dtype.kind == "O" else column


def _common_length(title: str, lengths: dict[str, int]) -> int:
    short = min(lengths, key=lengths.__getitem__)
    long = max(lengths, key=lengths.__getitem__)
    if lengths[short] != lengths[long]:
        raise CalwrapError(
            f'{title}: "{long}" has {lengths[long]:,} rows and "{short}" has {lengths[short]:,}, '
            f"so row {lengths[short]} is incomplete."
        )
    if not lengths[long]:
        raise CalwrapError(f"{title} has no rows.")
    return lengths[long]


def _names(title: str, name: str, column: Any) -> pa.Array:
    if column.size != len(column):
        raise CalwrapError(f'{title}: "{name}" must be one value for each row, not {list(column.shape)}.')
    return as_names(column_of(np.ravel(column)))
