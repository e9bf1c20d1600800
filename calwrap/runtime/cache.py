"""The HDF5 cache of backbone outputs: a file for each key, which appears only once it is whole."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import h5py
import numpy as np

from calwrap.errors import CalwrapError, cause
from calwrap.files import cache_home, replacing
from calwrap.pruning import limit_gb, prune

FORMAT = 1
CHUNK_CELLS = 2**16


def entry_path(*parts: object) -> Path:
    key = hashlib.sha256(json.dumps([FORMAT, *parts], sort_keys=True).encode()).hexdigest()
    return cache_home() / f"{key[:40]}.h5"


def read_entry(path: Path, rows: int) -> h5py.File | None:
    """The open entry, or None if it is missing or damaged. Reading it through checks every checksum."""
    try:
        file = h5py.File(path, "r", locking=False)
    except OSError:
        return None
    try:
        whole = file.attrs["format"] == FORMAT and sorted(file) == sorted(json.loads(file.attrs["columns"]))
        for column in file.values():
            whole &= len(column) == rows and column.id.get_num_chunks() == -(-rows // column.chunks[0])
            for chunk in column.iter_chunks():
                column[chunk]
        if whole:
            if os.access(path, os.W_OK):
                os.utime(path)  # the last use, by which the cache is pruned
            return file
    except (OSError, KeyError, RuntimeError, TypeError, ValueError, AttributeError):
        pass
    file.close()
    return None


def write_entry(path: Path, rows: int, batches: Iterable[Mapping[str, np.ndarray]]) -> h5py.File:
    """Write batches of [n, width] columns, and return the entry open for reading."""
    limit = limit_gb()
    try:
        with replacing(path) as scratch:
            # Through a Python file, a full disk is an OSError, where HDF5's own driver can crash on closing.
            with scratch.open("w+b") as raw, h5py.File(raw, "w", libver="v110") as file:
                _fill(file, rows, batches)
            # Opened before it is published, so that another process cannot prune it in between.
            entry = h5py.File(scratch, "r", locking=False)
        prune(limit)
        return entry
    except OSError as error:
        raise CalwrapError(
            f"Cannot write the cache in {path.parent}: {error.strerror or cause(error)}. "
            "Free some space, or point CALWRAP_CACHE elsewhere."
        ) from error


def _fill(file: h5py.File, rows: int, batches: Iterable[Mapping[str, np.ndarray]]) -> None:
    columns: dict[str, h5py.Dataset] = {}
    done = 0
    for batch in batches:
        for name, values in batch.items():
            count, width = values.shape
            if name not in columns:
                chunks = min(rows, max(1, CHUNK_CELLS // width)), width
                columns[name] = file.create_dataset(name, (rows, width), "f4", chunks=chunks, fletcher32=True)
            columns[name][done : done + count] = values
        done += count
    file.attrs.update(format=FORMAT, columns=json.dumps(list(columns)))
