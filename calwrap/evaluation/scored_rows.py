"""Which rows `evaluate` scores. Rows that were fitted on are never scored unasked."""

from dataclasses import dataclass
from typing import Any

from calwrap.data import provenance
from calwrap.data.classes import matched
from calwrap.data.loading import load
from calwrap.data.rows import WHOLE, Rows
from calwrap.data.scores import check_scores
from calwrap.data.splits import as_trained, with_splits
from calwrap.schema.errors import CalwrapError
from calwrap.schema.manifest import Manifest
from calwrap.system.notices import warn


@dataclass(frozen=True)
class Selection:
    name: str | None
    split: str
    rows: Rows  # T0
    shifted: Rows | None  # a test set that is shifted as it comes


def select(manifest: Manifest, data: Any, split: str | None, download: bool) -> Selection:
    record = manifest.data
    if data is None and record.name is None:
        raise CalwrapError("The file stores no paths, so it cannot find its data. Pass --data.")
    dataset = load(record.name if data is None else data, download)
    test_is_cut = "train" in dataset.splits and "test" not in dataset.splits
    if split is None:
        dataset = as_trained(dataset, record.fingerprints.get("train"), record.val_share)
    elif split != WHOLE and {WHOLE, "train"} & set(dataset.splits):
        dataset = with_splits(dataset, record.val_share)
    name = split or (next(iter(dataset.splits)) if len(dataset.splits) == 1 else "test")
    shifted = None
    if not split and (unshifted := [each for each in ("id_test", "id_val") if each in dataset.splits]):
        name, shifted = unshifted[0], matched(dataset, dataset.split("test"), manifest.classes)
    rows = matched(dataset, dataset.split(name), manifest.classes)
    if manifest.input.kind == "scores":
        check_scores(dataset.title, rows, manifest.source.get("scores"))
    record.check_columns(dataset.title, rows.source.headings)
    sketches = record.sketch, record.training_sketch
    if split in (None, "test") and any(provenance.was_fitted_on(rows, record.fingerprints, each) for each in sketches):
        found = (
            f"{dataset.title} holds rows that this file was trained or calibrated on, so its figures flatter the "
            "file. If it is the training data and has changed since, its old test split can no longer be found."
        )
        if not split:
            raise CalwrapError(f"{found} Pass --data with other rows, or --split {name} to score these anyway.")
        warn(found)
    if test_is_cut and name == "test" and manifest.source["kind"] != "checkpoint":
        warn(
            f"{dataset.title} has no test split, so one was cut from train. If the model was trained on those rows, "
            "these figures flatter it: evaluate on rows that it has not seen."
        )
    return Selection(dataset.name, name, rows, shifted)
