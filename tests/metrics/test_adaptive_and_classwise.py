"""The adaptive and the classwise ECE agree with plain loops."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from calwrap import metrics
from calwrap.metrics.classwise import ClasswiseTally
from calwrap.metrics.row_scores import RowScores


def loop_classwise(probabilities, truth, bins):
    errors = np.zeros(probabilities.shape[1])
    for k, column in enumerate(probabilities.T):
        for number in range(bins):
            inside = ((column > number / bins) | (number == 0)) & (column <= (number + 1) / bins)
            if inside.any():
                errors[k] += inside.mean() * abs(truth[inside, k].mean() - column[inside].mean())
    return errors.mean()


@pytest.mark.parametrize(("rows", "classes", "bins"), [(500, 2, 10), (3000, 60, 15), (7, 3, 40), (50, 4, 1)])
def test_both_match_a_plain_loop(rows, classes, bins):
    random = np.random.default_rng(rows)
    logits = 3 * random.normal(size=(rows, classes))
    labels = (logits + 3 * random.gumbel(size=logits.shape)).argmax(1)
    p = softmax(logits, 1)
    right = p.argmax(1) == labels
    parts = [part for part in np.array_split(p.max(1).argsort(), bins) if len(part)]
    adaptive = sum(len(part) / rows * abs(right[part].mean() - p.max(1)[part].mean()) for part in parts)
    classwise = loop_classwise(p, np.eye(classes)[labels], bins)
    assert metrics.adaptive_ece(p.max(1), right, bins) == pytest.approx(adaptive)
    assert metrics.classwise_ece(p, labels, bins) == pytest.approx(classwise)
    for given in {"logits": logits.astype(np.float32)}, {"probabilities": p}:
        found = metrics.summary(labels, bins=bins, **given)
        assert [found["adaptive_ece"], found["classwise_ece"]] == pytest.approx([adaptive, classwise], abs=1e-6)


def test_adaptive_ece_ignores_the_order_of_tied_rows():
    confidence = np.repeat([0.5, 0.75], [40, 20])
    right = np.repeat([True, False, True], [20, 25, 15])  # each confidence is exactly right
    for order in np.arange(60), np.random.default_rng(0).permutation(60):
        assert metrics.adaptive_ece(confidence[order], right[order], 7) == pytest.approx(0)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_class_probability_on_an_edge_falls_in_the_lower_bin(dtype):
    p = np.array([[0.1, 0.9], [0.05, 0.95], [0, 1], [0.3, 0.7], [0.25, 0.75]])
    labels = [0, 1, 1, 0, 1]
    expected = loop_classwise(p, np.eye(2)[labels], 10)
    assert metrics.classwise_ece(p.astype(dtype), labels, 10) == pytest.approx(expected, abs=1e-3)


def test_classwise_ece_leaves_out_invalid_rows_and_counts_a_new_class_as_none():
    logits = np.array([[2.0, 0], [np.nan, 0], [0, 1], [np.inf, 0]])
    tally = ClasswiseTally(2, 5)
    RowScores.from_logits(logits, np.array([0, 0, -1, 1]), tally)
    assert tally.ece == pytest.approx(loop_classwise(softmax(logits[::2], 1), np.array([[1, 0], [0, 0]]), 5))
    assert metrics.summary([0], logits=[[np.nan, 0]])["classwise_ece"] is None


def test_each_of_several_labels_is_a_class():
    random = np.random.default_rng(0)
    log_odds = random.normal(size=(200, 3))
    truth = random.integers(0, 2, (200, 3))
    tally = ClasswiseTally(3, 10)
    RowScores.from_log_odds(log_odds, log_odds > 0, truth, tally)
    assert tally.ece == pytest.approx(loop_classwise(expit(log_odds), truth, 10))
