"""Check rows that are a model's saved scores."""

import numpy as np

from calwrap.data.rows import Rows
from calwrap.data.sources import blocks
from calwrap.metrics.row_scores import improbable_rows
from calwrap.schema.errors import CalwrapError
from calwrap.system.notices import warn


def check_scores(title: str, rows: Rows, expected: str | None = None) -> np.ndarray:
    """Name the first row that holds NaN or +inf. Returns a mask of the rows that are not probabilities.

    `expected` is the kind of scores that a file was made for.
    """
    if (name := rows.source.score_column()) is None:
        raise CalwrapError(f'The file takes scores, and {title} has no "logits" or "probabilities".')
    column = rows.source.columns[name]
    if column.ndim > 2 or column.dtype.kind not in "biuf" or not column.size:
        raise CalwrapError(
            f"{title}: scores must be numbers, [rows, classes], not {column.dtype} {list(column.shape)}."
        )
    valid, improbable = [], []
    for block in blocks(column, rows.index):
        block = block.reshape(len(block), -1)
        valid.append(np.abs(block.max(1).astype(float)) <= np.finfo(np.float32).max)
        with np.errstate(invalid="ignore"):
            improbable.append(improbable_rows(block, rows.multi_label))
    if not (usable := np.concatenate(valid)).all():
        where = rows.source.name(rows.index[usable.argmin()])
        raise CalwrapError(f"{title}, {where}: a score is NaN or infinite. Mend or remove the row.")
    mask = np.concatenate(improbable)
    if expected == "probabilities" and mask.any():
        where = rows.source.name(rows.index[mask.argmax()])
        raise CalwrapError(f"{title}, {where}: the file takes probabilities, and these scores are not.")
    if expected not in (None, "probabilities") and not mask.any():
        warn(f"The file takes {expected}, but the scores in {title} look like probabilities.")
    return mask
