"""A run of a file's answers, in the order in which it gave them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from calwrap.graph import names


@dataclass(frozen=True)
class Answered:
    """Of a multi-label file, `label` and `decision` are [N, K]."""

    label: np.ndarray
    decision: np.ndarray
    confidence: np.ndarray
    reason: np.ndarray
    novelty: np.ndarray
    column: np.ndarray  # that made a row novel, or −1
    probabilities: np.ndarray

    @classmethod
    def of(cls, outputs: Mapping[str, np.ndarray]) -> "Answered":
        label, reason = outputs["label" if "label" in outputs else names.LABELS], outputs["reason"]
        column = outputs[names.NOVEL_COLUMN] if names.NOVEL_COLUMN in outputs else np.full(len(reason), -1)
        decision = outputs.get(names.DECISION, label)
        return cls(label, decision, outputs["confidence"], reason, outputs["novelty"], column, outputs["probabilities"])

    @classmethod
    def joined(cls, parts: Sequence["Answered"]) -> "Answered":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.reason)

    def __getitem__(self, rows: np.ndarray | slice) -> "Answered":
        return Answered(*(column[rows] for column in vars(self).values()))

    def class_counts(self) -> np.ndarray:
        """Of the class that each row is given, whether or not the file abstains."""
        if self.decision.ndim == 2:
            return self.decision.sum(0)
        return np.bincount(self.decision, minlength=self.probabilities.shape[1])
