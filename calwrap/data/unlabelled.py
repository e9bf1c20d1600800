"""Rows that need no labels. Those that they have are dropped."""

import os
from pathlib import Path

from calwrap.data.loading import is_named, load
from calwrap.data.readers import arrays
from calwrap.data.readers.folders import image_files
from calwrap.data.readers.idx import idx_files
from calwrap.data.rows import WHOLE, Rows
from calwrap.data.sources import FileSource
from calwrap.schema.errors import CalwrapError


def load_unlabelled(data: object, allow_download: bool = False) -> Rows:
    """A named set's test split, or everything at a path."""
    if isinstance(data, str | os.PathLike) and not is_named(data):
        path = Path(data)
        if path.is_dir() and not idx_files(path, "images"):
            if not (files := image_files(path)):
                raise CalwrapError(f"{path} has no images in it.")
            return Rows.unlabelled(FileSource(files), len(files))
        if path.is_file() and path.suffix.lower() in arrays.SUFFIXES:
            return arrays.from_columns(str(data), arrays.read_columns(path), labelled=False).split(WHOLE)
    dataset = load(data, allow_download)
    return dataset.split(WHOLE if WHOLE in dataset.splits else "test").without_labels()
