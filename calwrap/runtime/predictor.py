"""Run a calibrated file from Python, with nothing but ONNX Runtime, NumPy and Pillow."""

import os
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image

from calwrap.data.images import ImageLike, decode, fit
from calwrap.errors import CalwrapError, check_count
from calwrap.files import PathLike, existing_file
from calwrap.graph import names
from calwrap.graph.manifest import Manifest
from calwrap.runtime.sessions import Session, stacked

DEFAULT_BATCH = 32


class Predictor:
    """A calibrated ONNX file, ready to answer. One Predictor may be shared between threads."""

    def __init__(self, path: PathLike, *, device: str = "auto", batch_size: int | None = None) -> None:
        self._batch_size = DEFAULT_BATCH if batch_size is None else batch_size
        check_count("--batch-size", self._batch_size, 1)
        self._session = Session(existing_file(path), device)
        self._manifest = Manifest.from_metadata(self._session.metadata, path)

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of `label`."""
        return self._manifest.classes

    @property
    def manifest(self) -> dict[str, Any]:
        """What `calwrap inspect --json` prints."""
        return self._manifest.to_json()

    @property
    def provider(self) -> str:
        """The ONNX Runtime provider that is really in use."""
        return self._session.provider

    def predict(self, images: ImageLike | Iterable[ImageLike]) -> dict[str, np.ndarray]:
        """Arrays named as the graph's outputs, with a row for each image.

        Images are paths, encoded bytes, Pillow images or uint8 arrays, of any sizes. An array is one image
        if it is [H, W] or [H, W, 1, 3 or 4], and a batch otherwise.
        """
        listed = _listed(images)
        if not listed:
            raise CalwrapError("There are no images to predict.")
        batches = (listed[at : at + self._batch_size] for at in range(0, len(listed), self._batch_size))
        return stacked([self._answer([self._prepare(image) for image in batch]) for batch in batches])

    def _prepare(self, image: ImageLike) -> np.ndarray:
        takes = self._manifest.input
        assert takes.preprocessing
        pixels = decode(image, takes.preprocessing.channels)
        if takes.kind == "image":
            return pixels
        scaled = fit(pixels, takes.preprocessing) / 255
        return ((scaled - takes.preprocessing.mean) / takes.preprocessing.std).transpose(2, 0, 1).astype(np.float32)

    def _answer(self, prepared: list[np.ndarray]) -> dict[str, np.ndarray]:
        """Only images of one shape can share a run."""
        alike = defaultdict(list)
        for position, array in enumerate(prepared):
            alike[array.shape].append(position)
        name = names.IMAGE if self._manifest.input.kind == "image" else names.TENSOR
        groups = (np.stack([prepared[position] for position in group]) for group in alike.values())
        outputs = stacked([self._session.run({name: group}, self._manifest.input.row_by_row) for group in groups])
        order = np.argsort(np.concatenate(list(alike.values())))
        return {output: values[order] for output, values in outputs.items()}


def _listed(images: Any) -> list[ImageLike]:
    if isinstance(images, np.ndarray):
        single = images.ndim < 3 or (images.ndim == 3 and images.shape[2] in (1, 3, 4))
    else:
        single = isinstance(images, str | os.PathLike | bytes | Image.Image) or not isinstance(images, Iterable)
    return [images] if single else list(images)
