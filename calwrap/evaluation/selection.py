"""Which rows `evaluate` scores. Rows that were fitted on are never scored unasked."""

from typing import Any

from calwrap.data import provenance
from calwrap.data.loading import load
from calwrap.data.rows import WHOLE, Dataset, Rows
from calwrap.data.splits import with_splits
from calwrap.errors import CalwrapError
from calwrap.graph.manifest import Manifest


def select(manifest: Manifest, data: Any, split: str | None, download: bool) -> tuple[Dataset, str, Rows]:
    record = manifest.data
    if data is None and record.name is None:
        raise CalwrapError("The file stores no paths, so it cannot find its data. Pass --data.")
    dataset = load(record.name if data is None else data, download)
    if split not in dataset.splits and {WHOLE, "train"} & set(dataset.splits):
        if split or WHOLE not in dataset.splits or dataset.name:
            dataset = with_splits(dataset, record.val_share)
        elif "train" in record.fingerprints and len(dataset.split(WHOLE)) >= 3 * len(dataset.class_names()):
            cut = with_splits(dataset, record.val_share)
            dataset = cut if cut.split("train").fingerprint == record.fingerprints["train"] else dataset
    name = split or (next(iter(dataset.splits)) if len(dataset.splits) == 1 else "test")
    rows = dataset.matched(dataset.split(name), manifest.classes)
    if not split and provenance.was_fitted_on(rows, record.fingerprints, record.sketch):
        raise CalwrapError(
            f"{dataset.title} holds rows that this file was trained or calibrated on, so its figures would "
            f"flatter the file. Pass --data with other rows, or --split {name} to score these anyway."
        )
    return dataset, name, rows
