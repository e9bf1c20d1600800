"""Figures for each class, with intervals, and the classes that fare far worse than the whole."""

import shlex
from collections.abc import Mapping, Sequence

import numpy as np

from calwrap.calibration.threshold import clopper_pearson
from calwrap.graph import names
from calwrap.metrics.binned import ece
from calwrap.metrics.row_scores import mean
from calwrap.schema.figures import ClassFigures, Intervals
from calwrap.schema.manifest import Promise
from calwrap.scoring.outcomes import Outcomes

FAR_WORSE, LEAST_GAP = 3.0, 0.1  # times the whole's rate, and above it, for the interval's lower end
MOST_ALERTS = 3
Flags = Mapping[str, np.ndarray]  # by the name of a share: whether each row that it is about counts towards it


def intervals(flags: Flags) -> Intervals:
    return {name: list(clopper_pearson(int(each.sum()), len(each))) for name, each in flags.items()}


def set_intervals(outcomes: Outcomes) -> Intervals:
    answered, wrong = outcomes.answered, outcomes.wrong
    flags = {"accuracy": outcomes.calibrated.correct, "coverage": answered, "selective_error": wrong[answered]}
    return intervals(flags | {"wrong_and_answered": wrong & answered})


def class_figures(outcomes: Outcomes, classes: Sequence[str], bins: int) -> dict[str, ClassFigures]:
    """Of every class that has rows or answers."""
    figures = _label_figures if outcomes.labels.ndim == 2 else _class_figures
    found = {name: figures(outcomes, k, bins) for k, name in enumerate(classes)}
    return {name: each for name, each in found.items() if each["n"] or each["answers"]}


def _class_figures(outcomes: Outcomes, k: int, bins: int) -> ClassFigures:
    own, named = (outcomes[np.flatnonzero(column == k)] for column in (outcomes.labels, outcomes.decision))
    sure, right = own.calibrated.confidence, own.calibrated.correct
    return _figures(
        right, own.answered, own.wrong, named.wrong[named.answered], sure, ece(sure, right, bins) if len(sure) else None
    )


def _label_figures(outcomes: Outcomes, k: int, bins: int) -> ClassFigures:
    """A label is answered where it is sure and the row is familiar. Its ECE is that of its probability, on all rows."""
    assert outcomes.unsure is not None
    true, said, probability = outcomes.labels[:, k] > 0, outcomes.decision[:, k], outcomes.own_probability[:, k]
    answered = ~outcomes.unsure[:, k] & (outcomes.reason < names.NOVEL)
    return _figures(
        said[true], answered[true], ~said[true], ~true[said & answered], probability[true], ece(probability, true, bins)
    )


def _figures(
    right: np.ndarray,
    answered: np.ndarray,
    wrong: np.ndarray,
    answers_wrong: np.ndarray,
    sure: np.ndarray,
    error: float | None,
) -> ClassFigures:
    flags = {"accuracy": right, "coverage": answered, "missed": wrong & answered, "selective_error": wrong[answered]}
    return ClassFigures(
        n=len(right),
        accuracy=mean(right),
        mean_confidence=mean(sure),
        coverage=mean(answered),
        missed=mean(flags["missed"]),
        selective_error=mean(flags["selective_error"]),
        ece=error,
        answers=len(answers_wrong),
        answer_error=mean(answers_wrong),
        intervals=intervals(flags | {"answer_error": answers_wrong}),
    )


def alerts(figures: Mapping[str, ClassFigures], promises: Sequence[Promise]) -> list[str]:
    """A sentence for each of the worst classes, with the option that helps. None for a rate that was promised."""
    promised: dict[tuple[str, str | None], float] = {(each["kind"], each["class"]): each["level"] for each in promises}
    missed = {name: (round((each["missed"] or 0) * each["n"]), each["n"]) for name, each in figures.items()}
    wrong = {
        name: (round((each["answer_error"] or 0) * each["answers"]), each["answers"]) for name, each in figures.items()
    }
    found = []
    for kind, counts in ("max_miss", missed), ("max_error", wrong):
        whole = sum(bad for bad, _ in counts.values()) / max(1, sum(rows for _, rows in counts.values()))
        for name, (bad, rows) in counts.items():
            # The more classes there are, the surer each must be, or one would stand out by chance.
            lowest = clopper_pearson(bad, rows, 1 - 0.1 / len(counts))[0]
            if lowest > max(min(FAR_WORSE * whole, (1 + whole) / 2), whole + LEAST_GAP, promised.get((kind, name), 0)):
                found.append((kind == "max_miss", lowest, _alert(kind, name, bad, rows, whole)))
    return [text for *_, text in sorted(found, reverse=True)[:MOST_ALERTS]]


def _alert(kind: str, name: str, bad: int, rows: int, whole: float) -> str:
    option, rates = shlex.quote(f"{name}=0.1"), f"({bad / rows:.1%}, against {whole:.1%} over all classes)"
    if kind == "max_miss":
        found = f'{bad:,} of the {rows:,} rows of "{name}" are missed: they get a wrong answer {rates}.'
        return f"{found} --max-miss {option} would limit that to 10%."
    return f'{bad:,} of the {rows:,} answers "{name}" are wrong {rates}. --max-error {option} would limit that.'
