"""The CUDA paths. They skip without a GPU."""

import numpy as np
import pytest
import torch

import calwrap
from calwrap.data.loading import load
from calwrap.training import capture, trainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("recipe", ["quick", "mixup"])
def test_a_captured_step_trains_as_well_as_a_plain_one(monkeypatch, recipe):
    def accuracy():
        options = {"plugin": ["mixup", "maxent_var"], "recipe": recipe, "epochs": 12, "batch_size": 32}
        return calwrap.train(device="cuda", **options)["history"][-1]["sets"]["T0"]["accuracy"]

    monkeypatch.setattr(capture, "warn", pytest.fail)
    captured = accuracy()
    monkeypatch.setattr(trainer, "CapturedStep", lambda step, generator: step)
    assert captured == pytest.approx(accuracy(), abs=0.1)


def test_each_replay_draws_new_random_numbers():
    generator, batch = torch.Generator("cuda").manual_seed(0), torch.zeros(2, device="cuda")
    step = capture.CapturedStep(lambda *_: torch.rand(1, generator=generator, device="cuda"), generator)
    assert len({step(batch, batch).item() for _ in range(10)}) == 10


def test_cpu_and_cuda_agree_away_from_the_cut_offs(exported):
    rows = load("digits").split("all")
    predictors = [calwrap.Predictor(exported, device=device) for device in ("cpu", "cuda")]
    cpu, cuda = (each.predict(rows.source.images(rows.index, 1)) for each in predictors)
    manifest = predictors[1].manifest
    clear = (abs(cpu["confidence"] - manifest["threshold"]) > 1e-5) & (
        abs(cpu["novelty"] - manifest["novelty_threshold"]) > 1e-5
    )
    assert predictors[1].provider == "CUDAExecutionProvider"
    for name in "label", "reason":
        np.testing.assert_array_equal(cpu[name][clear], cuda[name][clear])
