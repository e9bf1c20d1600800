"""Turn a convolutional backbone's layers to int8 with ONNX Runtime's quantiser. Its ends stay in float.

Each layer's range is fixed from 128 images. They are training images where those are at hand, and never rows that
certify a promise.

The last layer stays in float, so that confidences do not tie. So do the blocks within the first tenth of a deep
convolutional network, such as a ResNet-50, because rounding does most harm there. Weights keep to 7 bits, because 8 can
overflow on x86 processors that lack the VNNI instructions.

Without VNNI, a processor multiplies bytes at most twice as fast as floats, and a ResNet's int8 layers come close to
that limit even on a 96-pixel image. Decoding and resizing gain nothing, so a small network on large photos gains much
less as a whole.
"""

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

from calwrap.graph.edits import find_read_tensors, scrub, set_items
from calwrap.graph.feature_layers import Cut, find_cuts
from calwrap.graph.upgrade import upgrade_opset
from calwrap.schema.errors import CalwrapError, summarise_error
from calwrap.schema.flags import Flag

QUANTIZERS = {"QuantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeMatMul", "MatMulNBits"}
# The operators to quantise. Without those between the layers, the values would go back to float around each one.
STATIC_STEPS = ["Conv", "Gemm", "MatMul", "Add", "Relu", "Clip", "MaxPool", "Concat"]
# x86 without VNNI adds two products in 16 bits, where weights of 8 bits can saturate. Those of 7 cannot.
WEIGHTS = {"per_channel": True, "reduce_range": True}
# This share of a convolutional network's layers, from its start, stays in float: rounding costs most accuracy there.
OPENING = 0.1


def is_quantized(graph: onnx.GraphProto) -> bool:
    """Return whether the graph already computes in integers."""
    return any(node.op_type in QUANTIZERS for node in graph.node)


def is_convolutional(graph: onnx.GraphProto) -> bool:
    """Return whether the graph has more convolutions than matrix products. A vision transformer has one convolution."""
    operators = [node.op_type for node in graph.node]
    return operators.count("Conv") > operators.count("MatMul")


def quantize_statically(model: onnx.ModelProto, feeds: Iterable[Mapping[str, np.ndarray]]) -> onnx.ModelProto:
    """Return an int8 copy of the model, with ranges that are measured on these batches of inputs.

    A tensor's range is the mean of its ranges over the batches, since clipped peaks cost less than coarser steps.
    """
    from onnxruntime.quantization import QuantType, quant_pre_process, quantize_static

    batches = iter(feeds)
    with tempfile.TemporaryDirectory() as folder, _silence_quantiser():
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
                nodes_to_exclude=[
                    node.name for node in (*_find_opening_nodes(prepared.graph), *find_last_layer(prepared.graph))
                ],
                activation_type=QuantType.QUInt8,
                extra_options={"CalibMovingAverage": True},
                **WEIGHTS,
            )
        except CalwrapError:
            raise
        except Exception as error:  # the quantiser's errors share no base class
            raise CalwrapError(
                f"The model cannot be quantised: {summarise_error(error)}. Leave out {Flag('quantize')}."
            ) from error
        result = upgrade_opset(onnx.load(path))
    set_items(result.graph.input, copy.deepcopy(model.graph.input[:]))
    set_items(result.graph.output, copy.deepcopy(model.graph.output[:]))
    del result.graph.value_info[:]
    scrub(result)
    return result


def find_last_layer(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Return the nodes of the network's last layer, which must stay in float.

    With fewer than 256 values, logits would tie, and so would the confidences.
    """
    return _find_nodes_after(graph, find_cuts(graph)[-1:])


def _find_opening_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Return the nodes of the whole blocks that lie within the first `OPENING` of the layers."""
    all_cuts = find_cuts(graph)
    early = [cut for cut in all_cuts if 1 < cut.depth <= OPENING * all_cuts[-1].depth]  # the stem alone gains little
    if not early:
        return []
    later = {node.name for node in _find_nodes_after(graph, early[-1:])}
    return [node for node in graph.node if node.name not in later]


def _find_nodes_after(graph: onnx.GraphProto, starts: list[Cut]) -> list[onnx.NodeProto]:
    """Return the nodes that depend on any of these cuts."""
    dependent = {cut.name for cut in starts}
    nodes = []
    for node in graph.node:
        if find_read_tensors(node) & dependent:
            dependent.update(node.output)
            nodes.append(node)
    return nodes


@contextlib.contextmanager
def _silence_quantiser() -> Iterator[None]:
    """Hide the advice that the quantiser prints and logs. Logging at the root would also install a handler there."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.root.removeHandler(handler)
