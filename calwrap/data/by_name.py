"""Put a table's unlabelled scores in the order of a model's classes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from calwrap.data.classes import positions_of
from calwrap.data.readers.score_columns import score_columns
from calwrap.data.rows import Rows
from calwrap.data.sources import ArraySource


def score_positions(title: str, headings: Sequence[str], values: np.ndarray, classes: Sequence[str]) -> list[int]:
    """Where the headings neither name nor number the classes, the scores keep their order."""
    if len(headings) < 2 or not any(headings):
        return list(range(len(headings)))
    found = score_columns(title, headings, values, classes)
    if found.classes is None:
        return found.positions
    return [at for _, at in sorted(zip(positions_of(found.classes, classes, title), found.positions, strict=True))]


def as_scores(title: str, rows: Rows, classes: Sequence[str]) -> Rows:
    source = rows.source
    if not source.headings:
        return rows
    ((name, values),) = source.columns.items()
    ordered = values[:, score_positions(title, source.headings, values, classes)]
    return replace(rows, source=ArraySource({name: ordered}, source.places))
