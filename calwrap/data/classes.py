"""Class names: reading a list of them, and matching a data set's to a model's."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from calwrap.data.readers.csv_files import read_text
from calwrap.data.readers.folders import class_name
from calwrap.data.rows import Dataset, Rows
from calwrap.data.sources import ArraySource
from calwrap.schema.errors import CalwrapError, listing
from calwrap.system.files import PathLike
from calwrap.system.notices import note, warn

Classes = PathLike | Iterable[object] | None


def read_classes(given: Any) -> tuple[str, ...]:
    """From a list, names with commas between them, or a file with a name on each line."""
    if isinstance(given, os.PathLike) or (isinstance(given, str) and os.path.isfile(given)):  # noqa: PTH113
        given = read_text(Path(given)).splitlines()
    elif isinstance(given, str):
        if "," not in given:
            raise CalwrapError(f'--classes "{given}" is neither a file nor names with commas between them.')
        given = given.split(",")
    classes = tuple(filter(None, (class_name(str(name)) for name in given)))
    if len(classes) < 2:
        raise CalwrapError("--classes needs two or more names; in a file, one on each line.")
    return classes


def counted(classes: tuple[str, ...], count: int) -> tuple[str, ...]:
    if len(classes) != count:
        raise CalwrapError(f"There are {len(classes)} class names, but the scores are of {count} classes.")
    return classes


def model_classes(given: tuple[str, ...] | None, dataset: Dataset, count: int) -> tuple[str, ...]:
    """Names for a model of this many classes: those given, or else the data's."""
    if given:
        return counted(given, count)
    positions = tuple(map(str, range(count)))
    if dataset.any_rows().multi_label and dataset.classes and len(dataset.classes) != count:
        raise CalwrapError(f"The model has {count} labels, and {dataset.title} has {len(dataset.classes)}.")
    if dataset.classes is None and (numbering := _numbering(dataset.any_rows().labels, count)):
        note(f"Taking the model's classes to be {listing(numbering)}")
        return tuple(map(str, numbering))
    if dataset.classes is None or (set(dataset.classes) <= set(positions) and not dataset.names_columns):
        return positions
    if len(dataset.classes) != count:
        raise CalwrapError(
            f"The model has {count} classes and {dataset.title} has {len(dataset.classes)} "
            f"({listing(dataset.classes, 6)}). List the model's classes, in its order, with --classes."
        )
    if not dataset.names_columns:
        warn(f"Taking the model's classes to be in this order: {listing(dataset.classes)}. If not, pass --classes.")
    return dataset.classes


def _numbering(labels: np.ndarray, count: int) -> list[int] | None:
    """The classes' numbers, where labels count from 1, or from −1."""
    values = np.unique(labels).tolist()
    if values[0] >= 1 and values[-1] == count:
        return list(range(1, count + 1))
    return values if len(values) == count and values in ([-1, 1], [-1, 0, 1]) else None


def matched(dataset: Dataset, rows: Rows, known: Sequence[str]) -> Rows:
    """The rows, labelled by position in a model's classes."""
    if rows.multi_label:
        return _matched_labels(dataset, rows, known)
    values, inverse = np.unique(rows.labels, return_inverse=True)
    if dataset.classes is None and not set(map(str, values)) <= set(known):  # bare numbers are positions
        if numbering := _numbering(rows.labels, len(known)):
            return replace(rows, labels=np.searchsorted(numbering, rows.labels))
        if (beyond := (rows.labels < 0) | (rows.labels >= len(known))).any():
            raise CalwrapError(
                f"{dataset.title}, {rows.source.name(rows.index[beyond.argmax()])}: the label is "
                f"{rows.labels[beyond.argmax()]}, but the model's {len(known)} classes run from 0 to {len(known) - 1}. "
                "If they have other numbers, list those with --classes."
            )
        return rows
    names = [str(value) if dataset.classes is None else dataset.classes[value] for value in values]
    if dataset.classes == tuple(known):
        return rows
    rows = replace(rows, labels=np.array(_positions(dataset, names, known))[inverse])
    return in_class_order(dataset, rows, known) if dataset.names_columns else rows


def _matched_labels(dataset: Dataset, rows: Rows, known: Sequence[str]) -> Rows:
    if rows.labels.shape[1] != len(known):
        raise CalwrapError(
            f"{dataset.title} has {rows.labels.shape[1]} labels, and the model {len(known)}: {listing(known)}."
        )
    if dataset.classes is None or dataset.classes == tuple(known):
        return rows
    rows = replace(rows, labels=rows.labels[:, np.argsort(positions_of(dataset.classes, known, dataset.title))])
    return in_class_order(dataset, rows, known) if dataset.names_columns else rows


def in_class_order(dataset: Dataset, rows: Rows, known: Sequence[str]) -> Rows:
    """Rows of scores whose columns are the data set's classes, with those in a model's order."""
    if dataset.classes is None or dataset.classes == tuple(known):
        return rows
    name, order = str(rows.source.score_column()), np.argsort(_positions(dataset, dataset.classes, known))
    if math.prod(rows.source.columns[name].shape[1:]) == 1 < len(order):
        if order.tolist() == [0, 1]:
            return rows
        raise CalwrapError(f'{dataset.title} has the score of "{dataset.classes[1]}", and "{known[1]}" is expected.')
    if len(order) != len(known):
        raise CalwrapError(f"{dataset.title} has scores for {len(order)} of the model's {len(known)} classes.")
    return replace(rows, source=ArraySource({name: np.asarray(rows.source.columns[name])[:, order]}))


def position_of(name: str, known: Sequence[str], where: str) -> int:
    return positions_of([name], known, where)[0]


def _positions(dataset: Dataset, names: Sequence[str], known: Sequence[str]) -> list[int]:
    return positions_of(names, known, dataset.title, " Remove or rename it, or pass it as --ood.")


def positions_of(names: Sequence[str], known: Sequence[str], where: str, advice: str = "") -> list[int]:
    """By exact name; failing that in any letter case, or by the first of a name's synonyms."""
    spellings = [list(known), [each.casefold() for each in known], [each.split(",")[0].casefold() for each in known]]
    tables = [(Counter(words), {word: k for k, word in enumerate(words)}) for words in spellings]
    positions = []
    for name in names:
        keys = name, name.casefold(), name.casefold()
        found = [table[key] for key, (counts, table) in zip(keys, tables, strict=True) if counts[key] == 1]
        # Folders called 0, 1, 2 stand for positions, unless the model's own class names are numbers.
        if (
            not found
            and name.isdecimal()
            and len(name) < 10
            and int(name) < len(known)
            and not any(map(str.isdecimal, known))
        ):
            found = [int(name)]
        if not found and name in known:
            raise CalwrapError(f'The model has two classes called "{name}". Tell them apart with --classes.')
        if not found:
            raise CalwrapError(
                f'{where} has a class "{name}" that the model does not know (it knows: {listing(known)}).{advice}'
            )
        positions.append(found[0])
    return positions
