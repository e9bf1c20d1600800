"""The label is the likeliest class, and no file is written that is worse than it says, or gives its rows away."""

import base64
import itertools
import json
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import helper
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression

import calwrap
from calwrap.calibration.choosing import FoldedRows
from calwrap.calibration.score_map import ScoreMap, subtract_row_max
from calwrap.plugin import Linear
from samples import clustered_rows as drawn
from samples.populations import several_labels
from tests.samples import run_onnx

RANDOM = np.random.default_rng(0)


def weighted(rows, bias=1.6, mean=-1.8):
    """The scores of a model that was trained with balanced classes."""
    odds = RANDOM.normal(mean, 1.8, rows)
    return {
        "logits": np.float32([0 * odds, odds + bias]).T,
        "labels": (odds + RANDOM.logistic(size=rows) > 0).astype(int),
    }


def test_the_label_is_the_likeliest_and_the_summary_says_what_changed(cli):
    np.savez("val.npz", **weighted(5000))
    printed = cli("wrap", "--data", "val.npz", "--out", "m.onnx").stdout
    assert '"1" is now missed more' in printed and "--max-miss 1=0." in printed
    later = weighted(20_000)
    out = run_onnx("m.onnx", scores=later["logits"])
    assert (out["label"] == out["probabilities"].argmax(1)).all() and out["confidence"].min() >= 0.5
    figures = calwrap.evaluate("m.onnx", data=later)["sets"]["T0"]
    assert figures["calibrated"]["accuracy"] == pytest.approx((out["label"] == later["labels"]).mean())
    assert figures["raw"]["accuracy"] == pytest.approx((later["logits"].argmax(1) == later["labels"]).mean())
    assert figures["calibrated"]["accuracy"] > figures["raw"]["accuracy"] + 0.05

    calwrap.wrap(data="val.npz", correction="top-label", out="own.onnx")
    assert (run_onnx("own.onnx", scores=later["logits"])["label"] == later["logits"].argmax(1)).all()
    assert "--costs" in cli("wrap", "--data", "val.npz", "--max-miss", "1=0.1").stdout


@pytest.mark.parametrize("correction", ["auto", "top-label"])
def test_several_labels_follow_their_probabilities(correction):
    logits, labels = several_labels(3000)
    calwrap.wrap(data={"logits": logits, "labels": labels}, correction=correction, out="m.onnx")
    out = run_onnx("m.onnx", scores=logits)
    assert (out["labels"] == (out["probabilities"] > 0.5)).all()
    assert (out["labels"] == (logits > 0)).all() == (correction == "top-label")


def test_a_calibrator_that_loses_accuracy_is_noticed():
    rows = weighted(4000, bias=0)
    folded = FoldedRows(subtract_row_max(rows["logits"]), rows["labels"], np.arange(4000) % 4, [1.0] * 5)
    biased = ScoreMap(1.0, "mine", (Linear(np.zeros(2), np.array([0.0, 1.5])),))
    assert folded.loses_accuracy([biased] * 4, True) and not folded.loses_accuracy([ScoreMap(3.0)] * 4, False)


def test_one_verdict_in_the_terminal_the_json_and_the_report(cli):
    calwrap.wrap(data=weighted(5000), max_miss="1=0.1", out="m.onnx")
    np.savez("later.npz", **weighted(3000, bias=0.2))
    verdict = json.loads(cli("evaluate", "m.onnx", "--data", "later.npz", "--json").stdout)["verdict"]
    assert (verdict["ship"], verdict["promises"][0]["verdict"]) == ("no", "broken")
    printed = cli("evaluate", "m.onnx", "--data", "later.npz", "--report", "r.html").stdout
    assert printed.startswith(f"Should it ship? {verdict['text']}") and printed.index("answered") < printed.index("NLL")
    assert verdict["objections"][0] in Path("r.html").read_text()


def test_rows_that_void_a_promise_are_refused_or_named(cli):
    rows = drawn.independent(RANDOM)
    with pytest.raises(calwrap.CalwrapError, match="no val split"):
        calwrap.wrap(data=rows.assign(split="train"), max_error=0.1)
    with pytest.warns(calwrap.CalwrapWarning, match="trained on these rows"):
        calwrap.wrap(data=rows.assign(label=(rows["logit"] > 0).astype(int)), max_error=0.01)
    calwrap.wrap(data=rows, max_error=0.1, out="m.onnx")
    with pytest.raises(calwrap.CalwrapError, match="calibrated on"):
        calwrap.monitor("m.onnx", data=rows)


def test_a_lost_promise_is_said_and_fails_compare(cli):
    drawn.independent(RANDOM).to_csv("val.csv", index=False)
    drawn.independent(RANDOM).to_csv("test.csv", index=False)
    for name in "old.onnx", "new.onnx":
        calwrap.wrap(data="val.csv", max_error=0.1, out=name)
    assert "has lost the promise" in cli("wrap", "--data", "val.csv", "--coverage", 0.5, "--out", "new.onnx").stderr
    result = calwrap.compare("old.onnx", "new.onnx", data="test.csv")
    assert result["worse"] and not result["sets"]["T0"]["worse"]


def test_no_file_is_written_that_is_worse_than_the_one_given():
    calwrap.wrap(data=weighted(4000, bias=0, mean=0), out="m.onnx")
    later = weighted(8000, bias=0, mean=0)
    rare = later["logits"][(later["labels"] == 0) | (RANDOM.random(8000) < 0.3)]
    with pytest.raises(calwrap.CalwrapError, match="Use prior_from="):
        calwrap.wrap("m.onnx", adapt=rare)
    with pytest.raises(calwrap.CalwrapError, match="Leave out correction="):
        calwrap.wrap(data=weighted(4000), prior_from=rare, correction="none")


def test_an_adapted_file_keeps_the_error_and_not_the_coverage():
    def rows(spread):
        return drawn.draw_scores(RANDOM, np.full(6000, spread))

    before = calwrap.wrap(data=rows(8.0), out="m.onnx")["model"]["calibration"]["selective_error"]
    calwrap.wrap("m.onnx", adapt=rows(2.5), out="kept.onnx")
    calwrap.wrap("m.onnx", adapt=rows(2.5), coverage=0.9, out="asked.onnx")
    kept, asked = (calwrap.evaluate(f"{name}.onnx", data=rows(2.5))["sets"]["T0"] for name in ("kept", "asked"))
    assert kept["selective_error"] < before + 0.015 < asked["selective_error"] - 0.05


def test_only_a_model_that_mixes_its_rows_takes_one_at_a_time():
    inputs = RANDOM.normal(size=(600, 12)).astype("f")
    labels = (inputs @ RANDOM.normal(0, 2, 12) + RANDOM.logistic(size=600) > 0).astype(int)
    model = to_onnx(LogisticRegression().fit(inputs, labels), inputs[:1])
    onnx.save(model, "their.onnx")
    assert not calwrap.wrap("their.onnx", data=(inputs, labels))["model"]["input"]["row_by_row"]
    model.graph.node[0].input[0] = "mixed"
    model.graph.node.insert(0, helper.make_node("LpNormalization", ["X"], ["mixed"], axis=0))
    onnx.save(model, "their.onnx")
    calwrap.wrap("their.onnx", data=(inputs, labels), out="m.onnx")
    assert len(calwrap.Predictor("m.onnx").predict(inputs)["label"]) == 600
    with pytest.raises(Exception, match="invalid dimensions"):
        run_onnx("m.onnx", X=inputs)


def test_a_file_notices_many_of_its_rows_and_confirms_none():
    space = pd.DataFrame(itertools.product(range(-20, 20), repeat=3), columns=list("abc")).sample(
        frac=1, random_state=0
    )
    space["label"] = (space.to_numpy() @ drawn.WEIGHTS[:, 0] + 5 * RANDOM.logistic(size=len(space)) > 0).astype(int)
    calwrap.wrap(drawn.save_code_model("their.onnx"), data=space[:10_000], out="m.onnx")
    file = onnx.load("m.onnx")
    stored = json.loads({each.key: each.value for each in file.metadata_props}["calwrap.rows"])
    (bits,) = (np.unpackbits(np.frombuffer(base64.b64decode(each["bits"]), np.uint8)) for each in stored["filters"])
    assert not stored["calibration"] and bits.mean() > 0.18

    for own, others in (200, 1800), (95, 5):
        with pytest.raises(calwrap.CalwrapError, match="calibrated on"):
            calwrap.evaluate("m.onnx", data=space[10_000 - own : 10_000 + others])
    for start in range(10_000, 60_000, 10_000):
        assert calwrap.evaluate("m.onnx", data=space[start : start + 2000])["sets"]["T0"]["n"] == 2000
    assert calwrap.evaluate("m.onnx", data=space[:1])["sets"]["T0"]["n"] == 1
