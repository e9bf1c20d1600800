import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision.models import resnet18

import calwrap
from calwrap.training.architectures import Architecture, build, skip_padding
from calwrap.training.augment import augment
from calwrap.training.checkpoint import Checkpoint
from calwrap.training.recipes import RECIPES
from tests.graphs import pictures


@pytest.mark.parametrize("epochs", [200, 10])
def test_the_mixup_schedule_is_torchs_multistep_with_scaled_milestones(epochs):
    recipe = type(RECIPES["mixup"])(**vars(RECIPES["mixup"]) | {"epochs": epochs})
    optimizer = recipe.make_optimizer([torch.nn.Parameter(torch.zeros(1))])
    reference = torch.optim.lr_scheduler.MultiStepLR(optimizer, [at * epochs // 200 for at in (60, 120, 160)], 0.5)
    for epoch in range(epochs):
        assert recipe.compute_lr((epoch + 0.5) / epochs) == pytest.approx(reference.get_last_lr()[0])
        optimizer.step()
        reference.step()


def test_augmentation_shifts_by_4_turns_by_15_degrees_and_flips_half():
    image = torch.zeros(500, 2, 64, 64)
    image[:, 0, 30:34, 10:14] = image[:, 1, 30:34, 50:54] = 1
    moved = augment(image, torch.Generator().manual_seed(0)).numpy()
    plane = np.arange(64) - 31.5 + 1j * (np.arange(64)[:, None] - 31.5)
    left, right = ((moved[:, c] * plane).sum((1, 2)) / moved[:, c].sum((1, 2)) for c in (0, 1))
    arrow = right - left
    assert 0.42 < (arrow.real < 0).mean() < 0.58
    assert 14 < np.degrees(np.abs(np.arctan(arrow.imag / arrow.real))).max() < 16
    assert np.abs((left + right) / 2).max() == pytest.approx(4 * 2**0.5, abs=0.4)


def test_a_small_stem_keeps_a_small_image_whole():
    network = build(Architecture("resnet18", 10, (3, 32, 32), small_stem=True))
    assert network.maxpool(network.conv1(torch.zeros(1, 3, 32, 32))).shape == (1, 64, 32, 32)


def test_skipping_padding_changes_neither_outputs_nor_gradients():
    plain = resnet18(num_classes=3).double().eval()
    skipping, images = copy.deepcopy(plain), torch.randn(2, 3, 32, 32).double()
    skip_padding(skipping)
    for network in plain, skipping:
        network(images).square().sum().backward()
    torch.testing.assert_close(*([each.grad for each in network.parameters()] for network in (plain, skipping)))


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [(1, 2), (2, 1), (2, 2)])
def test_skipping_padding_keeps_a_bias_and_an_uneven_map(size, stride):
    layer, images = torch.nn.Conv2d(3, 4, 3, stride, padding=1), torch.randn(5, 3, *size)
    expected = layer(images)
    skip_padding(layer)
    torch.testing.assert_close(layer(images), expected)


def test_maxents_weight_follows_the_classes_and_a_heavy_one_is_warned_of(cli):
    np.savez("many.npz", images=pictures(400)[0], labels=np.arange(400) % 100)
    run = ["train", "--data", "many.npz", "--epochs", 1, "--json", "--plugin"]
    assert "use maxent_var:weight=0.0001" in cli(*run, "maxent_var:weight=1,form=global").stderr
    default, given = (cli(*run, spec) for spec in ("maxent_var:form=global", "maxent_var:weight=0.0001,form=global"))
    assert "Warning" not in default.stderr + given.stderr
    assert json.loads(default.stdout)["history"][0]["loss"] == pytest.approx(
        json.loads(given.stdout)["history"][0]["loss"]
    )


def test_an_unfinished_run_resumes_with_its_own_form_of_maxent_and_no_other():
    np.savez("set.npz", images=pictures(90)[0], labels=pictures(90)[1])
    begun = calwrap.train(data="set.npz", plugin="maxent_mean:form=global", epochs=1)
    Path("model.pt").rename("model.pt.partial")
    with pytest.raises(calwrap.CalwrapError, match=r"was started with plugin = .*form=global"):
        calwrap.train(plugin="maxent_mean:form=averaged", resume=True)
    assert calwrap.train(resume=True) == begun
    assert Checkpoint.load(Path("model.pt")).settings.plugin == ("maxent_mean:gamma=1,form=global",)


def test_resuming_with_the_averaged_form_does_not_keep_a_finished_global_run():
    np.savez("set.npz", images=pictures(90)[0], labels=pictures(90)[1])
    calwrap.train(data="set.npz", plugin="maxent_mean:form=global", epochs=1)
    calwrap.train(data="set.npz", plugin="maxent_mean:form=averaged", epochs=1, resume=True)
    assert Checkpoint.load(Path("model.pt")).settings.plugin == ("maxent_mean:gamma=1,form=averaged",)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "options"),
    [
        ("resnet18", {"recipe": "mixup"}),
        ("resnet34", {"recipe": "mixup"}),
        ("densenet121", {"recipe": "maxent", "size": 32}),
        ("vgg16_bn", {"recipe": "mixup", "size": 96}),
        ("timm:resnet18.a1_in1k", {"recipe": "maxent", "pretrained": True}),
    ],
)
def test_each_backbone_exports_and_matches_torch(tmp_path, arch, options):
    images, labels = pictures(24)
    np.savez("set.npz", images=images[..., 0], labels=labels)
    calwrap.train(data="set.npz", arch=arch, epochs=1, lr=1e-3, **options)
    calwrap.export("model.pt", input="tensor")
    checkpoint = Checkpoint.load(tmp_path / "model.pt")
    inputs = torch.randn(3, *checkpoint.architecture.shape)
    expected = checkpoint.build_network()(inputs).detach()
    np.testing.assert_allclose(
        calwrap.Predictor("model.onnx").predict(inputs)["logits"], expected, rtol=1e-3, atol=1e-4
    )
