"""The decision stage of a model whose labels are each true or false, whatever the others are."""

from dataclasses import dataclass, replace

import numpy as np

from calwrap.graph import names
from calwrap.graph.builder import Builder, tensor
from calwrap.graph.head.calibrator_steps import build_curves
from calwrap.graph.head.decision import NEVER, answer_outputs, any_of
from calwrap.graph.head.signals import Signals
from calwrap.plugin.steps import MOST_LOG_ODDS, Curves

LOG_ODDS_RANGE = 16.0  # of a row's being right, as the product of its labels' probabilities has it


@dataclass(frozen=True)
class LabelDecisions:
    """A label is true where that is likelier than not, and unsure where it is less likely than `threshold`."""

    curves: Curves  # from each label's logit to its calibrated log-odds
    threshold: float = 0.0
    miss_cutoffs: np.ndarray | None = None  # [K]: a false label is also unsure from this probability up
    slope: float = 1.0  # labels are correlated, so the product's log-odds are calibrated too
    bias: float = 0.0

    def build(self, add: Builder, signals: Signals) -> Signals:
        logits = add("Where", signals.invalid, 0.0, names.LOGITS)
        log_odds = add(
            "Clip", build_curves(add, logits, self.curves), -MOST_LOG_ODDS, MOST_LOG_ODDS, out=names.CALIBRATED
        )
        probabilities = _sigmoid(add, log_odds, out="probabilities")
        labels = add("And", add("Greater", probabilities, 0.5), add("Not", signals.invalid), out=names.LABELS)
        lower = np.minimum(
            NEVER if self.miss_cutoffs is None else self.miss_cutoffs, 1 - self.threshold if self.threshold else NEVER
        )
        too_low = add("And", labels, add("Less", probabilities, self.threshold))
        too_high = add("And", add("Not", labels), add("GreaterOrEqual", probabilities, lower))
        unsure = add("Or", add("Or", too_low, too_high), signals.invalid, out=names.UNSURE)

        product = add("ReduceProd", _sigmoid(add, add("Where", labels, log_odds, add("Neg", log_odds))), [1])
        row = add("Clip", add("Log", add("Div", product, add("Sub", 1.0, product))), -LOG_ODDS_RANGE, LOG_ODDS_RANGE)
        confidence = add(
            "Where", signals.invalid, 0.0, _sigmoid(add, add("Add", add("Mul", row, self.slope), self.bias))
        )
        flags = [tensor(name, np.bool_, ["N", signals.classes]) for name in (labels, unsure)]
        return replace(signals, outputs=(*flags, *answer_outputs(add, signals, confidence, any_of(add, unsure))))


def _sigmoid(add: Builder, values: str, out: str | None = None) -> str:
    """A runtime's own Sigmoid is only absolutely precise, which would make small probabilities tie."""
    return add("Reciprocal", add("Add", add("Exp", add("Neg", values)), 1.0), out=out)
