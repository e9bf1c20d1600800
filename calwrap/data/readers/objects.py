"""Data from Python: (inputs, labels), a dict of arrays, or a torch Dataset or DataLoader."""

import dataclasses
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from shutil import rmtree
from typing import Any

import numpy as np
from PIL import Image

from calwrap.data.images import GREY_MODES, decode, to_pillow
from calwrap.data.readers.arrays import from_columns
from calwrap.data.readers.records import frame_block, is_frame, is_records
from calwrap.data.readers.table_formats import TITLE
from calwrap.data.readers.tables import read_labelled, read_unlabelled
from calwrap.data.roles import NO_ROLES, Roles
from calwrap.data.rows import WHOLE, Dataset, Rows
from calwrap.data.sources import UNNAMED, FileSource
from calwrap.data.texts import TEXT
from calwrap.schema.errors import CalwrapError


def as_array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
    array = np.asarray(value)
    return array.astype(str) if array.dtype.kind == "O" else array


def as_table(given: Any, roles: Roles) -> Any:
    """A DataFrame, rows as dicts, or a text model's sentences, in a form that the table readers take. Or else None."""
    if is_frame(given) or (roles.intake and is_records(given)):
        return given
    if roles.intake and isinstance(given, Mapping):
        by_input = all(port.name in given for port in roles.intake.ports)
        flat = all(len(getattr(each, "shape", (0,))) == 1 and np.iterable(each) for each in given.values())
        nested = any(isinstance(each, list) and each and isinstance(each[0], list) for each in given.values())
        by_column = roles.intake.takes_text or (roles.intake.takes_columns and len(roles.intake.names) > 1)
        return given if flat and by_column and not (by_input or nested) else None
    if roles.intake and roles.intake.takes_text and hasattr(given, "__len__"):
        texts = np.ravel(given) if isinstance(given, np.ndarray) else [given] if isinstance(given, str) else given
        if any(isinstance(each, str) for each in texts):
            return frame_block(TITLE, {TEXT: texts})
    return None


def from_object(data: Any, labelled: bool = True, roles: Roles = NO_ROLES) -> Dataset:
    """Unless `labelled`, an array will do, and so will items that are inputs alone."""
    if not labelled and (table := as_table(data, roles)) is not None:
        return read_unlabelled(table, roles)
    if (is_frame(data) or is_records(data) or isinstance(data, Mapping)) and as_table(data, roles) is not None:
        return read_labelled(data, roles)
    if isinstance(data, tuple | list) and len(data) == 2 and (table := as_table(data[0], roles)) is not None:
        inputs = read_unlabelled(table, roles).split(WHOLE)
        dataset = from_columns(TITLE, {UNNAMED: inputs.index, "labels": as_array(data[1])})
        return dataclasses.replace(dataset, splits={WHOLE: Rows.of(inputs.source, dataset.split(WHOLE).labels)})
    if not labelled and hasattr(data, "shape"):
        data = {UNNAMED: data}
    if isinstance(data, Mapping) or (
        isinstance(data, tuple | list) and len(data) == 2 and not isinstance(data[0], tuple)
    ):
        return from_columns(TITLE, _columns(data), labelled, roles)
    if isinstance(data, np.ndarray) or not (hasattr(data, "__iter__") or hasattr(data, "__getitem__")):
        raise CalwrapError(
            "data must be a name, a path, (inputs, labels), a dict of arrays, a Dataset or a DataLoader, "
            f"not {type(data).__name__}."
        )
    if labelled and roles != NO_ROLES:
        raise CalwrapError("label=, id= and by= name columns, so they need a file or a dict of arrays.")
    # Each item is read once and kept on disk, since a Dataset may be random and a DataLoader shuffled.
    folder = Path(tempfile.mkdtemp(prefix="calwrap-"))
    try:
        dataset = _spooled(_batches(data, labelled), folder, _class_names(data), labelled)
    except BaseException:
        rmtree(folder, ignore_errors=True)
        raise
    weakref.finalize(dataset.split(WHOLE).source, rmtree, folder, ignore_errors=True)
    return dataset


def _class_names(data: Any) -> Any:
    while not hasattr(data, "classes") and hasattr(data, "dataset"):  # through DataLoader and Subset
        data = data.dataset
    return getattr(data, "classes", None)


def _columns(batch: Any) -> dict[str, np.ndarray]:
    if not isinstance(batch, Mapping):
        if not isinstance(batch, tuple | list) or len(batch) < 2:
            raise CalwrapError(f"{TITLE} must give (input, label) pairs, or dicts that have a label.")
        batch = {**(batch[0] if isinstance(batch[0], Mapping) else {UNNAMED: batch[0]}), "labels": batch[1]}
    columns = {}
    for name, value in batch.items():
        array = as_array(value)
        if name in (UNNAMED, "image", "images", "img") and array.dtype == np.uint8 and array.ndim in (3, 4):
            planes = array.ndim == 4 and array.shape[1] in (1, 3) and array.shape[3] not in (1, 3, 4)
            name, array = "images", array.transpose(0, 2, 3, 1) if planes else array
        columns["labels" if name == "label" else name] = array
    return columns


def _batches(data: Any, labelled: bool) -> Iterator[dict[str, np.ndarray]]:
    def columns(batch: Any) -> dict[str, np.ndarray]:
        if not labelled and not isinstance(batch, Mapping):
            batch = batch[0] if isinstance(batch, tuple | list) else batch
            batch = batch if isinstance(batch, Mapping) else {UNNAMED: batch}
        return _columns(batch)

    if getattr(data, "batch_sampler", None) is not None:
        yield from map(columns, data)
        return

    def one_row(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: one_row(each) for name, each in value.items()}
        if isinstance(value, Image.Image):
            value = decode(value, 1 if value.mode in GREY_MODES else 3)
        return as_array(value)[None]

    for item in data if hasattr(data, "__iter__") else (data[row] for row in range(len(data))):
        yield columns(tuple(map(one_row, item[:2])) if isinstance(item, tuple | list) else one_row(item))


def _spooled(batches: Iterator[dict[str, np.ndarray]], folder: Path, classes: Any, labelled: bool) -> Dataset:
    labels, files, layouts = [], list[Path](), dict[str, Any]()
    for batch in batches:
        if not labelled:
            batch["labels"] = np.zeros(len(next(iter(batch.values()))), np.int64)
        if "labels" not in batch:
            raise CalwrapError(f'{TITLE} has items with no "label".')
        labels.append(batch.pop("labels"))
        if "images" in batch:  # as files, because their sizes may differ
            for pixels in batch["images"]:
                files.append(folder / f"{len(files)}.ppm")
                to_pillow(decode(pixels, 1 if pixels.size == pixels.shape[0] * pixels.shape[1] else 3)).save(files[-1])
            continue
        for name, array in batch.items():
            if array.dtype.kind in "US":
                continue
            path, dtype, shape = layouts.setdefault(name, (folder / str(len(layouts)), array.dtype, array.shape[1:]))
            if array.shape[1:] != shape:
                raise CalwrapError(
                    f'{TITLE} has "{name}" in shapes {shape} and {array.shape[1:]}. Resize or pad it to one.'
                )
            with path.open("ab") as file:
                array.astype(dtype).tofile(file)
    if not labels:
        raise CalwrapError(f"{TITLE} has no rows.")
    columns = {name: np.memmap(path, dtype, "r").reshape(-1, *shape) for name, (path, dtype, shape) in layouts.items()}
    named = {} if classes is None else {"classes": np.asarray(classes)}
    inputs = columns or {"images": np.arange(len(files))}
    dataset = from_columns(TITLE, inputs | named | {"labels": np.concatenate(labels)})
    rows = dataset.split(WHOLE)
    return dataclasses.replace(dataset, splits={WHOLE: Rows.of(FileSource(files), rows.labels) if files else rows})
