"""What a calibrated ONNX file says about itself: JSON under the metadata key `calwrap`.

Keys may be added without a new format number, so one that a later version wrote is passed over.
"""

from dataclasses import dataclass, field
from typing import Annotated, Literal, NotRequired, TypedDict, TypeVar

import msgspec
from msgspec import Meta

from calwrap.schema.errors import CalwrapError, summarise_error
from calwrap.schema.figures import CalibrationFigures, Count, Share
from calwrap.schema.flags import Flag
from calwrap.schema.label_kinds import MULTI_LABEL, SINGLE_LABEL, LabelKind
from calwrap.schema.preprocessing import Preprocessing
from calwrap.schema.reading import Reading

FORMAT = 4  # every new file has this format, which is also the newest that can be read
LEAST_NAMED = 20  # the fewest clusters that a group must have before a file or a card may name it
KEY = "calwrap"
# These are kept apart from the manifest because they are long.
HISTORY_KEY = "calwrap.history"  # the training run's epochs
ROWS_KEY = "calwrap.rows"  # a short hash of each row that was trained or calibrated on
BASELINE_KEY = "calwrap.baseline"  # what `--adapt` needs of the labelled rows

SEAMS_KEY = "calwrap.seams"  # the backbone's inputs and outputs, whose types a joined graph may lose
EXPECTATION_KEY = "calwrap.expectation"  # what the answers on the calibration rows were like

Stored = TypeVar("Stored")
InputKind = Literal["image", "tensor", "own", "scores"]
# The smallest hashes of a set's rows, 16 hexadecimal digits each, by which an overlap with other rows is noticed.
Sketch = Annotated[str, Meta(pattern=r"^([0-9a-f]{16})*\Z")]


@dataclass(frozen=True)
class InputSpec:
    """What the file's graph takes as its input, and how it must be fed."""

    kind: InputKind  # image: uint8 images. tensor: normalised images. own: the source's inputs. scores: no backbone
    preprocessing: Preprocessing | None = None
    row_by_row: bool = False  # a row's answer would depend on its batch
    most_tokens: int | None = None  # in a file that has a tokenizer: a longer text is cut short
    float_resize: bool = False  # if not, an image file resizes in uint8, which must not run on CUDA

    @property
    def resizes_in_uint8(self) -> bool:
        """Return whether the graph resizes images as 8-bit integers, which must not run on CUDA."""
        return self.kind == "image" and not self.float_resize

    def __post_init__(self) -> None:
        if (self.preprocessing is None) == (self.kind in ("image", "tensor")):
            raise ValueError(f"the input kind {self.kind!r} does not match its preprocessing")


class SourceRecord(TypedDict):
    """Where the model came from."""

    kind: str  # checkpoint, module, estimator, onnx or scores
    calwrap: NotRequired[str]  # the version that wrote the file
    sha256: NotRequired[str]  # of the model's file
    graph_sha256: NotRequired[str]  # of an estimator's graph, or of an ONNX model that was given in memory
    module: NotRequired[str]
    output: NotRequired[str]
    scores: NotRequired[str]  # logits, probabilities or log-probabilities
    arch: NotRequired[str]
    plugins: NotRequired[list[str]]
    recipe: NotRequired[str]
    epochs: NotRequired[int]
    seed: NotRequired[int]


class Guarantee(TypedDict):
    """A certified limit on the error among all of a file's answers, which fails with a chance of `delta` at most."""

    max_error: Share
    delta: Share
    rows: Count
    tested_rows: int  # counts clusters: rows that share an id or an input count once
    by: NotRequired[str]  # the column within whose groups it holds too
    bands: NotRequired[list[float]]  # if that column holds numbers, the edges between its groups
    groups: NotRequired[dict[str, int]]  # the certified groups, and how many clusters tested each
    small_groups: NotRequired[list[str]]  # too small to certify
    unnamed_groups: NotRequired[int]  # how many more are so small that a name could identify someone


# One certified limit on errors or misses, or one level of coverage for prediction sets.
Promise = TypedDict(
    "Promise",
    {
        "kind": Literal["max_error", "max_miss", "set_coverage"],
        "class": str | None,  # None for all answers or inputs together
        "level": Share,
        "delta": Share | None,  # its share of --delta. A set's coverage holds on average, and has none
        "rows": int,  # how many rows tested the promise
        "cutoff": float | None,  # the probability at which the file keeps it. None if it needs none
        "survives_mix": bool,  # it still holds if only the classes' shares change
    },
)


class CostTable(TypedDict):
    """What each decision costs, and what abstaining costs, for each true class."""

    decisions: list[list[float]]  # by true class, and then by decision
    abstain: list[float] | None  # by true class


# How an estimator itself decides. It has either a threshold between two classes, or `balanced_by` and `offsets`.
TunedThreshold = TypedDict(
    "TunedThreshold",
    {
        "class": str,  # that is decided from this score up
        "score": float,  # as the estimator has it
        "log_odds": float,  # the same, as the difference of the two `logits`
        "source_log_odds": float,  # what that was before `--learn` moved it
        "balanced_by": str,  # the parameter or resampler that balanced its classes in training
        "offsets": list[float],  # the class with the highest logit plus offset is decided. All 0 until `--learn`
    },
    total=False,
)


def _fits_classes(tuned: TunedThreshold, classes: tuple[str, ...]) -> bool:
    """Return whether an estimator's own way of deciding is complete, and agrees with the file's classes."""
    if "offsets" in tuned:
        return len(tuned["offsets"]) == len(classes) and "balanced_by" in tuned
    return len(classes) == 2 and tuned.get("class") in classes and {"score", "log_odds"} <= tuned.keys()


class PriorRecord(TypedDict):
    """The class mix that the file assumes in production, in place of that of its calibration rows."""

    class_mix: list[float]
    estimated_from: int | None  # how many unlabelled rows gave the mix, if the user did not


class ConfidenceFigures(TypedDict):
    """How well `confidence` forecasts that the predicted label is right."""

    ece: float
    brier: float  # of `confidence`, as a forecast that `label` is right
    mean_confidence: float


class Rehearsal(TypedDict):
    """What was learned from corrupted copies (views) of the calibration images about how confidence should fall.

    The figures are on views whose image, and one of whose families of corruption, were held out of the fit.
    """

    kept: bool
    families: list[str]
    images: int
    views: int
    held_out_views: int
    accuracy: float
    before: ConfidenceFigures
    after: ConfidenceFigures


class Adaptation(TypedDict):
    """How the file was recalibrated on unlabelled rows of a new domain. The figures are on those rows."""

    rows: Count
    class_mix: list[float]  # that they were assumed to have
    shifted: bool  # they looked unlike the calibration rows
    overruled: Share  # `decision` is not the source model's own label
    mean_confidence: Share


class Quantization(TypedDict):
    """How the model was quantised to int8, and how it then differs from the float model.

    The two are compared on calibration rows that were not used to set the ranges of quantisation.
    """

    type: Literal["int8"]
    method: Literal["static", "dynamic"]
    processor: str  # on which the head was fitted
    range_rows: int
    compared_rows: int
    speed_up: float
    labels_changed: Share
    accuracy_change: float


class Learning(TypedDict):
    """What refitting the last layer (`--learn`) gained. Each row was judged by a layer that had not seen it."""

    kept: bool  # the file has the new layer. If not, that layer gained nothing
    reads: Literal["features", "columns"]
    rows: Count
    ridge: float
    accuracy_before: Share
    accuracy_after: Share


class Cascade(TypedDict):
    """A small first model that answers the rows that it is sure of, and hands the rest to the large model.

    The shares and the loss are of calibration rows, each judged by a cut that was chosen without it.
    """

    first: str  # what the first model is, in words
    made: bool  # calwrap made the first model, for `--first auto`
    taught_apart: bool  # it has seen no row that may calibrate it, so `--same` keeps it
    cut: float  # the confidence from which it keeps a familiar row
    temperatures: list[float]  # of each model, on the rows that it answers
    max_loss: Share
    rows: Count
    kept: Share
    accuracy_lost: float
    only_large_refuses: Share
    speed_up: float  # against the large model alone
    counted: NotRequired[bool]  # `speed_up` is a ratio of operations. Otherwise it is one of times, on `processor`
    processor: str


RepeatedOptions = dict[str, bool | int | float | str | list[str]]  # options that `--same` repeats, as `wrap` takes them


@dataclass(frozen=True, kw_only=True)
class DataRecord:
    """The calibration data, described without a path."""

    name: str | None  # of a named set
    split: str
    rows: Count
    shift: str
    val_share: float | None  # the share that was cut as `val`, if a checkpoint set one
    fingerprints: dict[str, str]  # of each split that was fitted on, and of the data that they were cut from
    sketch: Sketch = ""  # the smallest row hashes of those splits, if they are images
    pixel_mean: list[float] | None = None  # of the images, for `--ood gaussian`
    pixel_std: list[float] | None = None
    training_sketch: Sketch = ""  # of a checkpoint's training rows alone, which outlasts a recalibration
    columns: list[str] = field(default_factory=list)  # this and the last two repeat `reading`
    class_mix: list[Share] | None = None  # each class's share of the rows
    label_columns: list[str] = field(default_factory=list)
    id_column: str | None = None


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """Everything that a calibrated file records: its classes, its inputs, its calibration and its promises."""

    format: int = 1
    classes: Annotated[tuple[str, ...], Meta(min_length=2)]
    temperature: float
    correction: str | None
    threshold: float
    expected_coverage: Share
    input: InputSpec
    reading: Reading
    source: SourceRecord
    data: DataRecord
    calibration: CalibrationFigures
    novelty_threshold: float | None
    guarantee: Guarantee | None = None
    set_coverage: Share | None
    taps: int
    rehearsal: Rehearsal | None = None
    adaptation: Adaptation | None = None
    promises: list[Promise] = field(default_factory=list)
    costs: CostTable | None = None
    prior: PriorRecord | None = None
    tuned_threshold: TunedThreshold | None = None
    learning: Learning | None = None
    cascade: Cascade | None = None
    multi_label: bool = False
    column_gate: bool = False  # the gate reads a table's columns, and `novel_column` is an output
    options: RepeatedOptions = field(default_factory=dict)
    quantization: Quantization | None = None

    @property
    def is_rehearsed(self) -> bool:
        """Whether the file kept what it learned from rehearsing corrupted images."""
        return bool(self.rehearsal and self.rehearsal["kept"])

    @property
    def label_kind(self) -> LabelKind:
        """Return whether a row has one class or several labels, as the type that handles them."""
        return MULTI_LABEL if self.multi_label else SINGLE_LABEL

    def __post_init__(self) -> None:
        if self.reading and (self.reading.kind in ("image", "tensor")) != bool(self.input.preprocessing):
            raise ValueError("its kind of input does not match its preprocessing")
        if self.reading and len(self.reading.label_numbers or self.classes) != len(self.classes):
            raise ValueError("its labels' numbers do not match its classes")
        if self.data.class_mix is not None and len(self.data.class_mix) != len(self.classes):
            raise ValueError("its class mix does not match its classes")
        if self.tuned_threshold and not _fits_classes(self.tuned_threshold, self.classes):
            raise ValueError("its tuned threshold does not match its classes")
        if self.costs:
            table = self.costs["decisions"]
            lengths = {len(table), *map(len, table)}
            if self.costs["abstain"]:
                lengths.add(len(self.costs["abstain"]))
            if lengths != {len(self.classes)}:
                raise ValueError("its costs do not match its classes")


@dataclass(frozen=True)
class RowFilter:
    """A filter of row hashes, which can notice that many of them recur, but is too full to confirm any one."""

    bits: bytes  # each row that occurs once sets one, and so many rows share each that a fifth or more are set
    rows: int
    pairs: int  # inputs that occur twice, which shows how often rows tie by chance


@dataclass(frozen=True)
class TaughtRows:
    """Hashes of the rows that fitted a learned last layer. They outlast a recalibration, as the layer does."""

    fingerprint: str
    hashes: bytes = b""
    filters: tuple[RowFilter, ...] = ()


@dataclass(frozen=True)
class FittedRows:
    """What a file keeps, under ROWS_KEY, to recognise the rows that it was trained or calibrated on.

    Images have short hashes, and every other kind of row has filters. Bytes are stored in base64.
    """

    training: bytes = b""  # a checkpoint's, which outlast a recalibration
    calibration: bytes = b""
    filters: tuple[RowFilter, ...] = ()
    taught: TaughtRows | None = None


def decode_metadata(text: str, kind: type[Stored], what: object) -> Stored:
    """Return one JSON entry of a file's metadata as the type `kind`. `what` names the file in any error."""
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise CalwrapError(f"{what} has a damaged manifest ({summarise_error(error)}). Export it again.") from error


def check_label_kind(title: str, label_kind: LabelKind, manifest: Manifest) -> None:
    """Raise an error if the rows have several labels each and the file picks one class, or the other way round."""
    if label_kind is MULTI_LABEL and not manifest.multi_label:
        raise CalwrapError(f"{title} has several labels for a row, and the file picks one class.")
    if manifest.multi_label and label_kind is SINGLE_LABEL:
        raise CalwrapError(
            f"The file has {len(manifest.classes)} labels for a row, and {title} one. "
            f"Name their columns with {Flag('label')}."
        )
