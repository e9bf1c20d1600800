"""Tables whose cells have types: Parquet, JSON lines, DataFrames of pandas or Polars, and lists of dicts."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from calwrap.data.readers.blocks import BLOCK_ROWS, Block
from calwrap.data.readers.csv_files import not_utf8
from calwrap.schema.errors import CalwrapError, cause

PARQUET, JSON_LINES = (".parquet", ".pq"), (".jsonl", ".ndjson")
JSON_ROWS = 2**12


def is_frame(value: Any) -> bool:
    return isinstance(value, pa.Table) or (hasattr(value, "columns") and hasattr(value, "to_numpy"))


def is_records(value: Any) -> bool:
    """A list of dicts of single values."""
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, Mapping) and all(np.isscalar(each) or each is None for each in first.values())


def column_of(values: Any) -> pa.Array:
    """Values of mixed types become text."""
    try:
        found = values.to_arrow() if hasattr(values, "to_arrow") else values
        column = found if isinstance(found, pa.Array | pa.ChunkedArray) else pa.array(found, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        cells = (None if each is None or each != each else str(each).encode(errors="replace") for each in values)
        column = pa.array(cells, pa.binary()).cast(pa.string())
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def frame_block(title: str, frame: Any) -> Block:
    """Also from a dict of columns. pandas' default headings, 0, 1, 2…, are not names."""
    names = frame.column_names if isinstance(frame, pa.Table) else list(getattr(frame, "columns", frame))
    if len(set(names)) < len(names):
        raise CalwrapError(f"{title} has two columns of one name. Rename one.")
    columns = [column_of(frame[name]) for name in names]
    if len({len(each) for each in columns}) != 1 or not len(columns[0]):
        raise CalwrapError(f"{title} needs rows, and as many in each column.")
    header = [""] * len(names) if names == list(range(len(names))) else [str(name).strip() for name in names]
    return Block(title, header, columns, np.arange(len(columns[0])))


def records_block(title: str, records: Sequence[Any], header: Iterable[str] = ()) -> Block:
    """A key that a row lacks is a missing value."""
    if strays := [at for at, each in enumerate(records) if not isinstance(each, Mapping)]:
        raise CalwrapError(f"{title}, row {strays[0]}: a row must be an object that maps column names to values.")
    keys = dict.fromkeys(itertools.chain(header, itertools.chain.from_iterable(records)))
    if len(keys) * len(records) > 2**20 + 20 * sum(map(len, records)):
        raise CalwrapError(f"The rows of {title} have {len(keys):,} keys, and few of them in common.")
    return frame_block(title, {key: [each.get(key) for each in records] for key in keys})


def parquet_blocks(path: Path) -> Iterator[Block]:
    import pyarrow.parquet

    done = 0
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            for batch in filter(len, file.iter_batches(BLOCK_ROWS)):
                columns = list(map(column_of, batch.columns))
                yield Block(str(path), batch.schema.names, columns, done + np.arange(len(batch)))
                done += len(batch)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise CalwrapError(f"{path} is not a Parquet file that can be read: {cause(error)}.") from error
    if not done:
        raise CalwrapError(f"{path} has no rows.")


def json_lines_blocks(path: Path) -> Iterator[Block]:
    """pyarrow's own reader would turn text into dates, and refuse a column whose type changes further down."""

    def record(number: int, line: str) -> dict[str, object]:
        try:
            if isinstance(found := json.loads(line), dict):
                return {key.strip(): value for key, value in found.items()}
        except (ValueError, RecursionError):
            pass
        raise CalwrapError(f"{path}, line {number}: this is not a JSON object. Put one whole object on each line.")

    header: list[str] = []
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
            while some := dict(itertools.islice(lines, JSON_ROWS)):
                block = records_block(str(path), list(itertools.starmap(record, some.items())), header)
                header = block.header
                yield Block(str(path), header, block.columns, np.array(list(some)), "line")
    except UnicodeDecodeError as error:
        raise not_utf8(path) from error
    if not header:
        raise CalwrapError(f"{path} has no rows.")
