"""Run a calibrated file from Python, with no need of torch."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from calwrap.data.images import ImageLike
from calwrap.data.readers import arrays
from calwrap.data.readers.objects import as_array, as_table
from calwrap.data.readers.records import is_records
from calwrap.data.readers.table_formats import is_table_file
from calwrap.data.rows import WHOLE
from calwrap.runtime.loaded import Arrays, LoadedModel
from calwrap.runtime.ports import array_feeds
from calwrap.runtime.prefetch import prefetched
from calwrap.runtime.sessions import stacked
from calwrap.runtime.streaming import fed_blocks, rows_in_a_run, takes_tables
from calwrap.schema.errors import CalwrapError, check_count
from calwrap.schema.results import ManifestJson, manifest_json
from calwrap.system.files import PathLike, existing_file

DEFAULT_BATCH = 64
THREADED_SIDE, DECODED_AHEAD = 96, 8  # a smaller model's images decode sooner than a thread could take them
HELD_BYTES = 2**25  # of decoded images, before they are run whatever their number


class Predictor:
    """A calibrated ONNX file, ready to answer. One Predictor may be shared between threads."""

    def __init__(self, path: PathLike, *, device: str = "auto", batch_size: int | None = None) -> None:
        self._batch_size = DEFAULT_BATCH if batch_size is None else batch_size
        check_count("--batch-size", self._batch_size, 1)
        self._model = LoadedModel(path, device)
        self._table_batch = rows_in_a_run(self._model, batch_size, DEFAULT_BATCH)

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of `label`."""
        return self._model.manifest.classes

    @property
    def manifest(self) -> ManifestJson:
        """What `calwrap inspect --json` prints."""
        return manifest_json(self._model.manifest)

    @property
    def provider(self) -> str:
        """The ONNX Runtime provider that is really in use."""
        return self._model.session.provider

    def predict(self, images: Any) -> dict[str, np.ndarray]:
        """Arrays named as the graph's outputs, with a row for each input.

        Images are paths, encoded bytes, Pillow images or uint8 arrays, of any sizes. An array is one image
        if it is [H, W] or [H, W, 1, 3 or 4], and a batch otherwise. A file that keeps its model's own inputs
        takes a dict of arrays by input name, one array if it has one input, or the path of an .npz or .h5.

        A table model also takes a DataFrame, a list of dicts, or the path of a CSV, Parquet or JSON lines file, and
        columns are matched by name. A text model takes those or a list of strings, and adds the array `truncated`.
        """
        if (table := self._table(images)) is not None:
            blocks = fed_blocks(self._model, table)
            return stacked([self._model.run([each.feeds], self._table_batch)[0] for each in blocks])
        columns = self._columns(images)
        batches = self._image_batches(_listed(images)) if columns is None else self._array_batches(columns)
        return stacked([outputs for batch in batches for outputs in self._model.run(batch, self._batch_size)])

    def _table(self, given: Any) -> Any:
        if not takes_tables(self._model):
            return None
        if isinstance(given, str | os.PathLike) and os.path.isfile(given):  # noqa: PTH113  (a sentence may be too long)
            return given if is_table_file(given) else None
        if isinstance(given, Mapping) and is_records([given]):
            return [given]
        table = given if is_records(given) else as_table(given, self._model.roles)
        return given if table is None and is_table_file(given) else table

    def _columns(self, given: Any) -> Mapping[str, Any] | None:
        """The named arrays, or None if this is images."""
        if isinstance(given, str | os.PathLike) and Path(given).suffix.lower() in arrays.SUFFIXES:
            return arrays.read_columns(existing_file(given))
        if isinstance(given, Mapping):
            return {name: as_array(column) for name, column in given.items()}
        kind, name = self._model.manifest.input.kind, self._model.inputs[0].name
        if kind == "tensor" and hasattr(given, "dtype") and as_array(given).dtype.kind == "f":
            return {name: as_array(given)}
        first = given[0] if isinstance(given, list) and given else None
        encoded = isinstance(given, str) or any(
            isinstance(each, os.PathLike | bytes | Image.Image) for each in (given, first)
        )
        return {name: as_array(given)} if kind in ("own", "scores") and not encoded else None

    def _array_batches(self, columns: Mapping[str, Any]) -> Iterator[list[Arrays]]:
        rows = arrays.from_columns("The input", columns, labelled=False).split(WHOLE)
        for _, batch in rows.batches(self._batch_size):
            if self._model.manifest.input.preprocessing and "images" in rows.source.columns:
                yield [self._model.image_feeds(image) for image in rows.source.columns["images"][batch.index]]
            else:
                yield [array_feeds(self._model.inputs, rows.source.columns, batch.index)]

    def _image_batches(self, images: list[ImageLike]) -> Iterator[list[Arrays]]:
        if not images:
            raise CalwrapError("There are no images to predict.")
        batch, held = list[Arrays](), 0
        preprocessing = self._model.manifest.input.preprocessing
        threaded = len(images) > 1 and preprocessing and min(preprocessing.size) >= THREADED_SIDE
        for feeds in prefetched(self._model.image_feeds, images, DECODED_AHEAD if threaded else 0):
            batch.append(feeds)
            held += sum(each.nbytes for each in feeds.values())
            if len(batch) == self._batch_size or held > HELD_BYTES:
                yield batch
                batch, held = [], 0
        yield batch


def model_of(predictor: Predictor) -> LoadedModel:
    """For calwrap's own commands. It is no attribute, so that it is no part of the public class."""
    return predictor._model


def _listed(images: Any) -> list[ImageLike]:
    if isinstance(images, np.ndarray):
        single = images.ndim < 3 or (images.ndim == 3 and images.shape[2] in (1, 3, 4))
    else:
        single = isinstance(images, str | os.PathLike | bytes | Image.Image) or not isinstance(images, Iterable)
    return [images] if single else list(images)
