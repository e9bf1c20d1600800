"""Whether the rows that have labels could be a random sample of all the rows.

Labels that have no keys are refused if the file abstains on them far more or less often than on the other rows, or is
far more or less sure of them. With no other rows to compare, `wrap` refuses rows whose confidence piles up just under
the earlier file's threshold.
"""

import math

import numpy as np
from scipy.special import bdtr, bdtrc

from calwrap.metrics.ranking import auroc
from calwrap.schema.errors import CalwrapError
from calwrap.schema.flags import Flag

PLAIN_GAP = 0.2  # how far from 0.5 the AUROC between labelled and other rows must be to show a bias
PLAIN_DEVIATIONS = 5  # and how many of its standard deviations
PLAIN_CHANCE = 1e-6  # the p-value at which the labelled rows' abstentions show one


def describe_sampling_bias(confidence: np.ndarray, abstains: np.ndarray, labelled: np.ndarray) -> str | None:
    """Return a phrase that says what shows that the `labelled` rows were not picked at random, or None."""
    labelled_count = int(labelled.sum())
    other_count = int((~labelled).sum())
    if not (labelled_count and other_count):
        return None
    abstentions = int(abstains[labelled].sum())
    usual_rate = float(abstains.mean())
    is_far = abs(abstentions / labelled_count - usual_rate) > min(usual_rate, 1 - usual_rate) / 2
    if (
        is_far
        and min(bdtr(abstentions, labelled_count, usual_rate), bdtrc(abstentions - 1, labelled_count, usual_rate))
        < PLAIN_CHANCE
    ):
        return (
            f"the file abstains on {abstentions / labelled_count:.0%} of them, and on {usual_rate:.0%} of all the rows"
        )
    gap = auroc(confidence[labelled], confidence[~labelled]) - 0.5
    if abs(gap) > max(
        PLAIN_GAP,
        PLAIN_DEVIATIONS * math.sqrt((labelled_count + other_count + 1) / (12 * labelled_count * other_count)),
    ):
        return f"the file is far {'more' if gap > 0 else 'less'} sure of them than of the others"
    return None


def make_sample_error(fault: str) -> CalwrapError:
    """Return the error for labelled rows that are no random sample. `fault` says what shows it."""
    return CalwrapError(
        f"The labelled rows are no random sample, so their figures would be wrong: {fault}. "
        f"Let `calwrap review` pick the rows to label, and pass its file as {Flag('labels')}."
    )
