"""Measured figures, as they stand in manifests, checkpoints and results. An undefined figure is None."""

from typing import Annotated, NotRequired, TypedDict

from msgspec import Meta

Share = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=1, le=2**53)]


class Metrics(TypedDict):
    accuracy: float | None
    ece: float
    mce: float
    oe: float
    brier: float | None
    nll: float | None
    brier_wrong: float | None
    nll_wrong: float | None
    mean_confidence: Share
    aurc: float


class Abstentions(TypedDict):
    """The figures that need no labels."""

    coverage: float
    refused: dict[str, float]
    set_size: NotRequired[float]
    handed_over: NotRequired[float]  # by a cascade's first model to its large one
    only_large_refuses: NotRequired[float]  # kept by the first, though the large one's gate calls them novel


class Figures(Abstentions):
    selective_error: float | None
    wrong_and_answered: float
    set_coverage: NotRequired[float]
    decision_accuracy: NotRequired[float]
    accuracy_lost: NotRequired[float]  # by a cascade, against its large model alone
    cost: NotRequired[float]  # the mean, in a file that has costs
    raw: Metrics
    calibrated: Metrics


class Relabelling(TypedDict):
    """The file's labels against the source model's own."""

    rows: int  # whose label changed
    accuracy_gain: float
    missed_more: str | None  # the class that loses most
    missed_before: float  # the share of its rows that got another label
    missed_after: float


class CalibrationFigures(Figures):
    method: str
    n: Count
    cross_fitted: NotRequired[bool]  # each row was judged by a head that was fitted without it
    reference_rows: NotRequired[int]  # the other calibration rows, which the gate learned from
    alerts: NotRequired[list[str]]  # about classes that fare far worse than the whole
    relabelled: NotRequired[Relabelling]
    selective_error_interval: Annotated[list[float], Meta(min_length=2, max_length=2)]


Intervals = dict[str, list[float]]  # at 95%, by the name of the share


class ClassFigures(TypedDict):
    """On the rows whose true class this is, but for the last two figures."""

    n: int
    accuracy: float | None
    mean_confidence: float | None
    coverage: float | None
    missed: float | None  # answered with another class
    selective_error: float | None
    ece: float | None
    answers: int  # that name this class
    answer_error: float | None  # among those
    intervals: Intervals


PromiseCheck = TypedDict(
    "PromiseCheck",
    {
        "kind": str,
        "class": str | None,
        "group": str | None,
        "level": float,
        "rows": int,  # labelled ones that it is about
        "observed": float | None,
        "interval": list[float],
        "verdict": str,  # broken, holds or unsettled
    },
)


class Bins(TypedDict):
    count: list[int]
    confidence: list[float]
    accuracy: list[float]


class EpochMetrics(Metrics):
    logit_norm: float | None
    bins: Bins


class Epoch(TypedDict):
    epoch: int
    loss: float
    train_accuracy: float
    sets: dict[str, EpochMetrics]  # the validation split, by shift level
    seconds: float
