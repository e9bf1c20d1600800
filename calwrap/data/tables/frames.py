"""Tables in memory: DataFrames of pandas or Polars, Arrow's tables, dicts of columns and lists of dicts."""

import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from calwrap.data.tables.blocks import Block, Tabular
from calwrap.data.tables.header import Header, check_width
from calwrap.schema.errors import CalwrapError

TITLE = "The data"
NO_OBJECT = "{}, row {}: a row must be an object that maps column names to values."


def is_frame(value: Any) -> bool:
    return isinstance(value, pa.Table | pa.RecordBatch) or (hasattr(value, "columns") and hasattr(value, "to_numpy"))


def is_records(value: Any) -> bool:
    """A list of dicts, unless they are the items of a data set of images or tensors."""
    first = value[0] if isinstance(value, list) and value else None
    if not isinstance(first, Mapping):
        return False
    return not any(getattr(each, "ndim", 0) > 1 or isinstance(each, Image.Image) for each in first.values())


def is_column(value: Any) -> bool:
    """One value for each row."""
    if hasattr(value, "shape"):
        return len(value.shape) == 1 or tuple(value.shape[1:]) == (1,)
    return isinstance(value, list | tuple | range | pa.Array | pa.ChunkedArray)


def is_dict_of_columns(given: Mapping[str, Any]) -> bool:
    """And not one of named arrays, which has a matrix or a list of classes."""
    nested = any(isinstance(each, list) and each and np.ndim(each[0]) for each in given.values())
    return bool(given) and "classes" not in given and all(map(is_column, given.values())) and not nested


def column_of(values: Any) -> pa.Array:
    """Values of mixed types become text."""
    if hasattr(values, "detach") or getattr(values, "ndim", 1) == 2:
        values = np.ravel(values)
    if _holds_documents(values):
        return _as_texts(values)
    try:
        found = values.to_arrow() if hasattr(values, "to_arrow") else values
        column = found if isinstance(found, pa.Array | pa.ChunkedArray) else pa.array(found, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        column = _as_texts(values)
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _holds_documents(values: Any) -> bool:
    """Dicts stay JSON, unless they hold an image: in an Arrow struct, each row would have the keys of all."""
    is_python = isinstance(values, list) or str(getattr(values, "dtype", "")) == "object"
    first = next((each for each in values if each is not None), None) if is_python else None
    return isinstance(first, list) or (isinstance(first, dict) and "bytes" not in first)


def _as_texts(values: Any) -> pa.Array:
    return pa.array(map(_as_bytes, values), pa.binary()).cast(pa.string())


def _as_bytes(value: object) -> bytes | None:
    """The text that the value would have in a column of its own type."""
    if value is None or (not isinstance(value, str) and str(value) in ("nan", "<NA>", "NaT")):
        return None
    if isinstance(value, list | dict | np.ndarray):
        value = json.dumps(value, default=lambda each: each.tolist() if hasattr(each, "tolist") else str(each))
    elif isinstance(value, bool | np.bool_):
        value = str(value).lower()
    elif isinstance(value, float | np.floating) and float(value).is_integer() and abs(float(value)) < 2**53:
        value = int(value)
    return str(value).encode(errors="replace")


class Frame(Tabular):
    def __init__(self, title: str, names: Sequence[object], column: Callable[[int], Any], rows: int) -> None:
        """pandas' default headings, 0, 1, 2…, are not names."""
        unnamed = list(names) == list(range(len(names)))
        self.header = Header(title, ["" if unnamed else str(name) for name in names])
        self._column = column
        self._rows = rows
        self._strays: list[int] = []  # records that are no mappings

    @classmethod
    def of(cls, frame: Any, title: str = TITLE) -> "Frame":
        """Also from a dict of columns."""
        if isinstance(frame, pa.Table | pa.RecordBatch):
            return cls(title, frame.schema.names, frame.column, len(frame))
        names = list(getattr(frame, "columns", frame))
        if hasattr(frame, "iloc"):
            return cls(title, names, lambda at: frame.iloc[:, at], len(frame))
        lengths = {len(frame[name]) for name in names if is_column(frame[name])}
        if len(lengths) != 1:
            raise CalwrapError(f"{title} needs rows, and as many in each column.")
        return cls(title, names, lambda at: frame[names[at]], lengths.pop())

    @classmethod
    def of_records(cls, records: Sequence[Any], title: str = TITLE) -> "Frame":
        """A key that a row lacks is a missing value."""
        strays = [at for at, each in enumerate(records) if not isinstance(each, Mapping)]
        if len(strays) == len(records):
            raise CalwrapError(NO_OBJECT.format(title, 0))
        records = [each if isinstance(each, Mapping) else {} for each in records]
        keys = list(dict.fromkeys(itertools.chain.from_iterable(records)))
        check_keys(title, len(keys), len(records), sum(map(len, records)))
        frame = cls(title, keys, lambda at: [each.get(keys[at]) for each in records], len(records))
        frame._strays = strays
        return frame

    def _blocks(self, positions: Sequence[int], needed: int, rows: int) -> Iterator[Block]:
        for row in self._strays:
            self.faults.add(row, NO_OBJECT.format(self.title, row))
        columns = [column_of(self._column(at)) for at in positions]
        whole = Block(self.title, self.headings(positions), columns, np.arange(self._rows))
        return (whole.rows(start, start + rows) for start in range(0, self._rows, rows))


def check_keys(title: str, keys: int, rows: int, cells: int) -> None:
    """Rows that each have keys of their own would make a huge table of missing values."""
    check_width(title, keys)
    if keys * rows > 2**20 + 20 * cells:
        raise CalwrapError(f"The rows of {title} have {keys:,} keys, and few of them in common.")
