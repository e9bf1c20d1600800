"""Cut the splits that a data set lacks. A cut depends on the labels alone, never on --seed."""

import contextlib
from dataclasses import replace

import numpy as np

from calwrap.data.named import NAMED
from calwrap.data.rows import WHOLE, Dataset, Rows
from calwrap.schema.errors import CalwrapError

SHARE = 0.15


def validation_share(dataset: Dataset) -> float:
    return NAMED[dataset.name].validation_share if dataset.name else SHARE


def with_splits(dataset: Dataset, val_share: float | None = None) -> Dataset:
    """The data set with `train`, `val` and `test`; those that are missing are cut from `train`."""
    splits = dict(dataset.splits)
    train = splits.pop(WHOLE) if WHOLE in splits else dataset.split("train")
    total = len(train)
    for name, share in ("test", SHARE), ("val", val_share or validation_share(dataset)):
        if name not in splits:
            held = stratified(train, max(1, round(share * total)))
            if not held.any():
                raise CalwrapError(f"{dataset.title} has too few rows to set a {name} split aside. Add more.")
            splits[name], train = train.take(held), train.take(~held)
    return replace(dataset, splits=splits | {"train": train})


def as_trained(dataset: Dataset, trained_on: str | None, val_share: float | None) -> Dataset:
    """The splits to calibrate and evaluate on. Data with none stays whole, unless the model was trained on it."""
    if "train" in dataset.splits or dataset.name:
        return with_splits(dataset, val_share)
    if WHOLE in dataset.splits and trained_on:
        with contextlib.suppress(CalwrapError):  # too few rows to cut, so not the training data
            if (cut := with_splits(dataset, val_share)).split("train").fingerprint == trained_on:
                return cut
    return dataset


def stratified(rows: Rows, count: int) -> np.ndarray:
    """A mask of `count` rows, with each class in proportion, that never takes a class's last row."""
    random = np.random.RandomState(0)  # the one NumPy stream that is promised never to change
    strata = np.zeros(len(rows)) if rows.multi_label else rows.labels
    order = np.lexsort((random.permutation(len(rows)), strata))
    labels = strata[order]
    sizes = np.searchsorted(labels, labels, "right") - np.searchsorted(labels, labels)
    ranks = np.arange(len(rows)) - np.searchsorted(labels, labels)
    spare = np.flatnonzero(ranks < sizes - 1)
    turns = np.lexsort((random.permutation(len(spare)), (ranks[spare] + 0.5) / sizes[spare]))
    held = np.zeros(len(rows), bool)
    held[order[spare[turns[:count]]]] = True
    return held
