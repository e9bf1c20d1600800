"""Turn a convolutional backbone's layers to int8 with ONNX Runtime's quantiser. Its ends stay in float."""

import contextlib
import copy
import io
import logging
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx

from calwrap.graph.edits import reads, scrub, set_items
from calwrap.graph.taps import Cut, cuts
from calwrap.graph.upgrade import upgraded
from calwrap.schema.errors import CalwrapError, cause

QUANTIZERS = {"QuantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeMatMul", "MatMulNBits"}
# Those between the layers join in, or the values would go back to float around each one.
STATIC_STEPS = ["Conv", "Gemm", "MatMul", "Add", "Relu", "Clip", "MaxPool", "Concat"]
# x86 without VNNI adds two products in 16 bits, where weights of 8 bits can saturate. Those of 7 cannot.
WEIGHTS = {"per_channel": True, "reduce_range": True}
# This share of a convolutional network's layers, from its start, stays in float: rounding does most harm there.
OPENING = 0.1


def is_quantized(graph: onnx.GraphProto) -> bool:
    return any(node.op_type in QUANTIZERS for node in graph.node)


def is_convolutional(graph: onnx.GraphProto) -> bool:
    """A vision transformer has one convolution too, which cuts its patches."""
    steps = [node.op_type for node in graph.node]
    return steps.count("Conv") > steps.count("MatMul")


def statically(model: onnx.ModelProto, feeds: Iterable[Mapping[str, np.ndarray]]) -> onnx.ModelProto:
    """A tensor's range is the mean of its ranges over the feeds. Clipped peaks cost less than coarser steps."""
    from onnxruntime.quantization import QuantType, quant_pre_process, quantize_static

    batches = iter(feeds)
    with tempfile.TemporaryDirectory() as folder, _quietly():
        path = Path(folder, "model.onnx")
        onnx.save(model, path)
        try:
            quant_pre_process(path, path, skip_symbolic_shape=True)  # which folds batch norm into convolutions
            prepared = onnx.load(path)
            for number, node in enumerate(prepared.graph.node):
                node.name = f"step_{number}"  # they are excluded by name, and may have none
            quantize_static(
                prepared,
                path,
                SimpleNamespace(get_next=lambda: next(batches, None)),
                op_types_to_quantize=STATIC_STEPS,
                nodes_to_exclude=[node.name for node in (*_opening(prepared.graph), *last_layer(prepared.graph))],
                activation_type=QuantType.QUInt8,
                extra_options={"CalibMovingAverage": True},
                **WEIGHTS,
            )
        except CalwrapError:
            raise
        except Exception as error:  # the quantiser's errors share no base class
            raise CalwrapError(f"The model cannot be quantised: {cause(error)}. Leave out --quantize.") from error
        result = upgraded(onnx.load(path))
    for ports, own in (result.graph.input, model.graph.input), (result.graph.output, model.graph.output):
        set_items(ports, copy.deepcopy(own[:]))
    del result.graph.value_info[:]
    scrub(result)
    return result


def last_layer(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """It stays in float. With fewer than 256 values, logits would tie, and so would the confidences."""
    return _nodes_after(graph, cuts(graph)[-1:])


def _opening(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The whole blocks within the opening share of the layers."""
    found = cuts(graph)
    early = [each for each in found if 1 < each.depth <= OPENING * found[-1].depth]  # the stem alone gains little
    later = {node.name for node in _nodes_after(graph, early[-1:])}
    return [node for node in graph.node if early and node.name not in later]


def _nodes_after(graph: onnx.GraphProto, starts: list[Cut]) -> list[onnx.NodeProto]:
    after, found = {each.name for each in starts}, []
    for node in graph.node:
        if reads(node) & after:
            after.update(node.output)
            found.append(node)
    return found


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The quantiser prints its advice, and logs it at the root, which would install a handler there."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.root.removeHandler(handler)
