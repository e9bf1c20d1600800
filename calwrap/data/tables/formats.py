"""Open a table in any format."""

import os
from pathlib import Path
from typing import Any

from calwrap.data.tables import parquet
from calwrap.data.tables.blocks import Tabular
from calwrap.data.tables.csv_files import CsvFile
from calwrap.data.tables.csv_header import Hints
from calwrap.data.tables.frames import Frame, is_frame, is_records
from calwrap.data.tables.json_lines import JsonLines
from calwrap.system.files import existing_file

CSV, JSON_LINES = (".csv", ".tsv", ".txt"), (".jsonl", ".ndjson")
SUFFIXES = (*CSV, *JSON_LINES, *parquet.SUFFIXES)


def suffix_of(path: str | os.PathLike[str]) -> str:
    """That of the format, whether or not the file is gzipped."""
    return Path(os.fspath(path).lower().removesuffix(".gz")).suffix


def is_table_file(given: object) -> bool:
    if not isinstance(given, str | os.PathLike):
        return False
    if os.path.isdir(given):  # noqa: PTH112  (Path.is_dir raises on an overlong name)
        return bool(parquet.parts_in(Path(given)))
    return suffix_of(given) in SUFFIXES


def is_table(given: object) -> bool:
    return isinstance(given, Tabular) or is_table_file(given) or is_frame(given) or is_records(given)


def open_table(given: Any, hints: Hints) -> Tabular | None:
    """None if it is no table. Only a CSV's header needs finding."""
    if isinstance(given, Tabular):
        return given
    if is_frame(given):
        return Frame.of(given)
    if is_records(given):
        return Frame.of_records(given)
    if not is_table_file(given):
        return None
    if Path(given).is_dir() or suffix_of(given) in parquet.SUFFIXES:
        return parquet.Parquet(Path(given) if Path(given).is_dir() else existing_file(given))
    return CsvFile(existing_file(given), hints) if suffix_of(given) in CSV else JsonLines(existing_file(given))
