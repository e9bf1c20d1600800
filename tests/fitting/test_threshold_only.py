"""`wrap --threshold-only` changes when a file is unsure, and nothing else about it."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from scipy.stats import beta

import calwrap
from calwrap.schema.errors import CalwrapError
from tests.graphs import IMAGE_OPTIONS, cnn, pictures
from tests.made_up_rows import CLASSES, draw_scores

COSTS = {"late": {"late": 0, "prompt": 3, "abstain": 0.6}, "prompt": {"late": 1, "prompt": 0, "abstain": 0.6}}


def run_file(path, inputs):
    session = onnxruntime.InferenceSession(path)
    outputs = session.run(None, {session.get_inputs()[0].name: inputs})
    return {port.name: values for port, values in zip(session.get_outputs(), outputs, strict=True)}


def check_only_the_threshold_moved(inputs, made):
    old = run_file("m.onnx", inputs)
    new = run_file(made["path"], inputs)
    assert old.keys() == new.keys()
    for name in old.keys() - {"reason", "abstain"}:
        np.testing.assert_array_equal(old[name], new[name])
    np.testing.assert_array_equal(old["reason"] > 1, new["reason"] > 1)
    assert (~new["abstain"]).mean() == pytest.approx(made["model"]["calibration"]["coverage"])
    return new


@pytest.mark.parametrize("earlier", [{"coverage": 1}, {"max_error": 0.03, "set_coverage": 0.9}, {"costs": COSTS}])
def test_a_coverage_is_met_from_above_or_below_and_all_else_is_kept(earlier):
    before = calwrap.wrap(data=draw_scores(2000, 0), classes=CLASSES, out="m.onnx", **earlier)["model"]
    rows = draw_scores(1000, 1)
    made = calwrap.wrap("m.onnx", threshold_only=True, data=rows, coverage=0.75)
    new = check_only_the_threshold_moved(rows[CLASSES].to_numpy(np.float32), made)
    assert (~new["abstain"]).sum() == 750 and made["model"]["guarantee"] is None
    assert all(made["model"][key] == before[key] for key in ("temperature", "costs", "set_coverage"))
    assert made["model"]["promises"] == [each for each in before["promises"] if each["kind"] == "set_coverage"]
    assert "1,000 new rows, which set only the threshold" in repr(made)
    assert not calwrap.monitor(made["path"], data=draw_scores(1000, 2))["windows"][0]["drift"]


def test_a_guarantee_holds_on_new_rows_and_keeps_its_groups():
    terms = {"by": "sex", "delta": 0.1}
    calwrap.wrap(data=draw_scores(3000, 0), classes=CLASSES, max_error=0.15, out="m.onnx", **terms)
    model = calwrap.wrap("m.onnx", threshold_only=True, data=draw_scores(5000, 1), max_error=0.05)["model"]
    assert model["options"] == {"max_error": ["0.05"], **terms} and list(model["guarantee"]["groups"]) == ["f", "m"]
    # The scores are calibrated draws of a known distribution, so the true error follows from the share answered.
    doubt = beta.ppf(np.linspace(0, model["expected_coverage"] / 2, 10_000), 0.3, 0.3)
    assert 0.02 < doubt.mean() < 0.05


@pytest.mark.parametrize("earlier", [{}, {"learn": True}, {"first": "their.calibrated.onnx"}])
def test_an_image_file_keeps_its_gate_on_few_rows_and_knows_all_that_it_has_seen(earlier):
    onnx.save(cnn(), "their.onnx")
    options = {"data": pictures(400), "rehearse": "off", **IMAGE_OPTIONS}
    if "first" in earlier:
        calwrap.wrap("their.onnx", **options | {"data": pictures(300, seed=5)})
    calwrap.wrap("their.onnx", out="m.onnx", **options, **earlier)
    few = pictures(60, seed=1)
    made = calwrap.wrap("m.onnx", threshold_only=True, data=few, coverage=0.5)
    assert (~check_only_the_threshold_moved(few[0], made)["abstain"]).sum() == 30
    assert made["model"]["novelty_threshold"]
    for images, labels in few, pictures(400):
        with pytest.raises(CalwrapError, match="was trained or calibrated on"):
            calwrap.evaluate(made["path"], data=(images[1:], labels[1:]))
    again = calwrap.wrap(made["path"], threshold_only=True, data=pictures(60, seed=2), coverage=0.8, out="again.onnx")
    assert again["model"]["threshold"] < made["model"]["threshold"]


@pytest.mark.parametrize(
    ("earlier", "given", "message"),
    [
        ({}, {"coverage": 0.8, "data": draw_scores(1000, 0)[10:]}, "needs rows that it has not seen"),
        ({}, {}, "needs coverage"),
        ({}, {"coverage": 0.8, "novelty_rate": 0.1}, "cannot take novelty_rate"),
        ({}, {"coverage": 0.8, "same": True}, "not both"),
        ({}, {"max_error": "late=0.1"}, "cannot limit a named one"),
        ({"max_miss": "late=0.2"}, {"coverage": 0.8}, "promises something of single classes"),
        ({"prior": "late=0.2"}, {"coverage": 0.8}, "is made for other rows"),
    ],
)
def test_what_a_threshold_alone_cannot_do_is_refused(earlier, given, message):
    calwrap.wrap(data=draw_scores(1000, 0), classes=CLASSES, out="m.onnx", **earlier)
    with pytest.raises(CalwrapError, match=message):
        calwrap.wrap("m.onnx", threshold_only=True, **{"data": draw_scores(1000, 1)} | given)
    assert not Path("m.calibrated.onnx").exists()


def test_its_own_val_split_can_set_a_coverage_but_certify_nothing():
    splits = {"train": draw_scores(100, 0), "val": draw_scores(1000, 1), "test": draw_scores(500, 2)}
    pd.concat(rows.assign(split=name) for name, rows in splits.items()).to_csv("rows.csv", index=False)
    calwrap.wrap(data="rows.csv", classes=CLASSES, out="m.onnx")
    made = calwrap.wrap("m.onnx", threshold_only=True, data="rows.csv", coverage=0.6)
    assert "1,000 calibration rows (val), which it was fitted on" in repr(made)
    assert calwrap.evaluate(made["path"], data="rows.csv")["sets"]["T0"]["coverage"] == pytest.approx(0.6, abs=0.07)
    with pytest.raises(CalwrapError, match="needs rows that it has not seen"):
        calwrap.wrap("m.onnx", threshold_only=True, data="rows.csv", max_error=0.1)
