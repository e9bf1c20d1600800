"""Folders of IDX files, the format of MNIST, plain or gzipped."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from calwrap.data.rows import WHOLE, Dataset, Rows
from calwrap.data.sources import ArraySource
from calwrap.schema.errors import CalwrapError, cause

MAX_BYTES = 2**32
DEFLATE_RATIO = 1032  # the most that gzip can expand


def idx_files(folder: Path, kind: str) -> dict[str, Path]:
    """The `images` or `labels` file of each split."""
    found = {}
    for path in sorted(folder.iterdir(), reverse=True):
        name = path.name.lower()
        if path.is_file() and kind in name and name.removesuffix(".gz").endswith("ubyte") and name[0] != ".":
            splits = {"train": "train", "t10k": "test", "test": "test", "val": "val"}
            found[next((split for word, split in splits.items() if word in name), WHOLE)] = path
    return found


def read_idx_folder(folder: Path) -> Dataset:
    label_files, splits = idx_files(folder, "labels"), {}
    for split, path in idx_files(folder, "images").items():
        if split not in label_files:
            raise CalwrapError(f"{path} has no labels file beside it.")
        images, labels = read_idx(path, (3, 4)), read_idx(label_files[split], (1,))
        if len(images) != len(labels):
            raise CalwrapError(f"{path} has {len(images):,} images, but there are {len(labels):,} labels.")
        splits[split] = Rows.of(ArraySource({"images": images}), labels)
    return Dataset(str(folder), splits, None)


def read_idx(path: Path, ranks: tuple[int, ...]) -> np.ndarray:
    zipped = path.suffix.lower() == ".gz"
    try:
        with gzip.open(path) if zipped else path.open("rb") as file:
            zero, kind, rank = struct.unpack(">HBB", file.read(4))
            if (zero, kind) != (0, 8) or rank not in ranks:
                raise CalwrapError(f"{path} is not an IDX file of bytes with {ranks[0]} dimensions.")
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
            size = math.prod(shape)
            if not 0 < size <= min(MAX_BYTES, path.stat().st_size * (DEFLATE_RATIO if zipped else 1)):
                raise CalwrapError(f"{path} claims a shape of {list(shape)}: empty, cut short or over 4 GB.")
            content = file.read(size + 1)
    except (OSError, EOFError, struct.error, zlib.error) as error:
        raise CalwrapError(f"{path} is damaged: {cause(error)}.") from error
    if len(content) != size:
        raise CalwrapError(f"{path} is damaged: it does not hold the {size:,} bytes that its header claims.")
    return np.frombuffer(content, np.uint8).reshape(shape)
