"""An int8 file's batches run side by side, and answer as they do one after another."""

import shutil

import numpy as np
import pytest

import calwrap
from calwrap.runtime import loaded
from tests.graphs import IMAGE_OPTIONS, cnn
from tests.samples import picture


@pytest.fixture
def predict(monkeypatch):
    """Return a function that answers with so many threads, and a list that counts the runs that were side by side."""
    shared = []
    run_side_by_side = loaded.run_side_by_side
    monkeypatch.setattr(loaded, "run_side_by_side", lambda *given: shared.append(1) or run_side_by_side(*given))

    def run(file, inputs, threads):
        monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
        return calwrap.Predictor(file, batch_size=16).predict(inputs)

    return run, shared


def test_images_of_mixed_sizes_keep_their_order(predict, photos):
    run, shared = predict
    calwrap.wrap(cnn(), data=photos, quantize="int8", rehearse="off", out="m.onnx", **IMAGE_OPTIONS)
    random = np.random.default_rng(0)
    images = [picture(number, (16 + random.integers(6), 20), random) for number in range(50)]
    expected = run("m.onnx", images, 1)
    assert not shared
    found = run("m.onnx", images, 2)
    assert shared
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-5, err_msg=name)


def test_a_file_that_is_replaced_on_disk_is_not_opened_in_its_place(photos, photo_model, monkeypatch):
    calwrap.wrap(cnn(), data=photos, quantize="int8", rehearse="off", out="m.onnx", **IMAGE_OPTIONS)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    model = loaded.LoadedModel("m.onnx", "cpu")
    feeds = {"image": np.random.default_rng(0).integers(256, size=(8, 16, 16, 3), dtype=np.uint8)}
    expected = model.session.run(feeds)["logits"]
    shutil.copy(photo_model, "m.onnx")
    np.testing.assert_allclose(model.run([feeds], 1)[0]["logits"], expected, atol=1e-5)
