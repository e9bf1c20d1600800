"""The one switch on the kind of input."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from calwrap.inputs.images.modality import Images, Tensors
from calwrap.inputs.logprobs import Logprobs
from calwrap.inputs.modality import Modality
from calwrap.inputs.scores import Scores
from calwrap.inputs.table import TableColumns
from calwrap.inputs.text import Text
from calwrap.schema.manifest import InputKind, InputSpec, Manifest
from calwrap.schema.port import Port
from calwrap.schema.preprocessing import Preprocessing
from calwrap.schema.reading import Kind, Reading

# Each kind's class, and what the manifest's `input.kind` calls it.
KINDS: dict[Kind, tuple[type[Modality], InputKind]] = {
    "image": (Images, "image"),
    "tensor": (Tensors, "tensor"),
    "table": (TableColumns, "own"),
    "text": (Text, "own"),
    "scores": (Scores, "scores"),
    "logprobs": (Logprobs, "scores"),
    "arrays": (Modality, "own"),
}


def modality_of(manifest: Manifest, ports: Sequence[Port], metadata: Mapping[str, str]) -> Modality:
    """That of a calibrated file."""
    return KINDS[manifest.reading.kind][0](
        reading=manifest.reading,
        spec=manifest.input,
        ports=ports,
        metadata=metadata,
        classes=manifest.classes,
        multi_label=manifest.multi_label,
        score_kind=manifest.source.get("scores"),
        gated=manifest.column_gate,
    )


def new_modality(
    reading: Reading,
    ports: Sequence[Port] = (),
    metadata: Mapping[str, str] | None = None,
    preprocessing: Preprocessing | None = None,
    classes: tuple[str, ...] | None = None,
    row_by_row: bool = False,
) -> Modality:
    """That of a file which is still to be made."""
    modality_class, stored_kind = KINDS[reading.kind]
    spec = InputSpec(stored_kind, preprocessing, row_by_row, float_resize=stored_kind == "image")
    modality = modality_class(reading, spec, ports, metadata or {}, classes or ())
    if tokenizer := modality.tokenizer:
        reading = replace(reading, truncation_side=tokenizer.side)
        return replace(modality, reading=reading, spec=replace(spec, most_tokens=tokenizer.most_tokens))
    return modality
