"""Real published models. They download, and there are no labels for them here, so this checks parity.

Labels are assigned in turn, only so that every class has rows for the gate to learn from.
"""

import itertools
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_images

import calwrap
from calwrap.adapters.modules import Scorer
from calwrap.adapters.tracing import trace

pytestmark = pytest.mark.slow


def crops(count):
    random, scenes = np.random.default_rng(0), load_sample_images().images
    boxes = zip(*random.integers(0, 150, (2, count)), *random.integers(180, 270, (2, count)), strict=True)
    return [
        scenes[at % 2][top : top + height, 2 * left : 2 * left + width]
        for at, (top, left, height, width) in enumerate(boxes)
    ]


def check_image_model(module, prepare, classes, gate=True):
    """The gate learns from `train`, which needs every class."""
    counts = {"train": max(100, classes), "val": 50, "test": 1} if gate else {"val": 4}
    scenes = iter(crops(sum(counts.values()) + 12))
    for split, count in counts.items():
        for at in range(count):
            (folder := Path(f"set{classes}", split, str(at % classes))).mkdir(parents=True, exist_ok=True)
            Image.fromarray(next(scenes)).save(folder / f"{at}.bmp")
    manifest, images = calwrap.export(module, data=f"set{classes}", temperature=1)["model"], list(scenes)
    assert manifest["taps"] == 5 * gate and "goldfish" in manifest["classes"][1]
    with torch.no_grad():
        expected = Scorer(module, [])([torch.stack([prepare(Image.fromarray(each)) for each in images])]).argmax(1)
    np.testing.assert_array_equal(calwrap.Predictor("model.onnx").predict(images)["label"], expected)
    figures = calwrap.evaluate("model.onnx", data=zip(images, expected, strict=True))["sets"]["T0"]
    assert figures["raw"]["accuracy"] == 1


def test_resnet50():
    import timm

    module = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    check_image_model(module, timm.data.create_transform(**timm.data.resolve_model_data_config(module)), 1000)


def test_vit():
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    processor = AutoImageProcessor.from_pretrained("google/vit-base-patch16-224")
    module = AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")

    def prepare(image):
        return processor(image, return_tensors="pt").pixel_values[0]

    check_image_model(module, prepare, 1000, gate=False)
    # A thousand images would take ten minutes, so the gate is checked with the first three classes alone.
    module.classifier.weight.data, module.classifier.bias.data = (
        module.classifier.weight[:3],
        module.classifier.bias[:3],
    )
    module.config.id2label = {k: module.config.id2label[k] for k in range(3)}
    check_image_model(module, prepare, 3)


def test_distilbert():
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    module, tokenizer = AutoModelForSequenceClassification.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    words = (
        ["film", "plot", "cast", "music", "ending"],
        ["was", "is not", "seemed", "was never", "felt rather"],
        ["good", "dull", "fine", "awful", "moving", "thin", "clever", "long"],
    )
    texts = (
        np.random.default_rng(0).permutation([f"The {a} {b} {c}." for a, b, c in itertools.product(*words)]).tolist()
    )
    tokens = tokenizer(texts, padding=True, return_tensors="pt", return_token_type_ids=False)
    with torch.no_grad():
        expected = module(**tokens).logits.argmax(1).numpy()
    onnx.save(trace(Scorer(module, list(tokens)).eval(), dict(tokens)), "sst2.onnx")
    for split, rows in ("val", slice(160)), ("test", slice(160, None)):
        np.savez(f"{split}.npz", labels=expected[rows], **{key: each[rows] for key, each in tokens.items()})
    assert calwrap.wrap("sst2.onnx", data="val.npz", classes="negative,positive", out="m.onnx")["model"]["taps"] >= 3
    assert calwrap.evaluate("m.onnx", data="test.npz")["sets"]["T0"]["raw"]["accuracy"] == 1
    predictor = calwrap.Predictor("m.onnx")
    padded = predictor.predict(
        dict(tokenizer(texts[:20], padding="max_length", max_length=24, return_token_type_ids=False))
    )
    np.testing.assert_array_equal(padded["label"], expected[:20])
    np.testing.assert_allclose(
        padded["novelty"], predictor.predict({key: each[:20] for key, each in tokens.items()})["novelty"], atol=0.01
    )
