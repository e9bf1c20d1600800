"""Tables as data sets: labels beside image paths, scores, or a model's own inputs."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from calwrap.data.images import SUFFIXES as IMAGE_SUFFIXES
from calwrap.data.readers.blocks import Table, column_called, column_for, word_of
from calwrap.data.readers.csv_files import Head, Layout
from calwrap.data.readers.csv_labels import LABEL_WORDS, label_positions, spelled_alike, truth
from calwrap.data.readers.csv_numbers import NUMBER, holds_numbers, is_number, read_numbers
from calwrap.data.readers.folders import SPLIT_NAMES, class_name
from calwrap.data.readers.model_inputs import read_inputs
from calwrap.data.readers.score_columns import label_score_columns, mentions, score_columns
from calwrap.data.readers.table_formats import table_blocks
from calwrap.data.roles import NO_ROLES, Roles
from calwrap.data.rows import WHOLE, Dataset, Rows, class_order
from calwrap.data.sources import ArraySource, FileSource, Places, Source
from calwrap.schema.errors import CalwrapError, listing
from calwrap.system.notices import warn

PATH_WORDS = ("path", "filepath", "filename", "file", "image", "imagepath")
NEVER_LABELS = ("split", "set", "subset", "partition", "fold", "id", "index", "date")

Reading = tuple[Rows, tuple[str, ...] | None, bool]  # the rows, their classes, and whether those name score columns


def read_labelled(given: Any, roles: Roles = NO_ROLES) -> Dataset:
    inputs = None
    if roles.intake:
        inputs, others = read_inputs(given, roles, labelled=True)
        table = Table.of(others)
    else:
        table = Table.of(table_blocks(given, lambda head: _labelled_layout(head, roles) or _no_header(head, roles)))
        _check_paths(table, roles)
    title, header = table.path, table.header
    labels: list[Any] = [column_for(title, "--label", name, header) for name in roles.label] or [
        table.find(LABEL_WORDS)
    ]
    named = ("--id", roles.id), ("--by", roles.by)
    side = {option: column_for(title, option, name, header) for option, name in named if name}
    if labels == [None]:
        raise CalwrapError(f'{title} has no "label" column, only {listing(header)}. Add one, or pass --label.')
    table, taken = _beside_scores(table) if roles.scores else table, {*labels, *side.values()}
    if len(labels) > 1:
        rows, classes, names_columns = _multi_label(table, labels, taken, inputs)
    else:
        rows, classes, names_columns = _single_label(table, labels[0], taken, inputs)
    ids, groups = (
        np.array([row[side[option]] for row in table.rows.values()]) if option in side else None
        for option in ("--id", "--by")
    )
    return Dataset(title, _splits(table, replace(rows, ids=ids, groups=groups)), classes, names_columns=names_columns)


def read_unlabelled(given: Any, roles: Roles = NO_ROLES) -> Dataset:
    """Image paths, scores or a model's inputs. Columns of labels and of ids are passed over."""
    if roles.intake:
        inputs, others = read_inputs(given, roles, labelled=False)
        return Dataset(others[0].title, {WHOLE: Rows.unlabelled(inputs, sum(map(len, others)))}, None)
    table = Table.of(table_blocks(given, lambda head: unlabelled_layout(head, roles)))
    _check_paths(table, roles)
    table = _beside_scores(table) if roles.scores else table
    source = _source(table, passed_over(table.header, roles))
    return Dataset(table.path, {WHOLE: Rows.unlabelled(source, len(table.rows))}, None)


def passed_over(header: Sequence[str], roles: Roles) -> set[int]:
    words = {word_of(name) for name in (*(roles.label or LABEL_WORDS), roles.id or "")}
    return {at for at, name in enumerate(header) if word_of(name) in words and name}


def unlabelled_layout(head: Head, roles: Roles) -> Layout:
    layout = _labelled_layout(head, roles) or head.above(lambda cell: is_number(cell) or _is_image(cell))
    if layout is None:
        raise CalwrapError(f"{head.path} needs a header, and under it image paths or numbers.")
    return layout


def with_columns_found(given: Any, roles: Roles, usual: Roles) -> Roles:
    """The roles, with those of `usual` where they name none and the table has such columns."""
    if usual == NO_ROLES:
        return roles
    words = set(map(word_of, (*usual.label, usual.id or "")))
    try:
        header = next(table_blocks(given, lambda head: head.naming(words) or _no_header(head, usual))).header
    except CalwrapError:  # the reading proper names any fault
        return roles
    if not roles.label and usual.label and column_called(usual.label[0], header) is not None:
        roles = replace(roles, label=usual.label)
    return (
        replace(roles, id=roles.id or usual.id) if usual.id and column_called(usual.id, header) is not None else roles
    )


def _labelled_layout(head: Head, roles: Roles) -> Layout | None:
    words = set(map(word_of, roles.label[:1] or LABEL_WORDS))

    def is_header(cells: list[str]) -> bool:
        own = list(map(word_of, cells))
        if len(own) == 2 and own[0] in PATH_WORDS and own[1] in NEVER_LABELS and not roles.label:
            return True
        return sum(map(bool, cells)) > 1 and not words.isdisjoint(own)

    def implied(cells: list[str]) -> list[str] | None:
        return ["path", "label"] if len(cells) == 2 and all(cells) and _is_image(cells[0]) else None

    return head.under(is_header, None if roles.label else implied)


def _no_header(head: Head, roles: Roles) -> Layout:
    wanted = f"the label column {listing(roles.label)}" if roles.label else 'a "label" column'
    raise CalwrapError(f"{head.path} has no header with {wanted}. Add one, or name the column with --label.")


def _check_paths(table: Table, roles: Roles) -> None:
    if roles.scores is False and _path_column(table) is None:
        raise CalwrapError(
            f'The model takes images or tensors, and {table.path} has no "path" column, only {listing(table.header)}. '
            "List image files under it, or give an .npz or .h5."
        )


def _beside_scores(table: Table) -> Table:
    """There, a file's name only says where they came from."""
    header = [
        "id" if word_of(name) in PATH_WORDS and not holds_numbers(table, at) else name
        for at, name in enumerate(table.header)
    ]
    return replace(table, header=header)


def _places(table: Table) -> Places:
    return Places("line", np.array(list(table.rows)))


def _path_column(table: Table) -> int | None:
    at = table.find(PATH_WORDS)
    return (
        None
        if at is None or (len(table.header) > 2 and all(re.fullmatch(NUMBER, row[at]) for row in table.rows.values()))
        else at
    )


def _is_image(cell: str) -> bool:
    return PureWindowsPath(cell).suffix.lower() in IMAGE_SUFFIXES


def _source(table: Table, taken: Collection[int | None]) -> Source:
    """The images that the table lists, or else its numbers."""
    if (path_at := _path_column(table)) is not None:
        return FileSource([_located(Path(table.path), line, text) for line, text in table.column(path_at).items()])
    numbers, headings = read_numbers(table, taken)
    return ArraySource({"scores": numbers}, _places(table), headings)


def _single_label(table: Table, at: int, taken: Collection[int | None], inputs: Source | None) -> Reading:
    # A spreadsheet or pandas may have turned the label 3 into 3.0.
    labels = [re.sub(r"^(-?\d+)[.,]0+$", r"\1", class_name(text)) for text in table.column(at).values()]
    labels = spelled_alike(table.path, labels)
    if inputs:
        return _labelled(inputs, labels)
    if _path_column(table) is None:
        return _scores(table, taken, labels)
    classes = class_order(set(labels))
    if "train" in {SPLIT_NAMES.get(name.lower()) for name in classes} and all(
        name.lower() in SPLIT_NAMES for name in classes
    ):
        raise CalwrapError(
            f'{table.path} has only {listing(classes)} for labels, and those are splits. Add a "label" column.'
        )
    return Rows.of(_source(table, taken), label_positions(labels, classes)), classes, False


def _multi_label(table: Table, columns: Sequence[Any], taken: Collection[int | None], inputs: Source | None) -> Reading:
    """Columns of scores whose headings name the labels are put in the labels' order."""
    if len(set(columns)) < len(columns):
        raise CalwrapError("--label names a column twice.")
    labels = np.array([[truth(table, line, at) for at in columns] for line in table.rows])
    classes, source = tuple(class_name(table.header[at]) for at in columns), inputs or _source(table, taken)
    if not inputs and source.headings and (order := label_score_columns(table.path, source.headings, classes)):
        return (
            Rows.of(ArraySource({"scores": source.columns["scores"][:, order]}, _places(table)), labels),
            classes,
            True,
        )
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
    source = ArraySource({"scores": numbers[:, found.positions]}, _places(table), headings)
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
