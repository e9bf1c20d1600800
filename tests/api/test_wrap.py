import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from scipy.special import expit, softmax
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import calwrap
from calwrap.graph.builder import declare_tensor
from calwrap.schema.errors import CalwrapWarning
from samples.populations import miscalibrated
from tests.graphs import IMAGE_OPTIONS, cnn, looped, passthrough, pictures, planes, text_model
from tests.samples import run_onnx, write_folders

pytestmark = pytest.mark.usefixtures("brief_rehearsal")
IMAGES, LABELS = pictures(300)
OUT = "m.calibrated.onnx"


def wrapped(model, data=(IMAGES, LABELS), **options):
    onnx.save(model, "m.onnx")
    manifest = calwrap.wrap("m.onnx", data=data, **options)["model"]
    onnx.checker.check_model(OUT)
    return manifest, calwrap.Predictor(OUT)


@pytest.mark.parametrize(
    ("shape", "scores"),
    [
        ({"opset": 7, "ir_version": 3}, "logits"),
        ({"opset": 9, "ending": "Softmax"}, "probabilities"),
        ({"opset": 11, "ending": "LogSoftmax"}, "log-probabilities"),
        ({"opset": 21, "ir_version": 10, "out": "label"}, "logits"),
        ({"batch": 1}, "logits"),
        ({"nhwc": True}, "logits"),
        ({"half": True, "ending": "Softmax"}, "probabilities"),
    ],
    ids=str,
)
def test_every_shape_of_cnn_keeps_its_labels_and_gets_a_gate(shape, scores):
    manifest, predictor = wrapped(cnn(**shape), **IMAGE_OPTIONS)
    given = planes(IMAGES[:60]).astype(np.float16 if shape.get("half") else np.float32)
    given = given.transpose(0, 2, 3, 1) if shape.get("nhwc") else given
    source = np.vstack([next(iter(run_onnx("m.onnx", x=row[None]).values())) for row in given])
    np.testing.assert_array_equal(predictor.predict(IMAGES[:60])["label"], source.argmax(1))
    assert (manifest["source"]["scores"], manifest["input"]["row_by_row"]) == (scores, "batch" in shape)
    assert onnx.load(OUT).opset_import[0].version == max(18, shape.get("opset", 0))
    stripes = np.tile(np.uint8([0, 255])[:, None, None], (8, 16, 3))
    assert manifest["taps"] == 2 and predictor.predict(stripes)["reason"] == 2
    assert calwrap.evaluate(OUT, data=pictures(90, seed=1))["sets"]["T0"]["raw"]["accuracy"] > 0.7


@pytest.mark.parametrize("method", ["QDQ", "QOperator", "dynamic"])
def test_a_quantised_cnn(method):
    class Reader(quantization.CalibrationDataReader):
        batches = iter([{"x": planes(IMAGES[:64])}])

        def get_next(self):
            return next(self.batches, None)

    onnx.save(cnn(ending="Softmax"), "float.onnx")
    if method == "dynamic":
        quantization.quantize_dynamic("float.onnx", "q.onnx", weight_type=quantization.QuantType.QUInt8)
    else:
        types = dict.fromkeys(["activation_type", "weight_type"], quantization.QuantType.QUInt8)
        quantization.quantize_static("float.onnx", "q.onnx", Reader(), quantization.QuantFormat[method], **types)
    manifest, predictor = wrapped(onnx.load("q.onnx"), (planes(IMAGES), LABELS))
    source = [run_onnx("q.onnx", x=row[None])["out"].argmax() for row in planes(IMAGES[:80])]
    np.testing.assert_array_equal(predictor.predict(planes(IMAGES[:80]))["label"], source)
    assert manifest["input"]["row_by_row"] == (method == "dynamic") and manifest["novelty_threshold"]


def test_external_weights_come_along():
    Path("source").mkdir()
    onnx.save(cnn(), "source/m.onnx", save_as_external_data=True, size_threshold=50, location="weights.bin")
    calwrap.wrap("source/m.onnx", data=(IMAGES, LABELS), out=OUT, **IMAGE_OPTIONS)
    shutil.rmtree("source")
    assert (run_onnx(OUT, image=IMAGES)["label"] == LABELS).mean() > 0.7


def test_external_weights_cannot_lie_outside_the_models_folder(cli):
    Path("source").mkdir()
    onnx.save(cnn(), "m.onnx", save_as_external_data=True, size_threshold=50, location="weights.bin")
    model = onnx.load("m.onnx", load_external_data=False)
    for entry in (entry for weight in model.graph.initializer for entry in weight.external_data):
        entry.value = entry.value.replace("weights.bin", "../weights.bin")
    Path("source/m.onnx").write_bytes(model.SerializeToString())
    cli("wrap", "source/m.onnx", "--data", "digits", fails="not an ONNX model that loads")


def test_a_loop_and_tensors_with_our_names_leave_logits_unchanged():
    logits, labels = miscalibrated(200)
    _, predictor = wrapped(looped(), (logits, labels))
    np.testing.assert_array_equal(predictor.predict(logits)["logits"], run_onnx("m.onnx", x=logits)["label"])


@pytest.mark.parametrize("softmax_inside", [True, False])
def test_probabilities_do_not_go_through_a_second_softmax(softmax_inside):
    logits, labels = miscalibrated(200, 2)
    model = passthrough(2, "Log", "Softmax") if softmax_inside else passthrough(2)
    _, predictor = wrapped(model, (softmax(logits, 1), labels), temperature=1)
    out = predictor.predict(np.float32([[0.9, 0.1], [1, 0]]))
    np.testing.assert_allclose(out["confidence"], [0.9, 1], atol=1e-6)
    assert np.isfinite(out["probabilities"]).all() and not out["abstain"][1]


@pytest.mark.parametrize(("steps", "as_given"), [((), lambda s: s), ((), expit), (("Sigmoid",), lambda s: s)])
def test_one_binary_score(steps, as_given):
    logits, labels = miscalibrated(200, 2)
    score = (logits[:, 1:] - logits[:, :1]) / 4
    _, predictor = wrapped(passthrough(1, *steps), (as_given(score), labels), temperature=1)
    np.testing.assert_allclose(predictor.predict(as_given(score))["probabilities"][:, 1:], expit(score), atol=1e-5)


def test_several_outputs(cli):
    model = cnn(out="a")
    model.graph.output.append(declare_tensor("features", np.float32, ["N", 8]))
    assert wrapped(model, **IMAGE_OPTIONS)[0]["source"]["output"] == "a"
    model.graph.node.append(onnx.helper.make_node("Neg", ["a"], ["b"]))
    model.graph.output.append(declare_tensor("b", np.float32, ["N", 3]))
    with pytest.raises(ValueError, match=r"any of: a, b\. Choose with source_output="):
        wrapped(model, **IMAGE_OPTIONS)
    with pytest.warns(CalwrapWarning, match="class order .*normalisation.*channel order"):
        wrapped(model, source_output="b", **IMAGE_OPTIONS)


def test_a_text_model_keeps_its_inputs_and_padding_does_not_look_novel(cli):
    random = np.random.default_rng(0)
    labels = random.integers(0, 2, 500)
    ids = (random.normal(20 + 10 * labels[:, None], 12, (500, 10))).clip(0, 49).astype(np.int32)
    arrays = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    np.savez("val.npz", labels=labels[:400], **{name: each[:400] for name, each in arrays.items()})
    np.savez("test.npz", labels=labels[400:], **{name: each[400:] for name, each in arrays.items()})
    manifest, predictor = wrapped(text_model(), "val.npz", classes="sad,glad")
    assert manifest["novelty_threshold"] and manifest["classes"] == ["sad", "glad"]
    out, padded = (
        predictor.predict({name: np.pad(each, [(0, 0), (0, pad)]) for name, each in arrays.items()}) for pad in (0, 30)
    )
    np.testing.assert_allclose(padded["novelty"], out["novelty"], atol=1e-3)
    np.testing.assert_array_equal(predictor.predict("test.npz")["label"], out["label"][400:])
    assert calwrap.evaluate(OUT, data="test.npz", report="r.html")["sets"]["T0"]["raw"]["accuracy"] > 0.8
    assert len(json.loads(cli("predict", OUT, "test.npz", "--json").stdout)["predictions"]) == 100
    cli("evaluate", OUT, "--data", "test.npz", "--shift", "T1", fails="raw images")
    cli("evaluate", OUT, "--data", "val.npz", fails="calibrated on")
    np.savez("short.npz", labels=labels, input_ids=ids)
    cli("evaluate", OUT, "--data", "short.npz", fails='takes "attention_mask"')


@pytest.mark.parametrize("names", [np.array(["ant", "bee", "cow"]), np.array([1, 2, 5])], ids=["text", "numbers"])
@pytest.mark.parametrize(
    "estimator", [LogisticRegression(), RandomForestClassifier(7, random_state=0)], ids=["linear", "forest"]
)
def test_scikit_learn_with_its_zipmap(cli, estimator, names):
    features, labels = miscalibrated(600, 3)
    estimator.fit(features[:300], names[labels[:300]])
    onnx.save(to_onnx(estimator, features[:1]), "m.onnx")
    np.savez("val.npz", X=features[300:], labels=names[labels[300:]])
    printed = cli("wrap", "m.onnx", "--data", "val.npz").stderr
    assert "as probabilities" in printed and "gate is off" not in printed
    predictor = calwrap.Predictor(OUT)
    np.testing.assert_array_equal(
        names[predictor.predict(features)["logits"].argmax(1)], run_onnx("m.onnx", X=features)["output_label"]
    )
    assert predictor.manifest["calibration"]["raw"]["accuracy"] == estimator.score(features[300:], names[labels[300:]])


def test_wrapping_again_replaces_the_head(cli):
    first, predictor = wrapped(cnn(), classes="r,g,b", **IMAGE_OPTIONS)
    again = calwrap.wrap(OUT, data=(IMAGES, LABELS), out="again.onnx")
    assert again["cached"] and Path("again.onnx").read_bytes() == Path(OUT).read_bytes()
    fresh = calwrap.wrap(OUT, data=pictures(200, seed=3), temperature=3, out="fresh.onnx")["model"]
    assert (fresh["classes"], fresh["input"]) == (first["classes"], first["input"])
    out, logits = run_onnx("fresh.onnx", image=IMAGES), predictor.predict(IMAGES)["logits"]
    np.testing.assert_allclose(out["probabilities"], softmax(logits / 3, 1), atol=1e-5)
    assert len(onnx.load("fresh.onnx").graph.node) <= len(onnx.load(OUT).graph.node)


def test_an_exported_file_recalibrates_on_its_own_split_and_still_knows_its_training_rows(photo_model, photos):
    result = calwrap.wrap(photo_model, data=photos, coverage=0.8, out=OUT)
    assert result["cached"] and result["model"]["data"]["rows"] == 27
    assert calwrap.evaluate(OUT, data=photos)["data"]["split"] == "test"


def test_a_folder_with_only_some_classes(cli, tmp_path):
    onnx.save(cnn(), "m.onnx")
    write_folders(tmp_path / "val", {0: "red", 2: "bleu é"}, 90, sizes=[(40, 30)])
    run = ["wrap", "m.onnx", "--data", "val", "--size", 16, "--resize", 18, "--mean", "0.45,0.45,0.45", "--std", 0.25]
    cli(*run, fails="with --classes")
    Path("names.txt").write_text("\ufeffred\r\ngreen\r\nbleu e\u0301\r\n\r\n", "utf-8")
    result = cli(*run, "--classes", "names.txt", "--json")
    assert "1 of the 3 classes have too few rows" in result.stderr
    assert json.loads(result.stdout)["model"]["calibration"]["raw"]["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "wrap the model with --size"),
        (["--mean", 0.5], "needs --size"),
        (["--size", 20], "takes --size 16x16"),
        (["--size", 16, "--mean", 124], "Divide yours by 255"),
        (["--size", 16, "--std", "1,2"], "--std must be one number, or 3"),
        (["--size", 16, "--classes", "a,b"], "2 class names"),
        (["--size", 16, "--source-output", "y"], "These are: out"),
        (["--size", 16, "--scores", "probabilities"], "not probabilities"),
        (["--size", 16, "--out", "m.onnx"], "also an input"),
    ],
)
def test_bad_options(cli, photos, arguments, message):
    onnx.save(cnn(), "m.onnx")
    cli("wrap", "m.onnx", "--data", photos, *arguments, fails=message)


def test_a_test_split_cut_from_a_wrapped_models_training_folder_is_warned_of():
    for seed, split in enumerate(["train", "val"]):
        write_folders(Path("set", split), "abc", 20, seed=seed)
    wrapped(cnn(), "set", **IMAGE_OPTIONS)
    with pytest.warns(CalwrapWarning, match="no test split, so one was cut from train"):
        calwrap.evaluate(OUT, data="set")


def test_a_table_model_refuses_other_columns_or_classes_in_another_order(cli):
    features, labels = miscalibrated(600, 3)
    names = np.array(["low", "mid", "high"])[labels]
    onnx.save(to_onnx(LogisticRegression().fit(features, names), features[:1]), "m.onnx")
    for name, header, rows in ("val.csv", "x,y,z", slice(300)), ("other.csv", "w,x,z", slice(300, None)):
        np.savetxt(name, np.c_[features, names][rows], "%s", ",", header=f"{header},label", comments="")
    cli("wrap", "m.onnx", "--data", "val.csv", "--classes", "low,mid,high", fails="in the order high, low, mid")
    cli("wrap", "m.onnx", "--data", "val.csv")
    for command in "evaluate", "wrap":
        cli(command, OUT, "--data", "other.csv", fails='no column "y", which the model takes')
