"""What every format of table is read into: blocks of rows under a header."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from calwrap.data.readers.cells import as_text, stripped
from calwrap.schema.errors import CalwrapError, listing

BLOCK_ROWS = 2**14
MOST_CELLS = 2**25  # of a table of scores or of image paths, which is held whole


@dataclass(frozen=True)
class Block:
    title: str
    header: list[str]  # a column that has no name has ""
    columns: list[pa.Array]
    numbers: np.ndarray  # of each row, as `unit` counts them
    unit: str = "row"
    decimal: str | None = "."  # the mark, in numbers that are written out. None if the file does not show which

    def __len__(self) -> int:
        return len(self.numbers)

    def place(self, row: int) -> str:
        return f"{self.title}, {self.unit} {self.numbers[row]}"

    def rows(self, start: int, stop: int) -> "Block":
        return replace(self, columns=[each[start:stop] for each in self.columns], numbers=self.numbers[start:stop])

    def only(self, positions: Sequence[int]) -> "Block":
        header, columns = [self.header[at] for at in positions], [self.columns[at] for at in positions]
        return replace(self, header=header, columns=columns)


@dataclass(frozen=True)
class Table:
    """Some columns of a whole table, as text."""

    path: str
    header: list[str]
    rows: dict[int, list[str]]  # by line number
    decimal_comma: bool

    @classmethod
    def of(cls, blocks: Iterable[Block]) -> "Table":
        rows: dict[int, list[str]] = {}
        for block in blocks:
            cells = [stripped(as_text(column)).to_pylist() for column in block.columns]
            rows.update((line, row) for line, *row in zip(block.numbers.tolist(), *cells, strict=True))
            if len(rows) * len(block.header) > MOST_CELLS:
                raise CalwrapError(f"{block.title} is over the limit of {MOST_CELLS:,} cells. Save it as .npz or .h5.")
        return cls(block.title, block.header, rows, block.decimal != ".")

    def find(self, words: tuple[str, ...]) -> int | None:
        return column_among(self.path, words, self.header)

    def column(self, at: int) -> dict[int, str]:
        for line, row in self.rows.items():
            if not row[at]:
                raise CalwrapError(f'{self.path}, line {line}: "{self.header[at]}" is empty.')
        return {line: row[at] for line, row in self.rows.items()}


def word_of(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def column_called(name: str, headings: Sequence[str]) -> int | None:
    """By its exact heading or, unless that is ambiguous, in any letter case and punctuation."""
    if headings.count(name) == 1:
        return headings.index(name)
    found = [at for at, each in enumerate(headings) if word_of(each) == word_of(name)]
    return found[0] if len(found) == 1 else None


def column_for(title: str, option: str, name: str, headings: Sequence[str]) -> int:
    """The column that an option names."""
    if (at := column_called(name, headings)) is None:
        raise CalwrapError(f'{title} has not one column "{name}" for {option}. It has: {listing(headings)}.')
    return at


def column_among(title: str, words: Sequence[str], headings: Sequence[str]) -> int | None:
    """The column that bears the first of these usual names."""
    own = list(map(word_of, headings))
    word = next((word for word in words if word in own), None)
    if word is not None and own.count(word) > 1:
        raise CalwrapError(f'{title} has two columns called "{word}". Remove one.')
    return None if word is None else own.index(word)
