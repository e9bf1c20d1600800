"""Which calibration rows each stage may learn from."""

from dataclasses import dataclass, replace

import numpy as np

from calwrap.fitting.options.goals import Goals

FIT_SHARE, FIT_ROWS = 0.2, 200  # a guarantee is tighter the more rows are left to test it on
LEAST_FIT_SHARE = 0.05
FOLDS = 4
ROWS_OF_EACH_CLASS, MOST_REFERENCE_SHARE = 3, 0.75  # that the gate learns from, and of the `fit` rows in all


@dataclass(frozen=True)
class Partition:
    """Positions among the calibration rows, in random order. No row, and no case, is in two parts.

    - `reference` rows show the gate what is familiar, where the training rows are not at hand. They look more
      familiar than new rows would, so only the scaling, which reads no taps, also learns from them.
    - `fit` rows fit every stage, and choose what a promise will test.
    - `test` rows certify promises, and nothing that a promise depends on is fitted on them. There are none
      without a promise.
    """

    reference: np.ndarray
    fit: np.ndarray
    test: np.ndarray
    cases: np.ndarray  # for every row. Rows of one case are neighbours in a part
    tests_thresholds: bool  # a promise is about the answered rows. Prediction sets ignore who is answered

    @classmethod
    def of(
        cls, valid: np.ndarray, labels: np.ndarray, cases: np.ndarray, goals: Goals, gate_needs_rows: bool, seed: int
    ) -> "Partition":
        """`valid` marks the rows whose logits are numbers. Among the `fit` rows, they come first."""
        count, certifies = int(cases.max()) + 1, goals.tests_errors or bool(goals.max_miss)
        drawn = np.random.default_rng([seed, 1]).permutation(len(cases))
        one_each = drawn[np.unique(cases[drawn], return_index=True)[1]]
        places = _places(count, seed)
        size = max(1, fit_rows(count, gate_needs_rows) if certifies else count // 2 if goals.set_coverage else count)
        for_true_classes = not goals.tests_errors and goals.per_class == bool(goals.set_coverage)
        if size < count and for_true_classes and labels.ndim == 1:
            fits = _by_class(labels[one_each], places, size / count, goals.needed_rows())
        else:
            fits = places < size
        usable = np.bincount(cases, valid) > 0
        order = np.concatenate(
            [np.random.default_rng(seed).permutation(np.flatnonzero(fits & usable)), np.flatnonzero(fits & ~usable)]
        )
        turns = np.zeros(count, int)
        turns[order] = np.arange(len(order))
        fit = np.flatnonzero(fits[cases])
        fit = fit[np.argsort(turns[cases[fit]], kind="stable")]
        test = np.flatnonzero(~fits[cases])
        return cls(fit[:0], fit, test[np.argsort(places[cases[test]], kind="stable")], cases, certifies)

    @property
    def threshold_rows(self) -> np.ndarray:
        """The rows that place the gate and the threshold on confidence."""
        return self.fit if self.tests_thresholds else np.concatenate([self.fit, self.test])

    @property
    def folds(self) -> np.ndarray:
        """Each row's fold, for cross-fitting. A row that no fit has seen has FOLDS."""
        fitting, folds = np.concatenate([self.reference, self.fit]), np.full(len(self.cases), FOLDS)
        folds[fitting] = (np.cumsum(np.diff(self.cases[fitting], prepend=-1) != 0) - 1) % FOLDS
        return folds

    def miss_and_error_rows(self, goals: Goals) -> list[np.ndarray]:
        """The `test` rows of each kind of promise. Errors are tested on a whole rule that other rows shaped."""
        if not goals.errors_depend_on_misses:
            return [self.test] * 2
        starts = np.flatnonzero(np.diff(self.cases[self.test], prepend=-1))
        return np.split(self.test, starts[(len(starts) + 1) // 2 :][:1] if len(starts) > 1 else [len(self.test)])

    def with_reference(self, rows: int, classes: np.ndarray | None = None) -> "Partition":
        """With about this many of the `fit` rows as its reference, and with the first few of each of the `classes`."""
        own = self.cases[self.fit]
        taken = np.isin(own, own[:rows]) & (own != own[rows])
        if classes is not None:
            order = np.argsort(classes[self.fit], kind="stable")
            ranked = classes[self.fit][order]
            firsts = order[np.arange(len(order)) - np.searchsorted(ranked, ranked) < ROWS_OF_EACH_CLASS]
            widened = taken | np.isin(own, own[firsts])
            taken = widened if widened.mean() <= MOST_REFERENCE_SHARE else taken
        return replace(self, reference=self.fit[taken], fit=self.fit[~taken])

    def mask(self, *parts: np.ndarray) -> np.ndarray:
        chosen = np.zeros(len(self.cases), bool)
        chosen[np.concatenate(parts)] = True
        return chosen


def never_certifying(labels: np.ndarray, cases: np.ndarray, goals: Goals, seed: int) -> np.ndarray:
    """Rows that fit whatever the backbone turns out to be. Those that come first do so under almost any goals."""
    fit = Partition.of(np.ones(len(cases), bool), labels, cases, goals, False, seed).fit
    return fit[np.argsort(_places(int(cases.max()) + 1, seed)[cases[fit]], kind="stable")]


def _places(cases: int, seed: int) -> np.ndarray:
    """Each case's turn to be a `fit` case."""
    return np.random.default_rng(seed).permutation(cases)


def fit_rows(rows: int, gate_needs_rows: bool = False) -> int:
    """How many of the rows are kept from a guarantee's test."""
    return min(rows // 2, round(max(FIT_ROWS, FIT_SHARE * rows) * (1.5 if gate_needs_rows else 1)))


def _by_class(labels: np.ndarray, places: np.ndarray, share: float, needed: np.ndarray) -> np.ndarray:
    """Which cases fit, where every promise is about a true class: the same share of each, so that they keep their mix.

    The share shrinks until each class leaves the test as many as its promises need.
    """
    counts = np.bincount(labels, minlength=len(needed))
    spare = (counts - needed).clip(0)
    share = max(min(share, *(spare / counts.clip(1))[needed > 0]), LEAST_FIT_SHARE)
    order = np.lexsort((places, labels))
    turns = np.empty(len(labels), int)
    turns[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return (turns < np.minimum(np.round(share * counts), spare)[labels]) | (places == 0) & (not spare.any())
