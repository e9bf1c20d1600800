"""Reduce a matrix of scores to a few numbers for each row, from which every metric follows."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import ArrayLike

from calwrap.metrics.adaptive import adaptive_ece
from calwrap.metrics.binned import DEFAULT_BINS, Reliability
from calwrap.metrics.classwise import ClasswiseTally
from calwrap.metrics.ranking import aurc
from calwrap.schema.errors import CalwrapError
from calwrap.schema.figures import Metrics
from calwrap.schema.label_kinds import SINGLE_LABEL, LabelKind

BLOCK_CELLS = 2**19  # a block of this many scores stays in the processor's cache, and repays its fixed costs
ROUNDING = 0.01  # how far saved probabilities may stray from [0, 1], or their sum from 1
LOSS_OF_NEW_CLASS = -math.log(np.finfo(np.float32).eps)  # its probability is 0, which log losses clip to this


@dataclass(frozen=True)
class RowScores:
    """Each row's confidence, whether its label is right, its Brier score and its negative log-likelihood."""

    confidence: np.ndarray
    correct: np.ndarray
    brier: np.ndarray
    nll: np.ndarray

    @classmethod
    def from_logits(cls, logits: np.ndarray, labels: np.ndarray, tally: ClasswiseTally | None = None) -> "RowScores":
        """Score each row's logits against its true class, and count the rows in any `tally`.

        A row with NaN, +inf or only −inf has confidence 0, is wrong, and has no Brier score or NLL. A negative label is
        a class that the model lacks, to which it gives the probability 0.
        """
        known = labels >= 0
        rows = np.arange(len(logits))
        predicted = logits.argmax(1)
        top = logits[rows, predicted]
        valid = np.isfinite(top)
        with np.errstate(invalid="ignore", over="ignore"):
            odds = np.subtract(logits, top[:, None], dtype=np.result_type(logits, np.float32))
            log_odds = np.where(known, odds[rows, labels.clip(0)].astype(np.float64), -np.inf)
            np.exp(odds, out=odds)
            total = odds.sum(1, dtype=np.float64)
            brier = np.einsum("ij,ij->i", odds, odds) / total**2 - 2 * np.exp(log_odds) / total + 1
        if tally:
            tally.add_odds(odds, total, labels)
        nll = np.where(known | ~valid, np.log(total) - log_odds, LOSS_OF_NEW_CLASS)
        confidence = np.where(valid, 1 / total, 0)
        correct = valid & (predicted == labels)
        return cls(confidence, correct, np.maximum(brier, 0), nll)

    @classmethod
    def from_probabilities(cls, probabilities: np.ndarray, labels: np.ndarray, tally: ClasswiseTally) -> "RowScores":
        """Score each row's probabilities against its true class, and count the rows in the `tally`."""
        tally.add_probabilities(probabilities, (np.arange(len(labels)), labels))
        exact = probabilities.astype(np.float64)
        exact.clip(0, 1, out=exact)  # in place, since a second copy takes longer than all the rest
        true_probability = exact[np.arange(len(labels)), labels]
        with np.errstate(divide="ignore"):
            nll = -np.log(true_probability)
        brier = np.einsum("ij,ij->i", exact, exact) - 2 * true_probability + 1
        return cls(probabilities.max(1).clip(0, 1), probabilities.argmax(1) == labels, brier, nll)

    @classmethod
    def from_log_odds(
        cls, log_odds: np.ndarray, said: np.ndarray, labels: np.ndarray, tally: ClasswiseTally | None = None
    ) -> "RowScores":
        """Score a multi-label model's log-odds, and the labels that it `said`, against the true labels.

        The confidence is the chance that all of a row's labels were said rightly, as if they were independent. Any
        `tally` counts the valid rows, with each label as a class.
        """
        exact = log_odds.astype(np.float64)
        valid = np.isfinite(log_odds.max(1))
        with np.errstate(invalid="ignore"):
            losses = np.logaddexp(0, np.where(labels > 0, -exact, exact))
            doubts = np.logaddexp(0, np.where(said, -exact, exact))
        losses[~valid] = np.nan
        if tally:
            probabilities = np.exp(-np.logaddexp(0, -exact[valid]))
            tally.add_probabilities(probabilities, np.nonzero(labels[valid] > 0))
        confidence = np.where(valid, np.exp(-doubts.sum(1)), 0)
        correct = valid & (said == labels).all(1)
        brier = (np.expm1(-losses) ** 2).sum(1)
        return cls(confidence, correct, brier, nll=losses.sum(1))

    @classmethod
    def concatenate(cls, parts: Iterable["RowScores"]) -> "RowScores":
        """Return the rows of all these parts, one part after another."""
        parts = list(parts)
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def __getitem__(self, rows: np.ndarray) -> "RowScores":
        return RowScores(*(column[rows] for column in vars(self).values()))

    def reliability(self, bins: int) -> Reliability:
        """Return the data of these rows' reliability diagram."""
        return Reliability.of(self.confidence, self.correct, bins)

    def metrics(self, bins: int = DEFAULT_BINS) -> Metrics:
        """Return every metric of these rows by name, except the classwise ECE, which needs all their probabilities."""
        reliability = self.reliability(bins)
        wrong = ~self.correct
        return {
            "accuracy": mean(self.correct),
            "ece": reliability.ece,
            "adaptive_ece": adaptive_ece(self.confidence, self.correct, bins),
            "mce": reliability.mce,
            "oe": reliability.oe,
            "brier": mean(self.brier),
            "nll": mean(self.nll),
            "brier_wrong": mean(self.brier[wrong]),
            "nll_wrong": mean(self.nll[wrong]),
            "mean_confidence": share(self.confidence),
            "aurc": aurc(self.confidence, self.correct),
        }


def mean(values: np.ndarray) -> float | None:
    """Return the mean of the values that are not NaN, or None if there are none or if it is infinite."""
    defined = values[~np.isnan(values)]
    result = float(defined.mean(dtype=np.float64)) if len(defined) else math.nan
    return result if math.isfinite(result) else None


def share(values: np.ndarray) -> float:
    """Return the mean of flags or probabilities, of which there must be at least one."""
    return float(values.mean(dtype=np.float64))


def find_improbable_rows(scores: np.ndarray, label_kind: LabelKind = SINGLE_LABEL) -> np.ndarray:
    """Return a mask of the rows that are not probabilities, even allowing for rounding.

    Where a row may have several labels, its scores need not sum to 1.
    """
    within = (scores.min(1) >= -ROUNDING) & (scores.max(1) <= 1 + ROUNDING)
    if not label_kind.is_exclusive or scores.shape[1] == 1:
        return ~within
    sum_error = np.abs(scores.sum(1, dtype=np.float64) - 1)
    improbable = ~(within & (sum_error <= ROUNDING * math.sqrt(scores.shape[1])))
    for step in 0.1, 0.01:  # rounded to this, each score may be off by half of it
        rows = np.flatnonzero(improbable & within & (sum_error <= min(0.9, step * scores.shape[1] / 2 + 1e-6)))
        improbable[rows] = (np.abs(scores[rows] / step - np.round(scores[rows] / step)) > 1e-3).any(1)
    return improbable


def summary(
    labels: ArrayLike,
    *,
    logits: ArrayLike | None = None,
    probabilities: ArrayLike | None = None,
    bins: int = DEFAULT_BINS,
) -> Metrics:
    """Every metric that `evaluate` reports, from either `logits` or `probabilities`.

    An undefined or infinite figure is None.

    Args:
        labels: Each row's true class, from 0.
        logits: Scores [N, K]. One score for each row is read as that of class 1 out of two.
        probabilities: In place of `logits`.
        bins: How many groups of confidence, for `mce`, `oe` and each kind of `ece`.

    Example:
        >>> calwrap.metrics.summary([0, 1], probabilities=[0.2, 0.7])["accuracy"]
        1.0
    """
    if (logits is None) == (probabilities is None):
        raise CalwrapError("Give either logits= or probabilities=.")
    given = probabilities if logits is None else logits
    scores, labels = _check_scores(np.asarray(given), np.asarray(labels), are_probabilities=logits is None)
    score_rows = RowScores.from_probabilities if logits is None else RowScores.from_logits
    tally = ClasswiseTally(scores.shape[1], bins)
    parts = (score_rows(scores[block], labels[block], tally) for block in _cut_blocks(scores))
    metrics = RowScores.concatenate(parts).metrics(bins)
    metrics["classwise_ece"] = tally.ece
    return metrics


def classwise_ece(probabilities: ArrayLike, labels: ArrayLike, bins: int = DEFAULT_BINS) -> float:
    """Classwise calibration error (Kull et al. 2019): the mean over classes of the `ece` of that class's probability.

    Args:
        probabilities: Probabilities [N, K]. One for each row is read as that of class 1 out of two.
        labels: Each row's true class, from 0.
        bins: How many groups of each class's probability, of equal width.

    Example:
        >>> round(calwrap.metrics.classwise_ece([[0.8, 0.2], [0.3, 0.7]], [0, 1]), 3)
        0.25
    """
    scores, labels = _check_scores(np.asarray(probabilities), np.asarray(labels), are_probabilities=True)
    tally = ClasswiseTally(scores.shape[1], bins)
    for block in _cut_blocks(scores):
        block_labels = labels[block]
        tally.add_probabilities(scores[block], (np.arange(len(block_labels)), block_labels))
    assert tally.ece is not None  # there is a row, and every row is valid
    return tally.ece


def _cut_blocks(scores: np.ndarray) -> Iterator[slice]:
    """Yield slices that cut the rows into blocks of about BLOCK_CELLS scores."""
    step = max(1, BLOCK_CELLS // scores.shape[1])
    for start in range(0, len(scores), step):
        yield slice(start, start + step)


def _check_scores(scores: np.ndarray, labels: np.ndarray, are_probabilities: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores with a column for each class, and the labels as integers, after checking both."""
    if scores.ndim not in (1, 2) or not scores.size or labels.shape != scores.shape[:1]:
        raise CalwrapError(f"Expected scores [N, K] and labels [N], not {scores.shape} and {labels.shape}.")
    scores = scores.reshape(len(scores), -1)
    if are_probabilities:
        _check_probabilities(scores)
    if scores.shape[1] == 1:
        other_class = 1 - scores if are_probabilities else np.zeros_like(scores)
        scores = np.hstack([other_class, scores])
    _check_labels(labels, classes=scores.shape[1])
    return scores, labels.astype(np.int64)


def _check_probabilities(scores: np.ndarray) -> None:
    """Raise an error that names the first row which is not probabilities, if there is one."""
    improbable = find_improbable_rows(scores)
    if improbable.any():
        raise CalwrapError(f"Row {improbable.argmax()} is not probabilities: they lie in [0, 1] and sum to 1.")


def _check_labels(labels: np.ndarray, classes: int) -> None:
    """Raise an error that names the first row whose label is no class, if there is one."""
    is_no_class = ~np.isin(labels, np.arange(classes))
    if is_no_class.any():
        row = is_no_class.argmax()
        raise CalwrapError(f"Row {row} has the label {labels[row]}; classes run from 0 to {classes - 1}.")
