"""Tell rows that two sets share because one was copied from the other from rows that tie by chance."""

import numpy as np
from scipy.special import gammaln, logsumexp

SLOPES = np.geomspace(0.01, 32, 30)  # steeper ones would make much of the sets' sizes, which are not chance


def bound_chance_of_ties(first: np.ndarray, second: np.ndarray) -> float:
    """Return a bound on the chance that two independent samples of one source agree as closely as these do.

    Were they independent, each copy of a value would fall in either set at random, so values would repeat within the
    sets about as often as between them. With x and y a value's copies in each, this is Chernoff's bound on Σ xy / (x +
    y).
    """
    _, value_numbers, copies = np.unique(np.concatenate([first, second]), return_inverse=True, return_counts=True)
    in_second = np.bincount(value_numbers[len(first) :], minlength=len(copies))
    exponents = -SLOPES * (in_second * (copies - in_second) / copies).sum()
    odds = len(second) / len(first)
    for total, value_count in zip(*np.unique(copies[copies > 1], return_counts=True), strict=True):
        y = np.arange(total + 1)
        ways = gammaln(total + 1) - gammaln(y + 1) - gammaln(total - y + 1)
        log_chance = ways + y * np.log(odds) - total * np.log1p(odds)
        exponents += value_count * logsumexp(log_chance + np.outer(SLOPES, y * (total - y) / total), axis=1)
    return float(np.exp(min(exponents.min(), 0)))
