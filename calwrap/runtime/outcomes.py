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
    own_probability: np.ndarray  # of the true class; 1 in an invalid row, whose set holds every class
    raw: RowScores
    calibrated: RowScores  # its confidence is the graph's own output
    set_size: np.ndarray | None = None
    set_covers: np.ndarray | None = None

    @property
    def answered(self) -> np.ndarray:
        return self.reason == 0

    def __getitem__(self, rows: np.ndarray) -> "Outcomes":
        return Outcomes(**{name: column[rows] for name, column in vars(self).items() if column is not None})

    def abstentions(self) -> dict[str, Any]:
        """The figures that need no labels."""
        refused = {reason: mean(self.reason == code) for code, reason in enumerate(names.REASONS) if reason}
        sets = {} if self.set_size is None else {"set_size": mean(self.set_size)}
        return {"coverage": mean(self.answered), "refused": refused} | sets

    def figures(self, bins: int) -> dict[str, Any]:
        wrong = ~self.calibrated.correct
        errors = {"selective_error": mean(wrong[self.answered]), "wrong_and_answered": mean(wrong & self.answered)}
        sets = {} if self.set_covers is None else {"set_coverage": mean(self.set_covers)}
        stages = {"raw": self.raw.metrics(bins), "calibrated": self.calibrated.metrics(bins)}
        return self.abstentions() | errors | sets | stages


def run_head(head: onnx.ModelProto, scores: Scores, labels: np.ndarray) -> Outcomes:
    session = Session(with_calibrated_scores(head).SerializeToString())
    columns = dict(zip((value.name for value in head.graph.input), (scores.logits, *scores.taps), strict=False))
    step = max(1, BLOCK_CELLS // sum(column.shape[1] for column in columns.values()))
    kept, raw, calibrated = [], [], []
    for start in range(0, len(labels), step):
        out = session.run({name: column[start : start + step] for name, column in columns.items()})
        truth, invalid = labels[start : start + step], out["reason"] == INVALID
        own = np.arange(len(truth)), truth
        # Copies, because a small output can keep the whole of a run's memory alive.
        row = {"predicted": out["label"].copy(), "reason": out["reason"].copy(), "novelty": out["novelty"].copy()}
        row["own_probability"] = np.where(invalid, np.float32(1), out["probabilities"][own])
        if "prediction_set" in out:
            row |= {"set_size": out["prediction_set"].sum(1), "set_covers": out["prediction_set"][own]}
        kept.append(row)
        raw.append(RowScores.from_logits(out["logits"], truth))
        out[names.CALIBRATED][invalid] = np.nan
        proper = RowScores.from_logits(out[names.CALIBRATED], truth)
        calibrated.append(RowScores(out["confidence"].copy(), raw[-1].correct, proper.brier, proper.nll))
    return Outcomes(labels, raw=RowScores.joined(raw), calibrated=RowScores.joined(calibrated), **stacked(kept))
