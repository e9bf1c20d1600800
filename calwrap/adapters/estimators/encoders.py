"""Imputers and encoders. An encoder is asked what it makes of each category, so that every option carries over."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from calwrap.adapters.estimators.parts import DOUBLE, TEXT, Conversion, NeedsText, Part, as_key, is_missing

UNKNOWN_TEXT = "\0unknown"


def imputed(add: Conversion, step: Any, parts: list[Part], sample: Any) -> list[Part]:
    """A column that was empty in training is dropped, unless the imputer keeps those."""
    filled, flags = [], []
    for part, fill in zip(add.columns(parts), step.statistics_, strict=True):
        if part.dtype == TEXT:
            found = add.looked_up(part.tensor, dict.fromkeys(["", as_key(step.missing_values)], 1), 0)
            missing = add.cast(found, np.dtype(bool))
        elif isinstance(fill, str):
            raise NeedsText(part)
        elif is_missing(step.missing_values):
            missing = add("IsNaN", part.tensor)
        else:
            missing = add("Equal", part.tensor, add.exact(step.missing_values, part.dtype))
        flags.append(missing)
        if not is_missing(fill):
            constant = add.exact([as_key(fill) if part.dtype == TEXT else fill], part.dtype)
            filled.append(replace(part, tensor=add("Where", missing, constant, part.tensor)))
    marked = step.indicator_.features_ if step.add_indicator else ()
    return filled + [Part(add.cast(flags[at], DOUBLE), DOUBLE) for at in marked]


def encoded(add: Conversion, step: Any, parts: list[Part], sample: Any) -> list[Part]:
    columns = add.columns(parts)
    positions = [add.position(part, categories) for part, categories in zip(columns, step.categories_, strict=True)]
    tables = [_outputs(step, at) for at in range(len(columns))]
    widths = getattr(step, "_n_features_outs", None) or [tables[0].shape[1] // len(columns)] * len(columns)
    ends = np.cumsum(widths)
    own = (table[:, end - width : end] for table, width, end in zip(tables, widths, ends, strict=True))
    return [_rows_of(add, table, position) for table, position in zip(own, positions, strict=True) if table.shape[1]]


def _outputs(step: Any, column: int) -> sparse.csr_array:
    """A row for each of a column's categories, and last one for an unknown value."""
    known = np.asarray(step.categories_[column])
    table = _transformed(step, column, known)
    if known.dtype.kind in "biuf":
        unknown = np.array([np.nanmax(known.astype(float), initial=0) + 1.5])
    else:
        unknown = np.array([UNKNOWN_TEXT], object)
    try:
        last = _transformed(step, column, unknown)
    except (ValueError, TypeError):  # the estimator refuses such a row, and so will the file's gate
        last = sparse.csr_array((1, table.shape[1]))
    return sparse.csr_array(sparse.vstack([table, last]))


def _transformed(step: Any, column: int, values: np.ndarray) -> sparse.csr_array:
    columns = [values if at == column else np.repeat(each[:1], len(values)) for at, each in enumerate(step.categories_)]
    if hasattr(step, "feature_names_in_"):
        import pandas as pd

        series = (pd.Series(each, dtype=each.dtype) for each in columns)
        rows = pd.DataFrame(dict(zip(step.feature_names_in_, series, strict=True)))
    else:
        numeric = all(each.dtype.kind in "biuf" for each in columns)
        rows = np.column_stack([each if numeric else each.astype(object) for each in columns])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        output = step.transform(rows)
    return sparse.csr_array(output if sparse.issparse(output) else np.asarray(output, float), dtype=float)


def _rows_of(add: Conversion, table: sparse.csr_array, position: str) -> Part:
    """One-hot rows are kept as the place of their 1, since a table of them grows with the square of their number."""
    width = table.shape[1]
    table.eliminate_zeros()
    counts = np.diff(table.indptr)
    if width == 1 or counts.max() > 1 or (table.data != 1).any():
        return Part(add("Gather", add.exact(table.toarray(), DOUBLE), add("Reshape", position, [-1])), DOUBLE, width)
    places = np.full(len(counts), -1)
    places[counts == 1] = table.indices
    return Part(add.cast(add("Equal", add("Gather", places, position), np.arange(width)), DOUBLE), DOUBLE, width)
