"""How many labels it takes to certify an error: the power of `certify`'s test, over what the error could be.

A promise is a statistical guarantee that a calibrated file records, such as a limit on the error among its answers.

The number is the one at which the promise's test would pass. It allows for the round's share of δ, for the rows that
fit and so cannot test, and for rows that are like their neighbours. It is never more than there are rows, less those
for `compare`. Only thresholds that answer a tenth of the rows count.

The report reads no label for this, since any label may come to test the promise. It goes by the file's confidence on
the recent rows, and the top of its range allows for odds of a mistake that are twice those stated. `wrap` goes by the
mistakes among the rows that fit, and averages over what those leave open. The bottom of its range has half the best
chance that any number has, and the top 95% of it. Without a promise, the report's range settles the accuracy and the
share answered to between five points and three.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import bdtrik, betainc, expit

from calwrap.calibration.guarantee import JudgedRows, build_design, regress_mistakes
from calwrap.calibration.rates import Rate

LEAST_COVERAGE = 0.1  # `compare` turns down a file that answers less
COVERAGES = np.linspace(LEAST_COVERAGE, 1, 19)
USEFUL_SHARE = 0.8  # of the answers that endless labels would allow
SCENARIOS = 200
NOISE_DEVIATIONS = 1.5  # by which mistakes may exceed the regression's, and still be put down to chance
SURE_CHANCE = 0.95  # more than nine in ten, since a real threshold is chosen less well than a forecast's
MOST_LABELS = 1_000_000
# `Partition` keeps up to this share of the labels from the test, or this many if that is more, but at most half.
MOST_FIT_SHARE = 0.3
MOST_FIT_ROWS = 300
# The round that `compare` is judged on has this many labels, but no more than this share of the rows.
CHECK_LABELS = 500
MOST_CHECK_SHARE = 0.25


@dataclass(frozen=True)
class Forecast:
    """What a promise's test would meet at each of some thresholds, in each of some equally likely scenarios."""

    answered: np.ndarray  # [thresholds], as a share of all the rows that are kept for tests
    errors: np.ndarray  # [scenarios, thresholds], among the answers
    design_effect: float | np.ndarray = 1.0  # how many answers it takes to say as much as an independent one
    crowding: float | np.ndarray = 0.0  # what each label adds to that, as a denser sample has more alike rows

    @classmethod
    def from_confidence(cls, confidence: np.ndarray, share: float, odds: float) -> "Forecast":
        """Take the odds of a mistake to be `odds` times those that the confidence states. It reads no label."""
        ordered = np.sort(confidence)[::-1]
        counts = _count_answers(ordered, len(ordered))
        chances = expit(build_design(ordered) @ np.array([math.log(odds), -1.0]))
        errors = np.cumsum(chances)[counts - 1] / counts
        return cls(share * counts / len(ordered), errors[None])

    @classmethod
    def from_labels(cls, fit: JudgedRows, share: float) -> "Forecast":
        """Draw scenarios from the posterior of a regression of the mistakes on the confidence.

        `share` is that of the test rows which are like these. Where the surest rows are wrong more often than the
        regression says, what chance cannot explain of that is added.
        """
        eligible = fit[fit.eligible]
        rows = eligible[np.argsort(-eligible.confidence, kind="stable")]
        counts = _count_answers(rows.confidence, len(fit.wrong))
        overall = _measure_design_effect(fit)
        design_effect = np.array([max(overall, _measure_design_effect(rows[np.arange(count)])) for count in counts])
        design = build_design(rows.confidence)
        weights, precision = regress_mistakes(design, rows.wrong)
        spread = np.linalg.cholesky(np.median(design_effect) * np.linalg.inv(precision))
        scenarios = weights + np.random.default_rng(0).normal(size=(SCENARIOS, 2)) @ spread.T
        errors = np.array([np.cumsum(expit(design @ scenario))[counts - 1] for scenario in scenarios]) / counts
        unexplained = np.cumsum(rows.wrong - expit(design @ weights))[counts - 1]
        noise = NOISE_DEVIATIONS * np.sqrt(design_effect * np.cumsum(rows.wrong)[counts - 1])
        errors = (errors + (unexplained - noise).clip(0) / counts).clip(0, 1)
        return cls(share * counts / len(fit.wrong), errors, design_effect)

    def pass_chances(self, labels: int, level: float, delta: float) -> np.ndarray:
        """Return each scenario's chance that its best threshold passes the binomial test, given so many labels."""
        independent = count_test_rows(labels) / (self.design_effect + self.crowding * labels)
        answers = np.floor(self.answered * independent).clip(1)
        allowed = np.nan_to_num(bdtrik(delta, answers, level)) - 0.5  # it is rounded down, by a half on average
        allowed = allowed.clip(0, answers - 0.5)
        chances = betainc(answers - allowed, allowed + 1, 1 - self.errors)
        return np.where((1 - level) ** answers <= delta, chances, 0).max(1)

    def chance(self, labels: int, level: float, delta: float) -> float:
        """Return the chance that the test passes with so many labels, over all scenarios."""
        return float(self.pass_chances(labels, level, delta).mean())

    def after_failing(self, labels: int, level: float, delta: float) -> "Forecast":
        """Return the forecast with each scenario as likely as it makes the failure of a test on so many labels."""
        weights = np.cumsum(1.001 - self.pass_chances(labels, level, delta))
        places = (np.arange(SCENARIOS) + 0.5) / SCENARIOS * weights[-1]
        return replace(self, errors=self.errors[np.searchsorted(weights, places)])

    def keep_useful(self, level: float) -> "Forecast":
        """Return the forecast for the thresholds that answer nearly as much as any that keeps to this error."""
        most = self.answered[self.errors.mean(0) < level].max(initial=0)
        useful = self.answered >= USEFUL_SHARE * most
        return replace(self, answered=self.answered[useful], errors=self.errors[:, useful])

    def find_labels(self, chance: float, level: float, delta: float, least: int, most: int) -> int | None:
        """Return a round number of labels that passes with this chance, or None if not even the `most` do."""
        labels = round_up(least)
        while labels < most:
            if self.chance(labels, level, delta) >= chance:
                return labels
            labels = round_up(1.1 * labels)
        return most if self.chance(most, level, delta) >= chance else None

    def find_level(self, labels: int, delta: float, above: float) -> float | None:
        """Return the lowest error `above` another that so many labels would surely certify, if there is one."""
        level = 1.1 * above
        while level < 0.9:
            level = float(f"{level:.2g}")
            if self.chance(labels, level, delta) >= SURE_CHANCE:
                return level
            level *= 1.06
        return None


def _measure_design_effect(rows: JudgedRows) -> float:
    """Return how many of these rows say as much as one independent row, with a margin where clusters are few."""
    return len(rows.wrong) / Rate.from_values(rows.wrong, rows.clusters).effective_size()


def _count_answers(descending: np.ndarray, rows: int) -> np.ndarray:
    """Return how many of these confidences each threshold answers. No threshold can part those that tie."""
    wanted = np.ceil(COVERAGES * rows).astype(int).clip(1, len(descending))
    return np.unique(np.searchsorted(-descending, -descending[wanted - 1], side="right"))


def count_test_rows(labels: int) -> float:
    """Return the fewest of these labels that are left to test a promise on."""
    return labels - min(labels / 2, max(MOST_FIT_ROWS, MOST_FIT_SHARE * labels))


def count_labels_for_test(test_rows: int) -> int:
    """Return how many labels it takes to leave so many to test a promise on. This inverts `count_test_rows`."""
    return round(min(2 * test_rows, max(test_rows + MOST_FIT_ROWS, test_rows / (1 - MOST_FIT_SHARE))))


def count_check_rows(rows: int) -> int:
    """Return how many of these rows are kept back for `compare`."""
    return min(CHECK_LABELS, math.ceil(MOST_CHECK_SHARE * rows))


def round_up(labels: float) -> int:
    """Return the next whole number that has two significant digits, and is a multiple of ten."""
    step = max(10, 10 ** (len(str(math.ceil(labels))) - 2))
    return int(max(1, math.ceil(labels / step)) * step)
