"""Named sets in the layouts that torchvision downloads. It checks their checksums before it unpickles them."""

from pathlib import Path
from typing import Any

import numpy as np

from calwrap.data.named import NAMED
from calwrap.data.readers.idx import read_idx_folder
from calwrap.data.rows import Dataset, Rows
from calwrap.data.sources import ArraySource
from calwrap.schema.errors import CalwrapError, cause


def _reader(name: str) -> Any:
    import torchvision

    return getattr(torchvision.datasets, str(NAMED[name].torchvision))


def fetch_torchvision(name: str, scratch: Path) -> None:
    _reader(name)(scratch, download=True)


def read_torchvision(name: str, folder: Path) -> Dataset:
    if (folder / "raw").is_dir():
        return read_idx_folder(folder / "raw")
    splits = {}
    for split in "train", "test":
        which = {"split": split} if name == "stl10" else {"train": split == "train"}
        try:
            part = _reader(name)(folder.parent, **which)
        except (RuntimeError, OSError) as error:
            raise CalwrapError(f"{folder} is not a whole copy of {name} ({cause(error)}). Remove it.") from error
        images, labels = (
            (part.data.transpose(0, 2, 3, 1), part.labels) if name == "stl10" else (part.data, part.targets)
        )
        splits[split] = Rows.of(ArraySource({"images": np.ascontiguousarray(images)}), labels)
    return Dataset(str(folder), splits, tuple(part.classes))
