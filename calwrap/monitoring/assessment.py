"""What some answers say of a file's accuracy, with no labels."""

import math
from dataclasses import dataclass

import numpy as np

from calwrap.calibration.rates import Rate
from calwrap.calibration.runs import run_length, without_steps
from calwrap.monitoring.answers import Answered
from calwrap.monitoring.columns import ColumnMove
from calwrap.monitoring.drift import DRIFT, Move, moves
from calwrap.monitoring.estimates import by_confidence, in_new_mix, likeliest_mix, transported
from calwrap.monitoring.expectation import Expectation, true_mix
from calwrap.schema.manifest import Manifest

Z = 1.96
LEAST_BLOCKS = 12  # in a window


@dataclass(frozen=True)
class Assessment:
    accuracy: float
    interval: tuple[float, float]
    method: str  # confidence, class_mix or transport
    score: float  # the largest move, in deviations
    moved: list[Move]  # those that count as drift
    columns: list[ColumnMove]


def in_runs(answers: Answered, window: int, cases: np.ndarray | None = None) -> np.ndarray | None:
    """The cases, in blocks where neighbouring answers are alike. None where each row is one of its own."""
    own = np.arange(len(answers)) if cases is None else cases
    signals = [
        without_steps(each, window) for each in (answers.confidence, answers.novelty, answers.probabilities[:, 0])
    ]
    rows_in_a_case = len(own) / (own.max() + 1)
    own = own // run_length(signals, own, int(min(window, len(own)) / rows_in_a_case / LEAST_BLOCKS))
    return None if own.max() + 1 == len(own) else own


def assess(answers: Answered, expected: Expectation, manifest: Manifest, cases: np.ndarray | None = None) -> Assessment:
    """Under drift the interval spans every method's estimate, and may still miss: no method sees a changed rule."""
    found, mix = moves(answers, expected, manifest.classes, cases), true_mix(manifest)
    columns = _moved_columns(answers, expected, cases)
    if columns:
        first, strongest = columns[0], max(each.deviations for each in columns)
        name = manifest.reading.columns[first.column] if manifest.reading.columns else f"column {first.column}"
        found.append(
            Move("columns", f'in "{name}", the share {first.subject}', first.expected, first.observed, strongest)
        )
        found.sort(key=lambda each: -each.deviations)
    moved = [each for each in found if each.deviations > DRIFT]
    signals, estimates, method = {each.signal for each in moved}, {"confidence": by_confidence(answers)}, "confidence"
    if moved and mix is not None:
        estimates["transport"] = min(transported(answers, mix) - expected.transport_offset, estimates["confidence"])
        estimates["class_mix"] = in_new_mix(answers, mix, new := likeliest_mix(answers, mix))
        left = moves(answers, expected.in_mix(new, mix), (), cases) if expected.by_class else []
        explained = left[0].deviations <= DRIFT if left else "novelty" not in signals
        method = "class_mix" if explained and "class_mix" in signals else "transport"
    sure, before = (
        answers.confidence.astype(float),
        (expected.mean_confidence * expected.rows + 1) / (expected.rows + 2),
    )
    # The rows' own chance, and that in the calibration rows, which confidence was fitted to.
    margin = Z * math.sqrt(
        (sure * (1 - sure)).mean() / Rate.of(sure, cases).worth() + before * (1 - before) / expected.rows
    )
    values = min(estimates.values()) - margin, estimates[method], max(estimates.values()) + margin
    low, accuracy, high = np.clip(values, 0, 1).tolist()
    return Assessment(accuracy, (low, high), method, found[0].deviations, moved, columns)


def _moved_columns(answers: Answered, expected: Expectation, cases: np.ndarray | None) -> list[ColumnMove]:
    """A case's rows may all be alike in a column, so they count as copies."""
    if not (expected.table and answers.bins.size):
        return []
    sizes = np.ones(len(answers)) if cases is None else np.unique(cases, return_counts=True)[1]
    return expected.table.moves(answers.bins, len(answers) ** 2 / float(sizes @ sizes), DRIFT)
