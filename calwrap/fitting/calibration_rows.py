"""Which rows a file is calibrated on."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from calwrap.data import provenance
from calwrap.data.classes import matched
from calwrap.data.rows import WHOLE, Dataset, Rows
from calwrap.data.splits import as_trained
from calwrap.schema.errors import CalwrapError
from calwrap.system.notices import warn


@dataclass(frozen=True)
class CalibrationData:
    name: str | None
    split: str
    rows: Rows
    training: Rows | None = None  # what the model was trained on, if that is at hand
    val_share: float | None = None
    earlier: dict[str, str] = field(default_factory=dict)  # the fingerprint of the training rows, if it is known
    training_sketch: str = ""

    def check_unseen(self, promising: bool) -> None:
        if not provenance.was_fitted_on(self.rows, self.earlier, self.training_sketch):
            return
        found = "The calibration rows include what the model was trained on"
        if promising:
            raise CalwrapError(f"{found}, so nothing can be guaranteed from them. Use rows that it has not seen.")
        warn(f"{found}, so the file will be overconfident on new rows.")


def any_rows(dataset: Dataset) -> Rows:
    """Rows to try a model on."""
    return next(dataset.splits[name] for name in ("val", "train", *dataset.splits) if name in dataset.splits)


def calibration_data(
    dataset: Dataset,
    classes: Sequence[str],
    trained_on: str | None = None,
    val_share: float | None = None,
    sketch: str = "",
) -> CalibrationData:
    """The `val` split, or all of data that has no splits. `trained_on` and `sketch` identify the training rows."""
    cut = as_trained(dataset, trained_on, val_share)
    if not {WHOLE, "val"} & set(cut.splits):
        raise CalwrapError(
            f"{dataset.title} has only a test split. Calibrate on other rows, or name its folder itself."
        )
    split, training = WHOLE if WHOLE in cut.splits else "val", cut.splits.get("train")
    rows = matched(cut, cut.split(split), classes)
    if training and "val" not in dataset.splits and training.fingerprint != trained_on:
        warn(
            f"{dataset.title} has no val split, so one was cut from train. If the model was trained on those rows, "
            "the file will be overconfident: calibrate on rows that it has not seen."
        )
    earlier = {"train": trained_on} if trained_on else {}
    training = training and matched(cut, training, classes)
    return CalibrationData(dataset.name, split, rows, training, val_share, earlier, sketch)
