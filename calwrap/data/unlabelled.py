"""Rows that need no labels. Those that they have are dropped."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from calwrap.data.by_name import as_scores
from calwrap.data.classes import in_class_order
from calwrap.data.loading import is_named, load
from calwrap.data.readers import arrays, objects, tables
from calwrap.data.readers.folders import image_files
from calwrap.data.readers.idx import idx_files
from calwrap.data.readers.table_formats import is_table_file
from calwrap.data.roles import NO_ROLES, Roles
from calwrap.data.rows import WHOLE, Dataset, Rows
from calwrap.data.scores import check_scores
from calwrap.data.sources import FileSource
from calwrap.schema.errors import CalwrapError


def load_unlabelled(data: object, allow_download: bool = False, roles: Roles = NO_ROLES) -> Dataset:
    """A named set's test split, everything at a path, or inputs in memory, as the one split of a data set."""
    title, dataset = str(data) if isinstance(data, str | os.PathLike) else objects.TITLE, None
    if isinstance(data, str | os.PathLike) and not is_named(data):
        path = Path(data)
        if path.is_dir() and not idx_files(path, "images"):
            if not (files := image_files(path)):
                raise CalwrapError(f"{path} has no images in it.")
            dataset = Dataset(title, {WHOLE: Rows.unlabelled(FileSource(files), len(files))}, None)
        elif path.is_file() and path.suffix.lower() in arrays.SUFFIXES:
            dataset = arrays.from_columns(title, arrays.read_columns(path), labelled=False, roles=roles)
        elif path.is_file() and is_table_file(path):
            dataset = tables.read_unlabelled(path, roles)
    elif not is_named(data):
        dataset = objects.from_object(data, labelled=False, roles=roles)
    dataset = dataset or load(data, allow_download)
    return replace(
        dataset, splits={WHOLE: dataset.split(WHOLE if WHOLE in dataset.splits else "test").without_labels()}
    )


def rows_for(data: object, classes: Sequence[str], score_kind: str | None, allow_download: bool, roles: Roles) -> Rows:
    """Unlabelled rows as a model takes them. `score_kind` is set for one that takes saved scores."""
    dataset = load_unlabelled(data, allow_download, replace(roles, scores=score_kind is not None))
    rows = dataset.split(WHOLE)
    if score_kind is None:
        return rows
    rows = in_class_order(dataset, rows, classes) if dataset.names_columns else as_scores(dataset.title, rows, classes)
    check_scores(dataset.title, rows, score_kind)
    return rows
