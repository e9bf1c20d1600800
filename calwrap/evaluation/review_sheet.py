"""The CSV that `review` writes, and that becomes a table of labels once it is filled in."""

import contextlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calwrap.data.late_labels import Named
from calwrap.data.roles import REVIEW_COLUMNS
from calwrap.data.rows import WHOLE
from calwrap.data.sources import FileSource
from calwrap.data.tables.cells import as_text
from calwrap.data.tables.csv_files import CsvFile
from calwrap.data.tables.csv_header import Hints
from calwrap.data.tables.header import word_of
from calwrap.inputs.text import TEXT_WORDS
from calwrap.schema.errors import CalwrapError
from calwrap.system.outputs import OutputKind

OWN_COLUMNS = ("id", "class", "confidence", "chance", "label")


def _state(path: Path) -> bytes:
    """Every column after "chance" is for labels."""
    with contextlib.suppress(CalwrapError):
        table = CsvFile(path, Hints([("chance",), ("confidence",)]))
        last = table.header.required(REVIEW_COLUMNS, "")[0]
        cells = (column for block in table.blocks(range(last + 1, len(table.header))) for column in block.columns)
        if last + 1 < len(table.header) and not any(pc.any(pc.not_equal(each, "")).as_py() for each in cells):
            return b"blank"
    return b"other"


BLANK_SHEET = OutputKind("a list of rows to label that is still blank,", rb"blank", _state)


def inputs_of(named: Named, picked: np.ndarray, sheet: Path) -> dict[str, list[str]]:
    """What a person needs to label these rows, which are in ascending order."""
    source = named.dataset.split(WHOLE).source
    if isinstance(source, FileSource):
        return {"path": [_from_sheet(source.paths[row], sheet) for row in picked]}
    table, reading = named.table, named.dataset.reading
    if table is None or reading is None:
        return {}
    wanted = [reading.id_column or "", reading.group_column or "", *reading.columns]
    found = [*map(table.header.find, wanted), table.header.first_of(TEXT_WORDS)]
    positions = [at for at in dict.fromkeys(found) if at is not None and table.header.words[at] != "id"]
    parts: list[list[pa.Array]] = [[] for _ in positions]
    start = 0
    for block in table.blocks(positions):
        own = picked[(picked >= start) & (picked < start + len(block))] - start
        for part, column in zip(parts, block.columns, strict=True):
            part += as_text(column.take(own)).to_pylist()
        start += len(block)
    names = (f"input {name}" if word_of(name) in OWN_COLUMNS else name for name in table.headings(positions))
    return dict(zip(names, parts, strict=True))


def _from_sheet(path: Path, sheet: Path) -> str:
    """Paths in a table start from its own folder."""
    whole, folder = path.absolute(), sheet.absolute().parent
    return (whole.relative_to(folder) if whole.is_relative_to(folder) else whole).as_posix()
