"""Answers as people and programs read them: a record for each input."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from calwrap.data.readers.arrays import SUFFIXES as ARRAY_SUFFIXES
from calwrap.data.readers.folders import images_in
from calwrap.graph.names import DECISION, LABELS, NOVEL_COLUMN, REASONS, UNSURE
from calwrap.inputs.tokenizer import TRUNCATED
from calwrap.runtime.loaded import LoadedModel
from calwrap.runtime.predictor import Predictor, model_of
from calwrap.schema.errors import CalwrapError
from calwrap.schema.results import ManifestJson, Prediction, has_decision
from calwrap.system.notices import progress

LOG_ID = "calwrap/log_id"  # a server that keeps a log adds this to the outputs
COLUMNS = ("path", "label", "class", "confidence", "abstain", "reason", "novelty", "prediction_set", "error")


def records(outputs: Mapping[str, np.ndarray], model: LoadedModel, probabilities: bool = False) -> Iterator[Prediction]:
    classes = model.manifest.classes
    columns = model.modality.column_names

    def named(flags: np.ndarray) -> list[str]:
        return [classes[k] for k in np.flatnonzero(flags).tolist()]

    for row, reason in enumerate(outputs["reason"].tolist()):
        record: Prediction
        if LABELS in outputs:
            record = {"labels": named(outputs[LABELS][row]), "unsure": named(outputs[UNSURE][row])}
        else:
            record = {"label": int(outputs["label"][row]), "class": classes[outputs["label"][row]]}
        record |= {
            "confidence": float(outputs["confidence"][row]),
            "abstain": bool(reason),
            "reason": REASONS[reason],
            "novelty": float(outputs["novelty"][row]),
        }
        if DECISION in outputs:
            record["decision"] = classes[outputs[DECISION][row]]
        if "prediction_set" in outputs:
            record["prediction_set"] = named(outputs["prediction_set"][row])
        if NOVEL_COLUMN in outputs:
            record["column"] = columns[at] if (at := outputs[NOVEL_COLUMN][row]) >= 0 else None
        if TRUNCATED in outputs:
            record["truncated"] = bool(outputs[TRUNCATED][row])
        if LOG_ID in outputs:
            record["log_id"] = str(outputs[LOG_ID][row])
        if probabilities:
            record["probabilities"] = dict(zip(classes, outputs["probabilities"][row].tolist(), strict=True))
        yield record


def csv_columns(manifest: ManifestJson) -> list[str]:
    gated = ["column"] if manifest["column_gate"] else []
    if manifest["multi_label"]:
        return ["path", "labels", "unsure", "confidence", "abstain", "reason", "novelty", "error", *gated]
    return [*COLUMNS, *(["decision"] if has_decision(manifest) else []), *gated]


def predict_files(predictor: Predictor, paths: Sequence[Path], probabilities: bool = False) -> list[Prediction]:
    """A record for each file, and for each image in each folder. One that cannot be read has an `error`."""
    found, images = [], []
    for path in paths:
        if path.suffix.lower() in ARRAY_SUFFIXES:
            answers = records(predictor.predict(path), model_of(predictor), probabilities)
            found += [Prediction(path=f"{path}[{row}]") | record for row, record in enumerate(answers)]
        else:
            images += images_in(path) if path.is_dir() else [path]
    batches = [images[start : start + 256] for start in range(0, len(images), 256)]
    return found + [
        record
        for batch in progress(batches, "Predicting", len(batches))
        for record in _answers(predictor, batch, probabilities)
    ]


def _answers(predictor: Predictor, batch: list[Path], probabilities: bool) -> list[Prediction]:
    """A batch that fails is halved until the files at fault stand alone."""
    try:
        answers = records(predictor.predict(batch), model_of(predictor), probabilities)
        return [Prediction(path=str(path)) | record for path, record in zip(batch, answers, strict=True)]
    except CalwrapError as error:
        if len(batch) == 1:
            return [{"path": str(batch[0]), "error": str(error)}]
    halves = batch[: len(batch) // 2], batch[len(batch) // 2 :]
    return [record for half in halves for record in _answers(predictor, half, probabilities)]
