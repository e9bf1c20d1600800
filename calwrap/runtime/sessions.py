"""Open ONNX Runtime sessions, and make sure that each runs on the device that it claims and agrees with the CPU."""

import contextlib
import ctypes
import functools
import io
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from calwrap.graph import names
from calwrap.schema.errors import CalwrapError, check_choice, join_names, summarise_error
from calwrap.schema.flags import Flag
from calwrap.schema.manifest import Manifest
from calwrap.system.notices import warn
from calwrap.system.processor import count_usable_cores

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
PIXEL_STEPS = {"Transpose", "MatMul", "Resize", "Slice"}  # the operators of preprocessing that work on whole images
# Where one of these is left to the CPU, so is most of the model's work.
INTEGER_LAYERS = {"MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "QLinearMatMul", "QGemm"}
INTEGER_LAYERS |= {"ConvInteger", "QLinearConv"}
CHECKED_ROWS = 3  # that a GPU must answer as the CPU does, before it is trusted
TOLERANCE = 0.005  # of that check, relative to each value and to the largest one
LARGEST = 1e3  # a larger value is a mask, and does not set the scale
DEVICES = ("auto", "cpu", "cuda")
# TF32 would move confidences by more than the 1e-5 within which devices must agree.
PROVIDER_OPTIONS: dict[str, dict[str, str]] = {CPU: {}, CUDA: {"use_tf32": "0"}}


def _import_onnxruntime() -> Any:
    """Import ONNX Runtime and return the module, or say how to repair an install that is broken."""
    try:
        import onnxruntime
        from onnxruntime import InferenceSession  # noqa: F401  (a half-removed install imports, and is empty)
    except (ImportError, AttributeError) as error:
        raise CalwrapError(f"ONNX Runtime does not load ({summarise_error(error)}). Run `calwrap doctor`.") from error
    return onnxruntime


@functools.cache
def find_cuda_problem() -> str | None:
    """Return why ONNX Runtime cannot use CUDA, as far as can be told without a model, or None if it can."""
    runtime = _import_onnxruntime()
    if CUDA not in runtime.get_available_providers():
        return "this ONNX Runtime is a CPU build (onnxruntime-gpu has CUDA)"
    try:
        driver = _load_driver()
    except OSError:
        return "no NVIDIA driver is installed"
    if status := driver.cuInit(0):
        return f"the NVIDIA driver offers no device (CUDA error {status})"
    _preload_cuda_libraries()
    return None


def _load_driver() -> Any:
    """Load the NVIDIA driver's library. Raise OSError if there is none."""
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def find_own_gpu() -> int:
    """Return the number of this process's GPU. Under torchrun, the ranks take the GPUs in turn, and may share them."""
    rank = int(os.environ.get("LOCAL_RANK", 0))
    if not rank:
        return 0
    count = ctypes.c_int()
    _load_driver().cuDeviceGetCount(ctypes.pointer(count))
    return rank % max(1, count.value)


@functools.cache
def _preload_cuda_libraries() -> list[str]:
    """Load CUDA's libraries, and return the failures. ONNX Runtime would print them, which would corrupt --json."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        _import_onnxruntime().preload_dlls()
    return [line.rstrip(". ") for line in printed.getvalue().splitlines() if line.startswith("Failed")]


def _describe_library_problem() -> str:
    """Return the words for CUDA libraries that did not load, with the command that installs them."""
    named = f" ({join_names(_preload_cuda_libraries(), 2)})" if _preload_cuda_libraries() else ""
    return (
        f'ONNX Runtime could not load its CUDA libraries{named}; pip install "onnxruntime-gpu[cuda,cudnn]" brings them'
    )


def _make_cuda_error(problem: str) -> CalwrapError:
    """Return the error for someone who asked for CUDA, and cannot have it because of this problem."""
    return CalwrapError(
        f"{Flag('device', 'cuda')} cannot be used: {problem}. Use {Flag('device', 'cpu')}, or run `calwrap doctor`."
    )


def check_device(device: str) -> None:
    """Raise an error for a device that is unknown, or "cuda" where it cannot be used."""
    check_choice(Flag("device"), device, DEVICES)
    if device == "cuda" and (problem := find_cuda_problem()):
        raise _make_cuda_error(problem)


def reaches_cuda(device: str) -> bool:
    """Return whether a session on this device would try CUDA."""
    return device != "cpu" and not find_cuda_problem()


def is_for_the_cpu(manifest: Manifest) -> bool:
    """Return whether the file is int8 or comes from an estimator. CUDA lacks the kernels for much of either."""
    return bool(manifest.quantization) or manifest.source["kind"] == "estimator"


def choose_device_for_file(manifest: Manifest, device: str) -> str:
    """Return the device on which a calibrated file runs, when this one is asked for."""
    return "cpu" if device == "auto" and is_for_the_cpu(manifest) else device


def choose_cuda_options(model: bytes | Path) -> dict[str, str]:
    """Return the options of the CUDA provider for this model.

    Without TF32, ONNX Runtime keeps every convolution off the tensor cores, even one in float16. Such a model already
    rounds to TF32's ten bits, so it keeps TF32.
    """
    import onnx

    from calwrap.graph.precision import convolves_in_float16

    parsed = onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(model)
    return PROVIDER_OPTIONS[CUDA] | ({"use_tf32": "1"} if convolves_in_float16(parsed) else {})


@dataclass(frozen=True)
class Threads:
    """How many threads a session uses, and whether they spin while they wait."""

    count: int = 0  # 0 is all the usable cores, or as many as OMP_NUM_THREADS allows NumPy and torch
    spin: bool = True  # between the steps of a run, which is quicker unless other threads need those cores


ALL_CORES = Threads()


def choose_thread_count() -> int:
    """Return how many threads a session may use.

    That is 0, for ONNX Runtime's own choice, only where the whole machine may be used: it knows of no CPU quota.
    """
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    if allowed.isdecimal() and int(allowed):
        return int(allowed)
    cores = count_usable_cores()
    return 0 if cores == os.cpu_count() else cores


def _open_session(
    model: bytes | Path, threads: Threads, providers: list[tuple[str, dict[str, str]]], optimise: bool = True
) -> Any:
    """Open an ONNX Runtime session on these providers, each given with its options."""
    runtime = _import_onnxruntime()
    options = runtime.SessionOptions()
    if not optimise:
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = threads.count or choose_thread_count()
    options.log_severity_level = 4  # this session's alone: its failures reach us as exceptions too
    # Idle workers would otherwise spin on the cores that decoding and other sessions need.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(threads.spin)))
    if len(providers) > 1:
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    # With its fallback, ONNX Runtime would swallow a provider's error, and carry on with the CPU.
    return runtime.InferenceSession(model, options, providers, enable_fallback=False)


def _open_on_cuda(model: bytes | Path, threads: Threads) -> tuple[Any, str | None]:
    """Try to open the model on CUDA. Return the session, if any opened, and the reason if it is not on CUDA."""
    try:
        providers = [(CUDA, choose_cuda_options(model) | {"device_id": str(find_own_gpu())}), (CPU, {})]
        with contextlib.redirect_stdout(io.StringIO()):
            session = _open_session(model, threads, providers)
    except Exception as error:  # if the fault is the model's, opening it on the CPU will say so
        return None, _shorten_error(error)
    # Where its libraries are missing, ONNX Runtime still takes the CPU and raises nothing.
    return session, _describe_library_problem() if session.get_providers()[0] == CPU else None


class Session:
    """A model on one provider. `run` may be called from several threads at once.

    Without `optimise`, a model opens sooner on the CPU, but its last digits may differ from a deployed one's.
    """

    def __init__(
        self,
        model: bytes | Path,
        device: str = "cpu",
        threads: Threads = ALL_CORES,
        title: str = "The model",
        optimise: bool = True,
    ) -> None:
        check_device(device)
        self._title = title if isinstance(model, bytes) else str(model)
        session = problem = None
        if reaches_cuda(device):
            session, problem = _open_on_cuda(model, threads)
        try:
            self._session = session or _open_session(model, threads, [(CPU, {})], optimise)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise CalwrapError(f"{self._title} is not an ONNX model that loads: {_shorten_error(error)}.") from error
        if problem and device == "cuda":
            raise _make_cuda_error(problem)
        if problem:
            warn(f"There is a GPU, but this runs on the CPU: {problem}.")
        self.provider: str = self._session.get_providers()[0]
        self._unchecked = None if self.on_cpu else model  # kept until its results have been compared with the CPU's
        self.inputs = self._session.get_inputs()
        self.outputs = self._session.get_outputs()
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self._input_names = {port.name for port in self.inputs}
        self._output_names = [output.name for output in self.outputs]
        has_strings = any("string" in port.type for port in (*self.inputs, *self.outputs))
        self._uses_binding = not self.on_cpu and not has_strings
        if not self.on_cpu and (strays := find_nodes_on_cpu(self._session)):
            warn(f"CUDA has no kernel for these steps of the file, so they run on the CPU: {join_names(strays)}.")

    @property
    def on_cpu(self) -> bool:
        return self.provider == CPU

    def run(self, feeds: Mapping[str, np.ndarray], step: int | None = None) -> dict[str, np.ndarray]:
        """Return the outputs by name.

        With `step`, run that many rows at a time. Feeds that are not inputs are ignored.
        """
        if step:
            starts = range(0, len(next(iter(feeds.values()))), step)
            batches = ({name: rows[start : start + step] for name, rows in feeds.items()} for start in starts)
            return concatenate_arrays([self.run(batch) for batch in batches])
        feeds = {name: values for name, values in feeds.items() if name in self._input_names}
        if self._unchecked is not None:
            self._check_against_cpu(self._unchecked, {name: values[:CHECKED_ROWS] for name, values in feeds.items()})
        return self._run(feeds)

    def _check_against_cpu(self, model: bytes | Path, feeds: Mapping[str, np.ndarray]) -> None:
        """Raise an error unless these rows come out on this provider as they do on the CPU."""
        expected = Session(model).run(feeds)
        found = self._run(feeds)
        if differing := [name for name in expected if not _outputs_agree(found[name], expected[name])]:
            raise CalwrapError(
                f"{self._title} gives other results on {self.provider} than on the CPU, in {join_names(differing, 3)}, "
                f"so its answers there cannot be trusted. Use {Flag('device', 'cpu')}."
            )
        self._unchecked = None

    def _run(self, feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Run the model once, and turn any failure into a short error."""
        try:
            outputs = self._run_bound(feeds) if self._uses_binding else self._session.run(None, feeds)
            return dict(zip(self._output_names, outputs, strict=True))
        except Exception as error:
            raise CalwrapError(f"{self._title} failed on this input: {_shorten_error(error)}.") from error

    def _run_bound(self, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """Run with I/O binding: each input is copied to the device once, and the outputs are fetched together."""
        binding = self._session.io_binding()
        contiguous = {name: np.ascontiguousarray(values) for name, values in feeds.items()}  # alive until it has run
        for name, values in contiguous.items():
            binding.bind_cpu_input(name, values)
        for name in self._output_names:
            binding.bind_output(name, *(("cpu", 0) if self.on_cpu else ("cuda", find_own_gpu())))
        self._session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()


def _outputs_agree(found: np.ndarray, expected: np.ndarray) -> bool:
    """Return whether two outputs have the same shape and, if they are floats, nearly the same values.

    A label or a flag may turn on the last digit of a float, so its values are not compared.
    """
    if found.shape != expected.shape or expected.dtype.kind != "f":
        return found.shape == expected.shape
    scale = np.abs(expected[np.abs(expected) < LARGEST]).max(initial=1)
    return np.allclose(found, expected, TOLERANCE, TOLERANCE * scale, equal_nan=True)


def find_nodes_on_cpu(session: Any) -> list[str]:
    """Return the operators left to the CPU among the integer layers, the head and the prefix's steps on pixels."""
    parts = (part for part in session.get_provider_graph_assignment_info() if part.ep_name == CPU)
    return sorted({node.op_type for part in parts for node in part.get_nodes() if _belongs_on_the_gpu(node)})


def _belongs_on_the_gpu(node: Any) -> bool:
    """Return whether it would cost much time to leave this node to the CPU."""
    if node.name.startswith(names.PREFIX):
        return node.op_type in PIXEL_STEPS
    return node.name.startswith(names.HEAD) or node.op_type in INTEGER_LAYERS


def concatenate_arrays(parts: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Concatenate the arrays of each name over all the parts, along their rows."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _shorten_error(error: Exception) -> str:
    """Return the cause in one of ONNX Runtime's errors, without its status codes and C++ signatures."""
    message = " ".join(str(error).split()).split(" : ", 3)[-1]
    if failure := re.search(r"(CUDA|CUDNN|CUBLAS) failure[^;]*", message):  # it comes after a long C++ signature
        return summarise_error(ValueError(failure[0].strip()))
    return summarise_error(ValueError(message.rpartition("Status Message: ")[2]))
