"""What the public calls return, which is what their commands print with --json: plain dictionaries, typed.

"The file" is the calibrated ONNX model that calwrap writes. The manifest is the JSON record, inside a calibrated file,
of its settings and of how it was made.
"""

import json
from dataclasses import asdict
from typing import NotRequired, TypedDict

from calwrap.schema.figures import (
    Abstentions,
    CalibrationFigures,
    ClassFigures,
    Epoch,
    Intervals,
    Metrics,
    PromiseCheck,
)
from calwrap.schema.manifest import (
    Adaptation,
    Cascade,
    CostTable,
    Guarantee,
    InputKind,
    Learning,
    Manifest,
    PriorRecord,
    Promise,
    Quantization,
    Rehearsal,
    RepeatedOptions,
    SourceRecord,
    TunedThreshold,
)
from calwrap.schema.reading import ColumnType, Kind


class PreprocessingJson(TypedDict):
    """A `Preprocessing`, as plain JSON."""

    size: list[int]
    resize: list[int]
    mean: list[float]
    std: list[float]
    interpolation: str
    stretch: bool
    on_white: bool


class InputJson(TypedDict):
    """An `InputSpec`, as plain JSON."""

    kind: InputKind
    preprocessing: PreprocessingJson | None
    row_by_row: bool
    most_tokens: int | None
    float_resize: bool


class ReadingJson(TypedDict):
    """A `Reading`, as plain JSON."""

    kind: Kind
    columns: list[str]
    types: list[ColumnType]
    separator: str | None
    decimal: str | None
    label_columns: list[str]
    label_numbers: list[int] | None
    id_column: str | None
    group_column: str | None
    truncation_side: str | None
    training_labels: str | None
    class_tokens: list[list[str | int]] | None


class DataJson(TypedDict):
    """A `DataRecord`, as plain JSON."""

    name: str | None
    split: str
    rows: int
    shift: str
    val_share: float | None
    fingerprints: dict[str, str]
    sketch: str
    pixel_mean: list[float] | None
    pixel_std: list[float] | None
    training_sketch: str
    columns: list[str]
    class_mix: list[float] | None
    label_columns: list[str]
    id_column: str | None


class ManifestJson(TypedDict):
    """A `Manifest`, as the plain JSON that users' programs index."""

    format: int
    classes: list[str]
    temperature: float
    correction: str | None
    threshold: float
    expected_coverage: float
    input: InputJson
    reading: ReadingJson
    source: SourceRecord
    data: DataJson
    calibration: CalibrationFigures
    novelty_threshold: float | None
    guarantee: Guarantee | None
    set_coverage: float | None
    taps: int
    rehearsal: Rehearsal | None
    adaptation: Adaptation | None
    promises: list[Promise]
    costs: CostTable | None
    prior: PriorRecord | None
    tuned_threshold: TunedThreshold | None
    learning: Learning | None
    cascade: Cascade | None
    multi_label: bool
    column_gate: bool
    options: RepeatedOptions
    quantization: Quantization | None


def convert_manifest_to_json(manifest: Manifest) -> ManifestJson:
    """Return a manifest as plain dictionaries and lists."""
    return json.loads(json.dumps(asdict(manifest)))


def has_decision(manifest: ManifestJson) -> bool:
    """Return whether the file has a `decision` output, which may differ from the likeliest class."""
    return bool(manifest["costs"] or manifest["prior"] or manifest["adaptation"] or manifest["tuned_threshold"])


class TrainResult(TypedDict):
    """What `train` returns: the checkpoint that it wrote, and the figures of each epoch."""

    format: int
    path: str
    classes: list[str]
    history: list[Epoch]


class TurnedOff(TypedDict):
    """Something that a file would have had by default, and the option about something else that turned it off."""

    feature: str  # rehearsal, novelty gate or tuned threshold
    option: str  # as a Python keyword
    reason: str


class ExportResult(TypedDict):
    """What `export` and `wrap` return: the file that was written, and its manifest."""

    format: int
    path: str
    model: ManifestJson
    provider: str
    cached: bool
    left_out: list[str]  # the columns of the calibration table that were not used
    turned_off: list[TurnedOff]


class OfficialMetric(TypedDict):
    """The figure by which a public benchmark ranks models on its own data."""

    name: str
    value: float | None


class ClassResult(ClassFigures):
    """One class's figures on a set, with how many independent rows would give the widest of its rows' intervals."""

    effective_n: int


class SetResult(Abstentions):
    """A file's figures on one set of rows.

    An out-of-distribution set has no figure that needs labels: its `raw` and `calibrated` hold `mean_confidence` alone.
    """

    n: int
    cached: bool
    raw: Metrics
    calibrated: Metrics
    selective_error: NotRequired[float | None]
    wrong_and_answered: NotRequired[float]
    set_coverage: NotRequired[float]
    decision_accuracy: NotRequired[float]
    rehearsed: NotRequired[bool]  # the file learned from this kind of shift, so it is no test of unseen ones
    cost: NotRequired[float]
    intervals: NotRequired[Intervals]
    classes: NotRequired[dict[str, ClassResult]]
    blank_rows: NotRequired[int]  # of the sample, which have no label. They widen every interval, and are not in `n`
    new_classes: NotRequired[dict[str, int]]  # the rows of each class that the file lacks, which are never right
    alerts: NotRequired[list[str]]  # about classes that fare far worse than the whole
    groups: NotRequired[dict[str, "SetResult"]]  # worst first. With several columns in `by`, a key is COLUMN=VALUE
    selection_rates: NotRequired[dict[str, float]]  # the share of a group's rows that are answered with each class
    official: NotRequired[OfficialMetric]
    auroc: NotRequired[float]
    auroc_confidence: NotRequired[float]


class ScoredData(TypedDict):
    """The data that was evaluated: its name, if it is a named set, and its split."""

    name: str | None
    split: str


class Requirement(TypedDict):
    """One condition from the `require` option, and whether the figures meet it."""

    requirement: str
    value: float | None  # with blank rows, the least favourable that it could be; None if there is no such bound
    met: bool
    blank_rows: NotRequired[int]  # if they bear on it


class Mend(TypedDict):
    """What to do about the main cause that a verdict names."""

    text: str
    command: str | None  # None where no one command can do it


class Verdict(TypedDict):
    """Whether the file should ship, judged on the first set that was scored."""

    ship: str  # yes, doubtful or no
    text: str
    promises: list[PromiseCheck]
    objections: list[str]
    mend: Mend | None


class EvaluateResult(TypedDict):
    """What `evaluate` returns: the verdict, and the figures on each set."""

    format: int
    verdict: NotRequired[Verdict]  # a study's runs have none
    model: ManifestJson
    provider: str
    data: ScoredData
    bins: int
    sets: dict[str, SetResult]
    requirements: NotRequired[list[Requirement]]


# The answer for one row. Which keys it has depends on the kind of file and of input.
Prediction = TypedDict(
    "Prediction",
    {
        "path": str,
        "id": str,  # of a table's row
        "label": int,
        "class": str,
        "decision": str,
        "labels": list[str],  # of a multi-label file, in place of `label` and `class`
        "unsure": list[str],
        "confidence": float,
        "abstain": bool,
        "reason": str | None,
        "novelty": float,
        "column": str | None,  # that made a table's row novel
        "truncated": bool,  # the model read only the start of the text
        "stage": int,  # of a cascade: 0 where its first model answered, and 1 where the large one did
        "log_id": str,  # from a server that keeps a log
        "probabilities": dict[str, float],
        "prediction_set": list[str],
        "error": str,  # with `path` and `id` alone, for an input that cannot be read
    },
    total=False,
)
