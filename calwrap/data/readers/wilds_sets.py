"""Camelyon17, iWildCam and FMoW, read through the wilds package, with their official splits and metrics."""

import functools
import gzip
import importlib
import sys
import tarfile
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from calwrap.data.named import NAMED
from calwrap.data.rows import Dataset, Rows
from calwrap.data.sources import FileSource
from calwrap.schema.errors import CalwrapError, cause, missing_extra
from calwrap.schema.results import OfficialMetric

CLASSES = {"camelyon17": "Camelyon17Dataset", "iwildcam": "IWildCamDataset", "fmow": "FMoWDataset"}


def _marker(name: str) -> str:
    return f"RELEASE_{str(NAMED[name].folder).partition('_')[2]}.txt"


def wilds_set_at(folder: Path) -> str | None:
    """The WILDS set whose unpacked archive this folder is."""
    return next((name for name in CLASSES if (folder / _marker(name)).is_file()), None)


def _module(name: str) -> Any:
    # Whenever `outdated` imports, wilds starts a thread that asks PyPI for a newer version.
    hidden = sys.modules.get("outdated")
    sys.modules["outdated"] = None  # type: ignore[assignment]
    try:
        return importlib.import_module(f"wilds.datasets.{name}_dataset")
    except ImportError as error:
        raise missing_extra(name, "wilds") from error
    finally:
        sys.modules.pop("outdated")
        if hidden:
            sys.modules["outdated"] = hidden


def fetch_wilds(name: str, scratch: Path) -> None:
    """The package's own download takes a partial archive for a whole one. Here gzip's checksum must pass."""
    from torchvision.datasets.utils import download_url

    versions = getattr(_module(name), CLASSES[name])._versions_dict
    download_url(versions[max(versions)]["download_url"], scratch, "archive.tar.gz")
    with gzip.open(scratch / "archive.tar.gz") as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
        _unpack(archive, (scratch / str(NAMED[name].folder)).resolve())
        while stream.read(2**20):  # the checksum is at the very end
            pass


def _unpack(archive: tarfile.TarFile, folder: Path) -> None:
    """Plain files alone, and none outside the folder. Python has `extractall(filter=…)` only from 3.11.4."""
    for member in archive:
        target = (folder / member.name).resolve()
        if not target.is_relative_to(folder):
            raise ValueError(f"its member {member.name} lies outside its folder")
        if member.isfile() and (content := archive.extractfile(member)):
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content.read())


def read_wilds(name: str, folder: Path) -> Dataset:
    module = _module(name)
    located = type(name, (getattr(module, CLASSES[name]),), {"initialize_data_dir": lambda *_: str(folder)})
    # FMoW's timestamps come with and without fractions of a second, which pandas 2 refuses by default.
    iso = functools.partial(module.pd.to_datetime, format="ISO8601")
    try:
        with mock.patch.object(module.pd, "to_datetime", iso), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            whole = located(root_dir=str(folder.parent))
    except (OSError, KeyError, ValueError, AssertionError) as error:
        raise CalwrapError(f"{folder} is not a whole copy of {name}: {cause(error)}.") from error
    classes, groups = NAMED[name].classes, None
    if name == "fmow":
        paths = [folder / "images" / f"rgb_img_{number}.png" for number in whole.full_idxs]
        classes = tuple(module.categories)
        groups = np.array(whole.metadata_map["region"], str)[whole.metadata_array[:, 0].numpy()]
    else:
        base = folder / "train" if name == "iwildcam" else folder
        paths = [base / file for file in whole._input_array]
    rows = Rows(FileSource(paths), np.arange(len(paths)), whole.y_array.numpy().astype(np.int64), groups)
    masks = {split: np.asarray(whole.split_array) == code for split, code in whole.split_dict.items()}
    return Dataset(str(folder), {split: rows.take(mask) for split, mask in masks.items() if mask.any()}, classes, name)


def official_metric(name: str | None, rows: Rows, predicted: np.ndarray) -> OfficialMetric | None:
    """The package's own `eval` needs torch_scatter, which it does not declare, so these are computed here."""
    if name not in CLASSES:
        return None
    right = predicted == rows.labels
    if name == "camelyon17":
        return {"name": "accuracy", "value": float(right.mean())}
    if name == "iwildcam":
        scores = [
            2 * right[rows.labels == k].sum() / ((rows.labels == k).sum() + (predicted == k).sum())
            for k in np.unique(rows.labels)
        ]
        return {"name": "macro F1", "value": float(np.mean(scores))}
    if name == "fmow" and rows.groups is not None:
        regions = [float(right[rows.groups == region].mean()) for region in set(rows.groups) - {"Other"}]
        return {"name": "worst-region accuracy", "value": min(regions, default=None)}
    return None
