"""Open an ONNX file for its graph, and not only to run it."""

from dataclasses import dataclass
from pathlib import Path

import onnx

from calwrap.graph.assembly import take_apart
from calwrap.schema.errors import CalwrapError, cause
from calwrap.schema.figures import Epoch
from calwrap.schema.manifest import BASELINE_KEY, HISTORY_KEY, ROWS_KEY, FittedRows, Manifest, decoded
from calwrap.system.files import PathLike, onnx_file


def read_model(path: Path) -> onnx.ModelProto:
    """The model with its external weights, which onnx refuses to look for outside the model's folder."""
    onnx_file(path)
    try:
        model = onnx.load(path, format="protobuf")
    except Exception as error:  # protobuf's and onnx's errors share no base class
        raise CalwrapError(f"{path} is not an ONNX model that loads: {cause(error)}.") from error
    if not model.graph.output:
        raise CalwrapError(f"{path} is not an ONNX model: it holds no graph.")
    return model


def metadata(model: onnx.ModelProto) -> dict[str, str]:
    return {prop.key: prop.value for prop in model.metadata_props}


def read_manifest(path: PathLike) -> Manifest:
    return Manifest.from_metadata(metadata(read_model(Path(path))), path)


@dataclass(frozen=True)
class CalibratedFile:
    manifest: Manifest
    backbone: onnx.ModelProto
    head: onnx.ModelProto
    history: list[Epoch]
    fitted_rows: FittedRows
    baseline: str | None  # as JSON. The first files have none
    metadata: dict[str, str]

    @classmethod
    def of(cls, model: onnx.ModelProto, path: PathLike) -> "CalibratedFile":
        notes = metadata(model)
        manifest, history = Manifest.from_metadata(notes, path), decoded(notes.get(HISTORY_KEY, "[]"), list, path)
        fitted_rows = decoded(notes.get(ROWS_KEY, "{}"), FittedRows, path)
        return cls(manifest, *take_apart(model), history, fitted_rows, notes.get(BASELINE_KEY), notes)

    @classmethod
    def read(cls, path: PathLike) -> "CalibratedFile":
        return cls.of(read_model(Path(path)), path)
