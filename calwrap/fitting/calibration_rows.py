"""Which rows a file is calibrated on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from calwrap.data import provenance
from calwrap.data.classes import matched
from calwrap.data.intake import Intake
from calwrap.data.provenance import TrainingRecord
from calwrap.data.rows import WHOLE, Dataset, Rows
from calwrap.data.splits import as_trained
from calwrap.data.unlabelled import rows_for
from calwrap.fitting.options import CalibrationOptions
from calwrap.graph.builder import ports_of
from calwrap.graph.uncalibrated import UncalibratedModel
from calwrap.schema.errors import CalwrapError
from calwrap.schema.manifest import FittedRows
from calwrap.system.notices import warn

UNKNOWN = TrainingRecord()


@dataclass(frozen=True)
class CalibrationData:
    name: str | None
    split: str
    rows: Rows
    training: Rows | None  # the data's `train` split, which the model is taken to have seen
    trained_on: TrainingRecord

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
            warn(f"{what}: {found.rows.sum():,} of {len(self.rows):,}.{' They are left out.' * promising}")
        return replace(self, rows=self.rows.take(~found.rows)) if found and promising else self

    def fitted_rows(self) -> FittedRows:
        others = [self.training] if self.training and self.training.fingerprint != self.trained_on.fingerprint else []
        return FittedRows(self.trained_on.hashes, provenance.short_hashes([self.rows, *others]))


def calibration_data(dataset: Dataset, classes: Sequence[str], trained_on: TrainingRecord = UNKNOWN) -> CalibrationData:
    """The `val` split, or all of data that has no splits."""
    cut = as_trained(dataset, trained_on.fingerprint, trained_on.val_share)
    if not {WHOLE, "val"} & set(cut.splits):
        raise CalwrapError(
            f"{dataset.title} has only a test split. Calibrate on other rows, or name its folder itself."
        )
    split, training = WHOLE if WHOLE in cut.splits else "val", cut.splits.get("train")
    rows = matched(cut, cut.split(split), classes)
    if training and training.fingerprint == trained_on.fingerprint:
        trained_on = replace(trained_on, hashes=provenance.short_hashes([training]))
    elif training and "val" not in dataset.splits:
        warn(
            f"{dataset.title} has no val split, so one was cut from train. If the model was trained on those rows, "
            "the file will be overconfident: calibrate on rows that it has not seen."
        )
    return CalibrationData(dataset.name, split, rows, training and matched(cut, training, classes), trained_on)


def intake_of(model: UncalibratedModel, columns: Sequence[str] = ()) -> Intake | None:
    own = model.input_spec.kind == "own"
    return Intake.of(ports_of(model.backbone.graph), model.metadata, columns) if own else None


def unlabelled_rows(model: UncalibratedModel, columns: Sequence[str], options: CalibrationOptions) -> Rows | None:
    """Those that the options name. `columns` are the headings of the labelled rows."""
    given = options.adapt if options.adapts else options.prior_from
    if given is None:
        return None
    score_kind = model.source.get("scores") if model.input_spec.kind == "scores" else None
    roles = replace(options.roles, intake=intake_of(model, columns))
    return rows_for(given, model.classes, score_kind, options.download, roles)
