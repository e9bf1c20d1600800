"""Convert a network with torch's exporter, and check that the graph computes what the network does."""

import contextlib
import hashlib
import io
import logging
import warnings
from collections.abc import Callable

import numpy as np
import onnx
import torch

from calwrap.errors import CalwrapError, cause
from calwrap.files import cache_home, write_atomically
from calwrap.graph import names
from calwrap.graph.assembly import free_names
from calwrap.graph.builder import OPSET
from calwrap.graph.edits import rename, scrub
from calwrap.notices import note

TOLERANCE = 1e-3  # of the largest logit; float32 sums in another order stay far below it


def trace(network: torch.nn.Module, example: torch.Tensor) -> onnx.ModelProto:
    """A backbone from `input` to `calwrap/logits`, with a dynamic batch. The network is in eval mode."""
    note("Converting the network to ONNX")
    example = torch.cat([example[:1]] * 2)  # an example batch of 1 would fix the batch size
    quiet = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            program = torch.onnx.export(
                network, (example,), dynamo=True, opset_version=OPSET, dynamic_shapes=({0: "N"},), verbose=False
            )
    except Exception as error:
        raise CalwrapError(f"torch cannot export this network: {cause(error.__cause__ or error)}.") from error
    finally:
        logging.disable(quiet)
    assert program is not None
    model = program.model_proto
    scrub(model)
    free_names(model, keep_inputs=False)
    rename(model.graph, {model.graph.input[0].name: names.TENSOR, model.graph.output[0].name: names.LOGITS})
    return model


def traced_once(key: str, convert: Callable[[], onnx.ModelProto]) -> onnx.ModelProto:
    """Converting takes seconds to minutes, so the graph is cached behind its own checksum."""
    path = cache_home() / f"{hashlib.sha256(f'1 {key} {torch.__version__}'.encode()).hexdigest()[:40]}.graph"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return onnx.load_from_string(stored[32:])
    model = convert()
    content = model.SerializeToString()
    write_atomically(path, hashlib.sha256(content).digest() + content)
    return model


def check_parity(network: torch.nn.Module, inputs: torch.Tensor, logits: np.ndarray) -> None:
    with torch.no_grad():
        expected = network(inputs).float().cpu().numpy()
    if logits.shape != expected.shape:
        raise CalwrapError(f"The ONNX graph puts out {logits.shape} where torch puts out {expected.shape}.")
    finite = np.isfinite(expected)
    gap, scale = np.abs(logits[finite] - expected[finite]).max(initial=0), np.abs(expected[finite]).max(initial=1)
    if not np.allclose(logits, expected, 0, TOLERANCE * scale, equal_nan=True):
        raise CalwrapError(f"The ONNX graph's logits differ from torch's by up to {gap:.3g}, so no file was written.")
    note(f"The graph matches torch on {len(inputs)} real rows (largest difference {gap:.1e})")
