"""Named arrays with a row for each input: from .npz or HDF5 files, or from memory. Nothing is unpickled."""

import math
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from calwrap.data.readers.folders import class_name
from calwrap.data.readers.idx import DEFLATE_RATIO
from calwrap.data.roles import NO_ROLES, Roles
from calwrap.data.rows import NO_LABEL, WHOLE, Dataset, Rows, class_order
from calwrap.data.sources import SCORE_NAMES, ArraySource, Columns
from calwrap.schema.errors import CalwrapError, cause, listing

SUFFIXES = (".npz", ".h5", ".hdf5")
MAX_NPZ_BYTES = 2**33
SPELLINGS = {"label": "labels"} | {name: name for name in ("labels", "images", "classes", *SCORE_NAMES)}


def read_columns(path: Path) -> Columns:
    try:
        return _read_npz(path) if path.suffix.lower() == ".npz" else _read_hdf5(path)
    except CalwrapError:
        raise
    except Exception as error:  # zipfile, zlib, NumPy and HDF5 each have their own types
        raise CalwrapError(f"{path} cannot be read as {path.suffix} arrays: {cause(error)}.") from error


def _read_npz(path: Path) -> dict[str, np.ndarray]:
    columns = {}
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_NPZ_BYTES:
            raise CalwrapError(f"{path} unpacks to over 8 GB. Save it as .h5, which is read a block at a time.")
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            with archive.open(member) as file:
                version = np.lib.format.read_magic(file)
                read_header = (
                    np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
                )
                shape, _, dtype = read_header(file)
                if dtype.hasobject:
                    raise CalwrapError(f'{path}: "{name}" holds Python objects. Save text with .astype(str).')
                if math.prod(shape) * dtype.itemsize > min(member.file_size, path.stat().st_size * DEFLATE_RATIO):
                    raise CalwrapError(f'{path} is damaged: "{name}" claims a shape of {list(shape)}.')
                file.seek(0)
                columns[name] = np.lib.format.read_array(file, allow_pickle=False)
    return columns


def _read_hdf5(path: Path) -> Columns:
    import h5py

    file, columns = h5py.File(path, "r", locking=False), {}
    for name in file:
        column = None if isinstance(file.get(name, getlink=True), h5py.ExternalLink | h5py.SoftLink) else file[name]
        if isinstance(column, h5py.Group):
            continue
        if column is None or column.external or column.is_virtual:
            raise CalwrapError(f'{path}: "{name}" is a link to data stored elsewhere. Copy it into the file.')
        if column.nbytes > max(2**20, column.id.get_storage_size() * DEFLATE_RATIO):
            raise CalwrapError(f'{path}: "{name}" claims a shape of {list(column.shape)}, but holds too little data.')
        columns[name] = np.asarray(column.asstr()[()], str) if h5py.check_string_dtype(column.dtype) else column
    return columns


def from_columns(title: str, given: Mapping[str, Any], labelled: bool = True, roles: Roles = NO_ROLES) -> Dataset:
    """Every column but `labels`, `classes` and those that have a role is an input."""
    columns = {SPELLINGS.get(name.lower(), name): column for name, column in given.items() if column.shape}
    named = {
        name: _taken(title, columns, name, labelled)
        for name in dict.fromkeys(filter(None, (*roles.label, roles.id, roles.by)))
    }
    labels, names = columns.pop("labels", None), columns.pop("classes", None)
    if labelled and roles.label:
        if len({named[name].shape for name in roles.label}) > 1:
            raise CalwrapError(f"{title}: the arrays {listing(roles.label)} differ in shape.")
        labels = np.column_stack([named[name] for name in roles.label])
        names = np.array(roles.label) if len(roles.label) > 1 else names
    if not columns or (labelled and labels is None):
        raise CalwrapError(f'{title} needs an array called "labels" and the inputs. It has: {listing(given)}.')
    lengths = {name: len(column) for name, column in (columns | named if labelled else columns).items()} | (
        {} if labels is None else {"labels": len(labels)}
    )
    (short, least), (long, most) = (pick(lengths.items(), key=lambda item: item[1]) for pick in (min, max))
    if least != most:
        raise CalwrapError(
            f'{title}: "{long}" has {most:,} rows and "{short}" has {least:,}, so row {least} is incomplete.'
        )
    if not most:
        raise CalwrapError(f"{title} has no rows.")
    classes = None if names is None else tuple(map(class_name, np.asarray(names).astype(str).ravel()))
    numbers = np.full(most, NO_LABEL)
    if labelled:
        numbers, classes = _numbered(title, np.asarray(labels), classes, len(roles.label) > 1)
    source = ArraySource(columns)
    scored = names is not None and source.score_column() is not None
    ids, groups = (_names(title, name, named[name]) if name and labelled else None for name in (roles.id, roles.by))
    rows = replace(Rows.of(source, numbers), ids=ids, groups=groups)
    return Dataset(title, {WHOLE: rows}, classes, names_columns=scored and len(roles.label) < 2)


def _taken(title: str, columns: dict[str, Any], name: str, required: bool) -> np.ndarray:
    key = SPELLINGS.get(name.lower(), name)
    if required and key not in columns:
        raise CalwrapError(f'{title} has no array "{name}". It has: {listing(columns)}.')
    return np.asarray(columns.pop(key, ()))


def _names(title: str, name: str, column: np.ndarray) -> np.ndarray:
    if column.size != len(column):
        raise CalwrapError(f'{title}: "{name}" must be one value for each row, not {list(column.shape)}.')
    return column.ravel().astype(str)


def _numbered(
    title: str, labels: np.ndarray, classes: tuple[str, ...] | None, multi_label: bool
) -> tuple[np.ndarray, tuple[str, ...] | None]:
    flags = labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "biuf" and np.isin(labels, (0, 1)).all()
    if flags and (multi_label or (labels.sum(1) != 1).any()):
        if classes and len(classes) != labels.shape[1]:
            raise CalwrapError(f"{title} has {labels.shape[1]} labels for each row, and {len(classes)} names for them.")
        return labels.astype(np.int64), classes
    if labels.size != len(labels) or labels.dtype.kind not in "biufUS":
        raise CalwrapError(
            f"{title}: labels must be one number or name for each row, not {labels.dtype} {list(labels.shape)}. "
            "For one-hot labels, save labels.argmax(1). Several labels for a row must each be 0 or 1."
        )
    labels = labels.ravel()
    if labels.dtype.kind in "US":
        names = [class_name(label.decode(errors="replace") if isinstance(label, bytes) else label) for label in labels]
        classes = classes or class_order(set(names))
        positions = {name: k for k, name in enumerate(classes)}
        numbers = np.array([positions.get(name, -1) for name in names])
    else:
        whole = (np.abs(labels.astype(float)) < 2**31) & (labels == np.floor(labels.astype(float)))
        if not whole.all():
            raise CalwrapError(
                f"{title}, row {whole.argmin()}: the label {labels[whole.argmin()]} is not a class number."
            )
        numbers = labels.astype(np.int64)
    if classes and (beyond := (numbers < 0) | (numbers >= len(classes))).any():
        row = beyond.argmax()
        raise CalwrapError(f"{title}, row {row}: the label {labels[row]} is not one of its {len(classes)} classes.")
    return numbers, classes
