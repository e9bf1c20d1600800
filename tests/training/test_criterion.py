"""Plugins in a training loop that is not calwrap's."""

import copy
import pickle
import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn import functional

import calwrap
from calwrap.plugin import Context, Loss
from calwrap.plugin.discovery import discover
from calwrap.plugin.specs import choose_plugins

SPECS = [*discover().plugins, "maxent_mean:form=local", "maxent_var:form=global", "mixup+focal"]
TRAINING_LABELS = [0, 0, 0, 1, 1, 2, 3, 3]
PRIOR = torch.tensor([3, 2, 1, 2]) / 8
LABELS = torch.tensor([2, 0, 3, 1])  # as many rows as classes, where labels would broadcast against the logits
PAGE = Path(__file__).parents[2] / "docs/plugins.md"


@pytest.fixture
def logits():
    return torch.randn(4, 4, requires_grad=True)


def make(spec):
    return calwrap.criterion(spec, labels=TRAINING_LABELS)


@pytest.mark.parametrize(
    "targets",
    [LABELS, torch.tensor([2, -100, 3, -100]), torch.eye(4).softmax(1), LABELS.to(torch.uint8)],
    ids=["labels", "ignored", "soft", "bytes"],
)
def test_ce_has_the_value_and_gradient_of_torchs_own(logits, targets):
    found = make("ce")(logits, targets)
    expected = nn.CrossEntropyLoss()(logits, targets)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(torch.autograd.grad(found, logits), torch.autograd.grad(expected, logits))


def test_focal_with_labels_follows_its_formula(logits):
    p = logits.softmax(1)[range(4), LABELS]
    torch.testing.assert_close(make("focal:gamma=2")(logits, LABELS), -((1 - p) ** 2 * p.log()).mean())


@pytest.mark.parametrize("spec", SPECS)
def test_labels_and_soft_targets_give_the_loss_that_train_uses(spec, logits):
    soft = functional.one_hot(LABELS).float()
    expected = choose_plugins([spec])[-1].build(Context(PRIOR, torch.device("cpu"), torch.Generator()))(logits, soft)
    criterion = make(spec)
    assert isinstance(criterion, nn.Module) and not criterion.state_dict()
    for same in criterion, copy.deepcopy(criterion).half(), pickle.loads(pickle.dumps(criterion)):
        torch.testing.assert_close(same(logits, LABELS), expected)
        torch.testing.assert_close(same(logits, soft.double()), expected)


@pytest.mark.parametrize("spec", SPECS)
def test_autocast_and_inference_mode_change_nothing_even_on_the_first_call(spec):
    rounded = torch.randn(4, 4).bfloat16().requires_grad_()
    expected = make(spec)(rounded.float(), LABELS)
    criterion = copy.deepcopy(make(spec))  # which has yet to build its functions
    with torch.inference_mode(), torch.autocast("cpu"):
        assert criterion(rounded, LABELS) == expected
    with torch.autocast("cpu"):
        loss = criterion(rounded, LABELS)
        images, targets = criterion.transform(torch.randn(4, 3, 2, 2).bfloat16(), LABELS)
    loss.backward()
    assert loss == expected and rounded.grad.isfinite().all()
    assert (loss.dtype, images.dtype, targets.dtype) == (torch.float32, torch.bfloat16, torch.float32)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("spec", SPECS)
def test_it_follows_its_inputs_to_a_gpu(spec, logits):
    criterion = make(spec)
    torch.testing.assert_close(criterion(logits.cuda(), LABELS).cpu(), criterion(logits, LABELS))
    assert all(tensor.is_cuda for tensor in criterion.transform(torch.randn(4, 3, 2, 2).cuda(), LABELS))


def test_mixup_blends_images_as_it_blends_targets_and_follows_torchs_seed():
    images = functional.one_hot(LABELS).float().view(4, 4, 1, 1)
    criterion = make("mixup:alpha=5")
    torch.manual_seed(1)
    mixed, targets = criterion.transform(images, LABELS)
    torch.testing.assert_close(mixed.flatten(1), targets)
    assert not torch.equal(mixed, images)
    assert not torch.equal(make("mixup:alpha=5").transform(images, LABELS)[0], mixed)
    torch.manual_seed(1)
    assert torch.equal(criterion.transform(images, LABELS)[0], mixed)
    assert make("focal").transform(images, LABELS)[0] is images


def test_training_without_the_transform_is_warned_of_and_validating_is_not(logits):
    criterion = make("mixup")
    with warnings.catch_warnings(action="error"):
        criterion(logits.detach(), LABELS)
    with pytest.warns(calwrap.CalwrapWarning, match="mixup has no effect"):
        criterion(logits, LABELS)


@dataclass(frozen=True)
class FirstShare(Loss):
    name = "first_share"

    def build(self, context):
        return lambda logits, targets: context.prior[0]


@pytest.mark.parametrize(
    "form",
    [list, np.array, torch.tensor, pd.Series, np.float32, lambda labels: np.eye(4)[labels], lambda y: [*y, -100]],
)
def test_an_instance_gets_the_prior_from_any_form_of_labels(form):
    assert calwrap.criterion(FirstShare(), labels=form(TRAINING_LABELS))(torch.zeros(4, 4), LABELS) == 3 / 8


def test_classes_that_the_training_labels_lack_must_be_declared(logits):
    with pytest.raises(calwrap.CalwrapError, match="classes=4"):
        calwrap.criterion("maxent_var", labels=[0, 1, 2])(logits, LABELS)
    assert calwrap.criterion("maxent_var", labels=[0, 1, 2], classes=4)(logits, LABELS).isfinite()


@pytest.mark.parametrize(
    ("shape", "targets", "message"),
    [
        ((4, 4), LABELS.float(), "float32 of shape [4]"),
        ((4, 4), LABELS[:, None], "int64 of shape [4, 1]"),
        ((4, 4), LABELS[:1], "int64 of shape [1]"),
        ((4, 4), torch.ones(4, 1), "float32 of shape [4, 1]"),
        ((4, 4), torch.ones(1, 4) / 4, "float32 of shape [1, 4]"),
        ((4, 4), functional.one_hot(LABELS), "int64 of shape [4, 4]"),
        ((4, 4), [2, 0, 3, 1], "They are list"),
        ((4, 4), LABELS + 1, "A label is 4"),
        ((4, 4), LABELS - 1, "A label is -1"),
        ((4, 3), LABELS, "count from 0"),
        ((4,), LABELS, "shape [N, 4]"),
        ((4, 4, 4), LABELS, "shape [N, 4]"),
    ],
)
def test_wrong_shapes_and_labels_are_errors(shape, targets, message):
    with pytest.raises(calwrap.CalwrapError, match=re.escape(message)):
        make("focal")(torch.zeros(shape), targets)


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (torch.zeros(3, 2), LABELS, r"shape \[3\]"),
        (torch.zeros(4, 2, dtype=torch.uint8), LABELS, "needs inputs that are floats"),
        (torch.zeros(2, 2), torch.tensor([0, -100]), "Every row needs a label"),
    ],
)
def test_a_batch_that_cannot_be_mixed_is_an_error(images, labels, message):
    with pytest.raises(calwrap.CalwrapError, match=message):
        make("mixup").transform(images, labels)


@pytest.mark.parametrize("labels", [[], ["cat", "dog"], [1, 1], [-1, 1], [0, 0.5], [0, np.nan], [[0], [1]], 10])
def test_training_labels_that_give_no_prior_are_errors(labels):
    with pytest.raises(calwrap.CalwrapError, match="labels="):
        calwrap.criterion("ce", labels=labels)


def run_example(position):
    names = {}
    exec(re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[position], names)
    return names


def test_the_pages_plain_loop_learns():
    names = run_example(0)
    predicted = names["network"](names["training_images"]).argmax(1)
    assert (predicted == names["training_labels"]).float().mean() > 0.9


def test_the_pages_trainer_learns_and_reports_the_criterion_even_with_accumulation():
    from transformers import Trainer, TrainingArguments

    names = run_example(1)
    model = names["model"].cpu()
    rows = names["rows"]
    labels = torch.tensor([row["labels"] for row in rows])
    logits = model.eval()(torch.stack([row["input_ids"] for row in rows])).logits
    assert (logits.argmax(1) == labels).float().mean() > 0.9

    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0
    arguments = TrainingArguments(
        "runs", max_steps=1, per_device_train_batch_size=20, gradient_accumulation_steps=3, use_cpu=True, report_to=[]
    )
    step = Trainer(model, arguments, train_dataset=rows, compute_loss_func=names["compute_loss"]).train()
    assert step.training_loss == pytest.approx(names["criterion"](logits, labels).item(), rel=1e-3)
