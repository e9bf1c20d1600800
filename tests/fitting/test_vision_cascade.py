"""`--first auto` runs a vision transformer on a smaller image. The reference is transformers at that size."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import transformers

import calwrap
from calwrap.adapters.image_encoders import ImageEncoder
from calwrap.fitting.cascade import distilling
from calwrap.fitting.cascade.costs import measure_shapes
from calwrap.graph import names
from calwrap.graph.assembly import hash_backbone
from calwrap.graph.builder import Builder, declare_tensor
from calwrap.graph.edits import walk_graphs
from calwrap.graph.model_file import CalibratedFile
from calwrap.graph.transformer_steps import streamline_transformer
from calwrap.graph.vision_transformers import find_patch_layout, list_layout_tensors, use_fewer_patches
from calwrap.inputs.images.sets import load
from calwrap.scoring.backbone import Backbone
from tests.samples import picture, run_onnx, write_folders

SIDE = 32
# There are as many patches as channels, so a rewrite that confused the two would fail.
SIZES = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 4}
IMAGE_OPTIONS = {"size": SIDE, "mean": 0.5, "std": 0.5, "rehearse": "off"}
FAST = {"quantize": "int8", "first": "auto", "max_loss": 0.02}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, homes):
    """Photos, a tiny DINOv2, a checkpoint of the two, and its int8 cascade."""
    folder = tmp_path_factory.mktemp("vision")
    torch.manual_seed(0)
    encoder = transformers.Dinov2Model(transformers.Dinov2Config(**SIZES, image_size=60))
    for parameter in encoder.parameters():  # the exporter would drop a bias of 0 and a scale of 1
        parameter.data += 0.01 * torch.randn_like(parameter)
    encoder.save_pretrained(folder / "tiny")
    write_folders(folder / "photos", "abc", 120, sizes=[(SIDE, SIDE)])
    write_folders(folder / "new", "abc", 50, sizes=[(SIDE, SIDE)], seed=1)
    calwrap.train(data=folder / "photos", arch=f"hf:{folder / 'tiny'}", size=SIDE, epochs=8, out=folder / "model.pt")
    calwrap.export(folder / "model.pt", **FAST, out=folder / "fast.onnx")
    return folder


def run_on_fewer_patches(model, feeder, folder, images):
    backbone = Backbone(model, feeder, "cpu")
    row = load(folder / "new").split("all").sample(1)
    layout = find_patch_layout(model.graph, measure_shapes(backbone, row, list_layout_tensors(model.graph)))
    smaller = use_fewer_patches(model, layout, (3, 3))
    for size in smaller.graph.input[0].type.tensor_type.shape.dim[2:]:
        size.dim_value = 12
    return run_onnx(smaller, **{smaller.graph.input[0].name: images.numpy()})[model.graph.output[0].name]


def test_an_encoder_on_fewer_patches_computes_what_transformers_does(folder):
    encoder = ImageEncoder.load(f"hf:{folder / 'tiny'}", SIDE)
    images = torch.randn(3, 3, 12, 12)
    expected = encoder.run_in_torch({names.TENSOR: images})
    found = run_on_fewer_patches(encoder.convert(), encoder.feeder, folder, images)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_streamlined_encoder_computes_the_same_without_its_mask_and_its_layer_scales(folder):
    model = ImageEncoder.load(f"hf:{folder / 'tiny'}", SIDE).convert()
    streamlined = streamline_transformer(model)
    dropped = Counter(node.op_type for node in model.graph.node)
    dropped.subtract(node.op_type for node in streamlined.graph.node)
    assert (dropped["Where"], dropped["Mul"]) == (1, 2)
    feeds = {names.TENSOR: torch.randn(3, 3, SIDE, SIDE).numpy()}
    expected = run_onnx(model, **feeds)[names.EMBEDDING]
    np.testing.assert_allclose(run_onnx(streamlined, **feeds)[names.EMBEDDING], expected, atol=1e-5)


def test_the_file_holds_one_set_of_weights_and_answers_as_evaluate_says(folder):
    model = onnx.load(folder / "fast.onnx")
    onnx.checker.check_model(model, full_check=True)
    weights = [weight for graph in walk_graphs(model.graph) for weight in graph.initializer]
    matrices = Counter(weight.raw_data for weight in weights if weight.data_type == onnx.TensorProto.INT8)
    assert list(matrices.values()) == [1] * 6

    predictor = calwrap.Predictor(folder / "fast.onnx")
    assert predictor.manifest["cascade"]["first"].startswith("the same network at")
    answers = predictor.predict(sorted((folder / "new").glob("*/*")))
    sets = calwrap.evaluate(folder / "fast.onnx", data=folder / "new", ood="gaussian")["sets"]
    assert 0 < sets["T0"]["handed_over"] == pytest.approx(answers["stage"].mean())
    assert sets["T0"]["handed_over"] < 0.5
    assert sets["T0"]["calibrated"]["accuracy"] == pytest.approx((answers["label"] == np.arange(150) // 50).mean())
    assert sets["T0"]["calibrated"]["accuracy"] > 0.9
    assert sets["gaussian"]["only_large_refuses"] < 0.1


def test_one_command_writes_one_model_and_same_makes_a_cascade_again(folder):
    calwrap.export(folder / "model.pt", **FAST, out="again.onnx")
    before = CalibratedFile.read(folder / "fast.onnx")
    again = CalibratedFile.read("again.onnx")
    assert again.manifest.cascade == before.manifest.cascade
    assert hash_backbone(again.first) == hash_backbone(before.first)

    renewed = calwrap.wrap("again.onnx", same=True, data=folder / "new", out="renewed.onnx")["model"]
    assert renewed["cascade"]["kept"] > 0.3
    assert Path("renewed.onnx").stat().st_size < 1.2 * Path("again.onnx").stat().st_size


def test_the_rows_that_certify_shape_no_part_of_the_cascade(folder, monkeypatch):
    taught = []
    pair_scores = distilling._pair_scores

    def record_rows(student, student_scores, teacher):
        is_trained = teacher.large.data.out_of_fold.mask
        own_logits = student.compute_scores(teacher.large.data.rows).logits
        taught.append((is_trained[teacher.fit_only].all(), (own_logits != student_scores.logits).any(1) == is_trained))
        return pair_scores(student, student_scores, teacher)

    monkeypatch.setattr(distilling, "_pair_scores", record_rows)
    made = calwrap.export(folder / "model.pt", **FAST, max_error=0.2, out="promise.onnx")["model"]
    assert made["cascade"] and made["guarantee"]["tested_rows"] == made["data"]["rows"]
    assert taught
    for only_training_rows_teach, logits_are_out_of_fold in taught:
        assert only_training_rows_teach and logits_are_out_of_fold.all()


def test_the_large_model_of_a_cascade_can_be_adapted_and_keeps_its_gate(folder):
    with pytest.raises(calwrap.CalwrapError, match="cannot renew a cascade"):
        calwrap.wrap(folder / "fast.onnx", adapt=folder / "photos", out="adapted.onnx")
    labelled = write_folders(Path("labelled"), "abc", 50, sizes=[(SIDE, SIDE)], seed=2)
    calwrap.wrap(folder / "fast.onnx", data=labelled, out="large.onnx")
    calwrap.wrap("large.onnx", adapt=folder / "photos", out="adapted.onnx")
    sets = calwrap.evaluate("adapted.onnx", data=folder / "new", ood="gaussian")["sets"]
    assert "handed_over" not in sets["T0"]
    assert sets["T0"]["coverage"] > 0.7 > sets["gaussian"]["coverage"]


def train_classifier():
    config = transformers.ViTConfig(**SIZES, image_size=SIDE, intermediate_size=32, id2label=dict(enumerate("abc")))
    network = transformers.ViTForImageClassification(config)
    random = np.random.default_rng(0)
    labels = torch.arange(30) % 3
    images = torch.tensor(np.stack([picture(label, (SIDE, SIDE), random) for label in labels])).permute(0, 3, 1, 2)
    optimiser = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(10):
        optimiser.zero_grad()
        network(images / 127.5 - 1, labels=labels).loss.backward()
        optimiser.step()
    return network.eval()


def test_a_vision_transformer_that_a_user_brings_gets_resampled_positions(folder):
    network = train_classifier()
    calwrap.export(network, data=folder / "photos", **IMAGE_OPTIONS, out="vit.onnx")
    backbone = Backbone.from_file(CalibratedFile.read("vit.onnx"), "cpu")
    images = torch.randn(3, 3, 12, 12)
    expected = network(images, interpolate_pos_encoding=True).logits.detach()
    found = run_on_fewer_patches(backbone.model, backbone.feeder, folder, images)
    np.testing.assert_allclose(found, expected, atol=1e-5)

    made = calwrap.wrap("vit.onnx", same=True, data=folder / "photos", **FAST, out="fast.onnx")["model"]
    assert made["cascade"]["speed_up"] > 1.5
    assert calwrap.evaluate("fast.onnx", data=folder / "new")["sets"]["T0"]["calibrated"]["accuracy"] > 0.9


def test_a_network_that_takes_no_smaller_image_gives_a_plain_file(folder):
    random = np.random.default_rng(0)
    add = Builder("n")
    hidden = add("Relu", add("MatMul", add("Flatten", "x"), random.normal(size=(3 * SIDE * SIDE, 8))))
    add("MatMul", hidden, random.normal(size=(8, 3)), out="y")
    image = declare_tensor("x", np.float32, ["N", 3, SIDE, SIDE])
    model = add.model([image], [declare_tensor("y", np.float32, ["N", 3])])
    with pytest.warns(calwrap.CalwrapWarning, match="cannot be run on a smaller image"):
        made = calwrap.wrap(model, data=folder / "new", **IMAGE_OPTIONS, first="auto", out="plain.onnx")
    assert made["model"]["cascade"] is None
