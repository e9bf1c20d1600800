"""What every format of table is read into: blocks of rows, of just the columns that are asked for."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from calwrap.data.tables.header import Header
from calwrap.schema.errors import CalwrapError, NoRowsError

BLOCK_ROWS, SAMPLE_ROWS = 2**14, 1000


class Faults:
    """What becomes of a row that cannot be read: it stops the reading, or it is set aside with its first error."""

    def __init__(self, set_aside: bool = False) -> None:
        self._set_aside = set_aside
        self._errors: dict[int, str] = {}

    def add(self, number: int, message: str) -> None:
        if not self._set_aside:
            raise CalwrapError(message)
        self._errors.setdefault(number, message)

    def taken(self, numbers: np.ndarray) -> dict[int, str]:
        """The errors of these rows, by their place among them."""
        places = np.flatnonzero(np.isin(numbers, list(self._errors))).tolist() if self._errors else []
        return {place: self._errors.pop(numbers[place]) for place in places}


STRICT = Faults()


@dataclass(frozen=True)
class Notation:
    """How to read 1.234 and 1,234, which are thousands to some and a fraction to others."""

    mark: str | None = "."  # the decimal mark. With None, such a cell is refused
    grouping: bool = True  # the other mark groups thousands. If not, such a cell is refused


@dataclass(frozen=True)
class Block:
    title: str
    headings: list[str]
    columns: list[pa.Array]
    numbers: np.ndarray  # of each row, as `unit` counts them
    unit: str = "row"
    notation: Notation = Notation()
    faults: Faults = STRICT

    def __len__(self) -> int:
        return len(self.numbers)

    def place(self, row: int) -> str:
        return f"{self.title}, {self.unit} {self.numbers[row]}"

    def refuse(self, row: int, column: int, text: str, problem: str) -> None:
        """Where this returns, the row is set aside, and any value may stand for the cell."""
        message = f'{self.place(row)}: "{text[:40]}" under "{self.headings[column][:40]}" {problem}.'
        self.faults.add(int(self.numbers[row]), message)

    def rows(self, start: int, stop: int) -> "Block":
        return replace(self, columns=[each[start:stop] for each in self.columns], numbers=self.numbers[start:stop])

    def take(self, rows: np.ndarray) -> "Block":
        return replace(self, columns=[each.take(rows) for each in self.columns], numbers=self.numbers[rows])

    def only(self, positions: Sequence[int]) -> "Block":
        headings = [self.headings[at] for at in positions]
        return replace(self, headings=headings, columns=[self.columns[at] for at in positions])


class Tabular(ABC):
    """An open table. A column that is not asked for is never parsed."""

    header: Header
    separator: str | None = None  # between the cells of a CSV
    folder: Path = Path()  # where the paths in its cells start
    faults = STRICT

    @property
    def title(self) -> str:
        return self.header.title

    @abstractmethod
    def _blocks(self, positions: Sequence[int], needed: int, rows: int) -> Iterator[Block]:
        """Of distinct columns, in blocks of about this many rows."""

    def blocks(self, positions: Sequence[int], needed: int = 0, rows: int = BLOCK_ROWS) -> Iterator[Block]:
        """At least one. A row of a CSV may stop short, but not of `needed` cells."""
        distinct = {at: place for place, at in enumerate(dict.fromkeys(positions))}
        order = [distinct[at] for at in positions]
        count = 0
        for block in filter(len, self._blocks(list(distinct), needed, rows)):
            count += len(block)
            yield replace(block.only(order), faults=self.faults)
        if not count:
            raise NoRowsError(f"{self.title} has {'a header and ' if len(self.header) else ''}no rows.")

    def sample(self, positions: Sequence[int]) -> Block:
        """The first rows, which show what a column holds."""
        return next(self.blocks(positions, rows=SAMPLE_ROWS)).rows(0, SAMPLE_ROWS)

    def headings(self, positions: Sequence[int]) -> list[str]:
        return [self.header.names[at] for at in positions]
