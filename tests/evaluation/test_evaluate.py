import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import log_loss

import calwrap
from calwrap.data.splits import complete_splits
from calwrap.inputs.images.sets import load
from calwrap.inputs.images.shifts import shift_images
from tests.samples import run_onnx, write_folders, write_idx

METRICS = {"accuracy", "ece", "mce", "oe", "brier", "nll", "brier_wrong", "nll_wrong", "mean_confidence", "aurc"}
METRICS |= {"adaptive_ece", "classwise_ece"}


@pytest.mark.parametrize("level", ["T0", "T2"])
def test_figures_are_those_of_the_whole_file_in_onnx_runtime(exported, level):
    rows = complete_splits(load("digits")).split("test")
    out = run_onnx(exported, image=shift_images(rows.source.images(rows.index, 1), level, 0, range(270)))
    right, answered = out["label"] == rows.labels, ~out["abstain"]
    found = calwrap.evaluate(exported, shift=level, bins=10, batch_size=7)["sets"][level]
    assert found["coverage"] == answered.mean()
    assert found["selective_error"] == pytest.approx((~right[answered]).mean())
    assert found["calibrated"]["ece"] == pytest.approx(calwrap.metrics.ece(out["confidence"], right, 10), abs=1e-5)
    assert found["raw"] == pytest.approx(calwrap.metrics.summary(rows.labels, logits=out["logits"], bins=10), abs=1e-5)
    classwise = calwrap.metrics.classwise_ece(out["probabilities"], rows.labels, 10)
    assert found["calibrated"]["classwise_ece"] == pytest.approx(classwise, abs=1e-5)
    if level == "T0":
        assert found["calibrated"]["nll"] == pytest.approx(log_loss(rows.labels, out["probabilities"]), abs=0.02)


def test_json_has_the_promised_shape(cli, exported, tmp_path, monkeypatch, photos):
    monkeypatch.setenv("CALWRAP_DATA", str(tmp_path))
    write_idx(tmp_path / "mnist")
    run = ["evaluate", exported, "--shift", "t0, T1", "--ood", f"mnist,gaussian,{photos}"]
    result = json.loads(cli(*run, "--json").stdout)
    assert result["format"] == 1 and result["provider"].endswith("ExecutionProvider")
    assert result["model"] == json.loads(cli("inspect", exported, "--json").stdout)
    sets = result["sets"]
    assert {name: each["n"] for name, each in sets.items()} == {
        "T0": 270,
        "T1": 270,
        "mnist": 30,
        "gaussian": 1024,
        str(photos): 180,
    }
    assert set(sets["T1"]["raw"]) == set(sets["T1"]["calibrated"]) == METRICS
    assert sets["gaussian"]["auroc"] > 0.7 and 0.5 < sets["gaussian"]["auroc_confidence"] <= 1
    assert all(word in cli(*run).stdout for word in ("ECE", "calibrated", "gaussian", "ExecutionProvider"))


def test_recognised_data_is_scored_on_its_remembered_test_split(cli, photo_model, photos):
    cli("evaluate", photo_model, fails="Pass --data")
    shutil.copytree(photos, "moved")
    result = calwrap.evaluate(photo_model, data="moved")
    assert (result["data"]["split"], result["sets"]["T0"]["n"]) == ("test", 27)


def test_fitted_rows_are_refused_unless_asked_for(cli, photo_model, photos):
    shutil.copytree(photos, "changed")
    Path("changed/a/0.png").unlink()
    cli("evaluate", photo_model, "--data", "changed", fails="trained or calibrated on")
    assert calwrap.evaluate(photo_model, data="changed", split="all")["sets"]["T0"]["n"] == 179


def test_fresh_data_is_used_whole_and_its_classes_match_by_name(cli, photo_model, tmp_path):
    fresh = write_folders(tmp_path / "fresh", {0: "a", 2: "c"}, 20, seed=9)
    scored = calwrap.evaluate(photo_model, data=fresh)["sets"]["T0"]
    assert scored["n"] == 40 and scored["raw"]["accuracy"] > 0.8
    write_folders(fresh, ["lynx"], 2)
    assert '"lynx" (2 rows)' in cli("evaluate", photo_model, "--data", fresh).stderr


def test_what_is_not_a_calwrap_file(cli, checkpoint):
    Path("junk.onnx").write_bytes(np.random.default_rng(0).bytes(99))
    for command in "evaluate", "inspect":
        cli(command, "junk.onnx", fails="not an ONNX model")
    cli("evaluate", checkpoint, fails="calwrap export")


def test_training_images_are_recognised_among_others_and_after_recalibrating(cli, photos, photo_model):
    classes = calwrap.Predictor(photo_model).classes
    shutil.copytree(photos, "more")
    write_folders(Path("more"), classes, 2, seed=7, suffix=".bmp")
    cli("wrap", photo_model, "--data", "more", "--max-error", 0.5, "--out", "m.onnx", fails="nothing can be guaranteed")
    assert "trained on" in cli("export", photo_model.with_suffix(".pt"), "--data", "more", "--out", "m.onnx").stderr
    fresh = write_folders(Path("fresh"), classes, 20, seed=8)
    assert "trained on" not in cli("wrap", photo_model, "--data", fresh, "--out", "m.onnx").stderr
    cli("evaluate", "m.onnx", "--data", "more", fails="trained or calibrated on")


def test_shift_and_ood_may_be_repeated_and_a_path_may_hold_a_comma(cli, exported):
    write_folders(Path("cars, used"), ["any"], 3)
    options = "--shift", "T0,T1", "--shift", "T2", "--ood", "gaussian", "--ood", "cars, used"
    sets = json.loads(cli("evaluate", exported, *options, "--json").stdout)["sets"]
    assert list(sets) == ["T0", "T1", "T2", "gaussian", "cars, used"]
