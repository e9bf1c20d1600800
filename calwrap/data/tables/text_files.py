"""Open a file of UTF-8 text, and hand out its lines."""

import gzip
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from calwrap.schema.errors import CalwrapError, cause

MAX_BYTES = 2**28
MOST_LETTERS = 2**24  # in one row


class Lines:
    """A file's lines with their endings. Those that were read too early can be put back."""

    def __init__(self, file: TextIO, title: str) -> None:
        self.title = title
        self.number = 0  # of the last line that was handed out
        self.waiting = deque[str]()
        self._file = file

    def __iter__(self) -> "Lines":
        return self

    def __next__(self) -> str:
        line = self.waiting.popleft() if self.waiting else self._rest_of_line()
        if not line:
            raise StopIteration
        self.number += 1
        return line

    def put_back(self, lines: Iterable[str]) -> None:
        for line in reversed(list(lines)):
            self.waiting.appendleft(line)
            self.number -= 1

    def chunk(self, letters: int) -> str:
        """Whole lines from the file itself, of about this length. The caller counts them."""
        return self._file.read(letters) + self._rest_of_line()

    def _rest_of_line(self) -> str:
        line = self._file.readline(MOST_LETTERS)
        if len(line) == MOST_LETTERS:
            raise CalwrapError(f"{self.title} has a line that is over the limit of {MOST_LETTERS:,} letters.")
        return line


@contextmanager
def lines_of(path: Path) -> Iterator[Lines]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            yield Lines(file, str(path))
    except UnicodeDecodeError as error:
        raise not_utf8(path) from error
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise CalwrapError(f"{path} cannot be unpacked: {cause(error)}.") from error


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise CalwrapError(f"{path} is over the limit of 256 MB for a text file.")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise not_utf8(path) from error


def not_utf8(path: Path) -> CalwrapError:
    return CalwrapError(f'{path} is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8").')
