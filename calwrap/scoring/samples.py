"""Refuse labels that a file's own answers show to be no random sample of its rows."""

import numpy as np
import onnx

from calwrap.calibration.sampling import no_sample, sample_fault
from calwrap.data.rows import Rows
from calwrap.graph.names import REASONS
from calwrap.scoring.backbone import Backbone, Scores
from calwrap.scoring.outcomes import answers_of

OTHER_ROWS = 1000  # that have no label, to compare with
BAND, LEAST_IN_BAND, MOST_ANSWERED = 0.1, 10, 0.02


def check_sample(head: onnx.ModelProto, backbone: Backbone, labelled: Rows, others: Rows | None) -> None:
    """Rows that come with their chances need not be a plain sample."""
    if labelled.chance is not None or others is None:
        return
    some = others.sample(OTHER_ROWS)
    own, rest = (answers_of(head, backbone.scores(rows), np.arange(len(rows))) for rows in (labelled, some))
    confidence, reason = np.r_[own.confidence, rest.confidence], np.r_[own.reason, rest.reason]
    if fault := sample_fault(confidence, reason != 0, np.arange(len(reason)) < len(own)):
        raise no_sample(fault)


def check_not_only_abstained(head: onnx.ModelProto, threshold: float, scores: Scores) -> None:
    """Such rows pile up just under the threshold, with none over it. Those of a hard new domain thin out smoothly."""
    answers = answers_of(head, scores, np.arange(len(scores.logits)))
    unsure = answers.reason == REASONS.index("low_confidence")
    answered = int((answers.reason == 0).sum())
    near = int((unsure & (answers.confidence >= threshold - min(BAND, 1 - threshold))).sum())
    if answered <= MOST_ANSWERED * len(answers) and near >= LEAST_IN_BAND + 5 * answered:
        raise no_sample("they are rows on which the earlier file abstains")
