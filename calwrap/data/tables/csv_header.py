"""Find a CSV's header and separator, under whatever title a spreadsheet has put above them."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from calwrap.data.tables.csv_rows import Dialect
from calwrap.data.tables.header import word_of
from calwrap.data.tables.numbers import is_number

SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # lines
TITLE_OF_ONE_COLUMN = 2  # lines, at most: there, a title looks just like a row


@dataclass(frozen=True)
class Hints:
    """What a header is known by."""

    columns: Sequence[Collection[str]] = ()  # for each column that is looked for, the names that it may have
    is_value: Callable[[str], bool] = is_number  # whether a cell belongs under a header, and not in one
    implied: Callable[[list[str]], list[str] | None] | None = None  # the header of a file with none, from a row


@dataclass(frozen=True)
class Layout:
    headings: list[str]
    separator: str | None
    skipped: int  # lines above the first row


def find_layout(lines: Sequence[str], hints: Hints) -> Layout | None:
    """From a file's first lines."""
    return _by_names(lines, hints) or _above_values(lines, hints)


def _splits(line: str) -> Iterator[tuple[str | None, list[str]]]:
    for separator in [each for each in SEPARATORS if each in line] or [None]:  # type: ignore[list-item]
        yield separator, _cells(line, separator)


def _cells(line: str, separator: str | None) -> list[str]:
    return [cell.strip() for cell in Dialect(separator).cells(line)]


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _by_names(lines: Sequence[str], hints: Hints) -> Layout | None:
    """The line that names the most columns. Among equals, one with several headings, and then the first."""
    column_of = {word_of(name): column for column, names in enumerate(hints.columns) for name in names}
    column_of.pop("", None)
    best, best_rank = None, (0, False, 0)
    for at, line in enumerate(lines):
        for separator, cells in _splits(line):
            named = {column_of[word] for word in map(word_of, cells) if word in column_of}
            if best is None and not named and hints.implied and (implied := hints.implied(cells)):
                return Layout(implied, separator, at)
            rank = len(named), _filled(cells) > 1, -at
            if not named or rank <= best_rank:
                continue
            if len(named) > 1 or not _under_rows(lines[:at], separator, _filled(cells)):
                best, best_rank = Layout(cells, separator, at + 1), rank
        if best_rank[1] and best_rank[0] > len(hints.columns) / 2:
            break
    return best


def _under_rows(above: Sequence[str], separator: str | None, filled: int) -> bool:
    """One usual name proves little, since a row may hold the word "review" too. A title has fewer cells than a row."""
    like_it = sum(_filled(_cells(line, separator)) >= filled for line in above)
    return like_it > (TITLE_OF_ONE_COLUMN if filled == 1 else 0)


def _above_values(lines: Sequence[str], hints: Hints) -> Layout | None:
    """For a file whose headings are unknown: the header is the line above the first that holds a value."""
    filled = (at for at, line in enumerate(lines) if line.strip(SEPARATORS + " \r\n"))
    for above, at in itertools.pairwise(filled):
        separator, headings = max(reversed(list(_splits(lines[above]))), key=lambda split: len(split[1]))
        if any(hints.is_value(cell) and not cell.isdecimal() for cell in headings):
            return None
        cells = _cells(lines[at], separator)
        # Classes may be called 0, 1, 2, so such a line is a header.
        if any(map(hints.is_value, cells)) and cells != list(map(str, range(max(2, len(cells))))):
            return Layout(headings, separator, above + 1)
    return None
