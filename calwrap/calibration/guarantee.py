"""Finite-sample guarantees. They hold only for inputs drawn like the calibration rows.

Each takes test rows, on which nothing that it certifies may have been fitted.
"""

import bisect
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, expit, logit

from calwrap.calibration.rates import Rate
from calwrap.calibration.threshold import midway
from calwrap.schema.errors import CalwrapError

CANDIDATES, MOST_CUTOFFS = 200, 1000
PRIOR_ROWS = 4.0  # how firmly the smoothing starts out believing the confidence
MOST_ROWS = 10**8


@dataclass(frozen=True)
class JudgedRows:
    """Rows as the graph judges them before it has a threshold."""

    confidence: np.ndarray
    wrong: np.ndarray
    eligible: np.ndarray  # valid, and past the novelty gate
    cases: np.ndarray | None = None

    def __getitem__(self, rows: np.ndarray) -> "JudgedRows":
        return JudgedRows(*(None if each is None else each[rows] for each in vars(self).values()))  # type: ignore[arg-type]

    def error(self, threshold: float) -> Rate:
        answered = self.eligible & (self.confidence >= threshold)
        return Rate.of(self.wrong[answered], None if self.cases is None else self.cases[answered])

    def counts(self, thresholds: np.ndarray, mistakes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each threshold, the sum of `mistakes` over the answered rows, and their number."""
        order = np.flatnonzero(self.eligible)[np.argsort(self.confidence[self.eligible])]
        refused = np.searchsorted(self.confidence[order], thresholds)
        return np.append(np.cumsum(mistakes[order][::-1])[::-1], 0)[refused], len(order) - refused


def certify(
    fit: JudgedRows,
    test: JudgedRows,
    max_error: float,
    delta: float,
    of: str = "",
    groups: Mapping[str, tuple[JudgedRows, JudgedRows]] | None = None,
) -> float:
    """A threshold whose error among the answered is at most `max_error`, except with probability `delta`.

    Learn then Test (Angelopoulos et al. 2021) in a fixed sequence. The `fit` rows choose the candidates
    and their order; the `test` rows only test them, and testing stops at the first failure.
    `of` is the class whose answers these rows are, for a message. A threshold must also pass in each of the `groups`,
    which needs no splitting of `delta`: one that is too low for any group has to pass that group's test.
    """
    thresholds = _candidates(fit)
    parts: dict[str | None, tuple[JudgedRows, JudgedRows]] = {None: (fit, test)}
    parts.update((groups or {}).items())
    counts = {name: own.counts(thresholds, _smoothed_mistakes(own)) for name, (own, _) in parts.items()}
    # Start where a pass is likeliest. A higher threshold would answer less, so it is not worth testing.
    margins = [(max_error * answered - expected) / np.sqrt(answered.clip(1)) for expected, answered in counts.values()]
    if groups:  # a group that hardly answers cannot pass, however right it is
        enough = rows_to_certify(max_error, delta) * len(fit.wrong) / len(test.wrong)
        margins = [np.where(n > enough, each, -np.inf) for each, (_, n) in zip(margins, counts.values(), strict=True)]
    passed = None
    for threshold in thresholds[int(np.argmax(np.min(margins, 0))) :: -1].tolist():
        failing = [name for name, (_, own) in parts.items() if not own.error(threshold).is_at_most(max_error, delta)]
        if failing:
            break
        passed = threshold
    if passed is not None:
        return passed
    name = failing[-1]
    own_fit, own_test = parts[name]
    expected, answered = (each / max(1, len(own_fit.wrong)) for each in counts[name])
    whose = f'that are decided as "{of}"' if of else f'of the group "{name}"' if name is not None else ""
    raise CalwrapError(_what_could_be(expected, answered, own_fit, len(own_test.wrong), max_error, delta, of, whose))


def set_cutoff(own_probability: np.ndarray, coverage: float, cases: np.ndarray | None = None) -> float:
    """Split conformal: classes at or above this probability hold the true one in `coverage` of inputs."""
    rows = len(own_probability)
    next_case = rows / Rate.of(np.zeros(rows), cases).size if rows else 1  # the rows that it is likely to bring
    needed = math.ceil((rows + next_case) * coverage - 1e-9)
    if needed > rows:
        return 0.0
    return _a_hair_lower(np.sort(own_probability)[-needed])


def rows_to_certify(level: float, delta: float) -> int:
    """The fewest rows that can certify a rate of at most `level`: with these, none may be a mistake."""
    return math.ceil(math.log(delta) / math.log1p(-level) - 1e-9)


def rows_to_cover(coverage: float) -> int:
    """The fewest rows that give a set cut-off above 0."""
    return math.ceil(coverage / (1 - coverage) - 1e-9)


def miss_cutoff(at_risk: np.ndarray, max_miss: float, delta: float, cases: np.ndarray | None = None) -> float | None:
    """The highest cut-off at which at most `max_miss` of a class is missed, except with probability `delta`.

    For each of the class's test rows, `at_risk` holds its probability if it would be answered with another class, and
    else infinity. Misses only grow with the cut-off, so no correction is needed. None if all may be missed.
    """
    candidates = np.unique(at_risk)
    if candidates[-1] < math.inf:
        candidates = np.append(candidates, math.inf)

    def fails(cutoff: float) -> bool:
        return not Rate.of(at_risk < cutoff, cases).is_at_most(max_miss, delta)

    if cases is None:
        passing = bisect.bisect_left(candidates.tolist(), True, key=fails)
    else:  # what the rows are worth changes with the cut-off, so they are tried in turn
        candidates = candidates[np.unique(np.linspace(0, len(candidates) - 1, MOST_CUTOFFS).astype(int))]
        passing = next((at for at, cutoff in enumerate(candidates) if fails(cutoff)), len(candidates))
    if passing == len(candidates):
        return None
    return _a_hair_lower(candidates[passing - 1]) if passing else 0.0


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
    wrong: np.ndarray,
    answered: np.ndarray,
    fit: JudgedRows,
    tested: int,
    max_error: float,
    delta: float,
    of: str,
    whose: str,
) -> str:
    """Advice from the fit rows' shares alone: a look at the test rows would void a later guarantee."""
    fitted = max(1, len(fit.wrong))
    total = tested + fitted
    worth = Rate.of(fit.wrong, fit.cases).size / fitted

    def reachable(rows: float, deviations: float = 1) -> float:
        # More mistakes than expected, so that it likely passes. Both parts' chance goes into a deviation.
        rows *= worth
        mistakes = wrong * rows + deviations * np.sqrt(wrong * rows * total / fitted)
        return float(betaincinv(mistakes + 1, (answered * rows - mistakes).clip(1e-9), 1 - delta).min())

    asked = f", at its share {delta:.3g} of --delta," if of else f" at --delta {delta:g}"
    rows = f"the {total:,} rows {whose}" if whose else f"these {total:,} rows"
    message = (
        f"An error of at most {100 * max_error:g}% cannot be certified{asked} from {rows}, so no file was written."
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
