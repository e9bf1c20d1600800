"""Find the header and the rows of a CSV, as spreadsheets save them."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from calwrap.schema.errors import CalwrapError, cause, listing

MAX_BYTES = 2**28
HEADER_WITHIN = 50  # lines
SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    rows: dict[int, list[str]]  # by line number
    decimal_comma: bool
    missing: tuple[str, ...] = ()  # the cells that stand for a missing number

    def find(self, words: tuple[str, ...]) -> int | None:
        own = list(map(word_of, self.header))
        word = next((word for word in words if word in own), None)
        if word is not None and own.count(word) > 1:
            raise CalwrapError(f'{self.path} has two columns called "{word}". Remove one.')
        return None if word is None else own.index(word)

    def named(self, name: str, option: str) -> int:
        """The column that an option names."""
        if (at := column_called(name, self.header)) is not None:
            return at
        raise CalwrapError(f'{self.path} has not one column "{name}" for {option}. It has: {listing(self.header)}.')

    def column(self, at: int) -> dict[int, str]:
        for line, row in self.rows.items():
            if not row[at]:
                raise CalwrapError(f'{self.path}, line {line}: "{self.header[at]}" is empty.')
        return {line: row[at] for line, row in self.rows.items()}


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise CalwrapError(f"{path} is over the limit of 256 MB for a text file. Save it as .npz or .h5.")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise CalwrapError(f'{path} is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8").') from error


def word_of(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def column_called(name: str, headings: Sequence[str]) -> int | None:
    """By its exact heading or, unless that is ambiguous, in any letter case and punctuation."""
    for key in str, word_of:
        if len(found := [at for at, each in enumerate(headings) if key(each) == key(name)]) == 1:
            return found[0]
    return None


def read_table(
    path: Path, is_header: Callable[[list[str]], bool], implied: Callable[[list[str]], list[str] | None] | None = None
) -> Table | None:
    """The header is the first line that `is_header` takes under some separator.

    `implied` may give the header of a file that has none, from its first row.
    """
    lines = io.StringIO(read_text(path)).readlines()
    try:
        for at, line in enumerate(lines[:HEADER_WITHIN]):
            for separator in SEPARATORS:
                cells = _cells(line, separator)
                if is_header(cells):
                    return _body(path, cells, lines, at + 1, separator)
                if implied and (header := implied(cells)):
                    return _body(path, header, lines, at, separator)
    except csv.Error as error:
        raise CalwrapError(f"{path} is not a CSV that can be read: {cause(error)}.") from error
    return None


def read_table_above(path: Path, is_value: Callable[[str], bool]) -> Table | None:
    """For a file whose headings are unknown: the header is the line above the first that holds a value."""
    lines = io.StringIO(read_text(path)).readlines()
    filled = [at for at, line in enumerate(lines[:HEADER_WITHIN]) if line.strip(SEPARATORS + " \r\n")]
    try:
        for above, at in itertools.pairwise(filled):
            separator = max(SEPARATORS[::-1], key=lines[above].count)  # a lone column's commas are decimal
            header, cells = _cells(lines[above], separator), _cells(lines[at], separator)
            if any(is_value(cell) and not cell.isdecimal() for cell in header):
                return None
            # Classes may be called 0, 1, 2, so such a line is a header.
            if any(map(is_value, cells)) and cells != list(map(str, range(max(2, len(cells))))):
                return _body(path, header, lines, above + 1, separator)
    except csv.Error as error:
        raise CalwrapError(f"{path} is not a CSV that can be read: {cause(error)}.") from error
    return None


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _body(path: Path, header: list[str], lines: list[str], start: int, separator: str) -> Table:
    reader, rows = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True), {}
    for row in reader:
        cells, line = [cell.strip() for cell in row], start + reader.line_num
        if any(cells[len(header) :]):
            raise CalwrapError(
                f"{path}, line {line}: there are {len(cells)} cells under a header of {len(header)}. "
                f'Put quotes around a value that holds a "{separator}".'
            )
        if any(cells) and cells != header:
            rows[line] = cells + [""] * (len(header) - len(cells))
    if not rows:
        raise CalwrapError(f"{path} has a header and no rows.")
    return Table(path, header, rows, separator != ",")
