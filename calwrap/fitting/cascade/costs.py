"""What a cascade's models cost, in operations. No clock is read, so one command always chooses the same model."""

import copy
from collections.abc import Iterable
from functools import cached_property

import numpy as np
import onnx

from calwrap.data.rows import Rows
from calwrap.graph.builder import Builder
from calwrap.graph.edits import set_items
from calwrap.graph.operation_counts import Shapes, count_operations, list_counted_tensors
from calwrap.inputs.tokenizer import LENGTHS
from calwrap.scoring.backbone import Backbone

TYPICAL_AMONG = 101  # the rows among which the one of middle length is found


class CostCounter:
    """Counts first models' operations against the large model's, on a row of middle length among those given."""

    def __init__(self, large: Backbone, rows: Rows) -> None:
        sample = rows.sample(TYPICAL_AMONG)
        by_length = np.argsort(measure_lengths(large, sample), kind="stable")
        self._typical_row = sample.take(by_length[[len(sample) // 2]])
        self._large = large

    def compare_with_large(self, first: Backbone) -> float:
        """Return the first model's operations as a share of the large one's."""
        return self._count(first) / self._large_count

    @cached_property
    def _large_count(self) -> int:
        return self._count(self._large)

    def _count(self, backbone: Backbone) -> int:
        """Return the backbone's operations for the typical row, which are at least 1."""
        graph = backbone.model.graph
        shapes = measure_shapes(backbone, self._typical_row, list_counted_tensors(graph))
        return max(1, count_operations(graph, shapes))


def measure_lengths(backbone: Backbone, rows: Rows) -> np.ndarray:
    """Return how many tokens each row has, or 1 for each if the rows all cost the same."""
    lengths = backbone.feeds(rows).get(LENGTHS) if backbone.feeder.tokenizer else None
    return np.ones(len(rows)) if lengths is None else lengths


def estimate_speed_up(first_cost: float, handed: np.ndarray, lengths: np.ndarray) -> float:
    """Return how many times fewer operations a cascade takes than its large model alone.

    `first_cost` is the first model's operations as a share of the large one's. `handed` marks the rows handed over.
    """
    return 1 / (first_cost + float(np.average(handed, weights=lengths)))


def measure_shapes(backbone: Backbone, row: Rows, tensors: Iterable[str]) -> Shapes:
    """Return the shapes of these tensors on one real row, by a run, since inference fails on many models."""
    add = Builder("calwrap/shapes/")
    outputs = {name: add("Shape", name) for name in sorted(tensors)}
    if not outputs:
        return {}
    probe = copy.deepcopy(backbone.model)
    probe.graph.node.extend(add.nodes)
    set_items(probe.graph.output, [onnx.ValueInfoProto(name=output) for output in outputs.values()])
    results = Backbone(probe, backbone.feeder, "cpu").run_together(backbone.feeds(row))
    return {name: tuple(results[output].tolist()) for name, output in outputs.items()}
