import io
import json
import os
from pathlib import Path
from types import SimpleNamespace

import joblib
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx.shape_inference import infer_shapes
from sklearn.linear_model import LogisticRegression

import calwrap
from calwrap.runtime import diagnosis, sessions
from calwrap.training.capture import CapturedStep
from calwrap.training.trainer import Trainer
from tests.graphs import cnn, pictures

FIRST_FILE = Path(__file__).parents[1] / "format_1/model.onnx"
no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")


@no_gpu
def test_cuda_that_cannot_load_is_an_error_and_writes_no_cache(cli, checkpoint, exported, empty_cache):
    for command in ["train"], ["export", checkpoint], ["evaluate", exported], ["predict", exported, "."]:
        cli(*command, "--device", "cuda", fails="--device cuda cannot be used: ")
    assert not list(empty_cache.glob("*.h5"))


@no_gpu
def test_a_session_that_quietly_fell_back_to_the_cpu_is_caught(cli, exported, monkeypatch):
    monkeypatch.setattr(sessions, "find_cuda_problem", lambda: None)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("Failed to load libcurand.so.10: no such file"))
    monkeypatch.setattr(sessions, "_preload_cuda_libraries", sessions._preload_cuda_libraries.__wrapped__)
    done = cli("predict", exported, ".", "--device", "cuda", fails="could not load its CUDA libraries")
    assert "libcurand.so.10" in done.stderr and not done.stdout
    with pytest.warns(calwrap.CalwrapWarning, match="runs on the CPU.*libcurand"):
        assert calwrap.Predictor(exported).provider == "CPUExecutionProvider"


@pytest.fixture
def faulty_gpu(monkeypatch):
    """A provider that computes on the CPU, and spoils all resizing in the types of the set that this returns."""
    real, faults = onnxruntime.InferenceSession, {onnx.TensorProto.UINT8}

    def session(model, options, providers, enable_fallback):
        if providers[0][0] != sessions.CUDA:
            return real(model, options, providers)
        graph = onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(model)
        types = {each.name: each.type.tensor_type.elem_type for each in infer_shapes(graph).graph.value_info}
        for node in graph.graph.node:
            if node.op_type == "Resize" and types[node.input[0]] in faults:
                node.attribute.append(onnx.helper.make_attribute("coordinate_transformation_mode", "asymmetric"))
            if node.op_type == "Abs" and node.name.startswith("calwrap/prefix/") and onnx.TensorProto.FLOAT in faults:
                node.op_type = "Neg"
        made = real(graph.SerializeToString(), options, [sessions.CPU])
        made.get_providers = lambda: [sessions.CUDA]
        return made

    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    monkeypatch.setattr(sessions, "find_cuda_problem", lambda: None)
    monkeypatch.setattr(sessions, "find_nodes_on_cpu", lambda session: [])
    monkeypatch.setattr(sessions.Session, "_run_bound", lambda self, feeds: self._session.run(None, feeds))
    return faults


def test_new_files_and_the_first_ones_avoid_a_gpus_uint8_resize(faulty_gpu, exported):
    for file in exported, FIRST_FILE:
        cpu, cuda = (calwrap.Predictor(file, device=device) for device in ("cpu", "cuda"))
        images = np.random.default_rng(0).integers(0, 256, (4, 30, 50, 3), np.uint8)
        assert cuda.provider == sessions.CUDA
        np.testing.assert_allclose(cuda.predict(images)["confidence"], cpu.predict(images)["confidence"], atol=1e-5)


def test_a_provider_that_differs_from_the_cpu_gives_no_answer(cli, faulty_gpu, exported):
    faulty_gpu.add(onnx.TensorProto.FLOAT)
    for command in ["predict", exported, "."], ["serve", exported]:
        cli(*command, fails="other results on CUDAExecutionProvider than on the CPU")


def test_a_providers_own_failure_is_named_and_not_blamed_on_the_model(cli, exported, monkeypatch):
    real = onnxruntime.InferenceSession

    def session(model, options, providers, enable_fallback=True):
        if providers[0][0] == sessions.CUDA and not enable_fallback:
            raise RuntimeError(
                f"cuda_call.cc:129 {'std::conditional_t<T> ' * 30} CUDA failure 2: out of memory ; GPU=0"
            )
        return real(model, options, [sessions.CPU])

    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    monkeypatch.setattr(sessions, "find_cuda_problem", lambda: None)
    cli("predict", exported, ".", "--device", "cuda", fails="cannot be used: CUDA failure 2: out of memory.")
    with pytest.warns(calwrap.CalwrapWarning, match="runs on the CPU: CUDA failure 2"):
        assert calwrap.Predictor(exported).provider == sessions.CPU
    with pytest.raises(calwrap.CalwrapError, match="not an ONNX model"):
        calwrap.Predictor(b"damaged", device="cuda")


def test_more_ranks_than_gpus_share_them(monkeypatch):
    driver = SimpleNamespace(cuDeviceGetCount=lambda count: setattr(count.contents, "value", 2))
    monkeypatch.setattr(sessions, "_load_driver", lambda: driver)
    for rank, gpu in enumerate([0, 1, 0, 1]):
        monkeypatch.setenv("LOCAL_RANK", str(rank))
        assert sessions.find_own_gpu() == gpu


def test_a_module_is_compared_with_its_graph_in_full_precision():
    seen, convolutions = [], torch.backends.cudnn.conv
    module = torch.nn.Linear(4, 3)
    module.register_forward_hook(
        lambda *_: seen.append(None if torch.compiler.is_compiling() else convolutions.fp32_precision)
    )
    calwrap.export(module, data=(np.random.default_rng(0).random((60, 4), np.float32), np.arange(60) % 3))
    assert (seen[0], convolutions.fp32_precision) == ("ieee", "tf32")


def test_a_full_gpu_gives_a_short_error(cli, monkeypatch):
    def step(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(Trainer, "step", step)
    cli("train", "--epochs", 1, fails="Out of memory")


def test_a_short_batch_that_finds_no_memory_frees_the_captured_graph():
    def step(pixels, labels):
        if captured._graph is not None:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return pixels.sum()

    captured = CapturedStep(step)
    captured._inputs, captured._graph, captured._output = (torch.ones(4), torch.ones(4)), object(), None
    assert [captured(torch.ones(rows), torch.ones(rows)) for rows in (3, 4)] == [3, 4]


def test_triton_keeps_the_first_files_off_the_gpu(cli, exported):
    for file, placed in (FIRST_FILE, True), (exported, False):
        assert ("wrap it again" in cli("inspect", file, "--triton", "repo").stdout) == placed
        config = Path("repo/model/config.pbtxt").read_text()
        assert ("KIND_CPU" in config) == placed != ("use_tf32" in config)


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
    found = sessions.find_nodes_on_cpu(onnxruntime.InferenceSession(exported, options, [sessions.CPU]))
    assert {"MatMul", "Softmax"} <= set(found) and not {"Shape", "Conv"} & set(found)


@pytest.fixture
def cuda_sessions(monkeypatch):
    """A provider that leaves every step to the CPU. This returns the options of each session that was opened on it."""
    real = onnxruntime.InferenceSession
    opened = []

    def session(model, options, providers, enable_fallback):
        made = real(model, options, [sessions.CPU])
        if providers[0][0] == sessions.CUDA:
            opened.append(providers[0][1])
            made.get_providers = lambda: [sessions.CUDA]
        return made

    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    monkeypatch.setattr(sessions, "find_cuda_problem", lambda: None)
    monkeypatch.setattr("calwrap.scoring.backbone.find_cuda_problem", lambda: None)
    monkeypatch.setattr(sessions.Session, "_run_bound", lambda self, feeds: self._session.run(None, feeds))
    return opened


@pytest.mark.parametrize(("half", "use_tf32"), [(False, "0"), (True, "1")])
def test_only_float16_convolutions_keep_the_tensor_cores(cli, cuda_sessions, half, use_tf32):
    calwrap.wrap(cnn(half=half), data=pictures(300), size=16, out="m.onnx")
    assert calwrap.Predictor("m.onnx").provider == sessions.CUDA
    assert {options["use_tf32"] for options in cuda_sessions} == {use_tf32}
    cli("inspect", "m.onnx", "--triton", "repo")
    assert f'key: "use_tf32" value: "{use_tf32}"' in Path("repo/m/config.pbtxt").read_text()


def test_a_file_from_an_estimator_opens_cuda_only_when_asked_to(cli, cuda_sessions):
    inputs = np.random.default_rng(0).normal(size=(600, 3))
    labels = (inputs[:, 0] > inputs[:, 1] ** 2 - 1).astype(int)
    estimator = LogisticRegression().fit(inputs[:200], labels[:200])
    calwrap.wrap(estimator, data=(inputs[200:400], labels[200:400]), out="m.onnx")
    calwrap.wrap("m.onnx", data=(inputs[200:400], labels[200:400]), out="again.onnx")
    assert calwrap.Predictor("m.onnx").provider == sessions.CPU
    calwrap.evaluate("m.onnx", data=(inputs[400:], labels[400:]))
    cli("inspect", "m.onnx", "--triton", "repo")
    assert "KIND_CPU" in Path("repo/m/config.pbtxt").read_text()
    assert not cuda_sessions
    assert calwrap.Predictor("m.onnx", device="cuda").provider == sessions.CUDA


def test_an_integer_layer_that_stays_on_the_cpu_is_announced(cuda_sessions):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 18]>
        layer (uint8[N, 2] values, int8[2, 2] weights) => (int32[N, 2] sums) {
            sums = MatMulInteger(values, weights)
        }""")
    with pytest.warns(calwrap.CalwrapWarning, match="run on the CPU: MatMulInteger"):
        sessions.Session(model.SerializeToString(), "cuda")


@pytest.mark.parametrize(
    ("cpu_max", "variable", "threads"),
    [("250000 100000", "", 3), ("50000 100000", "", 1), ("max 100000", "", 0), ("200000 100000", "5", 5)],
)
def test_threads_follow_a_containers_cpu_quota(exported, monkeypatch, cpu_max, variable, threads):
    """The host has 64 cores. With no quota, 0 leaves the choice to ONNX Runtime."""
    quota_file = "/sys/fs/cgroup/cpu.max"
    exists = os.path.exists
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(64)), raising=False)
    monkeypatch.setattr(os.path, "exists", lambda path: path == quota_file or exists(path))
    monkeypatch.setattr(joblib.externals.loky.backend.context, "open", lambda path: io.StringIO(cpu_max), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert sessions.Session(exported)._session.get_session_options().intra_op_num_threads == threads
