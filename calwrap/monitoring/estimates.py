"""Three ways to estimate accuracy with no labels. Each rests on its own assumption about what has changed."""

import numpy as np

from calwrap.calibration.class_mix import estimate_mix
from calwrap.graph.names import INVALID
from calwrap.monitoring.answers import Answered

SOFTNESS, STEPS = (0.2, 0.05, 0.02), 40  # Sinkhorn's regularisation, lowered in turn, and the steps at each
MOST_CELLS = 2**20


def by_confidence(answers: Answered) -> float:
    """If nothing has changed."""
    return float(answers.confidence.mean(dtype=float))


def likeliest_mix(answers: Answered, mix: np.ndarray) -> np.ndarray:
    valid, share = _valid(answers)
    return estimate_mix(valid.probabilities.astype(float), mix) if share else mix


def in_new_mix(answers: Answered, old: np.ndarray, new: np.ndarray) -> float:
    """If each class looks as it did, and only their shares have changed."""
    valid, share = _valid(answers)
    if not share:
        return 0.0
    moved = valid.probabilities * new / old
    return share * float((moved[np.arange(len(moved)), valid.label] / moved.sum(1)).mean())


def transported(answers: Answered, mix: np.ndarray) -> float:
    """If the inputs have changed, and the classes' shares have not (after Lu et al. 2023).

    Rows are assigned to classes in the known mix, at the least total of 1 − p, and this is the mean p that they get.
    The rows are a sample, so each class may keep one standard error of its excess.
    """
    valid, share = _valid(answers)
    if not share:
        return 0.0
    probabilities, gap = valid.probabilities.astype(float), valid.class_counts() / len(valid) - mix
    allowed = np.sqrt(mix * (1 - mix) / len(valid))
    target = (mix + gap.clip(-allowed, allowed)).clip(1e-9)
    target, bias = target / target.sum(), np.zeros(len(mix))
    for softness in SOFTNESS:
        gains = probabilities + bias
        kernel, scale = np.exp((gains - gains.max(1, keepdims=True)) / softness).clip(1e-100), np.ones(len(mix))
        for _ in range(STEPS):
            scale = target / ((1 / (kernel @ scale)) @ kernel / len(kernel))
        bias += softness * np.log(scale)
    plan = kernel * scale
    return share * float(((plan * probabilities).sum(1) / plan.sum(1)).mean())


def _valid(answers: Answered) -> tuple[Answered, float]:
    """Some of the rows whose scores are numbers, and the share that are. The others count as wrong."""
    rows = np.flatnonzero(answers.reason != INVALID)
    some = np.random.default_rng(0).permutation(rows)[: max(1000, MOST_CELLS // answers.probabilities.shape[1])]
    return answers[some], len(rows) / len(answers)
