"""An evaluation's JSON, with everything added that figures are drawn from. A study stores this for each run."""

import base64
import io
from typing import Any, TypedDict

import numpy as np

from calwrap.data.images import to_pillow
from calwrap.data.shifts import shift_images
from calwrap.evaluation.harness import Evaluation, ScoredSet
from calwrap.metrics.ranking import risk_curve
from calwrap.metrics.row_scores import RowScores, mean
from calwrap.scoring.outcomes import Outcomes

MISTAKES, SAMPLES, THUMBNAIL = 12, 8, 112
CURVE_POINTS, HISTOGRAM_BINS = 100, 20


class ClassRow(TypedDict):
    name: str
    n: int
    accuracy: float | None
    mean_confidence: float | None
    coverage: float | None
    selective_error: float | None


class Mistake(TypedDict):
    picture: str | None
    row: str
    true: str
    predicted: str
    confidence: float
    answered: bool


def with_details(evaluation: Evaluation) -> dict[str, Any]:
    document: dict[str, Any] = {**evaluation.to_json(), "history": evaluation.file.history}
    classes = evaluation.file.manifest.classes
    for name, scored in evaluation.sets.items():
        figures, outcomes = document["sets"][name], scored.outcomes
        spread = np.linspace(0, len(scored.rows) - 1, min(SAMPLES, len(scored.rows))).astype(int)
        figures["samples"] = list(filter(None, (_picture(evaluation, scored, row) for row in spread)))
        for stage in "raw", "calibrated":
            scores: RowScores = getattr(outcomes, stage)
            figures[stage]["histogram"] = scores.reliability(HISTOGRAM_BINS).count.tolist()
            if not scored.foreign:
                figures[stage] |= {"bins": scores.reliability(evaluation.bins).to_json(), "risk": _risk(scores)}
        if not scored.foreign:
            figures["classes"] = _per_class(outcomes, classes)
            figures["mistakes"] = _mistakes(evaluation, scored)
    return document


def _risk(scores: RowScores) -> list[float]:
    curve = risk_curve(scores.confidence, scores.correct)
    return curve[np.ceil(np.arange(1, CURVE_POINTS + 1) * len(curve) / CURVE_POINTS).astype(int) - 1].round(5).tolist()


def _per_class(outcomes: Outcomes, classes: tuple[str, ...]) -> list[ClassRow]:
    right, answered, figures = outcomes.calibrated.correct, outcomes.answered, list[ClassRow]()
    for label in np.unique(outcomes.labels):
        own = outcomes.labels == label
        figures.append(
            {
                "name": classes[label],
                "n": int(own.sum()),
                "accuracy": mean(right[own]),
                "mean_confidence": mean(outcomes.calibrated.confidence[own]),
                "coverage": mean(answered[own]),
                "selective_error": mean(outcomes.wrong[own & answered]),
            }
        )
    return figures


def _mistakes(evaluation: Evaluation, scored: ScoredSet) -> list[Mistake]:
    outcomes, classes = scored.outcomes, evaluation.file.manifest.classes
    wrong = np.flatnonzero(outcomes.wrong)
    worst = wrong[np.argsort(-outcomes.decision_probability[wrong], kind="stable")[:MISTAKES]]
    return [
        {
            "picture": _picture(evaluation, scored, row),
            "row": scored.rows.source.name(scored.rows.index[row]),
            "true": classes[outcomes.labels[row]],
            "predicted": classes[outcomes.decision[row]],
            "confidence": float(outcomes.decision_probability[row]),
            "answered": bool(outcomes.answered[row]),
        }
        for row in worst
    ]


def _picture(evaluation: Evaluation, scored: ScoredSet, row: int) -> str | None:
    """The row as the model saw it, as a PNG in base64."""
    if not evaluation.backbone.takes_pixels(scored.rows):
        return None
    pixels = evaluation.backbone.pixels(scored.rows.take(slice(row, row + 1)))
    image = to_pillow(shift_images(pixels, scored.shift, evaluation.seed, [int(row)])[0])
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()
