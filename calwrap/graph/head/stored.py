"""The head of an existing file, in which nothing but the threshold on confidence can change."""

import copy
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import numpy_helper

from calwrap.graph import names
from calwrap.graph.edits import prune
from calwrap.graph.head.stages import Head

MOVED_THRESHOLD = f"{names.HEAD}moved_threshold"


@dataclass(frozen=True, kw_only=True)
class StoredHead(Head):
    """A head whose stages are known only as a graph. Of its fields, `build` reads just the decision's threshold."""

    graph: onnx.ModelProto
    threshold_node: int  # as `find_threshold_node` gives it

    def build(self) -> onnx.ModelProto:
        """Return a copy of the stored graph that abstains below the decision's threshold."""
        head = copy.deepcopy(self.graph)
        constants = head.graph.initializer
        if MOVED_THRESHOLD not in (constant.name for constant in constants):
            constants.add(name=MOVED_THRESHOLD)
        constant = next(each for each in constants if each.name == MOVED_THRESHOLD)
        constant.CopyFrom(numpy_helper.from_array(np.array(self.decision.threshold, np.float32), MOVED_THRESHOLD))
        head.graph.node[self.threshold_node].input[1] = MOVED_THRESHOLD
        prune(head.graph)
        return head


def find_threshold_node(head: onnx.ModelProto, threshold: float) -> int | None:
    """Return the position of the node that compares a row's confidence with this one threshold, if there is one.

    `Decision` adds it after the probabilities, and adds no other `Less` after it.
    """
    nodes = list(head.graph.node)
    start = next(place for place, node in enumerate(nodes) if "probabilities" in node.output)
    comparisons = [place for place in range(start, len(nodes)) if nodes[place].op_type == "Less"]
    if not comparisons:
        return None
    for constant in head.graph.initializer:
        if constant.name == nodes[comparisons[-1]].input[1]:
            value = numpy_helper.to_array(constant)
            if value.dtype == np.float32 and value.size == 1 and value.item() == np.float32(threshold):
                return comparisons[-1]
    return None
