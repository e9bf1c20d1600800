"""CSV files as spreadsheets save them: image paths with labels, or scores with labels."""

import csv
import io
import itertools
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np

from calwrap.data.images import SUFFIXES as IMAGE_SUFFIXES
from calwrap.data.readers.folders import SPLIT_NAMES, class_name
from calwrap.data.rows import WHOLE, Dataset, Rows, class_order
from calwrap.data.sources import ArraySource, FileSource, Source
from calwrap.metrics.row_scores import improbable_rows
from calwrap.schema.errors import CalwrapError, cause, listing
from calwrap.system.notices import warn

SUFFIXES = (".csv", ".tsv", ".txt")
MAX_BYTES = 2**28
NUMBER = r"[-−+]?[\d.,]+([eE][-+]?\d+)?%?"
HEADER_WITHIN = 50  # lines
LABEL_WORDS = ("label", "labels", "class", "target", "y", "ytrue", "truelabel")
PATH_WORDS = ("path", "filepath", "filename", "file", "image", "imagepath")
OTHER_WORDS = ("", "id", "index", "row", "unnamed0", "split")  # columns that are never scores


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    rows: dict[int, list[str]]  # by line number
    decimal_comma: bool

    def find(self, words: tuple[str, ...]) -> int | None:
        own = list(map(_word, self.header))
        word = next((word for word in words if word in own), None)
        if word is not None and own.count(word) > 1:
            raise CalwrapError(f'{self.path} has two columns called "{word}". Remove one.')
        return None if word is None else own.index(word)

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


def read_csv(path: Path) -> Dataset:
    table = _table(path)
    label_at, path_at = table.find(LABEL_WORDS), table.find(PATH_WORDS)
    assert label_at is not None
    # A spreadsheet or pandas may have turned the label 3 into 3.0.
    labels = [re.sub(r"^(-?\d+)[.,]0+$", r"\1", class_name(text)) for text in table.column(label_at).values()]
    labels = _spelled_alike(path, labels)
    if path_at is None:
        rows, classes, names_columns = _scores(table, label_at, labels)
    else:
        classes, names_columns = class_order(set(labels)), False
        files = [_located(path, line, text) for line, text in table.column(path_at).items()]
        rows = Rows.of(FileSource(files), _positions(labels, classes))
    return Dataset(str(path), _splits(table, rows), classes, names_columns=names_columns)


def read_unlabelled_csv(path: Path) -> Dataset:
    """Image paths, or numbers. A column of labels is passed over."""
    table = _table(path, labelled=False)
    if (path_at := table.find(PATH_WORDS)) is None:
        numbers, headings = _numbers(table, table.find(LABEL_WORDS))
        source: Source = ArraySource({"scores": numbers}, [f"line {line}" for line in table.rows], headings)
    else:
        source = FileSource([_located(path, line, text) for line, text in table.column(path_at).items()])
    return Dataset(str(path), {WHOLE: Rows.unlabelled(source, len(table.rows))}, None)


def classes_named(headings: Sequence[str], known: Sequence[str]) -> tuple[str, ...] | None:
    """The classes that columns of scores are headed with, if they are these."""
    wanted = sorted(name.casefold() for name in known)
    spellings = (list(headings), _without_stem(headings)) if len(headings) > 1 else ()
    return next((tuple(names) for names in spellings if sorted(name.casefold() for name in names) == wanted), None)


def _without_stem(headings: Sequence[str]) -> list[str]:
    """p_cat, p_dog → cat, dog"""
    stem = re.match(r"(.*[_ .:-]|logit|score|prob|p(?=\d))?", os.path.commonprefix(headings) + "0", re.IGNORECASE)  # noqa: RUF071
    return [name[stem.end() if stem else 0 :] for name in headings]


def _word(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def _spelled_alike(path: Path, labels: list[str]) -> list[str]:
    """Each label in its commonest letter case. Single letters are never merged: "a" and "A" may be two classes."""
    counts, usual = Counter(labels), dict[str, str]()
    for name in sorted(counts, key=lambda each: (counts[each], each), reverse=True):
        first = usual.setdefault(_plain(name), name)
        if name != first:
            if len(name) == 1 or name.casefold() != first.casefold():
                raise CalwrapError(f'{path} has the labels "{first}" and "{name}". Spell a class one way.')
            warn(f'{path}: reading the label "{name}" as "{first}".')
    spelled = {name: usual[_plain(name)] for name in counts}
    return [spelled[name] for name in labels]


def _plain(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".\0")


def _positions(labels: list[str], classes: tuple[str, ...]) -> list[int]:
    positions = {name.casefold(): k for k, name in enumerate(classes)}
    return [positions[label.casefold()] for label in labels]


def _table(path: Path, labelled: bool = True) -> Table:
    """The header is the first line that, under some separator, has a label column beside another.

    Rows that need no labels may do without: then it is the line above the first that holds a number or an image.
    """
    lines = io.StringIO(read_text(path)).readlines()
    try:
        for at, line in enumerate(lines[:HEADER_WITHIN]):
            for separator in ",;\t|":
                cells = [
                    cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                ]
                if sum(map(bool, cells)) < 2:
                    continue
                if set(map(_word, cells)) & set(LABEL_WORDS):
                    return _body(path, cells, lines, at + 1, separator)
                if len(cells) == 2 and PureWindowsPath(cells[0]).suffix.lower() in IMAGE_SUFFIXES:
                    return _body(path, ["path", "label"], lines, at, separator)
        if not labelled:
            return _headed_by_position(path, lines)
    except csv.Error as error:
        raise CalwrapError(f"{path} is not a CSV that can be read: {cause(error)}.") from error
    raise CalwrapError(
        f'{path} has no header with a "label" column. Start it with path,label or with label and scores.'
    )


def _headed_by_position(path: Path, lines: list[str]) -> Table:
    filled = [at for at, line in enumerate(lines[:HEADER_WITHIN]) if line.strip(" ,;|\t\r\n")]
    for header_at, first_at in itertools.pairwise(filled):
        separator = max(",;\t|", key=lines[header_at].count) if re.search("[,;\t|]", lines[header_at]) else ";"
        header, first = (
            [cell.strip() for cell in row]
            for row in csv.reader([lines[header_at], lines[first_at]], delimiter=separator)
        )
        is_value = [
            bool(re.fullmatch(NUMBER, cell)) or PureWindowsPath(cell).suffix.lower() in IMAGE_SUFFIXES for cell in first
        ]
        # Classes may be called 0, 1, 2, so a line of whole numbers in order is a header.
        if any(is_value) and first != list(map(str, range(len(first)))):
            if any(re.fullmatch(NUMBER, cell) and not cell.isdecimal() for cell in header):
                break
            return _body(path, header, lines, header_at + 1, separator)
    raise CalwrapError(f"{path} needs a header, and under it image paths or numbers.")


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


def _located(table: Path, line: int, text: str) -> Path:
    """A path is relative to the CSV. One from another Windows machine is found by its longest tail that exists."""
    windows = PureWindowsPath(text)
    tails = [Path(*windows.parts[at:]) for at in range(1, len(windows.parts))] if windows.drive else []
    for candidate in Path(text), Path(windows.as_posix()), *tails:
        if os.path.isfile(table.parent / candidate):  # noqa: PTH113  (Path.is_file raises on an overlong name)
            return table.parent / candidate
    raise CalwrapError(f'{table}, line {line}: there is no file "{text[:200]}". Paths start from the CSV\'s folder.')


def _numbers(table: Table, label_at: int | None) -> tuple[np.ndarray, list[str]]:
    """The columns of scores or features, and their headings."""
    columns = [at for at, name in enumerate(table.header) if at != label_at and _word(name) not in OTHER_WORDS]
    columns = [at for at in columns if any(re.search(r"\d", row[at]) for row in table.rows.values())]  # not remarks
    if not columns:
        raise CalwrapError(f'{table.path} needs a "path" column, or columns of scores, beside its labels.')
    numbers = np.array([[_number(table, line, at) for at in columns] for line in table.rows])
    return numbers, [class_name(table.header[at]) for at in columns]


def _scores(table: Table, label_at: int, labels: list[str]) -> tuple[Rows, tuple[str, ...] | None, bool]:
    scores, headings = _numbers(table, label_at)
    width = len(headings)
    scores, headings = _without_extras(table.path, scores, headings, labels)
    source = ArraySource({"scores": scores}, [f"line {line}" for line in table.rows], headings)
    bare = _without_stem(headings)
    for names in (headings, bare) if width > 1 else ():
        folded = {name.casefold() for name in names}
        if len(folded) == len(names) and folded >= {label.casefold() for label in labels}:
            in_order = names == list(map(str, range(len(names))))
            if in_order or not all(map(str.isdecimal, names)) or set(names) == set(labels):
                return (
                    Rows.of(source, _positions(labels, tuple(names))),
                    None if in_order else tuple(names),
                    not in_order,
                )
    if all(re.fullmatch(r"-?\d{1,9}", label) for label in labels):
        return Rows.of(source, list(map(int, labels))), None, False
    classes = class_order(set(labels))
    known = {name.casefold() for name in headings + bare}
    strays = [pair for pair in zip(table.rows, labels, strict=True) if pair[1].casefold() not in known]
    if width > 1 and strays and (len(classes) > width or len(strays) < len(labels)):
        line, label = strays[0]
        raise CalwrapError(
            f'{table.path}, line {line}: the label "{label}" is none of the columns {listing(headings)}.'
        )
    return Rows.of(source, _positions(labels, classes)), classes, False


def _without_extras(
    path: Path, scores: np.ndarray, headings: list[str], labels: list[str]
) -> tuple[np.ndarray, list[str]]:
    """Where the classes' own columns are probabilities, others such as "confidence" or "No." are not classes."""
    known = {label.casefold() for label in labels}
    own = np.array([name.casefold() in known for name in headings])
    with np.errstate(all="ignore"):
        if not 1 < own.sum() < len(own) or improbable_rows(scores[:, own]).any() or not improbable_rows(scores).any():
            return scores, headings
    warn(f"{path}: ignoring the columns {listing(np.array(headings)[~own])}, which are not classes.")
    return scores[:, own], list(itertools.compress(headings, own))


def _number(table: Table, line: int, at: int) -> float:
    text = table.rows[line][at].replace("−", "-")
    try:
        value = float((text.replace(",", ".") if table.decimal_comma else text).removesuffix("%"))
        return value / 100 if text.endswith("%") else value
    except ValueError:
        raise CalwrapError(
            f'{table.path}, line {line}: "{text[:40]}" under "{table.header[at][:40]}" is not a number. Without a '
            '"path" column, every column but the label and an id is read as a class\'s score.'
        ) from None


def _splits(table: Table, rows: Rows) -> dict[str, Rows]:
    if (at := table.find(("split",))) is None:
        return {WHOLE: rows}
    cells = table.column(at)
    for line, text in cells.items():
        if text.lower() not in SPLIT_NAMES:
            raise CalwrapError(f'{table.path}, line {line}: the split "{text[:40]}" is not train, val or test.')
    splits = np.array([SPLIT_NAMES[text.lower()] for text in cells.values()])
    return {str(name): rows.take(splits == name) for name in np.unique(splits)}
