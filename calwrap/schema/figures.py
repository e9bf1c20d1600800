"""Measured figures, as they stand in manifests, checkpoints and results. An undefined figure is None.

"The file" is the calibrated ONNX model that calwrap writes. The manifest is the JSON record, inside a calibrated file,
of its settings and of how it was made.
"""

from typing import Annotated, NotRequired, TypedDict

from msgspec import Meta

Share = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=1, le=2**53)]


class Metrics(TypedDict):
    """How accurate and how well calibrated a model is over all rows, whether it answers them or not."""

    accuracy: float | None
    ece: float  # expected calibration error
    # Earlier releases stored neither of the next two. Manifests and checkpoints still have no classwise ECE.
    adaptive_ece: NotRequired[float]  # over bins that hold equal numbers of rows
    classwise_ece: NotRequired[float | None]  # the mean over classes of the ECE of each one's probability
    mce: float  # maximum calibration error
    oe: float  # overconfidence error
    brier: float | None
    nll: float | None
    brier_wrong: float | None  # this and the next are over the misclassified rows alone
    nll_wrong: float | None
    mean_confidence: Share
    aurc: float  # the area under the curve of risk against coverage


class Abstentions(TypedDict):
    """How often a file answers, and why it does not. These figures need no labels."""

    coverage: float  # the share of rows that are answered
    refused: dict[str, float]  # the share that is refused, by reason
    set_size: NotRequired[float]
    handed_over: NotRequired[float]  # the share that a cascade's first model passes to its large one
    only_large_refuses: NotRequired[float]  # the share that the first keeps, though novel to the large one


class Figures(Abstentions):
    """All the figures of a file on labelled rows, with its metrics before (`raw`) and after calibration."""

    selective_error: float | None  # the error among the answered rows
    wrong_and_answered: float
    set_coverage: NotRequired[float]
    decision_accuracy: NotRequired[float]
    accuracy_lost: NotRequired[float]  # by a cascade, against its large model alone
    cost: NotRequired[float]  # the mean, in a file that has costs
    raw: Metrics
    calibrated: Metrics


class Relabelling(TypedDict):
    """How the file's predicted labels differ from those of the model that it was made from."""

    rows: int  # whose label changed
    accuracy_gain: float
    missed_more: str | None  # the class that loses most
    missed_before: float  # the share of its rows that got another label
    missed_after: float


class CalibrationFigures(Figures):
    """The figures that a file records about its own calibration rows."""

    method: str
    n: Count
    cross_fitted: NotRequired[bool]  # each row was judged by a head that was fitted without it
    reference_rows: NotRequired[int]  # the other calibration rows, which the gate learned from
    out_of_fold_rows: NotRequired[int]  # the training rows among them, each judged by a model fitted without it
    threshold_only: NotRequired[bool]  # these rows set only the threshold, and `data` describes those that fit the rest
    alerts: NotRequired[list[str]]  # about classes that fare far worse than the whole
    relabelled: NotRequired[Relabelling]
    selective_error_interval: Annotated[list[float], Meta(min_length=2, max_length=2)]


Intervals = dict[str, list[float]]  # at 95%, by the name of the share


class ClassFigures(TypedDict):
    """One class's figures: on the rows that truly have it, except for `answers` and `answer_error`."""

    n: int
    accuracy: float | None
    mean_confidence: float | None
    coverage: float | None
    missed: float | None  # answered with another class
    selective_error: float | None
    ece: float | None
    answers: int  # how many answers name this class
    answer_error: float | None  # the error among those answers
    intervals: Intervals


# Whether one of a file's promises holds on new labelled rows.
PromiseCheck = TypedDict(
    "PromiseCheck",
    {
        "kind": str,
        "class": str | None,
        "group": str | None,
        "level": float,
        "rows": int,  # the labelled rows that the promise is about
        "observed": float | None,
        "interval": list[float],
        "verdict": str,  # broken, holds or unsettled
    },
)


class Bins(TypedDict):
    """The bins of a reliability diagram: the rows in each, with their mean confidence and their accuracy."""

    count: list[int]
    confidence: list[float]
    accuracy: list[float]


class EpochMetrics(Metrics):
    """The uncalibrated metrics of a network on one validation set, after an epoch of training."""

    logit_norm: float | None
    bins: Bins


class Epoch(TypedDict):
    """One entry of a training run's history."""

    epoch: int
    loss: float
    train_accuracy: float
    sets: dict[str, EpochMetrics]  # the validation split, by shift level
    seconds: float
