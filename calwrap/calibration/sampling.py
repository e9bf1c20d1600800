"""Which rows to label, and whether those that have labels could be a random sample."""

import math

import numpy as np
from scipy.special import bdtr, bdtrc

from calwrap.metrics.ranking import auroc
from calwrap.schema.errors import CalwrapError

MOST_WEIGHT = 5  # the surest rows have a fifth of the chance of the least sure
PLAIN_GAP, PLAIN_DEVIATIONS, PLAIN_CHANCE = 0.2, 5, 1e-6
HOW = "Let `calwrap review` pick the rows to label, and pass its file as --labels"


def chances_for(confidence: np.ndarray, budget: int) -> np.ndarray:
    """In proportion to the deviation of a row's being right (Zrnic and Candès 2024), in whole steps of weight.

    They sum to the budget. As that nears the number of rows, they level out.
    """
    deviation = np.sqrt(confidence.clip(0.5, 1) * (1 - confidence.clip(0.5, 1)))
    for most in range(MOST_WEIGHT, 0, -1):
        shares = 1 / np.round(0.5 / np.maximum(deviation, 0.5 / most))
        chance = shares * budget / shares.sum()
        if chance.max() <= 1:
            break
    return chance.clip(max=1)


def sample_fault(confidence: np.ndarray, abstains: np.ndarray, labelled: np.ndarray) -> str | None:
    """What shows that the `labelled` rows were not picked at random, if anything plainly does."""
    count, rest = int(labelled.sum()), int((~labelled).sum())
    if not (count and rest):
        return None
    own, usual = int(abstains[labelled].sum()), float(abstains.mean())
    is_far = abs(own / count - usual) > min(usual, 1 - usual) / 2
    if is_far and min(bdtr(own, count, usual), bdtrc(own - 1, count, usual)) < PLAIN_CHANCE:
        return f"the file abstains on {own / count:.0%} of them, and on {usual:.0%} of all the rows"
    gap = auroc(confidence[labelled], confidence[~labelled]) - 0.5
    if abs(gap) > max(PLAIN_GAP, PLAIN_DEVIATIONS * math.sqrt((count + rest + 1) / (12 * count * rest))):
        return f"the file is far {'more' if gap > 0 else 'less'} sure of them than of the others"
    return None


def no_sample(fault: str) -> CalwrapError:
    return CalwrapError(f"The labelled rows are no random sample, so their figures would be wrong: {fault}. {HOW}.")
