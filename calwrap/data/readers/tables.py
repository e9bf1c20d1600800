"""CSV files as spreadsheets save them: image paths with labels, or scores with labels."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from calwrap.data.images import SUFFIXES as IMAGE_SUFFIXES
from calwrap.data.readers.csv_files import Table, read_table, read_table_above, word_of
from calwrap.data.readers.csv_labels import label_positions, spelled_alike, truth
from calwrap.data.readers.csv_numbers import MISSING, NUMBER, holds_numbers, read_numbers
from calwrap.data.readers.folders import SPLIT_NAMES, class_name
from calwrap.data.readers.score_columns import classes_named, mentions, score_columns, without_stem
from calwrap.data.roles import NO_ROLES, Roles
from calwrap.data.rows import WHOLE, Dataset, Rows, class_order
from calwrap.data.sources import ArraySource, FileSource, Source
from calwrap.schema.errors import CalwrapError, listing
from calwrap.system.notices import warn

SUFFIXES = (".csv", ".tsv", ".txt")
LABEL_WORDS = ("label", "labels", "class", "target", "y", "ytrue", "truelabel")
PATH_WORDS = ("path", "filepath", "filename", "file", "image", "imagepath")
NEVER_LABELS = ("split", "set", "subset", "partition", "fold", "id", "index", "date")
Reading = tuple[Rows, tuple[str, ...] | None, bool]  # the rows, their classes, and whether those name score columns


def read_csv(path: Path, roles: Roles = NO_ROLES) -> Dataset:
    table = _labelled_table(path, roles)
    if table is None:
        wanted = f"the label column {listing(roles.label)}" if roles.label else 'a "label" column'
        raise CalwrapError(f"{path} has no header with {wanted}. Start it with path,label or with label and scores.")
    label_columns: list[Any] = [table.named(name, "--label") for name in roles.label] or [table.find(LABEL_WORDS)]
    side = {option: table.named(name, option) for option, name in (("--id", roles.id), ("--by", roles.by)) if name}
    if label_columns == [None]:
        raise CalwrapError(f'{path} has no "label" column, only {listing(table.header)}. Add one, or pass --label.')
    table = _for_model(table, roles)
    taken = {*label_columns, *side.values()}
    if len(label_columns) > 1:
        rows, classes, names_columns = _multi_label(table, label_columns, taken)
    else:
        rows, classes, names_columns = _single_label(table, label_columns[0], taken, roles.scores is not False)
    ids, groups = (
        np.array([row[side[option]] for row in table.rows.values()]) if option in side else None
        for option in ("--id", "--by")
    )
    return Dataset(
        str(path), _splits(table, replace(rows, ids=ids, groups=groups)), classes, names_columns=names_columns
    )


def read_unlabelled_csv(path: Path, roles: Roles = NO_ROLES) -> Dataset:
    """Image paths, or numbers. Columns of labels and of ids are passed over."""
    table = _labelled_table(path, roles) or read_table_above(path, _is_value)
    if table is None:
        raise CalwrapError(f"{path} needs a header, and under it image paths or numbers.")
    table = _for_model(table, roles)
    passed_over = {word_of(name) for name in (*(roles.label or LABEL_WORDS), roles.id or "")}
    source = _source(table, {at for at, name in enumerate(table.header) if word_of(name) in passed_over})
    return Dataset(str(path), {WHOLE: Rows.unlabelled(source, len(table.rows))}, None)


def with_columns_found(path: Path, roles: Roles, usual: Roles) -> Roles:
    """The roles, with those of `usual` where they name none and the file has such columns."""
    if usual == NO_ROLES:
        return roles
    if not roles.label and usual.label and _labelled_table(path, usual):
        roles = replace(roles, label=usual.label)
    table = _labelled_table(path, roles)
    return replace(roles, id=usual.id) if table and not roles.id and usual.id in table.header else roles


def _labelled_table(path: Path, roles: Roles) -> Table | None:
    words = set(map(word_of, roles.label[:1] or LABEL_WORDS))

    def is_header(cells: list[str]) -> bool:
        if (
            len(cells) == 2
            and word_of(cells[0]) in PATH_WORDS
            and word_of(cells[1]) in NEVER_LABELS
            and not roles.label
        ):
            return True
        return sum(map(bool, cells)) > 1 and not words.isdisjoint(map(word_of, cells))

    def implied(cells: list[str]) -> list[str] | None:
        return ["path", "label"] if len(cells) == 2 and all(cells) and _is_image(cells[0]) else None

    return read_table(path, is_header, None if roles.label else implied)


def _for_model(table: Table, roles: Roles) -> Table:
    """Features may be missing. Beside scores, a file's name only says where they came from."""
    if not roles.scores:
        return replace(table, missing=MISSING if roles.scores is False else ())
    header = [
        "id" if word_of(name) in PATH_WORDS and not holds_numbers(table, at) else name
        for at, name in enumerate(table.header)
    ]
    return replace(table, header=header)


def _path_column(table: Table) -> int | None:
    at = table.find(PATH_WORDS)
    return (
        None
        if at is None or (len(table.header) > 2 and all(re.fullmatch(NUMBER, row[at]) for row in table.rows.values()))
        else at
    )


def _is_image(cell: str) -> bool:
    return PureWindowsPath(cell).suffix.lower() in IMAGE_SUFFIXES


def _is_value(cell: str) -> bool:
    return bool(re.fullmatch(NUMBER, cell)) or _is_image(cell)


def _source(table: Table, taken: Collection[int | None]) -> Source:
    """The images that the table lists, or else its numbers."""
    if (path_at := _path_column(table)) is not None:
        return FileSource([_located(table.path, line, text) for line, text in table.column(path_at).items()])
    numbers, headings = read_numbers(table, taken)
    return ArraySource({"scores": numbers}, [f"line {line}" for line in table.rows], headings)


def _single_label(table: Table, at: int, taken: Collection[int | None], are_scores: bool) -> Reading:
    # A spreadsheet or pandas may have turned the label 3 into 3.0.
    labels = [re.sub(r"^(-?\d+)[.,]0+$", r"\1", class_name(text)) for text in table.column(at).values()]
    labels = spelled_alike(table.path, labels)
    if _path_column(table) is None:
        if are_scores:
            return _scores(table, taken, labels)
        return _labelled(_source(table, taken), labels)
    classes = class_order(set(labels))
    if "train" in {SPLIT_NAMES.get(name.lower()) for name in classes} and all(
        name.lower() in SPLIT_NAMES for name in classes
    ):
        raise CalwrapError(
            f'{table.path} has only {listing(classes)} for labels, and those are splits. Add a "label" column.'
        )
    return Rows.of(_source(table, taken), label_positions(labels, classes)), classes, False


def _multi_label(table: Table, columns: Sequence[Any], taken: Collection[int | None]) -> Reading:
    """Columns of scores whose headings name the labels are put in the labels' order."""
    if len(set(columns)) < len(columns):
        raise CalwrapError("--label names a column twice.")
    labels = np.array([[truth(table, line, at) for at in columns] for line in table.rows])
    classes, source = tuple(class_name(table.header[at]) for at in columns), _source(table, taken)
    bare = without_stem(classes) if len(set(map(word_of, without_stem(classes))) - {""}) == len(classes) else classes
    for names in classes, bare:
        if named := classes_named(source.headings, names):
            order = np.argsort([[name.casefold() for name in names].index(each.casefold()) for each in named])
            scores = ArraySource(
                {"scores": source.columns["scores"][:, order]}, [f"line {line}" for line in table.rows]
            )
            return Rows.of(scores, labels), classes, True
    return Rows.of(source, labels), classes, False


def _located(table: Path, line: int, text: str) -> Path:
    """A path is relative to the CSV. One from another Windows machine is found by its longest tail that exists."""
    windows = PureWindowsPath(text)
    tails = [Path(*windows.parts[at:]) for at in range(1, len(windows.parts))] if windows.drive else []
    for candidate in Path(text), Path(windows.as_posix()), *tails:
        if os.path.isfile(table.parent / candidate):  # noqa: PTH113  (Path.is_file raises on an overlong name)
            return table.parent / candidate
    raise CalwrapError(f'{table}, line {line}: there is no file "{text[:200]}". Paths start from the CSV\'s folder.')


def _scores(table: Table, taken: Collection[int | None], labels: list[str]) -> Reading:
    numbers, every = read_numbers(table, taken)
    found = score_columns(str(table.path), every, numbers, set(labels))
    headings = [every[at] for at in found.positions]
    if extras := [name for at, name in enumerate(every) if at not in found.positions]:
        warn(f"{table.path}: ignoring the columns {listing(extras)}, which are not classes.")
    source = ArraySource({"scores": numbers[:, found.positions]}, [f"line {line}" for line in table.rows], headings)
    if found.classes:
        return Rows.of(source, label_positions(labels, found.classes)), found.classes, True
    reading = _labelled(source, labels)
    if reading[1] and len(headings) > 1:
        named = {label for label in reading[1] if any(mentions(heading, label) for heading in headings)}
        if named or len(reading[1]) > len(headings):
            strays = [pair for pair in zip(table.rows, labels, strict=True) if pair[1] not in named]
            if not strays:
                raise CalwrapError(f"{table.path} names its classes in several ways: {listing(headings)}. Use one.")
            line, label = strays[0]
            raise CalwrapError(
                f'{table.path}, line {line}: the label "{label}" is none of the columns {listing(headings)}.'
            )
    return reading


def _labelled(source: Source, labels: list[str]) -> Reading:
    if all(re.fullmatch(r"-?\d{1,9}", label) for label in labels):
        return Rows.of(source, list(map(int, labels))), None, False
    classes = class_order(set(labels))
    return Rows.of(source, label_positions(labels, classes)), classes, False


def _splits(table: Table, rows: Rows) -> dict[str, Rows]:
    if (at := table.find(("split",))) is None:
        return {WHOLE: rows}
    cells = table.column(at)
    for line, text in cells.items():
        if text.lower() not in SPLIT_NAMES:
            raise CalwrapError(f'{table.path}, line {line}: the split "{text[:40]}" is not train, val or test.')
    splits = np.array([SPLIT_NAMES[text.lower()] for text in cells.values()])
    return {str(name): rows.take(splits == name) for name in np.unique(splits)}
