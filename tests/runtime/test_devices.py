import json

import numpy as np
import onnxruntime
import pytest
import torch

import calwrap
from calwrap.runtime import diagnosis, sessions

no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")


@no_gpu
def test_cuda_that_cannot_load_is_an_error_and_writes_no_cache(cli, checkpoint, exported, empty_cache):
    for command in ["train"], ["export", checkpoint], ["evaluate", exported], ["predict", exported, "."]:
        cli(*command, "--device", "cuda", fails="--device cuda cannot be used: ")
    assert not list(empty_cache.glob("*.h5"))


@no_gpu
def test_a_session_that_quietly_fell_back_to_the_cpu_is_caught(cli, exported, monkeypatch):
    monkeypatch.setattr(sessions, "cuda_problem", lambda: None)
    cli("predict", exported, ".", "--device", "cuda", fails="could not load its CUDA libraries")
    assert calwrap.Predictor(exported).provider == "CPUExecutionProvider"


def test_doctor_passes_a_sound_installation(cli):
    found = json.loads(cli("doctor", "--json").stdout)
    assert found["problems"] == [] and found["devices"]["inference on cpu"] == "works"


def test_doctor_gives_the_repair_for_two_runtimes(cli, monkeypatch):
    monkeypatch.setattr(diagnosis, "version", lambda name: "1.32.0")
    printed = cli("doctor", fails="").stdout
    assert "both installed" in printed and "pip uninstall -y onnxruntime onnxruntime-gpu && pip install" in printed


def test_io_binding_gives_the_same_outputs(exported):
    session, feeds = (
        sessions.Session(exported),
        {"image": np.random.default_rng(0).integers(0, 256, (4, 9, 18, 1), np.uint8)[:, :, ::2]},
    )
    for bound, plain in zip(session._run_bound(feeds), session.run(feeds).values(), strict=True):
        np.testing.assert_array_equal(bound, plain)


def test_steps_left_to_the_cpu_are_found(exported):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    found = sessions.nodes_on_cpu(onnxruntime.InferenceSession(exported, options, [sessions.CPU]))
    assert {"Resize", "Softmax"} <= set(found) and not {"Shape", "Conv"} & set(found)
