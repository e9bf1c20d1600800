"""Finite-sample guarantees. They hold only for inputs drawn like the calibration rows.

Each takes test rows, on which nothing that it certifies may have been fitted.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, betaincinv, expit, logit

from calwrap.calibration.threshold import midway
from calwrap.schema.errors import CalwrapError

CANDIDATES = 200
PRIOR_ROWS = 4.0  # how firmly the smoothing starts out believing the confidence
MOST_ROWS = 10**8


@dataclass(frozen=True)
class JudgedRows:
    """Rows as the graph judges them before it has a threshold."""

    confidence: np.ndarray
    wrong: np.ndarray
    eligible: np.ndarray  # valid, and past the novelty gate

    def counts(self, thresholds: np.ndarray, mistakes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each threshold, the sum of `mistakes` over the answered rows, and their number."""
        order = np.flatnonzero(self.eligible)[np.argsort(self.confidence[self.eligible])]
        refused = np.searchsorted(self.confidence[order], thresholds)
        return np.append(np.cumsum(mistakes[order][::-1])[::-1], 0)[refused], len(order) - refused


def certify(fit: JudgedRows, test: JudgedRows, max_error: float, delta: float, of: str = "") -> float:
    """A threshold whose error among the answered is at most `max_error`, except with probability `delta`.

    Learn then Test (Angelopoulos et al. 2021) in a fixed sequence. The `fit` rows choose the candidates
    and their order; the `test` rows only test them, and testing stops at the first failure.
    `of` is the class whose answers these rows are, for a message.
    """
    thresholds = _candidates(fit)
    expected, answered = fit.counts(thresholds, _smoothed_mistakes(fit))
    # Start where a pass is likeliest. A higher threshold would answer less, so it is not worth testing.
    start = int(np.argmax((max_error * answered - expected) / np.sqrt(answered.clip(1))))
    sequence = thresholds[start::-1]
    mistakes, tested = test.counts(sequence, test.wrong)
    passed = np.logical_and.accumulate((tested > 0) & (bdtr(mistakes, tested, max_error) <= delta))
    if not passed[0]:
        shares, rows = (expected / len(fit.wrong), answered / len(fit.wrong)), len(test.wrong)
        raise CalwrapError(_what_could_be(*shares, rows, rows + len(fit.wrong), max_error, delta, of))
    return float(sequence[passed.sum() - 1])


def set_cutoff(own_probability: np.ndarray, coverage: float) -> float:
    """Split conformal: classes at or above this probability hold the true one in `coverage` of inputs."""
    needed = math.ceil((len(own_probability) + 1) * coverage - 1e-9)
    if needed > len(own_probability):
        return 0.0
    return _a_hair_lower(np.sort(own_probability)[-needed])


def rows_to_certify(level: float, delta: float) -> int:
    """The fewest rows that can certify a rate of at most `level`: with these, none may be a mistake."""
    return math.ceil(math.log(delta) / math.log1p(-level) - 1e-9)


def rows_to_cover(coverage: float) -> int:
    """The fewest rows that give a set cut-off above 0."""
    return math.ceil(coverage / (1 - coverage) - 1e-9)


def miss_cutoff(at_risk: np.ndarray, rows: int, max_miss: float, delta: float) -> float | None:
    """The highest cut-off at which at most `max_miss` of a class is missed, except with probability `delta`.

    Of the class's `rows` test rows, `at_risk` holds its probability in those that would be answered with another
    class. Misses only grow with the cut-off, so no correction over cut-offs is needed. None if all may be missed.
    """
    allowed = int((bdtr(np.arange(rows), rows, max_miss) <= delta).sum()) - 1
    if allowed >= len(at_risk):
        return None
    return _a_hair_lower(np.sort(at_risk)[allowed]) if allowed >= 0 else 0.0


def _a_hair_lower(probability: float) -> float:
    """So that rounding in another batch or runtime can only err on the safe side."""
    return float(np.float32(probability * (1 - 1e-5)))


def _candidates(fit: JudgedRows) -> np.ndarray:
    """Ascending from 0, each midway between two neighbouring scores, at even steps of coverage."""
    scores = np.sort(fit.confidence[fit.eligible])
    kept = np.unique(scores[np.arange(CANDIDATES) * len(scores) // CANDIDATES]) if len(scores) else scores
    below = scores[np.searchsorted(scores, kept[1:]) - 1]
    return np.array([0.0, *map(midway, below, kept[1:])])


def _smoothed_mistakes(part: JudgedRows) -> np.ndarray:
    """Each row's chance of being wrong, by logistic regression: steadier than a small part's own mistakes."""
    design = np.stack([np.ones(len(part.wrong)), logit(part.confidence.astype(float).clip(1e-4, 1 - 1e-4))], 1)
    rows, wrong, prior = design[part.eligible], part.wrong[part.eligible], np.array([0.0, -1.0])
    weights = np.zeros(2)
    for _ in range(20):
        chance = expit(rows @ weights)
        curvature = (rows.T * chance * (1 - chance)) @ rows + PRIOR_ROWS * np.eye(2)
        weights -= np.linalg.solve(curvature, rows.T @ (chance - wrong) + PRIOR_ROWS * (weights - prior))
    return expit(design @ weights)


def _what_could_be(
    wrong: np.ndarray, answered: np.ndarray, tested: int, total: int, max_error: float, delta: float, of: str
) -> str:
    """Advice from the fit rows' shares alone: a look at the test rows would void a later guarantee."""

    def reachable(rows: float, deviations: float = 1) -> float:
        # More mistakes than expected, so that it likely passes. Both parts' chance goes into a deviation.
        mistakes = wrong * rows + deviations * np.sqrt(wrong * rows * total / (total - tested))
        return float(betaincinv(mistakes + 1, (answered * rows - mistakes).clip(1e-9), 1 - delta).min())

    message = (
        f"An error of at most {100 * max_error:g}% cannot be certified at --delta {delta:g} from these {total:,} rows, "
        "so no file was written."
        if not of
        else f"An error of at most {100 * max_error:g}% cannot be certified, at its share {delta:.3g} of --delta, from "
        f'the {total:,} rows that are decided as "{of}", so no file was written.'
    )
    # Where the fit rows expected a pass, the test rows were harder, so the advice gets a wider margin.
    margin = next((each for each in range(1, 10) if reachable(tested, each) > 1.1 * max_error), 10)
    level, growth = max(math.ceil(1000 * reachable(tested, margin)) / 1000, round(1.1 * max_error, 4)), 1.25
    while reachable(tested * growth, margin) > max_error and total * growth < MOST_ROWS:
        growth *= 1.25
    options = [f"About --max-error {of and f'{of}='}{level:g} could be."] if level < 0.9 else []
    if total * growth < MOST_ROWS:
        options.append(f"For {100 * max_error:g}%, about {float(f'{total * growth:.2g}'):,.0f} rows would be needed.")
    else:
        options.append("More rows would not help: even the most confident answers are wrong more often than that.")
    return " ".join([message, *options])
