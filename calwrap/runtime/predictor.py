"""Run a calibrated file from Python, with no need of torch."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from calwrap.inputs.streaming import feed_blocks
from calwrap.runtime.loaded import Arrays, LoadedModel
from calwrap.runtime.sessions import stacked
from calwrap.schema.errors import check_count
from calwrap.schema.results import ManifestJson, manifest_json
from calwrap.system.files import PathLike


class Predictor:
    """A calibrated ONNX file, ready to answer. One Predictor may be shared between threads."""

    def __init__(self, path: PathLike, *, device: str = "auto", batch_size: int | None = None) -> None:
        if batch_size is not None:
            check_count("--batch-size", batch_size, 1)
        self._model = LoadedModel(path, device)
        self._batch_size = batch_size or self._model.modality.rows_in_a_run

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
        To a text model a string is always a text, so give it a file as a `Path`.
        """
        model = self._model
        if table := model.modality.table_given(images):
            batches: Iterable[list[Arrays]] = ([block.feeds] for block in feed_blocks(model.modality, table))
        else:
            batches = model.modality.feeds_given(images, self._batch_size)
        return stacked([outputs for batch in batches for outputs in model.run(batch, self._batch_size)])


def model_of(predictor: Predictor) -> LoadedModel:
    """For calwrap's own commands. It is no attribute, so that it is no part of the public class."""
    return predictor._model
