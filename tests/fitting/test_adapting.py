"""`--adapt`: recalibrating on unlabelled rows."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from scipy.special import softmax

import calwrap
from calwrap.calibration.transport import RIDGE, fit_class_bias
from samples.populations import miscalibrated
from tests.graphs import IMAGE_OPTIONS, cnn, pictures
from tests.samples import run_onnx

pytestmark = pytest.mark.usefixtures("brief_rehearsal")


def tinted(count, seed):
    """Another camera, which makes every picture redder."""
    images, labels = pictures(count, seed)
    return (images + np.array([55, 0, 0])).clip(0, 255).astype(np.uint8), labels


@pytest.fixture(scope="module")
def before(tmp_path_factory, homes):
    folder = tmp_path_factory.mktemp("adapt")
    onnx.save(cnn(), folder / "source.onnx")
    calwrap.wrap(folder / "source.onnx", data=pictures(900), classes="r,g,b", out=folder / "m.onnx", **IMAGE_OPTIONS)
    return folder / "m.onnx"


@pytest.mark.parametrize("seed", range(5))
def test_the_bias_brings_the_mean_probability_to_the_mix(seed):
    random = np.random.default_rng(seed)
    scores, mix = random.normal(random.normal(0, 2, 6), 2, (2000, 6)), random.dirichlet(np.full(6, 5))
    bias = fit_class_bias(scores, mix, np.inf, caution=0)
    np.testing.assert_allclose(softmax(scores + bias, 1).mean(0) + RIDGE * bias, mix, atol=1e-3)


@pytest.mark.filterwarnings("error:.*look like")
def test_a_file_adapts_without_labels_and_takes_the_new_domain_as_familiar(cli, before):
    Path("new").mkdir()
    for number, image in enumerate(tinted(600, 1)[0]):
        Image.fromarray(image).save(f"new/{number}.png")
    result = cli("wrap", before, "--adapt", "new", "--coverage", 0.9, "--out", "m.onnx")
    assert "assuming that their class mix is r 3" in result.stdout and "look like" not in result.stderr
    images, labels = tinted(1500, 2)
    old, new = run_onnx(before, image=images), run_onnx("m.onnx", image=images)
    right, decided = old["label"] == labels, new["decision"] == labels
    np.testing.assert_array_equal(new["label"], new["decision"])
    np.testing.assert_array_equal(new["decision"], new["probabilities"].argmax(1))
    np.testing.assert_array_equal(new["confidence"], new["probabilities"][np.arange(1500), new["label"]])
    assert decided.mean() > right.mean() + 0.1
    assert ((new["confidence"] - decided) ** 2).mean() < 0.8 * ((old["confidence"] - right) ** 2).mean()
    assert (new["reason"] == 2).mean() < 0.05 < 0.3 < (old["reason"] == 2).mean()
    assert (~new["abstain"]).mean() == pytest.approx(0.9, abs=0.05)

    figures = calwrap.evaluate("m.onnx", data=(images, labels), report="r.html")["sets"]["T0"]
    assert (figures["raw"]["accuracy"], figures["decision_accuracy"]) == (
        (old["logits"].argmax(1) == labels).mean(),
        decided.mean(),
    )
    assert figures["selective_error"] == pytest.approx((~decided[~new["abstain"]]).mean())
    assert "assuming that their class mix" in Path("r.html").read_text()
    records = json.loads(cli("predict", "m.onnx", "new", "--json", "--csv", "a.csv").stdout)["predictions"]
    assert {each["decision"] for each in records} == set("rgb") and "decision" in Path("a.csv").read_text()[:99]
    assert calwrap.Predictor("m.onnx").manifest["format"] == 4
    assert "made with --adapt" in cli("wrap", "m.onnx", "--data", "new/../set.npz", fails="does not exist").stderr


def test_every_way_to_give_the_rows_writes_the_same_head(before):
    images, labels = tinted(200, 1)
    np.savez("new.npz", images=images)
    result = calwrap.wrap(before, adapt=images, out="m.onnx")
    assert [(entry["feature"], entry["option"]) for entry in result["turned_off"]] == [("rehearsal", "adapt")]
    expected = run_onnx(result["path"], image=images)["probabilities"]
    loader = torch.utils.data.DataLoader(torch.tensor(images), batch_size=64)
    for rows in "new.npz", (images, labels), {"images": images}, loader, list(map(Image.fromarray, images)):
        calwrap.wrap(before, adapt=rows, out="m.onnx")
        np.testing.assert_allclose(run_onnx("m.onnx", image=images)["probabilities"], expected, atol=1e-4)


@pytest.mark.parametrize("classes", [[0, 1, 2], [0, 0, 0, 0, 1, 2]], ids=["the same mix", "another mix"])
def test_rows_that_have_not_shifted_are_warned_of_or_refused(before, classes):
    images = pictures(3000, seed=1)[0].reshape(1000, 3, 16, 16, 3)[np.arange(500), np.resize(classes, 500)]
    if len(classes) > 3:
        with pytest.raises(calwrap.CalwrapError, match="another mix"):
            calwrap.wrap(before, adapt=images, out="m.onnx")
        return
    with pytest.warns(calwrap.CalwrapWarning, match="look like the calibration rows"):
        calwrap.wrap(before, adapt=images, out="m.onnx")
    images, labels = pictures(2000, seed=2)
    out = run_onnx("m.onnx", image=images)
    assert (out["decision"] == labels).mean() > (out["logits"].argmax(1) == labels).mean() - 0.01


def test_scores_adapt_from_a_csv_with_no_labels_whose_columns_are_in_another_order():
    logits, labels = miscalibrated(6000, 3)
    calwrap.wrap(data=(logits[:2000], labels[:2000]), classes="a,b,c", out="m.onnx")
    moved = logits + np.float32([6, 0, 0])
    np.savetxt(
        "new.csv", moved[2000:4000, ::-1], delimiter=";", header="Monday\n\nlogit_c;logit_b;logit_a", comments=""
    )
    calwrap.wrap("m.onnx", adapt="new.csv", out="new.onnx")
    decision = run_onnx("new.onnx", scores=moved[4000:])["decision"]
    assert (decision == logits[4000:].argmax(1)).mean() > 0.95


def test_a_backbone_tensor_called_decision_does_not_clash():
    onnx.save(cnn(out="decision"), "source.onnx")
    calwrap.wrap("source.onnx", data=pictures(300), adapt=tinted(99, 1)[0], out="m.onnx", **IMAGE_OPTIONS)
    assert run_onnx("m.onnx", image=pictures(4)[0])["decision"].shape == (4,)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_error": 0.1}, "max_error=, not both: the new rows have no labels"),
        ({"set_coverage": 0.9}, "set_coverage=, not both: the new rows have no labels"),
        ({"temperature": "adaptive"}, "twice"),
        ({"temperature": 2}, "Pass data="),
        ({"adapt": tinted(5, 0)[0]}, "needs 20 rows"),
        ({"adapt": "nowhere"}, "does not exist"),
    ],
)
def test_what_cannot_be_adapted(before, options, message):
    with pytest.raises(calwrap.CalwrapError, match=message):
        calwrap.wrap(before, out="m.onnx", **{"adapt": tinted(50, 0)[0]} | options)
    assert not Path("m.onnx").exists()
