"""Answers as people and programs read them: a record for each image."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from calwrap.data.readers.arrays import SUFFIXES as ARRAY_SUFFIXES
from calwrap.data.readers.folders import image_files
from calwrap.graph.names import DECISION, REASONS
from calwrap.runtime.predictor import Predictor
from calwrap.schema.errors import CalwrapError
from calwrap.schema.results import Prediction
from calwrap.system.notices import progress

COLUMNS = ("path", "label", "class", "confidence", "abstain", "reason", "novelty", "prediction_set", "error")
LATER_COLUMNS = ("decision",)  # only for the files that have them, so that a CSV keeps its shape


def records(outputs: Mapping[str, np.ndarray], classes: Sequence[str]) -> Iterator[Prediction]:
    sets = outputs.get("prediction_set")
    for row, label in enumerate(outputs["label"].tolist()):
        record: Prediction = {
            "label": label,
            "class": classes[label],
            "confidence": float(outputs["confidence"][row]),
            "abstain": bool(outputs["abstain"][row]),
            "reason": REASONS[outputs["reason"][row]],
            "novelty": float(outputs["novelty"][row]),
        }
        if DECISION in outputs:
            record["decision"] = classes[outputs[DECISION][row]]
        if sets is not None:
            record["prediction_set"] = [classes[k] for k in np.flatnonzero(sets[row]).tolist()]
        yield record


def predict_files(predictor: Predictor, paths: Sequence[Path]) -> list[Prediction]:
    """A record for each file, and for each image in each folder. One that cannot be read has an `error`."""
    found, images = [], []
    for path in paths:
        if path.suffix.lower() in ARRAY_SUFFIXES:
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
