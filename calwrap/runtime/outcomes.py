"""Run a head in ONNX Runtime over cached scores, and keep a few numbers for each row."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from calwrap.graph import names
from calwrap.graph.assembly import with_calibrated_scores
from calwrap.metrics.scoring import RowScores, mean
from calwrap.runtime.backbone import Scores
from calwrap.runtime.sessions import Session, stacked

BLOCK_CELLS = 2**19
INVALID = names.REASONS.index("invalid")


@dataclass(frozen=True)
class Outcomes:
    labels: np.ndarray  # the true ones
    predicted: np.ndarray
    reason: np.ndarray
    novelty: np.ndarray
    raw: RowScores
    calibrated: RowScores  # its confidence is the graph's own output

    @property
    def answered(self) -> np.ndarray:
        return self.reason == 0

    def refusals(self) -> dict[str, float | None]:
        """The share of rows refused for each reason."""
        return {reason: mean(self.reason == code) for code, reason in enumerate(names.REASONS) if reason}

    def figures(self, bins: int) -> dict[str, Any]:
        wrong = ~self.calibrated.correct
        return {
            "coverage": mean(self.answered),
            "selective_error": mean(wrong[self.answered]),
            "wrong_and_answered": mean(wrong & self.answered),
            "refused": self.refusals(),
            "raw": self.raw.metrics(bins),
            "calibrated": self.calibrated.metrics(bins),
        }


def run_head(head: onnx.ModelProto, scores: Scores, labels: np.ndarray) -> Outcomes:
    session = Session(with_calibrated_scores(head).SerializeToString())
    columns = dict(zip((value.name for value in head.graph.input), (scores.logits, *scores.taps), strict=False))
    step = max(1, BLOCK_CELLS // sum(column.shape[1] for column in columns.values()))
    kept, raw, calibrated = [], [], []
    for start in range(0, len(labels), step):
        rows = slice(start, start + step)
        out = session.run({name: column[rows] for name, column in columns.items()})
        kept.append({name: out[name] for name in ("label", "reason", "novelty")})
        raw.append(RowScores.from_logits(out["logits"], labels[rows]))
        scaled = np.where(out["reason"][:, None] == INVALID, np.float32("nan"), out[names.CALIBRATED])
        proper = RowScores.from_logits(scaled, labels[rows])
        calibrated.append(RowScores(out["confidence"], raw[-1].correct, proper.brier, proper.nll))
    whole = stacked(kept)
    return Outcomes(
        labels, whole["label"], whole["reason"], whole["novelty"], RowScores.joined(raw), RowScores.joined(calibrated)
    )
