"""What a file says about itself: JSON under the metadata key `calwrap`."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from calwrap.errors import CalwrapError, cause, check_format
from calwrap.preprocessing import Preprocessing

FORMAT = 1
KEY = "calwrap"
HISTORY_KEY = "calwrap.history"  # the training run's epochs, kept apart because they are long
INPUT_KINDS = ("image", "tensor", "own", "scores")


@dataclass(frozen=True)
class Input:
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

    def __post_init__(self) -> None:
        if not isinstance(self.fingerprints, dict) or len(bytes.fromhex(self.sketch)) % 8:
            raise ValueError("its fingerprints are malformed")


@dataclass(frozen=True)
class Manifest:
    classes: tuple[str, ...]
    temperature: float
    correction: str | None
    threshold: float
    expected_coverage: float
    input: Input
    source: dict[str, Any]  # where the model came from
    data: DataRecord
    calibration: dict[str, Any] = field(default_factory=dict)  # the figures on the calibration rows
    novelty_threshold: float | None = None
    guarantee: dict[str, Any] | None = None
    set_coverage: float | None = None
    taps: int = 0

    def __post_init__(self) -> None:
        numbers = self.temperature, self.threshold, self.expected_coverage, self.novelty_threshold or 0
        if not all(map(math.isfinite, numbers)) or not 0 <= self.expected_coverage <= 1:
            raise ValueError("a figure is out of range")
        if len(self.classes) < 2 or not all(isinstance(name, str) for name in self.classes):
            raise ValueError("it needs two or more class names")
        if not all(isinstance(part, dict) for part in (self.source, self.calibration, self.guarantee or {})):
            raise ValueError("a part is not an object")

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
        taken = _known(Input, stored["input"])
        taken["preprocessing"] = taken["preprocessing"] and Preprocessing.from_json(taken["preprocessing"])
        parts: dict[str, Any] = {
            "classes": tuple(stored["classes"]),
            "input": Input(**taken),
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
