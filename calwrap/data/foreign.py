"""Sets that belong to none of a model's classes, on which it should abstain."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from calwrap.data.loading import is_named, load
from calwrap.data.named import NAMED
from calwrap.data.readers import arrays
from calwrap.data.readers.folders import image_files
from calwrap.data.readers.idx import idx_files
from calwrap.data.rows import WHOLE, Rows
from calwrap.data.sources import ArraySource, FileSource
from calwrap.schema.errors import CalwrapError, listing

GAUSSIAN = "gaussian"
GAUSSIAN_ROWS = 1024


def gaussian_noise(size: tuple[int, int], mean: Sequence[float], std: Sequence[float], seed: int) -> Rows:
    """Images whose pixels have this mean and deviation in each channel, clipped to the pixel range."""
    random = np.random.default_rng(seed)
    images = np.empty((GAUSSIAN_ROWS, *size, len(mean)), np.uint8)
    for image in images:
        image[:] = np.rint(255 * (random.standard_normal(image.shape, np.float32) * std + mean).clip(0, 1))
    return Rows.of(ArraySource({"images": images}), np.zeros(GAUSSIAN_ROWS))


def foreign_rows(name: str, allow_download: bool) -> Rows:
    """A named set's test split, or everything at a path. Labels, if there are any, are dropped."""
    path = Path(name)
    if not is_named(name) and not path.exists():
        raise CalwrapError(f'--ood "{name}" is neither a path nor one of: {listing([GAUSSIAN, *NAMED])}.')
    if not is_named(name) and path.is_dir() and not idx_files(path, "images"):
        files = image_files(path)
        if not files:
            raise CalwrapError(f"{path} has no images in it.")
        return Rows.of(FileSource(files), np.zeros(len(files)))
    if path.suffix.lower() in arrays.SUFFIXES:
        return arrays.from_columns(name, arrays.read_columns(path), labelled=False).split(WHOLE)
    dataset = load(name, allow_download)
    rows = dataset.split(WHOLE if WHOLE in dataset.splits else "test")
    return Rows(rows.source, rows.index, np.zeros(len(rows), np.int64))
