"""Open a table in any format."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from calwrap.data.readers import records
from calwrap.data.readers.blocks import Block
from calwrap.data.readers.csv_files import Head, Layout, csv_blocks
from calwrap.system.files import existing_file

CSV = (".csv", ".tsv", ".txt")
SUFFIXES = (*CSV, *records.PARQUET, *records.JSON_LINES)
TITLE = "The data"


def is_table_file(given: object) -> bool:
    return isinstance(given, str | os.PathLike) and os.fspath(given).lower().endswith(SUFFIXES)


def is_csv(given: object) -> bool:
    return isinstance(given, str | os.PathLike) and os.fspath(given).lower().endswith(CSV)


def is_table(given: object) -> bool:
    return is_table_file(given) or records.is_frame(given) or records.is_records(given)


def table_blocks(given: Any, find_header: Callable[[Head], Layout]) -> Iterator[Block]:
    """At least one. Only a CSV's header needs finding."""
    return csv_blocks(find_header(Head(existing_file(given)))) if is_csv(given) else typed_blocks(given)


def typed_blocks(given: Any) -> Iterator[Block]:
    if isinstance(given, Block):
        return iter([given])
    if records.is_frame(given) or isinstance(given, Mapping):
        return iter([records.frame_block(TITLE, given)])
    if isinstance(given, list):
        return iter([records.records_block(TITLE, given)])
    path = existing_file(Path(given))
    return (records.parquet_blocks if path.suffix.lower() in records.PARQUET else records.json_lines_blocks)(path)
