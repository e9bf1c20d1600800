"""Which rows a file is calibrated on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from calwrap.data import provenance
from calwrap.data.late_labels import read_with_labels
from calwrap.data.matching import matched, settled_numbering
from calwrap.data.provenance import TrainingRecord
from calwrap.data.reading import read
from calwrap.data.roles import Roles, column_names
from calwrap.data.rows import WHOLE, Dataset, Rows
from calwrap.data.splits import as_trained
from calwrap.data.weighting import uniform, weighed
from calwrap.fitting.options.declared import CalibrationOptions
from calwrap.inputs.modality import Modality
from calwrap.schema.errors import CalwrapError, listing
from calwrap.schema.manifest import FittedRows
from calwrap.schema.options import Names
from calwrap.schema.reading import Reading
from calwrap.system.notices import note, warn

UNKNOWN = TrainingRecord()


@dataclass(frozen=True)
class CalibrationData:
    name: str | None
    split: str
    rows: Rows
    training: Rows | None  # the data's `train` split, which the model is taken to have seen
    trained_on: TrainingRecord
    reading: Reading  # with the numbering that the labels have settled
    left_out: tuple[str, ...]  # columns
    unlabelled: Rows | None = None  # rows like these, which `--labels` passed over

    def representative(self, promising: bool, seed: int) -> "CalibrationData":
        """Where `review` picked the rows, they are weighed by their chances. A promise needs them all alike."""
        if self.rows.chance is None:
            return self
        if not promising:
            note("Each row is weighed by the chance that it had of being labelled")
            return replace(self, rows=weighed(self.rows))
        rows = uniform(self.rows, seed)
        note(f"A promise needs an even sample, so {len(rows):,} of the {len(self.rows):,} reviewed rows are used")
        return replace(self, rows=rows)

    def unseen(self, promising: bool) -> "CalibrationData":
        """Check for rows that the model was trained on. A promise goes ahead only without them."""
        known, recorded = self.trained_on, self.trained_on.hashes
        at_hand = provenance.short_hashes([self.training]) if self.training else b""
        found = provenance.overlap(
            self.rows, [known.fingerprint], [recorded, at_hand], [] if recorded else [known.sketch]
        )
        what = "The calibration rows include what the model was trained on"
        if found.serious and promising:
            raise CalwrapError(f"{what}, so nothing can be guaranteed from them. Use rows that it has not seen.")
        if found.serious:
            warn(f"{what}, so the file will be overconfident on new rows.")
        elif found:
            warn(f"{what}: {found.rows.sum():,} of {len(self.rows):,}.{' They are left out.' if promising else ''}")
        return replace(self, rows=self.rows.take(~found.rows)) if found and promising else self

    def fitted_rows(self) -> FittedRows:
        others = [self.training] if self.training and self.training.fingerprint != self.trained_on.fingerprint else []
        return FittedRows(
            self.trained_on.hashes, provenance.short_hashes([self.rows.take(self.rows.originals), *others])
        )


def calibration_data(
    dataset: Dataset, classes: Sequence[str], promising: bool, trained_on: TrainingRecord = UNKNOWN
) -> CalibrationData:
    """The `val` split, or all of data that has no splits."""
    cut = as_trained(dataset, trained_on.fingerprint, trained_on.val_share)
    if not {WHOLE, "val"} & set(cut.splits):
        raise CalwrapError(
            f"{dataset.title} has only a test split. Calibrate on other rows, or name its folder itself."
        )
    split, training = WHOLE if WHOLE in cut.splits else "val", cut.splits.get("train")
    assert dataset.reading
    numbering = settled_numbering(dataset, classes, dataset.reading.label_numbers)
    rows = matched(cut, cut.split(split), classes, numbering)
    if training and training.fingerprint == trained_on.fingerprint:
        trained_on = replace(trained_on, hashes=provenance.short_hashes([training]))
    elif training and "val" not in dataset.splits:
        if promising:
            raise CalwrapError(
                f"{dataset.title} has no val split, only {listing(dataset.splits)}. Rows that the model was trained on "
                "void a promise, so no file was written. Give rows that it has not seen, or mark those as val."
            )
        warn(
            f"{dataset.title} has no val split, so one was cut from train. If the model was trained on those rows, "
            "the file will be overconfident: calibrate on rows that it has not seen."
        )
    training = training and matched(cut, training, classes, numbering)
    reading = replace(dataset.reading, label_numbers=numbering)
    return CalibrationData(
        dataset.name, split, rows, training, trained_on, reading, dataset.left_out, dataset.unlabelled
    )


def roles_of(options: CalibrationOptions, text: Names = None) -> Roles:
    groups = column_names([options.by or ""])
    return Roles(column_names(options.label), options.id, groups, text=column_names(text), settling=True)


def labelled_rows(data: object, modality: Modality, options: CalibrationOptions, text: Names = None) -> Dataset:
    """Read the rows that a file is made from, which settles how it reads all others."""
    if data is None:
        raise CalwrapError("Pass --data: labelled rows that the model was not trained on.")
    if text and modality.form()["takes"] != "text" and not modality.tokenizer:
        raise CalwrapError(f"--text is for a text model, and this one takes {modality.description()}.")
    if options.labels is None:
        dataset = read(data, roles_of(options, text), modality, options.download)
    else:
        dataset = read_with_labels(data, options.labels, roles_of(options, text), modality, options.download)
    if options.id is None and modality.reading.id_column and dataset.any_rows().ids is None:
        found = f'The file was made with the id column "{modality.reading.id_column}", and {dataset.title} has none'
        if options.promises:
            raise CalwrapError(
                f"{found}. A promise must know which rows are one case: name the column with --id, or pass an empty "
                "--id if each row is a case of its own."
            )
        warn(f"{found}, so each row counts as a case of its own.")
    return dataset


def unlabelled_rows(modality: Modality, options: CalibrationOptions) -> Rows | None:
    """Those that the options name."""
    given = options.adapt if options.adapts else options.prior_from
    if given is None:
        return None
    return read(given, Roles(column_names(options.label), labelled="none"), modality, options.download).split(WHOLE)
