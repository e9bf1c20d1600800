"""Divide the calibration rows into those that each stage may learn from, and those that test a promise.

A promise holds because its test rows are exchangeable with new rows, and the rule that they test was made without them.
So the division is random, and it keeps each cluster (rows that share an id or an input, or a run in time) in one part.
It never looks at whether the model is right. It reads labels only where every promise is about the rows of one true
class, whose test rows are then still a random sample of that class.

Where some rows have out-of-fold logits, the division was made before the model was fitted. Those rows fit, and all the
others test.

The parts are called `reference`, `fit` and `test`. This list is all that a reader of a guarantee has to check.

- The `reference` and `fit` rows together teach a learned layer and a cascade's first model, and choose its cut. They
  fit the temperature and any correction, and give the word gate its usual share, the column gate its ranges, and a
  prior the old class mix.
- The `reference` rows alone give the gate's Gaussians, unless the training rows are at hand, and the features' usual
  length.
- The `fit` rows alone scale the distances, place the gate, are rehearsed, and choose the threshold and the rule for
  prediction sets.
- The `test` rows certify that rule.

Where rows have out-of-fold logits (`CalibrationData.with_out_of_fold`), there are no `reference` rows, and the file is
not rehearsed. The `fit` rows give the Gaussians, and each meets those that were fitted without its fold
(`gate_folds.py`). A first model learns from them a fold at a time, and the word gate does not learn from the rows that
gave its vocabulary. Without a promise, all the rows fit.

A blank row, or one of a class that the model lacks, fits nothing, and counts as a mistake in the decision stage. Beside
the head that is shipped, one is fitted without each of four folds of the `reference` and `fit` rows. Those give the
printed figures. There are `test` rows only where something is promised. Prediction sets do not depend on which rows are
answered, so where they are the only promise, their `test` rows also help to place the gate and the threshold. Every
promise counts its mistakes by `Outcomes.wrong`. The intervals and tests of a rate are in `calibration/rates.py`, and
those that compare two files are in `calibration/paired.py`.

Where no training rows fit, and there is a `--max-error` or `--max-miss`, a fifth of the rows do the fitting, and at
least 200. That is raised by half if the gate learns from them too, but never beyond half of all rows. A miss rate of
0.1 at δ = 0.05 takes 29 test rows of the class, and `--max-error` for another class leaves it only half of those at
hand.
"""

from dataclasses import dataclass, replace

import numpy as np

from calwrap.fitting.options.goals import Goals
from calwrap.schema.errors import CalwrapError
from calwrap.schema.label_kinds import LabelKind

# Beside a guarantee, this share of the rows fits, or this many if that is more. The more are left, the tighter it is.
FIT_SHARE = 0.2
FIT_ROWS = 200
LEAST_FIT_SHARE = 0.05  # the share of each class that fits, however many rows its promises need
FOLDS = 4
ROWS_OF_EACH_CLASS = 3  # the reference rows from which the novelty gate can learn what a class looks like
MOST_REFERENCE_SHARE = 0.75  # the most of the `fit` rows that may become reference rows so as to cover each class


@dataclass(frozen=True)
class Partition:
    """Three sets of positions among the calibration rows, in random order. No row, and no cluster, is in two of them.

    - `reference` rows show the novelty gate what is familiar, where the training rows are not at hand. They look more
      familiar than new rows would, so only the scaling, which reads no features, also learns from them.
    - `fit` rows fit every stage, and choose what a promise will test.
    - `test` rows certify promises, and nothing that a promise depends on is fitted on them. There are none without a
      promise.
    """

    reference: np.ndarray
    fit: np.ndarray
    test: np.ndarray
    clusters: np.ndarray  # each row's cluster. Within a part, the rows of a cluster are neighbours
    tests_thresholds: bool  # a promise is about the answered rows. Prediction sets ignore who is answered

    @classmethod
    def divide(
        cls,
        valid: np.ndarray,
        labels: np.ndarray,
        clusters: np.ndarray,
        goals: Goals,
        gate_needs_rows: bool,
        seed: int,
        out_of_fold: np.ndarray | None = None,
    ) -> "Partition":
        """Divide the clusters at random into `fit` and `test` rows, leaving the reference empty.

        `valid` marks the rows whose logits are numbers. It only orders the `fit` rows, among which valid ones come
        first. It has no say in which rows are tested, so a row that the model cannot score still counts against it.
        `out_of_fold` marks any rows that the model was fitted on. Under a promise, exactly those fit.
        """
        cluster_count = int(clusters.max()) + 1
        certifies = goals.tests_errors or bool(goals.max_miss)
        if certifies:
            fit_count = max(1, count_fit_rows(cluster_count, gate_needs_rows))
        elif goals.set_coverage:
            fit_count = max(1, cluster_count // 2)
        else:
            fit_count = cluster_count

        ranks = _draw_cluster_ranks(cluster_count, seed)
        promises_are_per_class = not goals.tests_errors and goals.per_class == bool(goals.set_coverage)
        if out_of_fold is not None and (certifies or goals.set_coverage):
            cluster_fits = np.bincount(clusters, out_of_fold) > 0
            if cluster_fits.all():
                raise CalwrapError("A promise is tested on rows that the model was not trained on, and there are none.")
        elif fit_count < cluster_count and promises_are_per_class and LabelKind.of(labels).is_exclusive:
            cluster_labels = labels[_draw_row_of_each_cluster(clusters, seed)]
            cluster_fits = _choose_fit_by_class(
                cluster_labels, ranks, fit_count / cluster_count, goals.count_needed_rows()
            )
        else:
            cluster_fits = ranks < fit_count

        fit = _shuffle_fit_rows(cluster_fits, clusters, valid, seed)
        test = np.flatnonzero(~cluster_fits[clusters])
        test = test[np.argsort(ranks[clusters[test]], kind="stable")]
        return cls(reference=fit[:0], fit=fit, test=test, clusters=clusters, tests_thresholds=certifies)

    @property
    def threshold_rows(self) -> np.ndarray:
        """The rows that place the novelty gate and the threshold on confidence.

        The `test` rows join in only where they serve prediction sets alone, whose coverage depends on neither.
        """
        return self.fit if self.tests_thresholds else np.concatenate([self.fit, self.test])

    @property
    def folds(self) -> np.ndarray:
        """Each row's fold for cross-fitting, dealt a cluster at a time. A row that no fit sees has the fold FOLDS."""
        fitting_rows = np.concatenate([self.reference, self.fit])
        starts_cluster = np.diff(self.clusters[fitting_rows], prepend=-1) != 0
        folds = np.full(len(self.clusters), FOLDS)
        folds[fitting_rows] = (np.cumsum(starts_cluster) - 1) % FOLDS
        return folds

    def split_test_rows(self, goals: Goals) -> list[np.ndarray]:
        """Return the `test` rows that certify the miss rates, and those that certify the error among the answers.

        The miss cut-offs are placed on their test rows. Where they can change the error, they are part of the rule
        whose error is tested, so each kind of promise gets half of the clusters. Otherwise both get all of them.
        """
        if not goals.errors_depend_on_misses:
            return [self.test, self.test]
        cluster_starts = np.flatnonzero(np.diff(self.clusters[self.test], prepend=-1))
        middle = cluster_starts[(len(cluster_starts) + 1) // 2] if len(cluster_starts) > 1 else len(self.test)
        return [self.test[:middle], self.test[middle:]]

    def with_reference(self, rows: int, classes: np.ndarray | None = None) -> "Partition":
        """Return a partition in which about `rows` of the `fit` rows, in whole clusters, have become the reference.

        `classes` holds every row's class. If it is given, the first few rows of each class are taken too, unless that
        would leave too few to fit on.
        """
        fit_clusters = self.clusters[self.fit]
        is_taken = np.isin(fit_clusters, fit_clusters[:rows]) & (fit_clusters != fit_clusters[rows])
        if classes is not None:
            order = np.argsort(classes[self.fit], kind="stable")
            sorted_classes = classes[self.fit][order]
            rank_in_class = np.arange(len(order)) - np.searchsorted(sorted_classes, sorted_classes)
            first_of_each_class = order[rank_in_class < ROWS_OF_EACH_CLASS]
            widened = is_taken | np.isin(fit_clusters, fit_clusters[first_of_each_class])
            if widened.mean() <= MOST_REFERENCE_SHARE:
                is_taken = widened
        return replace(self, reference=self.fit[is_taken], fit=self.fit[~is_taken])

    def mask(self, *parts: np.ndarray) -> np.ndarray:
        """Return a mask, over all the calibration rows, of those in any of these parts."""
        chosen = np.zeros(len(self.clusters), bool)
        chosen[np.concatenate(parts)] = True
        return chosen


def find_always_fit_rows(
    labels: np.ndarray, clusters: np.ndarray, goals: Goals, seed: int, out_of_fold: np.ndarray | None = None
) -> np.ndarray:
    """Return the rows that will be `fit` rows whatever the backbone turns out to be.

    These may quantise or teach the backbone without voiding a promise: which clusters fit depends on no score, and a
    novelty gate that needs rows only adds to them. The rows that come first are `fit` rows under almost any goals.
    """
    all_valid = np.ones(len(clusters), bool)
    fit = Partition.divide(
        all_valid, labels, clusters, goals, gate_needs_rows=False, seed=seed, out_of_fold=out_of_fold
    ).fit
    ranks = _draw_cluster_ranks(int(clusters.max()) + 1, seed)
    return fit[np.argsort(ranks[clusters[fit]], kind="stable")]


def _draw_cluster_ranks(cluster_count: int, seed: int) -> np.ndarray:
    """Return a random rank for each cluster. The clusters of lowest rank become `fit` rows."""
    return np.random.default_rng(seed).permutation(cluster_count)


def _draw_row_of_each_cluster(clusters: np.ndarray, seed: int) -> np.ndarray:
    """Return the position of one random row of each cluster."""
    shuffled_rows = np.random.default_rng([seed, 1]).permutation(len(clusters))
    first_places = np.unique(clusters[shuffled_rows], return_index=True)[1]
    return shuffled_rows[first_places]


def _shuffle_fit_rows(cluster_fits: np.ndarray, clusters: np.ndarray, valid: np.ndarray, seed: int) -> np.ndarray:
    """Return the rows of the clusters that fit, a cluster at a time in random order. Wholly invalid ones come last."""
    has_valid_row = np.bincount(clusters, valid) > 0
    usable = np.random.default_rng(seed).permutation(np.flatnonzero(cluster_fits & has_valid_row))
    order = np.concatenate([usable, np.flatnonzero(cluster_fits & ~has_valid_row)])
    turns = np.zeros(len(cluster_fits), int)
    turns[order] = np.arange(len(order))
    fit = np.flatnonzero(cluster_fits[clusters])
    return fit[np.argsort(turns[clusters[fit]], kind="stable")]


def count_fit_rows(rows: int, gate_needs_rows: bool = False) -> int:
    """Return how many of so many rows are fitted on, and so kept from a guarantee's test. It is at most half."""
    wanted = max(FIT_ROWS, FIT_SHARE * rows)
    if gate_needs_rows:
        wanted *= 1.5
    return min(rows // 2, round(wanted))


def _choose_fit_by_class(labels: np.ndarray, ranks: np.ndarray, share: float, needed: np.ndarray) -> np.ndarray:
    """Return a mask of the clusters that fit: the same share of each class, so that they keep the class mix.

    The share shrinks until each class leaves the test as many clusters as its promises need, which `needed` holds.
    """
    counts = np.bincount(labels, minlength=len(needed))
    spare = (counts - needed).clip(0)
    spare_shares = (spare / counts.clip(1))[needed > 0]
    share = max(min(share, *spare_shares), LEAST_FIT_SHARE)
    fit_counts = np.minimum(np.round(share * counts), spare)

    order = np.lexsort((ranks, labels))
    rank_in_class = np.empty(len(labels), int)
    rank_in_class[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    cluster_fits = rank_in_class < fit_counts[labels]
    if not spare.any():  # the stages need something to fit on
        cluster_fits |= ranks == 0
    return cluster_fits
