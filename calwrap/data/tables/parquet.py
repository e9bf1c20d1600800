"""A Parquet file, or a folder of its parts as Spark and pandas write them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from calwrap.data.tables.blocks import Block, Tabular
from calwrap.data.tables.frames import column_of
from calwrap.data.tables.header import Header
from calwrap.schema.errors import CalwrapError, cause

SUFFIXES = (".parquet", ".pq")
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def parts_in(folder: Path) -> list[Path]:
    """Those at its top, or under folders such as year=2024. A folder with anything else in it has none."""
    parts = []
    for entry in sorted(each for each in folder.iterdir() if not each.name.startswith((".", "_"))):
        if entry.is_dir() and "=" in entry.name:
            parts += parts_in(entry)
        elif entry.is_file() and entry.suffix.lower() in SUFFIXES:
            parts.append(entry)
        else:
            return []
    return parts


class Parquet(Tabular):
    def __init__(self, path: Path) -> None:
        self.folder = path.parent
        self._parts = {part: _partition(part.relative_to(path)) for part in parts_in(path)} if path.is_dir() else {}
        self._parts = self._parts or {path: {}}
        names: dict[str, None] = {}
        for part, partition in self._parts.items():
            with _opened(part) as file:
                names |= dict.fromkeys([*file.schema_arrow.names, *partition])
        self._names = list(names)
        self.header = Header(str(path), self._names)

    def _blocks(self, positions: Sequence[int], needed: int, rows: int) -> Iterator[Block]:
        names = [self._names[at] for at in positions]
        done = 0
        for part, partition in self._parts.items():
            with _opened(part) as file:
                stored = set(file.schema_arrow.names)
                for batch in file.iter_batches(rows, columns=[name for name in names if name in stored]):
                    columns = [
                        column_of(batch.column(name)) if name in stored else pa.repeat(partition.get(name), len(batch))
                        for name in names
                    ]
                    yield Block(self.title, self.headings(positions), columns, done + np.arange(len(batch)))
                    done += len(batch)


def _partition(part: Path) -> dict[str, str | None]:
    """The columns that its folders' names stand for."""
    pairs = (folder.partition("=")[::2] for folder in part.parts[:-1])
    return {unquote(key): None if value == NULL_PARTITION else unquote(value) for key, value in pairs}


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError, UnicodeError, KeyError) as error:
        raise CalwrapError(f"{path} is not a Parquet file that can be read: {cause(error)}.") from error
