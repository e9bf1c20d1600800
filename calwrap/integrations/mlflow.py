"""Log a file as an MLflow model. This module is its loader, so nothing is pickled."""

import importlib.metadata
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

import calwrap
from calwrap.runtime.predictor import Predictor
from calwrap.schema.errors import missing_extra
from calwrap.schema.results import ManifestJson
from calwrap.system.files import PathLike

# What answering needs. calwrap's own code is logged with the model, because no index has it.
PACKAGES = ["numpy", "scipy", "onnx", "onnxruntime", "pyarrow", "pandas", "pillow", "h5py", "msgspec", "tokenizers"]
PACKAGES += ["platformdirs", "rich", "pluggy"]
NEXT_TO_THE_FILE = "calwrap-manifest.json"


def log_model(model: PathLike, name: str = "model", **keywords: Any) -> Any:
    """Log a calibrated file to the active MLflow run, and return MLflow's `ModelInfo`.

    `mlflow.pyfunc.load_model(info.model_uri).predict(frame)` then gives `Predictor.answers` as a pandas DataFrame.
    The manifest's figures become metrics, and its promises the model's parameters and the run's tags.

    Args:
        model: A calibrated file.
        name: What the run calls the model.
        keywords: They go to `mlflow.pyfunc.log_model`, as `registered_model_name` may.

    Example:
        >>> info = calwrap.mlflow.log_model("model.onnx", name="loans")
    """
    try:
        import mlflow.pyfunc
    except ImportError as error:
        raise missing_extra("calwrap.mlflow", "mlflow") from error
    predictor = Predictor(model, device="cpu")
    manifest = predictor.manifest
    defaults = {
        "signature": _signature(predictor),
        "pip_requirements": [f"{each}=={_version(each)}" for each in PACKAGES],
        "code_paths": [str(Path(calwrap.__file__).parent)],
        "params": dict(_promises(manifest)),
        "metadata": {"calwrap": manifest},
    }
    info = mlflow.pyfunc.log_model(
        name=name, loader_module="calwrap.mlflow", data_path=str(model), **defaults | keywords
    )
    client = mlflow.MlflowClient()
    for key, value in _figures(manifest["calibration"]):
        client.log_metric(info.run_id, key, value, model_id=info.model_id)
    for key, text in _promises(manifest):  # a run's parameters could not take a second model's values
        client.set_tag(info.run_id, f"calwrap.{name}.{key}", text)
    client.log_dict(info.run_id, dict(manifest), f"{name}/{NEXT_TO_THE_FILE}")
    return info


def _version(package: str) -> str:
    """ONNX Runtime's CPU and GPU builds have one module and the same versions."""
    return (
        importlib.import_module(package).__version__
        if package == "onnxruntime"
        else importlib.metadata.version(package)
    )


def _figures(calibration: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in calibration.items():
        if key in ("raw", "calibrated"):
            yield from _figures(value, f"{key}_")
        elif isinstance(value, int | float):
            yield prefix + key, float(value)


def _promises(manifest: ManifestJson) -> Iterator[tuple[str, str]]:
    yield "temperature", str(manifest["temperature"])
    yield "threshold", str(manifest["threshold"])
    if guarantee := manifest["guarantee"]:
        yield "max_error", str(guarantee["max_error"])
        yield "delta", str(guarantee["delta"])
    for at, promise in enumerate(manifest["promises"], 1):
        yield f"promise_{at}", json.dumps(promise, ensure_ascii=False)


def _signature(predictor: Predictor) -> Any:
    """Inputs have the type Any: MLflow would refuse int64 for a double, and a pandas category for a string."""
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, DataType, Schema
    from mlflow.types.schema import AnyType, Array

    def output(field: pa.Field) -> Any:
        types = {pa.float32(): "float", pa.int64(): "long", pa.bool_(): "boolean", pa.string(): "string"}
        return ColSpec(types.get(field.type) or Array(DataType.string), field.name, required=False)

    outputs = Schema(list(map(output, predictor.answers([]).schema)))
    reading = predictor.manifest["reading"]
    if reading["kind"] in ("image", "tensor"):
        return ModelSignature(Schema([ColSpec(AnyType(), "image")]), outputs)
    if not reading["columns"]:
        return ModelSignature(outputs=outputs)
    inputs: list[Any] = [ColSpec(AnyType(), name) for name in reading["columns"]]
    if (id_column := reading["id_column"] or "id") not in reading["columns"]:
        inputs.append(ColSpec(AnyType(), id_column, required=False))
    return ModelSignature(Schema(inputs), outputs)


class _Model:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    def predict(self, model_input: Any, params: Mapping[str, Any] | None = None) -> Any:
        answers = self._predictor.answers(model_input).to_pandas()
        return answers.set_index(model_input.index) if hasattr(model_input, "iloc") else answers

    def get_raw_model(self) -> Predictor:
        return self._predictor


def _load_pyfunc(path: str) -> _Model:
    """The name by which MLflow calls a loader."""
    return _Model(Predictor(path))
