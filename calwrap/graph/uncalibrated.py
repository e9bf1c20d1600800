"""What every adapter makes of a model, and what fitting starts from."""

from dataclasses import dataclass, field

import onnx

from calwrap.schema.figures import Epoch
from calwrap.schema.manifest import InputSpec, Quantization, Source


@dataclass(frozen=True)
class UncalibratedModel:
    backbone: onnx.ModelProto  # its one output is `calwrap/logits`
    input_spec: InputSpec
    classes: tuple[str, ...]
    source: Source
    history: list[Epoch] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)  # the source's own, which the file keeps
    quantization: Quantization | None = None
