"""Feed one row that was given as a dict, without first making a table of it.

Arrow takes some microseconds for each step on each column, which for one row is many times what the model takes. So
the cells that can be read in only one way are read here. A row with any other, such as a number that is written as
text, is left to `streaming.py`, which also matches the keys to the model's columns.

Feeds are the arrays that a graph is run on, by input name.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from calwrap.data.tables.cells import as_categories
from calwrap.data.tables.frames import Frame, convert_to_column
from calwrap.data.tables.numbers import EXACT_FLOATS
from calwrap.inputs.feeder import Feeds
from calwrap.inputs.reader import Reader
from calwrap.inputs.streaming import match_columns
from calwrap.inputs.table import ColumnReader
from calwrap.inputs.table_feeder import get_known_values, list_column_types

INTEGER_TYPES = frozenset({int, bool, np.int64})
PLAIN_TYPES = INTEGER_TYPES | {float, np.float64, np.float32, str, type(None)}
INPUT_TYPES = ("object", "float64", "float32", "int64")
REMEMBERED_KEY_LISTS = 16

ReadCell = Callable[[Any], Any]  # returns what the graph takes for a cell, or None if that is not plain


class SingleRowFeeder:
    """Makes the feeds of one row for one table model. It may be shared between threads."""

    def __init__(self, reader: ColumnReader) -> None:
        self._reader = reader
        self._match_keys = functools.lru_cache(REMEMBERED_KEY_LISTS)(functools.partial(_match_keys, reader))

    @classmethod
    def for_reader(cls, reader: Reader) -> "SingleRowFeeder | None":
        """Return the feeder for a table model that knows its columns by name, and None for any other model."""
        if not isinstance(reader, ColumnReader):
            return None
        ports = reader.ports
        if not all(port.width and len(port.shape) <= 2 and port.dtype.name in INPUT_TYPES for port in ports):
            return None
        return cls(reader) if len(reader.reading.columns) == len(list_column_types(ports, 0)) else None

    def make_feeds(self, given: Any) -> Feeds | None:
        """Return the feeds of a dict, or of a list of one dict. Return None for anything that needs a table."""
        row = given[0] if isinstance(given, list) and len(given) == 1 else given
        if not isinstance(row, dict) or set(map(type, row)) != {str}:
            return None
        if not PLAIN_TYPES.issuperset(map(type, row.values())):
            return None
        keys = self._match_keys(tuple(row))
        cells = [read_cell(row[key]) for key, read_cell in zip(keys, self._cell_readers, strict=True)]
        if None in cells:
            return None
        return {name: np.array(cells[span], dtype, ndmin=axes) for name, span, dtype, axes in self._inputs}

    @functools.cached_property
    def _cell_readers(self) -> list[ReadCell]:
        """The function that reads a cell of each of the model's columns."""
        readers: list[ReadCell] = []
        for column, dtype in enumerate(list_column_types(self._reader.ports, 0)):
            if dtype.kind == "O":
                readers.append(_make_category_reader(get_known_values(self._reader.categories, column)))
            else:
                readers.append(_read_float if dtype.kind == "f" else _read_integer)
        return readers

    @functools.cached_property
    def _inputs(self) -> list[tuple[str, slice, np.dtype, int]]:
        """Each of the graph's inputs, as its name, the columns that it takes, its type and its number of axes."""
        inputs = []
        start = 0
        for port in self._reader.ports:
            stop = start + (port.width or 0)
            inputs.append((port.name, slice(start, stop), port.dtype, len(port.shape)))
            start = stop
        return inputs


def _match_keys(reader: Reader, keys: tuple[str, ...]) -> list[str]:
    """Return the key that holds each of the model's columns, or raise the error of a table with these headings."""
    table_reader, _ = match_columns(reader, Frame.from_records([dict.fromkeys(keys)]))
    return [keys[position] for position in table_reader.choice.positions]


def _is_missing(cell: Any) -> bool:
    """Return whether a cell is None or NaN."""
    return cell is None or cell != cell


def _read_float(cell: Any) -> float | None:
    """Return a cell's number, or NaN if it is missing. Return None for text, and for a number that is huge."""
    if _is_missing(cell):
        return math.nan
    is_plain = not isinstance(cell, str) and -EXACT_FLOATS < cell < EXACT_FLOATS
    return float(cell) if is_plain else None


def _read_integer(cell: Any) -> int | None:
    """Return a cell that is an integer of a usual size, and None for any other."""
    is_plain = type(cell) in INTEGER_TYPES and -EXACT_FLOATS < cell < EXACT_FLOATS
    return int(cell) if is_plain else None


def _make_category_reader(known: Sequence[str]) -> ReadCell:
    """Return a function that gives a cell as the model spells its category. Any odd cell is read as a column of one."""

    def read_as_column(cell: Any) -> str:
        return as_categories(convert_to_column([cell]), known)[0]

    exact = frozenset(known)
    missing = read_as_column(None)

    def read_category(cell: Any) -> str:
        if cell in exact:
            return cell
        return missing if _is_missing(cell) else read_as_column(cell)

    return read_category
