"""What a file says about itself: JSON under the metadata key `calwrap`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from calwrap.schema.errors import CalwrapError, cause, check_format, listing
from calwrap.schema.manifest_shape import SHAPE, check_shape
from calwrap.schema.preprocessing import Preprocessing

FORMAT = 1
KEY = "calwrap"
HISTORY_KEY = "calwrap.history"  # the training run's epochs, kept apart because they are long
INPUT_KINDS = ("image", "tensor", "own", "scores")


@dataclass(frozen=True)
class InputSpec:
    kind: str  # image: uint8 images. tensor: normalised images. own: the source's inputs. scores: no backbone
    preprocessing: Preprocessing | None = None
    row_by_row: bool = False  # a row's answer would depend on its batch

    def __post_init__(self) -> None:
        if self.kind not in INPUT_KINDS or (self.preprocessing is None) == (self.kind in ("image", "tensor")):
            raise ValueError(f"the input kind {self.kind!r} is unknown, or does not match its preprocessing")


@dataclass(frozen=True)
class DataRecord:
    """The calibration data, described without a path."""

    name: str | None  # of a named set
    split: str
    rows: int
    shift: str
    val_share: float | None  # the share that was cut as `val`, if a checkpoint set one
    fingerprints: dict[str, str]  # of each split that was fitted on, and of the data that they were cut from
    sketch: str = ""  # the smallest row hashes of those splits, in hex: they show a partial overlap
    pixel_mean: list[float] | None = None  # of the images, for `--ood gaussian`
    pixel_std: list[float] | None = None
    training_sketch: str = ""  # of a checkpoint's training rows alone, which outlasts a recalibration
    columns: list[str] = field(default_factory=list)  # the headings of a CSV of features

    def __post_init__(self) -> None:
        if any(len(bytes.fromhex(each)) % 8 for each in (self.sketch, self.training_sketch)):
            raise ValueError("its sketch is malformed")

    def check_columns(self, title: str, headings: Sequence[str]) -> None:
        """A model takes features by position, so another order would go wrong unnoticed."""
        ours, theirs = ([name.casefold() for name in names or ()] for names in (self.columns, headings))
        if ours and theirs and ours != theirs:
            raise CalwrapError(
                f"{title} has the columns {listing(headings)}, but the file takes, in order: {listing(self.columns)}."
            )


@dataclass(frozen=True)
class Manifest:
    classes: tuple[str, ...]
    temperature: float
    correction: str | None
    threshold: float
    expected_coverage: float
    input: InputSpec
    source: dict[str, Any]  # where the model came from
    data: DataRecord
    calibration: dict[str, Any]  # the figures on the calibration rows
    novelty_threshold: float | None = None
    guarantee: dict[str, Any] | None = None
    set_coverage: float | None = None
    taps: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.expected_coverage <= 1 or not 0 <= self.calibration["calibrated"]["mean_confidence"] <= 1:
            raise ValueError("a share is out of range")
        if len(self.classes) < 2 or self.calibration["n"] < 1:
            raise ValueError("it has too few classes or rows")

    def to_json(self) -> dict[str, Any]:
        return json.loads(json.dumps({"format": FORMAT} | asdict(self)))

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], what: object) -> "Manifest":
        if KEY not in metadata:
            raise CalwrapError(f"{what} is not a calwrap file. `calwrap wrap` turns an ONNX classifier into one.")
        stored = _undamaged(what, lambda: dict(json.loads(metadata[KEY])))
        check_format(what, stored.get("format"), FORMAT)
        return _undamaged(what, lambda: cls._from_json(stored))

    @classmethod
    def _from_json(cls, stored: dict[str, Any]) -> "Manifest":
        check_shape(stored, SHAPE)
        json.dumps(stored, allow_nan=False)
        taken = _known(InputSpec, stored["input"])
        taken["preprocessing"] = taken["preprocessing"] and Preprocessing.from_json(taken["preprocessing"])
        parts: dict[str, Any] = {
            "classes": tuple(stored["classes"]),
            "input": InputSpec(**taken),
            "data": DataRecord(**_known(DataRecord, stored["data"])),
        }
        return cls(**_known(cls, stored) | parts)


def _known(kind: Any, stored: dict[str, Any]) -> dict[str, Any]:
    """Keys may be added without a new format number, so those from a later version are passed over."""
    return {each.name: stored[each.name] for each in fields(kind) if each.name in stored}


def _undamaged(what: object, read: Any) -> Any:
    try:
        return read()
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise CalwrapError(f"{what} has a damaged manifest ({cause(error)}). Export it again.") from error
