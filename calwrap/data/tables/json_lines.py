"""JSON lines. pyarrow's own reader would turn text into dates, and refuse a column whose type changes further down."""

import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np

from calwrap.data.tables.blocks import Block, Tabular
from calwrap.data.tables.frames import check_keys, column_of
from calwrap.data.tables.header import Header, check_width
from calwrap.data.tables.text_files import lines_of
from calwrap.schema.errors import CalwrapError


class JsonLines(Tabular):
    def __init__(self, path: Path) -> None:
        """Any line may bring a new key, so the header takes a pass of its own."""
        self._path = path
        self.folder = path.parent
        keys: dict[str, object] = {}
        rows = cells = 0
        for _, record in self._records():
            keys.update(record)
            check_width(str(path), len(keys))
            rows += 1
            cells += len(record)
        if not rows:
            raise CalwrapError(f"{path} has no rows.")
        check_keys(str(path), len(keys), rows, cells)
        self._keys = list(keys)
        self.header = Header(str(path), self._keys)

    def _records(self) -> Iterator[tuple[int, dict[str, object]]]:
        with lines_of(self._path) as lines:
            for line in filter(str.strip, lines):
                try:
                    # Python writes NaN, which is not JSON, and only its own slower parser reads that.
                    record = json.loads(line) if "NaN" in line or "Infinity" in line else msgspec.json.decode(line)
                except (ValueError, msgspec.MsgspecError, RecursionError):
                    record = None
                if not isinstance(record, dict):
                    raise CalwrapError(
                        f"{self._path}, line {lines.number}: this is not a JSON object. "
                        "Put one whole object on each line."
                    )
                yield lines.number, record

    def _blocks(self, positions: Sequence[int], needed: int, rows: int) -> Iterator[Block]:
        keys = [self._keys[at] for at in positions]
        cells = ((number, list(map(record.get, keys))) for number, record in self._records())
        while some := dict(itertools.islice(cells, rows)):
            columns = [column_of(list(values)) for values in zip(*some.values(), strict=True)]
            yield Block(self.title, self.headings(positions), columns, np.array(list(some)), "line")
