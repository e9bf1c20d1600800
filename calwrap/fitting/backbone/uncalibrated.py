"""What every adapter makes of a model, and what fitting starts from."""

from dataclasses import dataclass, field

import onnx

from calwrap.inputs.modality import Modality
from calwrap.schema.figures import Epoch
from calwrap.schema.manifest import InputSpec, Manifest, Quantization, Source, TunedThreshold


@dataclass(frozen=True)
class UncalibratedModel:
    backbone: onnx.ModelProto  # its one output is `calwrap/logits`
    modality: Modality  # whose metadata the file keeps
    source: Source
    history: list[Epoch] = field(default_factory=list)
    quantization: Quantization | None = None
    earlier: Manifest | None = None  # of the calwrap file that it was taken from
    tuned_threshold: TunedThreshold | None = None

    @property
    def classes(self) -> tuple[str, ...]:
        return self.modality.classes

    @property
    def input_spec(self) -> InputSpec:
        return self.modality.spec
