"""What a stage of the head hands to the next."""

from dataclasses import dataclass
from typing import Protocol

import onnx

from calwrap.graph.builder import Builder


@dataclass(frozen=True)
class Signals:
    """The names of tensors, each [N, 1] unless it says otherwise."""

    classes: int
    invalid: str  # the row's logits hold NaN or +inf, or only −inf
    label: str  # the source model's
    scores: str  # [N, K]: those whose softmax is the probabilities, as the stages so far have left them
    novelty: str
    novel: str | None = None  # the gate refuses the row
    distances: str | None = None  # [N, taps]: each tap's standardised distance from familiar rows
    taps: tuple[onnx.ValueInfoProto, ...] = ()  # the inputs that the stages read, beside the logits
    outputs: tuple[onnx.ValueInfoProto, ...] = ()


class Stage(Protocol):
    """A frozen dataclass of fitted values."""

    def build(self, add: Builder, signals: Signals) -> Signals:
        """Add the stage's nodes, and return the signals as it leaves them."""
