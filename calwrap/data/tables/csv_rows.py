"""Cut a CSV's lines into cells. pyarrow and the csv module both let a stray quote swallow the rows after it."""

import re
from dataclasses import dataclass
from functools import cached_property

from calwrap.data.tables.text_files import MOST_LETTERS, Lines
from calwrap.schema.errors import CalwrapError

INSIDE = r'(?:[^"]++|"")*+'  # a quoted cell's text
NEVER_CLOSED = re.compile(rf' *"{INSIDE}\Z')
NO_CLOSING_QUOTE = re.compile(rf"{INSIDE}\Z")


@dataclass(frozen=True)
class Dialect:
    separator: str | None  # None where there is one column, whose commas are its own
    bare_quotes: bool = False  # tab-separated text is often not quoted at all, so a stray quote is a letter there

    @cached_property
    def _ends(self) -> str:
        return re.escape(self.separator or "") + r"\r\n"

    @cached_property
    def _quoted(self) -> re.Pattern[str]:
        return re.compile(rf' *"({INSIDE})" *(?![^{self._ends}])')

    @cached_property
    def _unquoted(self) -> re.Pattern[str]:
        return re.compile(rf"[^{self._ends}]*")

    @cached_property
    def regular_lines(self) -> str:
        """A pattern for lines whose quotes each enclose a whole cell, on one line. Every parser reads those alike."""
        cell = rf'(?:"(?:[^"\r\n]|"")*"| *(?:[^" {self._ends}][^{self._ends}]*)?)'
        return rf"\A{cell}(?:[{self._ends}]{cell})*\z"

    def cells(self, line: str, following: Lines | None = None, width: int = 0) -> list[str]:
        """Of the row that starts on this line. A quoted cell may go on in the `following` ones."""
        if '"' not in line:
            line = line.rstrip("\r\n")
            return line.split(self.separator) if self.separator else [line]
        cells: list[str] = []
        at = 0
        while True:
            if following is not None and NEVER_CLOSED.match(line, at):
                line, at = line[at:] + self._rest_of_cell(line[at:], following, width, len(cells)), 0
            if found := self._quoted.match(line, at):
                cells.append(found[1].replace('""', '"'))
            elif found := self._unquoted.match(line, at):
                cells.append(found[0])
            assert found
            if line[found.end() : found.end() + 1] != self.separator:
                return cells
            at = found.end() + 1

    def _rest_of_cell(self, start: str, following: Lines, width: int, before: int) -> str:
        """The lines up to the closing quote. Nothing, where the opening one is only a letter."""
        first_line = following.number
        taken, letters = [], 0
        for line in following:
            taken.append(line)
            letters += len(line)
            if not NO_CLOSING_QUOTE.match(line) or letters > MOST_LETTERS:
                break
        rest = "".join(taken)
        closed = bool(self._quoted.match(start + rest))
        counts = {before + start.count("\t"), *(line.count("\t") for line in taken if line.strip())}
        whole_rows = self.bare_quotes and width > 1 and counts == {width - 1}
        if closed and not whole_rows:
            return rest
        if not self.bare_quotes:
            raise CalwrapError(
                f"{following.title}, line {first_line}: a quote opens a cell and is never closed. Put the whole cell "
                'in quotes, and write each quote inside it as "".'
            )
        following.put_back(taken)
        return ""
