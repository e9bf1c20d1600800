"""Answers as people and programs read them: a record for each image."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from calwrap.data.readers.arrays import SUFFIXES as ARRAY_SUFFIXES
from calwrap.data.readers.folders import image_files
from calwrap.data.readers.tables import SUFFIXES as TABLE_SUFFIXES
from calwrap.graph.names import DECISION, LABELS, REASONS, UNSURE
from calwrap.runtime.predictor import Predictor
from calwrap.schema.errors import CalwrapError
from calwrap.schema.results import ManifestJson, Prediction
from calwrap.system.notices import progress

COLUMNS = ("path", "label", "class", "confidence", "abstain", "reason", "novelty", "prediction_set", "error")


def records(outputs: Mapping[str, np.ndarray], classes: Sequence[str]) -> Iterator[Prediction]:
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
        yield record


def csv_columns(manifest: ManifestJson) -> list[str]:
    if manifest["multi_label"]:
        return ["path", "labels", "unsure", "confidence", "abstain", "reason", "novelty", "error"]
    return [*COLUMNS, *["decision"] * bool(manifest["costs"] or manifest["prior"] or manifest["adaptation"])]


def predict_files(predictor: Predictor, paths: Sequence[Path]) -> list[Prediction]:
    """A record for each file, and for each image in each folder. One that cannot be read has an `error`."""
    found, images = [], []
    suffixes = (*ARRAY_SUFFIXES, *(() if predictor.manifest["input"]["preprocessing"] else TABLE_SUFFIXES))
    for path in paths:
        if path.suffix.lower() in suffixes:
            answers = records(predictor.predict(path), predictor.classes)
            found += [Prediction(path=f"{path}[{row}]") | record for row, record in enumerate(answers)]
        elif files := image_files(path) if path.is_dir() else [path]:
            images += files
        else:
            raise CalwrapError(f"{path} has no images in it.")
    batches = [images[start : start + 256] for start in range(0, len(images), 256)]
    return found + [
        record for batch in progress(batches, "Predicting", len(batches)) for record in _answers(predictor, batch)
    ]


def _answers(predictor: Predictor, batch: list[Path]) -> list[Prediction]:
    """A batch that fails is halved until the files at fault stand alone."""
    try:
        answers = records(predictor.predict(batch), predictor.classes)
        return [Prediction(path=str(path)) | record for path, record in zip(batch, answers, strict=True)]
    except CalwrapError as error:
        if len(batch) == 1:
            return [{"path": str(batch[0]), "error": str(error)}]
    return _answers(predictor, batch[: len(batch) // 2]) + _answers(predictor, batch[len(batch) // 2 :])
