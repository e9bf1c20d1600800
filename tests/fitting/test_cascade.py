"""--first: two models in one file, under one promise."""

import json
from pathlib import Path

import httpx
import numpy as np
import onnx
import onnxruntime
import pytest
from scipy.special import log_softmax, softmax

import calwrap
from calwrap.calibration.cascade import NEVER, StagePredictions, choose_cut, fit_stage_temperature
from calwrap.graph.assembly import hash_backbone
from calwrap.graph.model_file import CalibratedFile
from calwrap.metrics import ece
from samples.servers import serving
from samples.two_models import large_and_small, network, rows
from tests.graphs import IMAGE_OPTIONS, cnn, pictures
from tests.table_models import loans, reviews, write_reviews

pytestmark = pytest.mark.usefixtures("brief_rehearsal")
CLASSES = ["a", "b", "c"]


@pytest.fixture
def models(tmp_path):
    return large_and_small(tmp_path)


def test_each_row_gets_its_stages_logits_and_each_stage_is_calibrated(models):
    manifest = calwrap.wrap(models[0], data=rows(6000, 0), first=models[1], out="both.onnx")["model"]
    (x, labels), record = rows(20_000, 1), manifest["cascade"]
    session = onnxruntime.InferenceSession("both.onnx", providers=["CPUExecutionProvider"])
    out = dict(zip((each.name for each in session.get_outputs()), session.run(None, {"x": x}), strict=True))
    handed, large = out["stage"] == 1, 10 * x[:, 0] + 3 * x[:, 1]
    assert out["stage"].dtype == np.int32 and manifest["format"] == 4
    np.testing.assert_allclose(out["logits"], np.where(handed[:, None], large, 20 * x[:, 0]), atol=1e-4)
    assert 0.4 < record["kept"] == pytest.approx(1 - handed.mean(), abs=0.03)
    assert record["speed_up"] == pytest.approx(1 / (2 - record["kept"]), rel=0.02)  # the models are of one size
    lost = (large.argmax(1) == labels).mean() - (out["label"] == labels).mean()
    assert lost < 0.005 and all(
        ece(out["confidence"][own], (out["label"] == labels)[own]) < 0.025 for own in (handed, ~handed)
    )
    assert (
        handed[out["reason"] == 2].all()
        and ((out["novelty"] > manifest["novelty_threshold"]) == (out["reason"] == 2)).all()
    )
    for some in handed, ~handed:  # a batch that is all handed over, and one of which none is
        np.testing.assert_allclose(session.run(["confidence"], {"x": x[some]})[0], out["confidence"][some], atol=1e-6)

    found = calwrap.evaluate("both.onnx", data=(x, labels))["sets"]["T0"]
    assert (found["handed_over"], found["accuracy_lost"]) == pytest.approx((handed.mean(), lost), abs=2e-4)
    assert found["coverage"] == pytest.approx(1 - out["abstain"].mean(), abs=2e-4)
    onnx.checker.check_model("both.onnx", full_check=True)


def test_the_large_model_is_only_in_the_branch_and_comes_back_whole(models):
    calwrap.wrap(models[0], data=rows(1000, 0), out="plain.onnx")
    calwrap.wrap("plain.onnx", data=rows(1000, 0), first=models[1], out="both.onnx")
    outside = [onnx.numpy_helper.to_array(each) for each in onnx.load("both.onnx").graph.initializer]
    assert [each.max() for each in outside if each.shape == (6, 3) and each.max() in (10, 20)] == [20]
    assert hash_backbone(CalibratedFile.read("both.onnx").backbone) == hash_backbone(
        CalibratedFile.read("plain.onnx").backbone
    )

    again = calwrap.wrap("both.onnx", data=rows(1000, 0), same=True, max_loss=0.02, out="again.onnx")
    assert again["model"]["cascade"]["kept"] > calwrap.Predictor("both.onnx").manifest["cascade"]["kept"]
    assert "onnx" not in json.dumps(again["model"]["options"]) and again["cached"]
    with pytest.warns(calwrap.CalwrapWarning, match="was made with first="):
        assert calwrap.wrap("both.onnx", data=rows(1000, 0), out="alone.onnx")["model"]["cascade"] is None


def test_no_row_that_certifies_shapes_the_cascade(models):
    x, labels = rows(4000, 0)
    options = {"first": models[1], "max_error": 0.1, "out": "both.onnx"}
    before = calwrap.wrap(models[0], data=(x, labels), **options)["model"]
    changed = labels.copy()
    test = np.flatnonzero(np.random.default_rng(0).permutation(4000) >= 1200)[::70]
    changed[test] = (changed[test] + 1) % 3
    after = calwrap.wrap(models[0], data=(x, changed), **options)["model"]
    assert all(before["cascade"][key] == after["cascade"][key] for key in ("cut", "temperatures"))
    assert after["threshold"] > before["threshold"]
    assert calwrap.evaluate("both.onnx", data=rows(20_000, 2))["sets"]["T0"]["selective_error"] < 0.1


def test_a_first_file_may_list_the_classes_in_another_order_and_a_prior_holds(models):
    x, labels = rows(3000, 0)
    network(np.eye(6, 3)[:, ::-1] * 20, "backwards.onnx")
    calwrap.wrap("backwards.onnx", data=(x, np.array(CLASSES)[labels]), classes=CLASSES[::-1], out="first.onnx")
    prior = {"a": 0.8, "b": 0.1, "c": 0.1}
    calwrap.wrap(models[0], data=(x, labels), classes=CLASSES, first="first.onnx", prior=prior, out="both.onnx")
    x, labels = rows(30_000, 1)
    mixed = (labels == 0) | (np.arange(len(labels)) % 8 == 0)
    out = calwrap.Predictor("both.onnx").predict(x[mixed])
    assert out["stage"].mean() < 0.6 and ece(out["confidence"], out["decision"] == labels[mixed]) < 0.015


def test_auto_makes_a_linear_model_of_the_tokens_and_every_command_shows_the_share(cli, review_model):
    data, new = write_reviews("val.csv", 1500, 0), write_reviews("new.csv", 600, 1)
    printed = cli(
        "wrap", review_model, "--data", data, "--first", "auto", "--quantize", "int8", "--out", "c.onnx"
    ).stdout
    assert "a linear model on the same tokens" in printed and "rows that did not choose its cut" in printed
    answers = calwrap.Predictor("c.onnx").answers(Path(new))
    share = np.mean(answers["stage"])
    assert 0.02 < share < 0.7
    assert "handed over" in cli("evaluate", "c.onnx", "--data", new, "--report", "r.html").stdout
    assert calwrap.monitor("c.onnx", data=new)["overall"]["handed_over"] == pytest.approx(share)
    assert "large model run" in cli("monitor", "c.onnx", "--data", new).stdout
    with serving("c.onnx", "--log", "log.jsonl") as (_, address), httpx.Client(base_url=address) as client:
        served = client.post("/predict", json={"texts": reviews(200, 1)[0]}).json()["predictions"]
        count = sum(each["stage"] for each in served)
        assert f'calwrap_handed_over_total{{model="c"}} {count}.0' in client.get("/metrics").text
    assert calwrap.monitor("c.onnx", data="log.jsonl")["overall"]["handed_over"] == count / 200
    assert "--first auto" in cli("wrap", "c.onnx", "--same", "--data", new, "--out", "d.onnx").stderr
    for refused in ["--learn"], ["--adapt", new]:
        cli("wrap", "c.onnx", "--same", "--data", new, *refused, fails="cannot renew a cascade")


def test_auto_for_images_learns_from_the_training_rows_and_same_keeps_it(cli, exported):
    made = calwrap.wrap(exported, data="digits", first="auto", max_loss=0.05, out="c.onnx")["model"]["cascade"]
    assert made["taught_apart"] and made["kept"] > 0.3
    sets = calwrap.evaluate("c.onnx", shift="T0,T2", ood="gaussian")["sets"]
    assert sets["T0"]["handed_over"] < sets["T2"]["handed_over"] and sets["gaussian"]["coverage"] < 0.02
    calwrap.wrap("c.onnx", same=True, out="d.onnx")
    assert hash_backbone(CalibratedFile.read("c.onnx").first) == hash_backbone(CalibratedFile.read("d.onnx").first)


def test_a_first_model_of_images_may_have_its_own_size_and_layout():
    onnx.save(cnn(), "large.onnx")
    small = cnn(nhwc=True)
    for side in small.graph.input[0].type.tensor_type.shape.dim[1:3]:
        side.dim_value = 7
    onnx.save(small, "small.onnx")
    options = {"first": "small.onnx", "quantize": "int8", "max_loss": 0.05, "out": "c.onnx", **IMAGE_OPTIONS}
    calwrap.wrap("large.onnx", data=pictures(600), **options)
    images, labels = pictures(300, 1)
    out = calwrap.Predictor("c.onnx").predict(images)
    assert out["stage"].mean() < 0.5 and (out["label"] == labels).mean() > 0.85


def test_a_table_model_keeps_its_column_gate(loan_files):
    folder = loan_files[1]
    calwrap.wrap(folder / "loans.onnx", data=folder / "val.csv", first=folder / "forest.onnx", out="c.onnx")
    table = loans(200, 3)
    table.loc[:9, "income"] = 1e12
    both, plain = (calwrap.Predictor(each).predict(table) for each in ("c.onnx", folder / "loans.onnx"))
    assert (both["novel_column"] == plain["novel_column"]).all() and (both["reason"][:10] == 2).all()
    assert 0 < both["stage"].mean() < 0.5


def test_where_it_would_not_pay_the_file_is_plain(models, review_model):
    too_few_to_keep_any = write_reviews("val.csv", 150, 0)
    for model, data in (review_model, too_few_to_keep_any), (models[0], rows(500, 0)):
        with pytest.warns(calwrap.CalwrapWarning, match="made no cascade"):
            assert (
                calwrap.wrap(model, data=data, first="auto", max_loss=0.001, out="c.onnx")["model"]["cascade"] is None
            )
        assert "stage" not in [each.name for each in onnx.load("c.onnx").graph.output]


def test_models_that_do_not_go_together_are_refused(cli, models, review_model):
    np.savez("val.npz", x=rows(500, 0)[0], labels=rows(500, 0)[1])
    np.savez("scores.npz", logits=rows(500, 0)[0][:, 0], labels=rows(500, 0)[1])
    wrap = "wrap", models[0], "--data", "val.npz"
    cli(*wrap, "--first", review_model, fails="has the classes negative, positive")
    cli(*wrap, "--first", review_model.with_name("their.onnx"), fails="They must be alike")
    cli(*wrap, "--first", "missing.onnx", fails="missing.onnx")
    cli(*wrap, "--first", models[1], "--out", models[1], fails="small.onnx")
    cli(*wrap, "--max-loss", 0.01, fails="--max-loss needs --first")
    cli("wrap", "--data", "scores.npz", "--first", "auto", fails="saved scores have none")


def opinions(count, seed):
    x, labels = rows(count, seed)
    first, large = log_softmax(3.4 * x[:, 0], 1), log_softmax(5 * x[:, 0] + 1.5 * x[:, 1], 1)
    return StagePredictions(first, large, np.ones(count, bool), labels, np.ones(count))


@pytest.mark.parametrize("count", [300, 3000])
def test_the_cut_costs_no_more_than_it_may_on_average(count):
    every = opinions(200_000, 999)
    losses = (every.large.argmax(1) == every.labels).astype(float) - (every.first.argmax(1) == every.labels)
    found = [(losses * every.mask_kept_rows(choose_cut(opinions(count, seed), 0.005))).mean() for seed in range(40)]
    assert 0.001 < np.mean(found) < 0.005 and np.quantile(found, 0.9) < 0.01
    assert choose_cut(opinions(50, 0), 0.005) == NEVER


def test_a_stages_temperature_is_found_and_stays_modest_without_mistakes():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (20_000, 4))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    assert fit_stage_temperature(log_softmax(1.5 * logits, 1), labels) == pytest.approx(1.5, rel=0.03)
    sure = softmax(logits, 1).max(1) > 0.99
    assert 0.7 < fit_stage_temperature(log_softmax(logits[sure], 1), logits[sure].argmax(1)) < 1


def test_a_stored_cascade_answers_as_it_did_and_opens_whole():
    stored = Path(__file__).parents[1] / "format_3"
    with np.load(stored / "cascade.npz") as saved:
        out = calwrap.Predictor(stored / "cascade.onnx").predict(saved["x"])
        for name in "stage", "reason", "confidence":
            np.testing.assert_allclose(out[name], saved[name], atol=1e-5)
        found = calwrap.evaluate(stored / "cascade.onnx", data=(saved["x"], saved["label"]))["sets"]["T0"]
        assert found["handed_over"] == saved["stage"].mean()
    assert calwrap.wrap(stored / "cascade.onnx", data=rows(500, 5), same=True, out="new.onnx")["model"]["cascade"]
