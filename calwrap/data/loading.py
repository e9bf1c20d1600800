"""Turn what the user gave as --data into a Dataset."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from calwrap.data.download import download
from calwrap.data.named import NAMED
from calwrap.data.readers import arrays, tables
from calwrap.data.readers.folders import read_folders, subfolders
from calwrap.data.readers.idx import idx_files, read_idx_folder
from calwrap.data.readers.objects import from_object
from calwrap.data.readers.table_formats import is_table, is_table_file
from calwrap.data.readers.torchvision_sets import fetch_torchvision, read_torchvision
from calwrap.data.readers.wilds_sets import fetch_wilds, read_wilds, wilds_set_at
from calwrap.data.roles import NO_ROLES, Roles
from calwrap.data.rows import WHOLE, Dataset, Rows
from calwrap.data.sources import ArraySource
from calwrap.schema.errors import CalwrapError, listing
from calwrap.schema.manifest import DataRecord
from calwrap.system import ranks
from calwrap.system.files import data_home

SYSTEM_SETS = Path("/usr/share/datasets")  # where Debian installs Fashion-MNIST


def is_named(data: object) -> bool:
    return isinstance(data, str) and data.lower() in NAMED


def load(data: object, allow_download: bool = False, roles: Roles = NO_ROLES) -> Dataset:
    if is_named(data):
        _check_no_roles(data, roles)
        name = str(data).lower()
        with ranks.leader_first():
            dataset = _read_named(name, allow_download)
        return replace(dataset, title=name, name=name, classes=dataset.classes or NAMED[name].classes)
    if isinstance(data, str | os.PathLike):
        return read_path(Path(data), roles)
    return from_object(data, roles=roles)


def read_path(path: Path, roles: Roles = NO_ROLES) -> Dataset:
    if not path.exists():
        raise CalwrapError(f"{path} does not exist, and is not a named set ({listing(NAMED)}).")
    if not path.is_dir():
        if path.suffix.lower() in arrays.SUFFIXES:
            return arrays.from_columns(str(path), arrays.read_columns(path), roles=roles)
        if is_table_file(path):
            return tables.read_labelled(path, roles)
        raise CalwrapError(f"{path} is not a folder, nor a .csv, .parquet, .jsonl, .npz or .h5 file.")
    _check_no_roles(path, roles)
    if name := wilds_set_at(path):
        return read_wilds(name, path)
    return read_idx_folder(path) if idx_files(path, "images") else read_folders(path)


def as_remembered(roles: Roles, record: DataRecord, data: object) -> Roles:
    """A table is taken to have the label and id columns that a file was made with, unless others are named."""
    if not is_table(data):
        return roles
    return tables.with_columns_found(data, roles, Roles(tuple(record.label_columns), record.id_column))


def _check_no_roles(data: object, roles: Roles) -> None:
    if roles != NO_ROLES:
        raise CalwrapError(f"{data} has no columns for --label, --id or --by. List its images in a CSV that has them.")


def _read_named(name: str, allow_download: bool) -> Dataset:
    if name == "digits":
        return _digits()
    named, home = NAMED[name], data_home() / name
    own = home / str(named.folder)
    if not own.is_dir():
        for folder in home, SYSTEM_SETS / name:
            if folder.is_dir() and (idx_files(folder, "images") or subfolders(folder)):
                return read_path(folder)
        download(name, home, allow_download, fetch_torchvision if named.torchvision else fetch_wilds)
    return read_torchvision(name, own) if named.torchvision else read_wilds(name, own)


def _digits() -> Dataset:
    from sklearn.datasets import load_digits

    bundled = load_digits()
    images = np.round(bundled.images * 255 / 16).astype(np.uint8)
    return Dataset("digits", {WHOLE: Rows.of(ArraySource({"images": images}), bundled.target)}, None)
