"""Read the rows that a file is calibrated on, and keep them apart from those that the model was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from calwrap.data import provenance
from calwrap.data.matching import match_labels, settle_numbering
from calwrap.data.provenance import TrainingRecord
from calwrap.data.reading import read_dataset
from calwrap.data.roles import Roles, parse_column_names
from calwrap.data.rows import WHOLE, Dataset, Rows, SheetSample
from calwrap.data.splits import recover_splits
from calwrap.fitting.backbone.out_of_fold import ComputeLogits, OutOfFoldRows
from calwrap.fitting.options.declared import CalibrationOptions
from calwrap.inputs.reader import Reader
from calwrap.labelling.samples import read_labelled
from calwrap.schema.errors import CalwrapError, join_names
from calwrap.schema.flags import Flag
from calwrap.schema.manifest import FittedRows
from calwrap.schema.options import Names
from calwrap.schema.reading import Reading
from calwrap.system.notices import warn

UNKNOWN_TRAINING = TrainingRecord()  # of a model that says nothing of the rows that it was trained on


@dataclass(frozen=True)
class CalibrationData:
    """The calibration rows, and the other rows of the same data that fitting can use."""

    name: str | None  # of a named set
    split: str
    rows: Rows
    training: Rows | None  # the data's `train` split, which the model is taken to have seen
    trained_on: TrainingRecord
    reading: Reading  # with the numbering of the classes that the labels have settled
    left_out: tuple[str, ...]  # the columns that were not used
    unlabelled: Rows | None = None  # rows like the calibration rows, which `--labels` passed over
    mistakes: Rows | None = None  # more rows of the sample: blank ones, and those of a class that the model lacks
    sheet: SheetSample | None = None  # how the sample was drawn, if `review` drew it
    outside: Dataset | None = None  # labelled rows outside the sample
    out_of_fold: OutOfFoldRows | None = None  # those of `rows` that the model was trained on

    def with_out_of_fold(self, is_trained: np.ndarray, compute_logits: ComputeLogits) -> "CalibrationData":
        """Return the data of a model that was trained on the rows in this mask, which have out-of-fold logits.

        Those rows fit the head. All the others certify any promise, so they must have had no part in making the model.
        """
        data = replace(self, out_of_fold=OutOfFoldRows(is_trained, compute_logits))
        if self.trained_on.fingerprint:
            return data
        training = self.rows.take(is_trained)
        record = TrainingRecord(training.fingerprint, hashes=provenance.pack_short_hashes([training]))
        return replace(data, training=training, trained_on=record)

    @property
    def is_held_out(self) -> np.ndarray:
        """A mask of the calibration rows that have no out-of-fold logits, since the model was not trained on them."""
        return ~self.out_of_fold.mask if self.out_of_fold else np.ones(len(self.rows), bool)

    @cached_property
    def held_out(self) -> Rows:
        """The calibration rows that the model was not trained on. Beside out-of-fold rows, there may be none."""
        return self.rows.take(self.is_held_out) if self.out_of_fold else self.rows

    def drop_held_out(self, dropped: np.ndarray) -> "CalibrationData":
        """Return the data without some of its held-out rows. `dropped` is a mask over those."""
        kept = np.ones(len(self.rows), bool)
        kept[self.is_held_out] = ~dropped
        out_of_fold = self.out_of_fold.take(kept) if self.out_of_fold else None
        return replace(self, rows=self.rows.take(kept), out_of_fold=out_of_fold)

    def find_teaching_rows(self, classes: Sequence[str], fit_only: np.ndarray) -> Rows | None:
        """Return the labelled rows outside the sample, but none with the id or input of a row that may certify.

        Every calibration row may certify, but for those at the positions `fit_only`.
        """
        if self.outside is None:
            return None
        rows = match_labels(
            self.outside, self.outside.split(WHOLE), classes, self.reading.label_numbers, allow_new=True
        )
        certifying = self.rows.take(~np.isin(np.arange(len(self.rows)), fit_only))
        usable = ~_has_new_class(rows) & ~np.isin(rows.hashes, certifying.hashes)
        if rows.ids is not None and certifying.ids is not None:
            usable &= ~np.isin(rows.ids, certifying.ids)
        return rows.take(usable) if usable.any() else None

    def exclude_training_rows(self, promising: bool) -> "CalibrationData":
        """Check for calibration rows that the model was trained on, and return the data that may be used.

        A promise goes ahead only without such rows, and not at all if they are many. Otherwise they are warned of.
        """
        rows = self.held_out
        if not len(rows):
            return self
        record = self.trained_on
        hashes_at_hand = provenance.pack_short_hashes([self.training]) if self.training else b""
        sketches = [] if record.hashes else [record.sketch]
        seen = provenance.find_row_overlap(rows, [record.fingerprint], [record.hashes, hashes_at_hand], sketches)
        finding = "The calibration rows include what the model was trained on"
        if seen.serious and promising:
            raise CalwrapError(f"{finding}, so nothing can be guaranteed from them. Use rows that it has not seen.")
        if seen.serious:
            warn(f"{finding}, so the file will be overconfident on new rows.")
        elif seen:
            remedy = " They are left out." if promising else ""
            warn(f"{finding}: {seen.rows.sum():,} of {len(rows):,}.{remedy}")
        if seen and promising:
            return self.drop_held_out(seen.rows)
        return self

    def hash_fitted_rows(self) -> FittedRows:
        """Return the hashes by which a file later knows the rows that trained it, and those that calibrated it."""
        calibrating = [self.held_out or self.rows]
        if self.training and self.training.fingerprint != self.trained_on.fingerprint:
            calibrating.append(self.training)
        return FittedRows(self.trained_on.hashes, provenance.pack_short_hashes(calibrating))


def choose_calibration_data(
    dataset: Dataset, classes: Sequence[str], promising: bool, trained_on: TrainingRecord = UNKNOWN_TRAINING
) -> CalibrationData:
    """Take a dataset's `val` split as the calibration rows, or all of it if it has no splits.

    The labels are matched to the model's `classes`, and rows of any other class are set apart as certain mistakes.
    """
    split_dataset = recover_splits(dataset, trained_on.fingerprint, trained_on.val_share)
    if not {WHOLE, "val"} & set(split_dataset.splits):
        raise CalwrapError(
            f"{dataset.title} has only a test split. Calibrate on other rows, or name its folder itself."
        )
    split = WHOLE if WHOLE in split_dataset.splits else "val"
    assert dataset.reading
    numbering = settle_numbering(dataset, classes, dataset.reading.label_numbers)
    # Under a numbering that was only just guessed, a number beyond it more likely shows a wrong guess than a new class.
    is_settled = numbering == dataset.reading.label_numbers
    rows = match_labels(split_dataset, split_dataset.split(split), classes, numbering, allow_new=is_settled)

    training = split_dataset.splits.get("train")
    if training:
        if training.fingerprint == trained_on.fingerprint:
            trained_on = replace(trained_on, hashes=provenance.pack_short_hashes([training]))
        elif "val" not in dataset.splits:
            _object_to_cut_split(dataset, promising)
        training = _drop_new_classes(match_labels(split_dataset, training, classes, numbering, allow_new=True))
    return CalibrationData(
        name=dataset.name,
        split=split,
        rows=_drop_new_classes(rows),
        training=training,
        trained_on=trained_on,
        reading=replace(dataset.reading, label_numbers=numbering),
        left_out=dataset.left_out,
        unlabelled=dataset.unlabelled,
        mistakes=_gather_mistakes(rows, dataset.sheet.blank if dataset.sheet else None),
        sheet=dataset.sheet,
        outside=dataset.outside,
    )


def _object_to_cut_split(dataset: Dataset, promising: bool) -> None:
    """Warn that the calibration rows were cut from a `train` split that the model may have seen. Refuse a promise."""
    if promising:
        raise CalwrapError(
            f"{dataset.title} has no val split, only {join_names(dataset.splits)}. Rows that the model was trained on "
            "void a promise, so no file was written. Give rows that it has not seen, or mark those as val."
        )
    warn(
        f"{dataset.title} has no val split, so one was cut from train. If the model was trained on those rows, "
        "the file will be overconfident: calibrate on rows that it has not seen."
    )


def _has_new_class(rows: Rows) -> np.ndarray:
    """Return a mask of the rows whose class the model lacks."""
    return rows.label_kind.is_new_class(rows.labels)


def _drop_new_classes(rows: Rows) -> Rows:
    """Return the rows whose class the model has."""
    is_new = _has_new_class(rows)
    return rows.take(~is_new) if is_new.any() else rows


def _gather_mistakes(labelled: Rows, blank: Rows | None) -> Rows | None:
    """Return the rows of a class that the model lacks together with the blank ones, or None if there are neither."""
    is_new = _has_new_class(labelled)
    if not is_new.any():
        return blank
    new = labelled.take(is_new)
    if blank is None:
        return new
    order = np.argsort(np.concatenate([new.index, blank.index]))

    def merge(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.concatenate([first, second])[order]

    ids = None if new.ids is None or blank.ids is None else merge(new.ids, blank.ids)
    by = {name: merge(column, blank.by[name]) for name, column in new.by.items()}
    return Rows(new.source, merge(new.index, blank.index), merge(new.labels, blank.labels), ids=ids, by=by)


def build_roles(options: CalibrationOptions, text: Names = None) -> Roles:
    """Return which columns of the calibration table the options name as labels, ids, groups and text."""
    groups = parse_column_names([options.by or ""])
    return Roles(parse_column_names(options.label), options.id, groups, text=parse_column_names(text), settling=True)


def read_calibration_dataset(data: object, reader: Reader, options: CalibrationOptions, text: Names = None) -> Dataset:
    """Read the rows that a file is made from, which settles how it reads all others."""
    if data is None:
        raise CalwrapError(f"Pass {Flag('data')}: labelled rows that the model was not trained on.")
    if text and not reader.reads_text:
        raise CalwrapError(f"{Flag('text')} is for a text model, and this one takes {reader.describe_input()}.")
    roles = build_roles(options, text)
    try:
        dataset = read_labelled(data, options.labels, roles, reader, options.download, options.is_promising)
    except CalwrapError as error:
        if options.by and "," in options.by and options.by in str(error):
            first = Flag("by", parse_column_names(options.by)[0])
            error.args = (f"{error} A guarantee holds within the groups of one column, as in {first}.",)
        raise
    if options.id is None and reader.reading.id_column and dataset.pick_trial_rows().ids is None:
        finding = f'The file was made with the id column "{reader.reading.id_column}", and {dataset.title} has none'
        if options.is_promising:
            raise CalwrapError(
                f"{finding}. A promise must know which rows belong together: name the column with {Flag('id')}, or "
                f"pass an empty {Flag('id')} if the rows are independent."
            )
        warn(f"{finding}, so the rows count as independent.")
    return dataset


def read_new_rows(reader: Reader, options: CalibrationOptions) -> Rows | None:
    """Read the unlabelled rows that `--adapt` or `--prior-from` names, if either is given."""
    given = options.adapt if options.adapts else options.prior_from
    if given is None:
        return None
    return read_dataset(
        given, Roles(parse_column_names(options.label), labelled="none"), reader, options.download
    ).split(WHOLE)
