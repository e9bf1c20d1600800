"""ONNX Runtime sessions that run where they say they run."""

import contextlib
import ctypes
import functools
import io
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from calwrap.errors import CalwrapError, cause, check_choice

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
DEVICES = ("auto", "cpu", "cuda")
# TF32 would move confidences by more than the 1e-5 within which devices must agree.
PROVIDER_OPTIONS: dict[str, dict[str, str]] = {CPU: {}, CUDA: {"use_tf32": "0"}}


def _onnxruntime() -> Any:
    try:
        import onnxruntime

        onnxruntime.set_default_logger_severity(4)  # its failures reach us as exceptions too
    except (ImportError, AttributeError) as error:
        raise CalwrapError(f"ONNX Runtime does not load ({cause(error)}). Run `calwrap doctor`.") from error
    return onnxruntime


@functools.cache
def cuda_problem() -> str | None:
    """Why ONNX Runtime cannot use CUDA, as far as can be told without a model."""
    runtime = _onnxruntime()
    if CUDA not in runtime.get_available_providers():
        return "this ONNX Runtime is a CPU build (onnxruntime-gpu has CUDA)"
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return "no NVIDIA driver is installed"
    if status := driver.cuInit(0):
        return f"the NVIDIA driver offers no device (CUDA error {status})"
    with contextlib.redirect_stdout(io.StringIO()):  # it prints its failures, which would corrupt --json
        runtime.preload_dlls()
    return None


def _no_cuda(problem: str) -> CalwrapError:
    return CalwrapError(f"--device cuda cannot be used: {problem}. Use --device cpu, or run `calwrap doctor`.")


def check_device(device: str) -> None:
    check_choice("--device", device, DEVICES)
    if device == "cuda" and (problem := cuda_problem()):
        raise _no_cuda(problem)


class Session:
    """A model on one provider. `run` may be called from several threads at once."""

    def __init__(self, model: bytes | Path, device: str = "cpu", threads: int = 0) -> None:
        check_device(device)
        runtime = _onnxruntime()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        # Idle workers would otherwise spin on the cores that decoding and other sessions need.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        wanted = [CUDA, CPU] if device != "cpu" and not cuda_problem() else [CPU]
        providers = [(name, PROVIDER_OPTIONS[name]) for name in wanted]
        self._what = "The model" if isinstance(model, bytes) else str(model)
        try:
            with contextlib.redirect_stdout(io.StringIO()) if CUDA in wanted else contextlib.nullcontext():
                self._session = runtime.InferenceSession(model, options, providers)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise CalwrapError(f"{self._what} is not an ONNX model that loads: {_brief(error)}.") from error
        self._session.disable_fallback()
        # Where CUDA fails to load, ONNX Runtime carries on with the CPU and raises nothing.
        self.provider: str = self._session.get_providers()[0]
        if device == "cuda" and self.provider != CUDA:
            raise _no_cuda("ONNX Runtime could not load its CUDA libraries (it needs CUDA 13 and cuDNN 9)")
        self.inputs, self.outputs = self._session.get_inputs(), self._session.get_outputs()
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self._output_names = [output.name for output in self.outputs]

    @property
    def on_cpu(self) -> bool:
        return self.provider == CPU

    def run(self, feeds: Mapping[str, np.ndarray], step: int | None = None) -> dict[str, np.ndarray]:
        """With `step`, only that many rows at a time."""
        if step:
            starts = range(0, len(next(iter(feeds.values()))), step)
            return stacked([self.run({name: rows[at : at + step] for name, rows in feeds.items()}) for at in starts])
        try:
            return dict(zip(self._output_names, self._session.run(None, feeds), strict=True))
        except Exception as error:
            raise CalwrapError(f"{self._what} failed on this input: {_brief(error)}.") from error


def stacked(parts: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _brief(error: Exception) -> str:
    message = " ".join(str(error).split()).split(" : ", 3)[-1]
    return cause(ValueError(message.rpartition("Status Message: ")[2]))
