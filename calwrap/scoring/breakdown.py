"""Compute figures with intervals for each class, and find the classes that fare far worse than the whole."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from calwrap.calibration.rates import Rate, clopper_pearson
from calwrap.graph import names
from calwrap.metrics.binned import ece
from calwrap.metrics.row_scores import mean, share
from calwrap.schema.figures import ClassFigures, Intervals, Relabelling
from calwrap.schema.flags import Flag
from calwrap.schema.manifest import Promise
from calwrap.schema.results import ClassResult
from calwrap.scoring.outcomes import Outcomes

FAR_WORSE = 3.0  # for an alert, the lower end of a class's rate must be this many times the overall rate
LEAST_GAP = 0.1  # and this far above it
MOST_ALERTS = 3


@dataclass(frozen=True)
class ClassAlert:
    """A class that is too often missed, or too often a wrong answer."""

    kind: str  # the option that would limit it: max_miss or max_error
    name: str
    finding: str  # a sentence


def _compute_intervals(rates: Mapping[str, Rate], blank_rows: int) -> Intervals:
    """Return 95% intervals. Each blank row counts towards a share at its high end, and against it at its low end."""
    return {name: list(rate.interval_with_unknown(blank_rows)) for name, rate in rates.items()}


def compute_set_intervals(outcomes: Outcomes, blank_rows: int = 0) -> Intervals:
    """Return the 95% intervals of a whole set's accuracy, coverage and errors."""
    answered = outcomes.answered
    wrong = outcomes.wrong
    rates = {
        "accuracy": outcomes.rate(outcomes.calibrated.correct),
        "coverage": outcomes.rate(answered),
        "selective_error": outcomes.rate(wrong, answered),
        "wrong_and_answered": outcomes.rate(wrong & answered),
    }
    return _compute_intervals(rates, blank_rows)


def measure_relabelling(outcomes: Outcomes, classes: Sequence[str]) -> Relabelling | None:
    """Return the effect of answering with the likeliest class instead of the source model's, or None if it has none."""
    if outcomes.relabelled is None or not outcomes.relabelled.any():
        return None
    if outcomes.label_kind.is_exclusive:
        known = outcomes[outcomes.labels >= 0]
        counts = np.bincount(known.labels, minlength=len(classes))
        misses_before = np.bincount(known.labels, ~known.raw.correct, len(classes))
        misses_after = np.bincount(known.labels, ~known.calibrated.correct, len(classes))
    else:
        true = outcomes.labels > 0
        counts = true.sum(0)
        misses_before = (true & ~outcomes.source_label).sum(0)
        misses_after = (true & ~outcomes.decision).sum(0)
    worst = int(np.argmax((misses_after - misses_before) / np.sqrt(counts.clip(1))))
    return Relabelling(
        rows=int(outcomes.relabelled.sum()),
        accuracy_gain=share(outcomes.calibrated.correct) - share(outcomes.raw.correct),
        missed_more=classes[worst] if misses_after[worst] > misses_before[worst] else None,
        missed_before=float(misses_before[worst] / max(1, counts[worst])),
        missed_after=float(misses_after[worst] / max(1, counts[worst])),
    )


def measure_classes(
    outcomes: Outcomes, classes: Sequence[str], bins: int, blank_rows: int = 0
) -> dict[str, ClassResult]:
    """Return the figures of every class that has rows or answers. A blank row could belong to any of them."""
    measure = _measure_class if outcomes.label_kind.is_exclusive else _measure_label
    by_class = {name: measure(outcomes, k, bins, blank_rows) for k, name in enumerate(classes)}
    return {name: figures for name, figures in by_class.items() if figures["n"] or figures["answers"]}


def _measure_class(outcomes: Outcomes, k: int, bins: int, blank_rows: int) -> ClassResult:
    """Return the figures of the class at position `k`, in a file that picks one class for each row."""
    of_class = outcomes[np.flatnonzero(outcomes.labels == k)]
    given_class = outcomes[np.flatnonzero(outcomes.decision == k)]
    confidence = of_class.calibrated.confidence
    correct = of_class.calibrated.correct
    rates = {
        "accuracy": of_class.rate(correct),
        "coverage": of_class.rate(of_class.answered),
        "missed": of_class.rate(of_class.wrong & of_class.answered),
        "selective_error": of_class.rate(of_class.wrong, of_class.answered),
        "answer_error": given_class.rate(given_class.wrong, given_class.answered),
    }
    return _gather_figures(
        rates, mean(confidence), ece(confidence, correct, bins) if len(confidence) else None, blank_rows
    )


def _measure_label(outcomes: Outcomes, k: int, bins: int, blank_rows: int) -> ClassResult:
    """Return the figures of the label at position `k`, in a multi-label file.

    A label is answered where it is sure and the row is familiar. Its ECE is that of its probability, on all rows.
    """
    assert outcomes.unsure is not None
    true = outcomes.labels[:, k] > 0
    predicted = outcomes.decision[:, k]
    probability = outcomes.own_probability[:, k]
    answered = ~outcomes.unsure[:, k] & (outcomes.reason < names.NOVEL)
    rates = {
        "accuracy": outcomes.rate(predicted, true),
        "coverage": outcomes.rate(answered, true),
        "missed": outcomes.rate(~predicted & answered, true),
        "selective_error": outcomes.rate(~predicted, true & answered),
        "answer_error": outcomes.rate(~true, predicted & answered),
    }
    return _gather_figures(rates, mean(probability[true]), ece(probability, true, bins), blank_rows)


def _gather_figures(
    rates: Mapping[str, Rate], confidence: float | None, error: float | None, blank_rows: int
) -> ClassResult:
    """Gather a class's rates, mean confidence and calibration `error`. A rate over no rows is None."""
    shares = {name: each.share if each.rows else None for name, each in rates.items()}
    return ClassResult(
        n=rates["accuracy"].rows,
        effective_n=math.ceil(min(rates[name].effective_size() for name in ("accuracy", "coverage", "missed"))),
        accuracy=shares["accuracy"],
        mean_confidence=confidence,
        coverage=shares["coverage"],
        missed=shares["missed"],
        selective_error=shares["selective_error"],
        ece=error,
        answers=rates["answer_error"].rows,
        answer_error=shares["answer_error"],
        intervals=_compute_intervals(rates, blank_rows),
    )


def list_class_alerts(figures: Mapping[str, ClassFigures], promises: Sequence[Promise]) -> list[str]:
    """Return sentences on each of the worst classes, with the option that helps."""
    texts = []
    for alert in find_class_alerts(figures, promises):
        ending = " to 10%" if alert.kind == "max_miss" else ""
        texts.append(f"{alert.finding} {Flag(alert.kind, f'{alert.name}=0.1')} would limit that{ending}.")
    return texts


def find_class_alerts(figures: Mapping[str, ClassFigures], promises: Sequence[Promise]) -> list[ClassAlert]:
    """Return the few classes that fare far worse than the whole, the worst first. A promised rate raises no alert."""
    promised: dict[tuple[str, str | None], float] = {(each["kind"], each["class"]): each["level"] for each in promises}
    ranked = []
    for kind, rate_key, rows_key in ("max_miss", "missed", "n"), ("max_error", "answer_error", "answers"):
        counts = {name: _count_mistakes(class_row, rate_key, rows_key) for name, class_row in figures.items()}
        overall = sum(mistakes for mistakes, _ in counts.values()) / max(1, sum(rows for _, rows in counts.values()))
        far_worse = max(min(FAR_WORSE * overall, (1 + overall) / 2), overall + LEAST_GAP)
        for name, (mistakes, rows) in counts.items():
            # The more classes there are, the surer each must be, or one would stand out by chance.
            lowest = clopper_pearson(mistakes, rows, 1 - 0.1 / len(counts))[0]
            lowest_with_clusters = figures[name]["intervals"][rate_key][0]
            if lowest_with_clusters < clopper_pearson(mistakes, rows)[0] - 1e-9:
                lowest = min(lowest, lowest_with_clusters)
            if lowest > max(far_worse, promised.get((kind, name), 0)):
                ranked.append(
                    (kind == "max_miss", lowest, _word_alert(kind, name, mistakes, rows, overall), kind, name)
                )
    return [ClassAlert(kind, name, text) for *_, text, kind, name in sorted(ranked, reverse=True)[:MOST_ALERTS]]


def _count_mistakes(figures: Mapping[str, Any], rate_key: str, rows_key: str) -> tuple[int, int]:
    """Return the mistakes behind one of a class's rates, and the rows that it is a rate of."""
    rows = figures[rows_key]
    return round((figures[rate_key] or 0) * rows), rows


def _word_alert(kind: str, name: str, mistakes: int, rows: int, overall: float) -> str:
    """Return the sentence about a class that is too often missed, or too often a wrong answer."""
    rates = f"({mistakes / rows:.1%}, against {overall:.1%} over all classes)"
    if kind == "max_miss":
        return f'{mistakes:,} of the {rows:,} rows of "{name}" are missed: they get a wrong answer {rates}.'
    return f'{mistakes:,} of the {rows:,} answers "{name}" are wrong {rates}.'
