"""Have the calibrated file abstain on rows with a number, such as NaN, for which a pipeline step raises an error.

Which those are depends on the step, its parameters and whether its rows are sparse, so the step itself is tried.

`add` is the builder of the ONNX graph: calling it adds a node, and returns the name of that node's output. A part
(`Part`) is one tensor that holds some neighbouring columns of a step's input or output.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing

from calwrap.adapters.estimators.parts import SINGLE, TEXT, Conversion, Part

BEYOND_SINGLE = 1e39  # trees cast their input to float32, where this is infinite


def abstain_where_it_raises(
    add: Conversion, method: Callable[[Any], Any], parts: list[Part], sample: Any, try_signs: bool
) -> None:
    """Find which special numbers a step rejects, and add nodes that abstain on every row that holds one.

    The step's `method` is called on a row of the `sample` with NaN and with infinity put in and, with `try_signs`, with
    a negative number and with zero. No step with a converter of its own rejects a number for its sign, so only the
    others need `try_signs`.
    """
    numbers = [part for part in parts if part.dtype != TEXT and not add.is_sparse(part)]
    column = _find_numeric_column(sample)
    if not numbers or column is None:
        return

    def raises(number: float) -> bool:
        """Return whether the step raises an error for a row that holds this number."""
        try:
            method(_make_trial_row(sample, column, number))
        except Exception:  # each library has errors of its own
            return True
        return False

    values = add.join_parts(numbers).tensor
    rejected = []
    if raises(np.nan):
        rejected.append(add("IsNaN", values))
    if raises(np.inf):
        rejected.append(add("IsInf", add.cast(values, SINGLE) if raises(BEYOND_SINGLE) else values))
    if try_signs and raises(-1):
        rejected.append(add("LessOrEqual" if raises(0) else "Less", add.cast(values, SINGLE), 0.0))
    for flags in rejected:  # ONNX Runtime would compare a column with a plain 0.0 one row at a time
        add.abstain_where(add("Greater", add("ReduceMax", add.cast(flags, SINGLE), [1]), [[0.0]]))


def _find_numeric_column(sample: Any) -> int | None:
    """Return the position of a column that holds plain numbers, and not categories."""
    if hasattr(sample, "iloc"):
        kinds = (dtype.kind for dtype in np.atleast_1d(sample.dtypes))
        return next((at for at, kind in enumerate(kinds) if kind in "biuf"), None)
    if getattr(sample, "ndim", 1) != 2:
        return None
    if isinstance(sample, np.ndarray) and sample.dtype.kind in "OU":
        return next((at for at, cells in enumerate(sample.T) if not any(isinstance(each, str) for each in cells)), None)
    return 0


def _make_trial_row(sample: Any, column: int, number: float) -> Any:
    """Return the sample's first row, in the same form, with this number in one column."""
    row = _safe_indexing(sample, [0])
    if hasattr(row, "iloc"):
        row = row.copy()
        row.isetitem(column, [float(number)])
        return row
    cells = np.array(row.toarray() if sparse.issparse(row) else row)
    cells = cells if cells.dtype == object else cells.astype(float)
    cells[0, column] = number
    if hasattr(row, "columns"):  # Polars
        return type(row)(cells, schema=row.columns)
    return type(row)(cells) if sparse.issparse(row) else cells
