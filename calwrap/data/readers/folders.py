"""Class folders, with or without train/, val/ and test/ above them."""

import os
import unicodedata
from pathlib import Path

from calwrap.data.images import SUFFIXES
from calwrap.data.rows import WHOLE, Dataset, Rows, class_order
from calwrap.data.sources import FileSource
from calwrap.schema.errors import CalwrapError, listing
from calwrap.system.notices import warn

UNREAD_PHOTOS = {".heic", ".heif", ".avif", ".jxl", ".jp2", ".dng", ".cr2", ".cr3", ".nef", ".arw"}
SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return sorted(folder / entry.name for entry in entries if entry.is_dir() and not is_clutter(entry.name))


def image_files(folder: Path) -> list[Path]:
    """Every image at any depth, in an order that does not depend on the file system."""
    found, skipped = [], []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not is_clutter(name))
        base = Path(parent)
        paths = [base / name for name in sorted(names) if not is_clutter(name)]
        found += [path for path in paths if path.suffix.lower() in SUFFIXES]
        skipped += [path.suffix.lower() for path in paths if path.suffix.lower() in UNREAD_PHOTOS]
    if skipped:
        warn(f"{folder}: skipping {len(skipped):,} photos in {listing(sorted(set(skipped)))}. Convert them to JPEG.")
    return found


def images_in(folder: Path) -> list[Path]:
    if not (files := image_files(folder)):
        raise CalwrapError(f"{folder} has no images in it.")
    return files


def class_name(text: str) -> str:
    """macOS stores accents decomposed, so a name is composed before it is compared."""
    return unicodedata.normalize("NFC", text.encode(errors="replace").decode().strip())


def read_folders(root: Path) -> Dataset:
    found = {split: _classes(folder) for split, folder in _split_folders(root).items()}
    classes = class_order({name for by_class in found.values() for name in by_class})
    positions = {name: k for k, name in enumerate(classes)}
    splits = {}
    for split, by_class in found.items():
        paths = [path for files in by_class.values() for path in files]
        labels = [positions[name] for name, files in by_class.items() for _ in files]
        splits[split] = Rows.of(FileSource(paths), labels)
    return Dataset(str(root), splits, classes)


def _split_folders(root: Path) -> dict[str, Path]:
    # A class may well be called "train": a split is a folder of that name that holds folders.
    named = [path for path in subfolders(root) if path.name.lower() in SPLIT_NAMES and subfolders(path)]
    splits = {SPLIT_NAMES[path.name.lower()]: path for path in named}
    if len(splits) < len(named):
        raise CalwrapError(f"{root} has two folders for one split ({listing(p.name for p in named)}). Keep one.")
    unused = [path.name for path in subfolders(root) if path not in named]
    if splits and unused:
        warn(f"{root}: ignoring {listing(unused)}. Only train, val and test folders that hold class folders count.")
    return splits or {WHOLE: root}


def _classes(folder: Path) -> dict[str, list[Path]]:
    by_class: dict[str, list[Path]] = {}
    for path in subfolders(folder):
        by_class.setdefault(class_name(path.name), []).extend(image_files(path))
    empty = [name for name, files in by_class.items() if not files]
    if len(empty) == len(by_class):
        raise CalwrapError(
            f"{folder} has no class folders with images in them. Give each class a folder, "
            f"such as {folder / 'cat' / '1.jpg'}."
        )
    if empty:
        warn(f"{folder}: ignoring class folders with no images: {listing(empty)}.")
    return {name: files for name, files in by_class.items() if files}
