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
from calwrap.schema.errors import CalwrapError, NoRowsError


class JsonLines(Tabular):
    def __init__(self, path: Path) -> None:
        """Any line may bring a new key, so the header takes a pass of its own."""
        self._path = path
        self.folder = path.parent
        keys: dict[str, object] = {}
        rows = cells = 0
        strays = []
        for number, record in self._records():
            if record is None:
                strays.append(number)
                continue
            keys.update(record)
            check_width(str(path), len(keys))
            rows += 1
            cells += len(record)
        if len(strays) > rows:
            raise CalwrapError(self._no_object(strays[0]))
        if not rows:
            raise NoRowsError(f"{path} has no rows.")
        check_keys(str(path), len(keys), rows, cells)
        self._keys = list(keys)
        self.header = Header(str(path), self._keys)

    def _records(self) -> Iterator[tuple[int, dict[str, object] | None]]:
        with lines_of(self._path) as lines:
            for line in filter(str.strip, lines):
                try:
                    # Python writes NaN, which is not JSON, and only its own slower parser reads that.
                    record = json.loads(line) if "NaN" in line or "Infinity" in line else msgspec.json.decode(line)
                except (ValueError, msgspec.MsgspecError, RecursionError):
                    record = None
                yield lines.number, record if isinstance(record, dict) else None

    def _no_object(self, line: int) -> str:
        return f"{self._path}, line {line}: this is not a JSON object. Put one whole object on each line."

    def _cells(self, keys: list[str]) -> Iterator[tuple[int, list[object]]]:
        for number, record in self._records():
            if record is None:
                self.faults.add(number, self._no_object(number))
            yield number, list(map((record or {}).get, keys))

    def _blocks(self, positions: Sequence[int], needed: int, rows: int) -> Iterator[Block]:
        cells = self._cells([self._keys[at] for at in positions])
        while some := dict(itertools.islice(cells, rows)):
            columns = [column_of(list(values)) for values in zip(*some.values(), strict=True)]
            yield Block(self.title, self.headings(positions), columns, np.array(list(some)), "line")
