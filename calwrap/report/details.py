"""An evaluation's JSON, with everything added that figures are drawn from. A study stores this for each run."""

import base64
import io
from typing import Any, TypedDict

import numpy as np

from calwrap.data.images import to_pillow
from calwrap.data.shifts import shift_images
from calwrap.evaluation.harness import Evaluation, ScoredSet
from calwrap.metrics.ranking import risk_curve
from calwrap.metrics.row_scores import RowScores
from calwrap.schema.errors import listing

MISTAKES, SAMPLES, THUMBNAIL = 12, 8, 112
CURVE_POINTS, HISTOGRAM_BINS = 100, 20


class Mistake(TypedDict):
    picture: str | None
    row: str
    true: str
    predicted: str
    confidence: float
    answered: bool


def with_details(evaluation: Evaluation) -> dict[str, Any]:
    document: dict[str, Any] = {**evaluation.to_json(), "history": evaluation.file.history}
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
            # A list, as the first studies stored it.
            figures["classes"] = [{"name": name} | each for name, each in figures["classes"].items()]
            figures["mistakes"] = _mistakes(evaluation, scored)
    return document


def _risk(scores: RowScores) -> list[float]:
    curve = risk_curve(scores.confidence, scores.correct)
    return curve[np.ceil(np.arange(1, CURVE_POINTS + 1) * len(curve) / CURVE_POINTS).astype(int) - 1].round(5).tolist()


def _mistakes(evaluation: Evaluation, scored: ScoredSet) -> list[Mistake]:
    outcomes, classes = scored.outcomes, evaluation.file.manifest.classes
    wrong = np.flatnonzero(outcomes.wrong)
    sure = outcomes.calibrated.confidence if evaluation.file.manifest.multi_label else outcomes.decision_probability
    worst = wrong[np.argsort(-sure[wrong], kind="stable")[:MISTAKES]]
    return [
        {
            "picture": _picture(evaluation, scored, row),
            "row": scored.rows.source.name(scored.rows.index[row]),
            "true": _named(outcomes.labels[row], classes),
            "predicted": _named(outcomes.decision[row], classes),
            "confidence": float(sure[row]),
            "answered": bool(outcomes.answered[row]),
        }
        for row in worst
    ]


def _named(label: np.ndarray, classes: tuple[str, ...]) -> str:
    return listing(classes[k] for k in np.flatnonzero(label)) or "no label" if label.ndim else classes[int(label)]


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
