"""What an ONNX model says about its own classes: in its metadata, and through its label output."""

import ast
from collections.abc import Mapping, Sequence

import numpy as np

from calwrap.schema.errors import CalwrapError

NAME_KEYS = ("names", "class_names", "classes", "labels", "id2label")


def classes_in_metadata(metadata: Mapping[str, str]) -> tuple[str, ...] | None:
    """From a list, or a mapping from positions, as Python or JSON writes it."""
    for text in (metadata[key] for key in NAME_KEYS if key in metadata):
        try:
            found = ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(found, dict):
            by_position = {str(key): name for key, name in found.items()}
            found = [by_position.get(str(k)) for k in range(len(found))]
        if isinstance(found, list | tuple) and len(found) > 1 and all(isinstance(name, str) for name in found):
            return tuple(found)
    return None


def check_own_labels(own: np.ndarray, logits: np.ndarray, classes: Sequence[str]) -> None:
    """The model's label must be a class of the highest score."""
    positions = {name: k for k, name in enumerate(classes)}
    said = [positions.get(name) for name in own.ravel().astype(str)]
    if None in said or len(said) != len(logits):
        return
    chosen = logits[np.arange(len(logits)), np.array(said, int)]
    if differing := int((chosen < logits.max(1) - 1e-6).sum()):
        raise CalwrapError(
            f"The model's own label is not its highest score on {differing:,} of {len(logits):,} rows, so the file "
            "would answer otherwise. An SVC's scores are like that. Export a model whose scores decide its label, "
            "such as CalibratedClassifierCV(SVC()), or save its scores and wrap those."
        )
