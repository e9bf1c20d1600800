"""Labels as text, a row of cells for each data row, so that labels from several sources can be laid side by side."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from calwrap.data.labels import Labels, read_labels
from calwrap.data.reading import list_known_labels
from calwrap.data.tables.blocks import Block
from calwrap.inputs.reader import Reader
from calwrap.schema.label_kinds import NO_LABEL, LabelKind


def to_cells(values: np.ndarray, classes: Sequence[str] | None) -> np.ndarray:
    """Return one column of class names or, for several labels, a column of 1 and 0 for each. A blank is ""."""
    if not LabelKind.of(values).is_exclusive:
        return np.array(["0", "1", ""], object)[values]
    if classes is None:
        return np.where(values == NO_LABEL, "", values.astype(str)).astype(object)[:, None]
    return np.array([*classes, ""], object)[values][:, None]


def is_labelled(cells: np.ndarray) -> np.ndarray:
    """Return a mask of the rows whose cells hold a label."""
    return cells[:, 0] != ""


def from_cells(cells: np.ndarray, headings: Sequence[str], title: str, reader: Reader) -> Labels:
    """Return the labels that these cells spell. Every row must have a label."""
    columns = [pa.array(column, pa.string()) for column in cells.T]
    block = Block(title, list(headings), columns, np.arange(len(cells)))
    return read_labels(block, list_known_labels(reader), as_numbers=not reader.numerals_are_names)


def spell_as_classes(cells: np.ndarray, reader: Reader) -> np.ndarray:
    """Return the cells with the model's own name for each class that they give in another letter case or by number."""
    if cells.shape[1] > 1:
        return cells
    by_number = zip(map(str, reader.reading.label_numbers or ()), reader.classes, strict=False)
    spellings = {name.casefold(): name for name in reader.classes} | dict(by_number)
    known = set(reader.classes)
    distinct, which = np.unique(cells[:, 0], return_inverse=True)
    names = [name if name in known else spellings.get(name.casefold(), name) for name in distinct]
    return np.array(names, object)[which][:, None]
