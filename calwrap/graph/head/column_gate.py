"""A novelty stage for tables, which reads the inputs themselves, since a forest has no feature layers.

A gate is the part of a calibrated file that abstains on inputs which are unlike the calibration rows. Familiar rows are
inputs like those that the model was calibrated on. The signals (`Signals`) are the named tensors that each stage of the
head hands to the next. `add` is the builder of the ONNX graph: calling it adds a node, and returns the name of that
node's output.
"""

from dataclasses import dataclass, replace

import numpy as np

from calwrap.calibration.ranges import FARTHEST, Ranges
from calwrap.graph import names
from calwrap.graph.builder import Builder, declare_tensor
from calwrap.graph.head.signals import Signals, cap_values


@dataclass(frozen=True)
class ColumnGate:
    """The gate that abstains on a row in which some column lies far outside its familiar range."""

    ranges: Ranges
    threshold: float
    features_threshold: float | None = None  # of a gate before this one, whose scale `novelty` then keeps

    def build(self, add: Builder, signals: Signals) -> Signals:
        """Add the nodes that judge the row by its worst column. Return the new signals."""
        excess = self._add_excess(add)
        novelty = add("Reshape", add("ReduceMax", excess, [0]), [-1, 1])
        novel_column = add("Greater", novelty, [[self.threshold]])
        novel = novel_column
        column = add("Where", novel, add("Reshape", add("ArgMax", excess, axis=0), [-1, 1]), [[-1]])
        output = declare_tensor(add("Squeeze", column, [1], out=names.NOVEL_COLUMN), np.int64, ["N"])
        if signals.novel and self.features_threshold is not None:
            raised = add("Max", signals.novelty, add("Add", novelty, self.features_threshold - self.threshold))
            novelty = add("Where", novel, raised, signals.novelty)
            novel = add("Or", novel, signals.novel)
        outputs = (*signals.extra_outputs, output)
        return replace(signals, novelty=novelty, novel=novel, novel_column=novel_column, extra_outputs=outputs)

    def _add_excess(self, add: Builder) -> str:
        """Add the nodes that compute `Ranges.excess`, as [columns, N].

        ONNX Runtime applies a constant to one line of a matrix at a time, so it is much quicker with a few long lines.
        """
        ranges = self.ranges
        values = add("Transpose", names.COLUMNS, perm=[1, 0])
        gaps = add("Sub", values, ranges.median[:, None])
        excess = add("Max", add("Div", gaps, ranges.above[:, None]), add("Div", gaps, -ranges.below[:, None]))
        too_low = add("Less", values, ranges.lowest[:, None])
        too_high = add("Greater", values, ranges.highest[:, None])
        excess = add("Where", add("Or", too_low, too_high), FARTHEST, cap_values(add, excess, FARTHEST))
        return add("Where", add("IsNaN", values), ranges.missing.astype(float)[:, None], excess)
