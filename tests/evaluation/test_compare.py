"""`compare` asks which of two files serves better."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier

import calwrap

CLASSES = ["billing", "delivery", "returns"]


def scored(count, seed, classes=CLASSES, strength=2.0):
    """Return a table of scores, of which the true class's is higher by `strength` on average."""
    random = np.random.default_rng(seed)
    labels = random.integers(0, len(classes), count)
    noise = random.normal(size=(count, len(classes)))
    table = pd.DataFrame(noise + strength * np.eye(len(classes))[labels], columns=classes)
    return table.assign(label=np.array(classes)[labels])


def wrapped(name, rows, **options):
    calwrap.wrap(data=rows, out=f"{name}.onnx", **options)
    return f"{name}.onnx"


def test_a_renewal_that_answers_far_less_at_the_same_promise_is_worse(cli):
    old = wrapped("old", scored(8000, 0), max_error=0.06)
    new = wrapped("new", scored(500, 4), max_error=0.06)
    scored(3000, 9).to_csv("test.csv", index=False)
    found = calwrap.compare(old, new, data="test.csv")
    figures = found["sets"]["T0"]["figures"]
    assert figures["coverage"]["difference"] < -0.1 and not figures["wrong_and_answered"]["worse"]
    assert (found["worse"], found["rule"], figures["right_and_answered"]["worse"]) == (True, 3, True)
    done = cli("compare", old, new, "--data", "test.csv", fails="")
    assert done.exit_code == 3 and "clearly fewer right answers" in done.stdout


def test_a_file_that_was_asked_to_answer_less_passes_unless_it_hardly_answers():
    old = wrapped("old", scored(2000, 0))
    careful = calwrap.compare(old, wrapped("careful", scored(2000, 0), coverage=0.6), data=scored(2000, 9))
    assert (careful["worse"], careful["rule"]) == (False, 4)
    silent = calwrap.compare(old, wrapped("silent", scored(2000, 0), coverage=0.03), data=scored(2000, 9))
    assert silent["worse"] and "answers only" in silent["reasons"][0]


def test_a_working_file_replaces_one_that_hardly_answers():
    old = wrapped("old", scored(2000, 0), coverage=0.03)
    found = calwrap.compare(old, wrapped("new", scored(2000, 1)), data=scored(2000, 9))
    assert found["sets"]["T0"]["figures"]["wrong_and_answered"]["interval"][0] > 0.05
    assert (found["worse"], found["rule"]) == (False, 2)


def test_a_file_that_fails_only_because_it_answers_more_is_told_so():
    old = wrapped("old", scored(2000, 0), coverage=0.2)
    new = wrapped("new", scored(2000, 0), coverage=0.9)
    sure_guesses = scored(500, 5, strength=0)
    sure_guesses[CLASSES] *= 20
    found = calwrap.compare(old, new, data=pd.concat([scored(2000, 9), sure_guesses], ignore_index=True))
    assert found["worse"] and "That is because it answers" in found["reasons"][-1]
    less_exact = calwrap.compare(old, new, data=scored(2000, 9))
    assert less_exact["worse"] and len(less_exact["reasons"]) == 1


def test_after_drift_the_file_that_keeps_its_promise_wins():
    stale = wrapped("stale", scored(3000, 0, strength=2.5), max_error=0.1)
    renewed = wrapped("renewed", scored(3000, 1, strength=1.3), max_error=0.1)
    drifted = scored(3000, 9, strength=1.3)
    forward = calwrap.compare(stale, renewed, data=drifted)
    assert (forward["worse"], forward["rule"]) == (False, 2) and "old file breaks" in forward["reasons"][0]
    for old in renewed, stale:
        found = calwrap.compare(old, stale, data=drifted)
        assert (found["worse"], found["rule"]) == (True, 1) and "new file breaks" in found["reasons"][0]


def test_a_typed_default_is_the_same_option_and_an_equal_file_passes():
    old = wrapped("old", scored(2000, 0))
    found = calwrap.compare(old, wrapped("new", scored(2000, 0), coverage=0.9), data=scored(1000, 9))
    assert (found["worse"], found["rule"], found["reasons"], found["restart"]) == (False, 3, [], [])


def test_classes_in_another_order_are_matched_by_name(cli):
    rows = scored(2000, 0)
    old = wrapped("old", rows, correction="none")
    new = wrapped("new", rows[[*CLASSES[::-1], "label"]], correction="none")
    scored(1000, 9).to_csv("test.csv", index=False)
    found = calwrap.compare(old, new, data="test.csv")
    assert not found["worse"] and found["sets"]["T0"]["figures"]["accuracy"]["difference"] == 0
    assert found["sets"]["T0"]["changed"] == []
    assert (
        "need a restart, since the new file has its classes in another order"
        in cli("compare", old, new, "--data", "test.csv").stdout
    )


def test_a_file_that_has_learned_a_new_class_wins_even_if_its_name_is_like_another():
    more = [*CLASSES, "return"]
    old = wrapped("old", scored(2000, 0))
    new = wrapped("new", scored(2000, 1, more))
    later = scored(2000, 9, more)
    found = calwrap.compare(old, new, data=later)
    accuracy = found["sets"]["T0"]["figures"]["accuracy"]
    assert accuracy["old"] == pytest.approx((later[CLASSES].idxmax(axis=1) == later["label"]).mean(), abs=0.01)
    assert not found["worse"] and "other classes" in found["restart"][0]
    assert any(each["true"] == each["new"] == "return" for each in found["sets"]["T0"]["changed"])
    assert calwrap.compare(new, old, data=later)["worse"]


def test_numbers_that_the_files_read_as_different_classes_stop():
    rows = scored(900, 0)
    logits = rows[CLASSES].to_numpy()
    labels = rows["label"].map(CLASSES.index).to_numpy()
    old = wrapped("old", (logits[:600], labels[:600]), classes=CLASSES)
    new = wrapped("new", (logits[:600], labels[:600]), classes=CLASSES[::-1])
    with pytest.raises(calwrap.CalwrapError, match="number their classes differently"):
        calwrap.compare(old, new, data=(logits[600:], labels[600:]))


def test_a_file_that_drops_one_of_several_labels_is_wrong_where_that_applies():
    def tagged(seed):
        random = np.random.default_rng(seed)
        flags = random.random((1500, 3)) < 0.4
        scores = expit(random.normal(size=flags.shape) + 5 * flags - 2.5)
        return pd.DataFrame(np.c_[scores, flags], columns=[*(f"{name}_score" for name in CLASSES), *CLASSES])

    old = wrapped("old", tagged(0), label=CLASSES)
    new = wrapped("new", tagged(0).drop(columns=["returns", "returns_score"]), label=CLASSES[:2])
    found = calwrap.compare(old, new, data=tagged(1))
    assert found["worse"] and found["sets"]["T0"]["figures"]["accuracy"]["new"] < 0.65


def test_a_lost_tuned_threshold_is_said_and_is_worse():
    def rows(seed):
        random = np.random.default_rng(seed)
        inputs = random.normal(size=(600, 2))
        return inputs, np.where(random.random(600) < expit(inputs @ [2, 1]), "yes", "no")

    tuned = FixedThresholdClassifier(LogisticRegression(), threshold=0.2).fit(*rows(0))
    calwrap.wrap(tuned, data=rows(1), out="old.onnx")
    calwrap.wrap(tuned.estimator_, data=rows(1), out="new.onnx")
    found = calwrap.compare("old.onnx", "new.onnx", data=rows(2))
    assert (found["worse"], found["rule"]) == (True, 1)
    assert found["lost"] == ["the tuned threshold of 0.2 for deciding on yes"]
    with pytest.warns(calwrap.CalwrapWarning, match="has lost the tuned threshold"):
        calwrap.wrap(tuned.estimator_, data=rows(1), out="old.onnx")
