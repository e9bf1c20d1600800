"""What a release promises. Entries here, and the files in each format_N, may be added to but never changed."""

import inspect
import json
import shutil
from dataclasses import fields
from pathlib import Path

import numpy as np
import onnx
import pytest

import calwrap
from calwrap.cli import main
from calwrap.scoring.backbone import Backbone
from calwrap.studies import study

STORED = Path(__file__).parent / "format_1"
COMPUTE = "device batch-size seed"
CALIBRATION = f"temperature correction shift coverage max-error delta novelty-rate set-coverage download {COMPUTE}"
CALIBRATION += (
    " rehearse adapt max-miss per-class costs prior prior-from label id quantize first max-loss by labels learn"
)
FLAGS = {
    "train": f"text label id plugin data arch pretrained size recipe epochs lr track resume out download json"
    f" {COMPUTE}",
    "export": f"classes tokenizer data input out json {CALIBRATION} text scores size resize interpolation mean std",
    "wrap": f"data classes size resize interpolation mean std source-output scores out json {CALIBRATION}"
    " same threshold-only tokenizer text",
    "compare": f"margin labels data split shift ood label id download json {COMPUTE}",
    "evaluate": f"labels require card data split shift ood bins by label id report download json {COMPUTE}",
    "predict": f"id probabilities parquet csv json {COMPUTE}",
    "monitor": f"since labels time fail-on data window label report download json {COMPUTE} id",
    "review": f"labels time since data id budget csv json {COMPUTE}",
    "serve": f"workers log host port max-body-mb max-pixels max-batch max-queue {COMPUTE}",
    "study": f"out plugin epochs shard download json {COMPUTE}",
    "inspect": "triton extract json",
    "plugins": "json",
    "doctor": "json",
    "cache": "prune json",
}


@pytest.fixture
def stored(tmp_path, monkeypatch):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("CALWRAP_CACHE", str(tmp_path / "cache"))
    return json.loads(Path("expected.json").read_text())


def keys(document, prefix=""):
    """The path to every value."""
    if isinstance(document, dict):
        return {
            path for key, value in document.items() for path in {f"{prefix}/{key}", *keys(value, f"{prefix}/{key}")}
        }
    return keys(document[0], prefix) if isinstance(document, list) and document else set()


def test_public_names():
    assert calwrap.__all__ == [
        "CalwrapError",
        "CalwrapWarning",
        "Predictor",
        "compare",
        "criterion",
        "evaluate",
        "export",
        "metrics",
        "monitor",
        "plugin",
        "review",
        "train",
        "wrap",
    ]
    assert calwrap.metrics.__all__ == ["adaptive_ece", "aurc", "auroc", "classwise_ece", "ece", "mce", "oe", "summary"]
    assert calwrap.plugin.__all__ == [
        "BatchTransform",
        "Calibrator",
        "Context",
        "Curves",
        "Linear",
        "Loss",
        "LossFunction",
        "Smoothing",
        "Step",
        "Temperature",
        "TransformFunction",
        "hookimpl",
    ]
    assert {"classes", "manifest", "predict", "provider"} <= set(dir(calwrap.Predictor))
    assert [each.name for each in fields(calwrap.plugin.Context)] == ["prior", "device", "generator"]


@pytest.mark.parametrize("command", FLAGS)
def test_flags_and_the_keywords_that_match_them(command):
    flags = {flag[2:] for option in main.commands[command].params for flag in option.opts if flag.startswith("--")}
    assert flags == set(FLAGS[command].split())
    if command in calwrap.__all__:
        keywords = {name.replace("_", "-") for name in inspect.signature(getattr(calwrap, command)).parameters}
        assert flags - {"json"} <= keywords


def test_json_keys(cli, stored):
    for command, promised in stored["keys"].items():
        assert keys(json.loads(cli(*command.split(), "--json").stdout)) >= set(promised), command


def test_a_stored_checkpoint_exports_and_a_stored_file_runs_and_rewraps(stored):
    calwrap.export("model.pt", out="exported.onnx")
    calwrap.wrap("model.onnx", data="set.npz", out="wrapped.onnx")
    images = np.load("set.npz")["images"][:4]
    for name in "exported.onnx", "wrapped.onnx", "model.onnx":
        out = calwrap.Predictor(name).predict(images)
        np.testing.assert_allclose(out["logits"], stored["logits"], atol=1e-4)
    np.testing.assert_allclose(out["confidence"], stored["confidence"], atol=1e-5)


def test_a_stored_file_gives_its_figures_on_the_remembered_split(stored, monkeypatch):
    """A stored cache entry may be computed again, but only once."""
    figures = calwrap.evaluate("model.onnx", data="set.npz", device="cpu")["sets"]["T0"]
    promised = {key: figures["calibrated"][key] for key in stored["calibrated"]}
    assert promised == pytest.approx(stored["calibrated"], abs=1e-5)
    monkeypatch.setattr(Backbone, "run", None)
    assert calwrap.evaluate("model.onnx", data="set.npz", device="cpu")["sets"]["T0"]["cached"]


def test_a_stored_study_result_is_tabulated_and_not_repeated(stored, monkeypatch):
    monkeypatch.setattr(study, "perform", None)
    result = study.study(Path("study.toml"))
    assert not result["failed"] and result["summary"][0].items() >= stored["summary"].items()


@pytest.mark.parametrize("name", ["adapted", "costs", "labels"])
def test_a_stored_file_of_format_2_runs_evaluates_and_rewraps(name):
    folder = STORED.with_name("format_2")
    file, data = folder / f"{name}.onnx", folder / f"{name}.npz"
    out = calwrap.Predictor(file).predict(np.load(data)["logits"][:6])
    for output, promised in json.loads((folder / "expected.json").read_text())[name].items():
        np.testing.assert_allclose(out[output], promised, atol=1e-5, err_msg=output)
    result = calwrap.evaluate(file, data=data, split="all")
    assert result["model"]["format"] == 2 and result["sets"]["T0"]["n"] == len(np.load(data)["labels"])
    assert calwrap.wrap(file, data=data, out="again.onnx")["model"]["classes"] == result["model"]["classes"]
    if name != "labels":
        assert calwrap.wrap(file, adapt=np.load(data)["logits"], out="again.onnx")["model"]["adaptation"]


@pytest.mark.parametrize(("name", "version"), [("pairs", 3), ("text", 2), ("table", 1)])
def test_a_stored_file_that_takes_a_csv_runs_evaluates_and_rewraps(name, version):
    file = STORED.with_name(f"format_{version}") / f"{name}.onnx"
    data, promised = file.with_suffix(".csv"), json.loads(file.with_suffix(".json").read_text())
    out = calwrap.Predictor(file).predict(data)
    for output in promised:
        np.testing.assert_allclose(out[output][: len(promised[output])], promised[output], atol=1e-3, err_msg=output)
    assert calwrap.evaluate(file, data=data, split="all")["model"]["format"] == version
    again = calwrap.Predictor(calwrap.wrap(file, data=data, out="again.onnx")["path"]).predict(data)
    np.testing.assert_allclose(again["logits"], out["logits"], atol=1e-5)


def test_a_newer_format_is_refused(cli, stored):
    model = onnx.load("model.onnx")
    for prop in model.metadata_props:
        prop.value = prop.value.replace('"format": 1', '"format": 5')
    onnx.save(model, "model.onnx")
    (result,) = Path("study-results/runs").glob("*/result.json")
    result.write_text(result.read_text().replace('"format": 1', '"format": 2'))
    for command in (
        "inspect model.onnx",
        "evaluate model.onnx",
        "wrap model.onnx",
        "predict model.onnx .",
        "study study.toml",
    ):
        cli(*command.split(), fails="Upgrade calwrap")
