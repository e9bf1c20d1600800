"""Open an ONNX file for its graph, and not only to run it."""

import math
from dataclasses import dataclass
from pathlib import Path

import onnx

from calwrap.graph.assembly import MAX_BYTES, take_apart
from calwrap.graph.cascade import parted
from calwrap.graph.edits import all_graphs
from calwrap.schema.errors import CalwrapError, cause
from calwrap.schema.figures import Epoch
from calwrap.schema.manifest import BASELINE_KEY, HISTORY_KEY, ROWS_KEY, FittedRows, Manifest, decoded
from calwrap.schema.migrations.manifests import manifest_from
from calwrap.system.files import PathLike, onnx_file


def read_model(path: Path) -> onnx.ModelProto:
    """The model with its external weights, which onnx refuses to look for outside the model's folder."""
    if onnx_file(path).stat().st_size > MAX_BYTES:
        raise _too_large(path)
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        if _external_bytes(model) + path.stat().st_size > MAX_BYTES:
            raise _too_large(path)
        onnx.load_external_data_for_model(model, str(path.absolute().parent))
    except CalwrapError:
        raise
    except Exception as error:  # protobuf's and onnx's errors share no base class
        raise CalwrapError(f"{path} is not an ONNX model that loads: {cause(error)}.") from error
    if not model.graph.output:
        raise CalwrapError(f"{path} is not an ONNX model: it holds no graph.")
    return model


def _external_bytes(model: onnx.ModelProto) -> int:
    weights = (each for graph in all_graphs(model.graph) for each in graph.initializer if each.external_data)
    return sum(math.prod(each.dims) * onnx.helper.tensor_dtype_to_np_dtype(each.data_type).itemsize for each in weights)


def _too_large(path: Path) -> CalwrapError:
    return CalwrapError(
        f"{path} is over 2 GB, the most that one ONNX file can hold. Quantise it, or wrap its saved scores."
    )


def metadata(model: onnx.ModelProto) -> dict[str, str]:
    return {prop.key: prop.value for prop in model.metadata_props}


def read_manifest(path: PathLike) -> Manifest:
    return manifest_from(metadata(read_model(Path(path))), path)


@dataclass(frozen=True)
class CalibratedFile:
    manifest: Manifest
    backbone: onnx.ModelProto
    head: onnx.ModelProto
    history: list[Epoch]
    fitted_rows: FittedRows
    baseline: str | None  # as JSON
    metadata: dict[str, str]
    first: onnx.ModelProto | None  # of a cascade, whose `backbone` is the large model

    @classmethod
    def of(cls, model: onnx.ModelProto, path: PathLike) -> "CalibratedFile":
        notes = metadata(model)
        manifest, history = manifest_from(notes, path), decoded(notes.get(HISTORY_KEY, "[]"), list, path)
        fitted_rows = decoded(notes.get(ROWS_KEY, "{}"), FittedRows, path)
        both, head = take_apart(model)
        backbone, first = parted(both)
        return cls(manifest, backbone, head, history, fitted_rows, notes.get(BASELINE_KEY), notes, first)

    @classmethod
    def read(cls, path: PathLike) -> "CalibratedFile":
        return cls.of(read_model(Path(path)), path)
