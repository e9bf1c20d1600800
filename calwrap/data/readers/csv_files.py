"""Find the header of a CSV, as spreadsheets save them, and read the rows under it in blocks."""

import codecs
import csv
import itertools
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from calwrap.data.readers.blocks import Block, Table, word_of
from calwrap.data.readers.cells import decimal_mark
from calwrap.schema.errors import CalwrapError, cause
from calwrap.system.notices import warn

MAX_BYTES = 2**28
HEADER_WITHIN = 50  # lines
SEPARATORS = ",;\t|"
BLOCK_BYTES = 2**20  # and so the longest row
SAMPLED_CELLS = 5000


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise CalwrapError(f"{path} is over the limit of 256 MB for a text file.")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise not_utf8(path) from error


def not_utf8(path: Path) -> CalwrapError:
    return CalwrapError(f'{path} is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8").')


@dataclass(frozen=True)
class Layout:
    """Where a CSV's rows are."""

    path: Path
    header: list[str]
    separator: str
    first_line: int  # of the rows, from 1
    offset: int  # of that line, in bytes
    decimal: str | None
    needed: int = 0  # a row may stop short, but not of this many cells


class Head:
    """A CSV's first lines."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self._raw = file.read(BLOCK_BYTES).splitlines(keepends=True)[:1000]
        try:
            self.path, self.lines = path, list(codecs.iterdecode(self._raw, "utf-8-sig"))
        except UnicodeDecodeError as error:
            if error.reason != "unexpected end of data":
                raise not_utf8(path) from error
            self.path, self.lines = path, list(codecs.iterdecode(self._raw[:-1], "utf-8-sig"))

    def candidates(self) -> Iterator[tuple[int, str, list[str]]]:
        for at, line in enumerate(self.lines[:HEADER_WITHIN]):
            for separator in SEPARATORS:
                yield at, separator, _cells(self.path, line, separator)

    def layout(self, header: list[str], start: int, separator: str) -> Layout:
        rows = (_cells(self.path, line, separator) for line in self.lines[start:])
        decimal = decimal_mark(itertools.islice(itertools.chain.from_iterable(rows), SAMPLED_CELLS), separator)
        return Layout(self.path, header, separator, start + 1, sum(map(len, self._raw[:start])), decimal)

    def under(
        self, is_header: Callable[[list[str]], bool], implied: Callable[[list[str]], list[str] | None] | None = None
    ) -> Layout | None:
        """The header is the first line that `is_header` takes under some separator.

        `implied` may give the header of a file that has none, from its first row.
        """
        for at, separator, cells in self.candidates():
            if is_header(cells):
                return self.layout(cells, at + 1, separator)
            if implied and (header := implied(cells)):
                return self.layout(header, at, separator)
        return None

    def naming(self, words: Collection[str]) -> Layout | None:
        """The header is the line that has the most of these words, and then the most cells."""
        found = [
            (len(named), sum(map(bool, cells)) > 1, -at, -SEPARATORS.index(separator), cells, separator)
            for at, separator, cells in self.candidates()
            if (named := {word for word in map(word_of, cells) if word and word in words})
        ]
        if not found:
            return None
        _, _, back, _, cells, separator = max(found)
        return self.layout(cells, 1 - back, separator)

    def above(self, is_value: Callable[[str], bool]) -> Layout | None:
        """For a file whose headings are unknown: the header is the line above the first that holds a value."""
        lines = self.lines[:HEADER_WITHIN]
        for above, at in itertools.pairwise(at for at, line in enumerate(lines) if line.strip(SEPARATORS + " \r\n")):
            separator = max(SEPARATORS[::-1], key=lines[above].count)  # a lone column's commas are decimal
            header, cells = (_cells(self.path, lines[each], separator) for each in (above, at))
            if any(is_value(cell) and not cell.isdecimal() for cell in header):
                return None
            # Classes may be called 0, 1, 2, so such a line is a header.
            if any(map(is_value, cells)) and cells != list(map(str, range(max(2, len(cells))))):
                return self.layout(header, above + 1, separator)
        return None


def read_table(path: Path, is_header: Callable[[list[str]], bool]) -> Table | None:
    layout = Head(path).under(is_header)
    return Table.of(csv_blocks(layout)) if layout else None


def csv_blocks(layout: Layout) -> Iterator[Block]:
    """At least one. Rows that are empty, or that repeat the header, are left out."""
    rows = blanks = 0
    for block in _parsed(layout):
        blank = _rows_equal_to(block, [""] * len(block.header))
        kept = np.delete(np.arange(len(block)), [*blank, *_rows_equal_to(block, block.header)])
        if len(kept) < len(block):
            block = replace(block, columns=[each.take(kept) for each in block.columns], numbers=block.numbers[kept])
        rows, blanks = rows + len(block), blanks + len(blank)
        if len(block):
            yield block
    if not rows:
        raise CalwrapError(f"{layout.path} has a header and no rows.")
    if blanks and layout.needed:
        warn(f"{layout.path}: {blanks:,} empty rows are left out.")


def _cells(path: Path, line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error as error:
        raise CalwrapError(f"{path} is not a CSV that can be read: {cause(error)}.") from error


def _rows_equal_to(block: Block, cells: list[str]) -> np.ndarray:
    rows = None
    for column, cell in zip(block.columns, cells, strict=True):
        same = pc.equal(pc.utf8_trim_whitespace(column if rows is None else column.take(rows)), cell)
        found = np.flatnonzero(same.to_numpy(zero_copy_only=False))
        if not len(rows := found if rows is None else rows[found]):
            break
    assert rows is not None
    return rows


def _parsed(layout: Layout) -> Iterator[Block]:
    """pyarrow can only skip a row of another length than the header, so those are put back here."""
    names, ragged, number = list(map(str, range(len(layout.header)))), deque[tuple[int, str]](), 1

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged.append((row.number, row.text))
        return "skip"

    def block(columns: list[pa.Array]) -> Block:
        nonlocal number
        count, mended = len(columns[0]), {}
        while ragged and ragged[0][0] <= number + count:
            at, text = ragged.popleft()
            mended[at - number], count = _mended(layout, layout.first_line + at - 1, text), count + 1
        if mended:
            order = np.argsort(np.r_[np.delete(np.arange(count), list(mended)), list(mended)])
            added = (pa.array(cells, pa.string()) for cells in zip(*mended.values(), strict=True))
            columns = [pa.concat_arrays(pair).take(order) for pair in zip(columns, added, strict=True)]
        lines, number = layout.first_line - 1 + np.arange(number, number + count), number + count
        return Block(str(layout.path), layout.header, columns, lines, "line", layout.decimal)

    if layout.offset >= layout.path.stat().st_size:
        return
    try:
        with layout.path.open(encoding="utf-8", newline="") as text:  # pyarrow prints a traceback for some bad bytes
            while text.read(BLOCK_BYTES):
                pass
        with pa.OSFile(str(layout.path)) as file:
            file.seek(layout.offset)
            reader = pyarrow.csv.open_csv(
                file,
                pyarrow.csv.ReadOptions(column_names=names, block_size=BLOCK_BYTES, use_threads=False),
                pyarrow.csv.ParseOptions(
                    delimiter=layout.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=set_aside,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
            yield from (block(batch.columns) for batch in reader)
    except UnicodeDecodeError as error:
        raise not_utf8(layout.path) from error
    except pa.ArrowInvalid as error:
        fault = "a row is over 1 MB, or a quote is never closed" if "straddl" in str(error) else cause(error)
        raise CalwrapError(f"{layout.path} is not a CSV that can be read: {fault}.") from error
    yield block([pa.array([], pa.string())] * len(names))


def _mended(layout: Layout, line: int, text: str) -> list[str]:
    cells, width = _cells(layout.path, text, layout.separator), len(layout.header)
    if any(cells[width:]) or (any(cells) and len(cells) < layout.needed):
        advice = (
            f'Put quotes around a value that holds a "{layout.separator}"' if len(cells) > width else "Mend the row"
        )
        raise CalwrapError(
            f"{layout.path}, line {line}: there are {len(cells)} cells under a header of {width}. {advice}."
        )
    return (cells + [""] * width)[:width]
