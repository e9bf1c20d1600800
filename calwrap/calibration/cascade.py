"""Where a cascade's first model should stop answering, and how sure each model is on the rows that it answers."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

NEVER = 2.0  # a cut that no confidence reaches
CAUTION = 0.5  # standard errors of the loss
PRIOR_ROWS = 8.0  # how firmly a temperature is held at 1, in rows that were in real doubt
LEAST_LOG = -30.0


@dataclass(frozen=True)
class Opinions:
    """What the two calibrated models say of labelled rows."""

    first: np.ndarray  # log-probabilities [N, K]
    large: np.ndarray
    familiar: np.ndarray  # to the first model. It hands the others over, however sure it is
    labels: np.ndarray
    weights: np.ndarray  # with a mean of 1

    def __getitem__(self, rows: np.ndarray) -> "Opinions":
        return Opinions(*(column[rows] for column in vars(self).values()))

    @property
    def confidence(self) -> np.ndarray:
        return np.exp(self.first.max(1))

    def kept(self, cut: float) -> np.ndarray:
        return self.familiar & (self.confidence >= cut)


def choose_cut(rows: Opinions, max_loss: float) -> float:
    """The lowest confidence down to which keeping rows costs at most `max_loss` of accuracy, at every step.

    So small a loss is a few rows, and labels alone would measure it poorly. So a row's loss is the mean of what its
    label shows and what the large model's probabilities expect. The labels' own count must stay within the limit too.
    """
    budget = max_loss * rows.weights.sum()
    rows = rows[np.flatnonzero(rows.familiar)]
    rows = rows[np.argsort(-rows.confidence, kind="stable")]
    own, other = rows.first.argmax(1), rows.large.argmax(1)
    seen = rows.weights * ((other == rows.labels).astype(float) - (own == rows.labels))
    expected = rows.weights * (np.exp(rows.large.max(1)) - np.exp(rows.large[np.arange(len(own)), own]))
    losses = (seen + expected) / 2
    cautious = losses.cumsum() + CAUTION * np.sqrt((losses**2).cumsum() + 1)
    over = np.flatnonzero(np.maximum(cautious, seen.cumsum()) > budget)
    first_refused = rows.confidence[over[0]] if len(over) else 0.0
    within = rows.confidence[rows.confidence > first_refused]
    if not len(within):
        return NEVER
    return float((within[-1] + first_refused) / 2 if len(over) else within[-1])


def own_temperature(log_probabilities: np.ndarray, labels: np.ndarray) -> float:
    """For the rows that one model answers. They may hold no mistake, so it is drawn towards 1."""
    scores = log_probabilities.clip(LEAST_LOG)

    def loss(log_temperature: float) -> float:
        own = log_softmax(scores / np.exp(log_temperature), 1)[np.arange(len(labels)), labels]
        return float(PRIOR_ROWS * log_temperature**2 / 2 - own.sum())

    return float(np.exp(minimize_scalar(loss, bounds=(-1.5, 1.5), options={"xatol": 1e-3}).x)) if len(labels) else 1.0
