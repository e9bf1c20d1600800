"""Run a head in ONNX Runtime over cached scores, and keep a few numbers for each row."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from calwrap.graph import names
from calwrap.graph.assembly import with_calibrated_scores
from calwrap.metrics.row_scores import RowScores, mean
from calwrap.runtime.sessions import Session
from calwrap.scoring.backbone import Scores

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
    kept, raw, calibrated = (dict[str, np.ndarray]() for _ in range(3))
    for start in range(0, len(labels), step):
        rows = slice(start, start + step)
        out = session.run({name: column[rows] for name, column in columns.items()})
        for whole, block in zip((kept, raw, calibrated), _row_figures(out, labels[rows]), strict=True):
            for name, values in block.items():
                if name not in whole:
                    whole[name] = np.empty(len(labels), values.dtype)
                whole[name][rows] = values
    return Outcomes(labels, raw=RowScores(**raw), calibrated=RowScores(**calibrated), **kept)


def _row_figures(out: dict[str, np.ndarray], truth: np.ndarray) -> tuple[dict[str, np.ndarray], ...]:
    """The fields of Outcomes, of its raw scores and of its calibrated ones."""
    invalid, own = out["reason"] == INVALID, (np.arange(len(truth)), truth)
    row = {"predicted": out["label"], "reason": out["reason"], "novelty": out["novelty"]}
    row["own_probability"] = np.where(invalid, np.float32(1), out["probabilities"][own])
    if "prediction_set" in out:
        row |= {"set_size": out["prediction_set"].sum(1), "set_covers": out["prediction_set"][own]}
    raw = RowScores.from_logits(out["logits"], truth)
    out[names.CALIBRATED][invalid] = np.nan
    proper = RowScores.from_logits(out[names.CALIBRATED], truth)
    return row, vars(raw), vars(proper) | {"confidence": out["confidence"], "correct": raw.correct}
