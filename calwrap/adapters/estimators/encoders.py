"""Convert imputers and encoders. An encoder is asked what it makes of each category, so its options carry over.

`add` is the builder of the ONNX graph: calling it adds a node, and returns the name of that node's output. A part
(`Part`) is one tensor that holds some neighbouring columns of a step's input or output. "The file" is the calibrated
ONNX model that calwrap writes.
"""

import copy
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from calwrap.adapters.estimators.parameters import knows
from calwrap.adapters.estimators.parts import DOUBLE, TEXT, Conversion, NeedsText, Part, as_key, is_missing
from calwrap.adapters.estimators.sparse_blocks import OneHot

UNKNOWN_TEXT = "\0unknown"


@knows("missing_values strategy fill_value add_indicator keep_empty_features")
def convert_imputer(add: Conversion, step: Any, parts: list[Part], sample: Any) -> list[Part]:
    """Convert a SimpleImputer, and return the filled columns followed by any indicators of missing values.

    A column that was empty in training is dropped, unless the imputer keeps those.
    """
    filled = []
    flags = []
    missing_texts = ["", as_key(step.missing_values)]
    for part, fill in zip(add.split_columns(parts), step.statistics_, strict=True):
        if part.dtype == TEXT:
            missing = add.flag_strings(part.tensor, missing_texts)
        elif isinstance(fill, str):
            raise NeedsText(part)
        elif is_missing(step.missing_values):
            missing = add("IsNaN", part.tensor)
            _abstain_on_infinite(add, part)
        else:
            missing = add("Equal", part.tensor, add.exact(step.missing_values, part.dtype))
            _abstain_on_infinite(add, part)
            add.abstain_where(add("IsNaN", part.tensor))
        flags.append(missing)
        if is_missing(fill):
            continue
        if part.dtype == TEXT:
            tensor = add.fill_strings(part.tensor, missing_texts, as_key(fill))
        else:
            tensor = add("Where", missing, add.exact([[fill]], part.dtype), part.tensor)
        filled.append(replace(part, tensor=tensor))
    marked = step.indicator_.features_ if step.add_indicator else ()
    return filled + [Part(add.cast(flags[at], DOUBLE), DOUBLE) for at in marked]


@knows(
    "categories drop sparse_output dtype handle_unknown min_frequency max_categories feature_name_combiner",
    "unknown_value encoded_missing_value target_type smooth cv shuffle",
)
def convert_encoder(add: Conversion, step: Any, parts: list[Part], sample: Any) -> list[Part]:
    """Convert a one-hot, ordinal or target encoder into a table for each column, and return the encoded columns.

    The file will abstain on the categories for which the encoder raises an error.
    """
    columns = add.split_columns(parts)
    positions = [
        add.find_category_positions(part, categories)
        for part, categories in zip(columns, step.categories_, strict=True)
    ]
    step = _with_sparse_output(step)
    encoded_parts = []
    start = 0
    for at, (part, position) in enumerate(zip(columns, positions, strict=True)):
        table, refused = _tabulate_encodings(step, at)
        width = step._n_features_outs[at] if hasattr(step, "sparse_output") else table.shape[1] // len(columns)
        table = table[:, start : start + width]
        start += width
        if part.dtype == TEXT:
            refused[_find_ambiguous_categories(step.categories_[at], table)] = True
        else:
            _abstain_on_infinite(add, part)
        if refused.any():
            add.abstain_where(add("Gather", refused, position))
        if width:
            encoded_parts.append(_gather_table_rows(add, table, add("Reshape", position, [-1])))
    return encoded_parts


def _abstain_on_infinite(add: Conversion, part: Part) -> None:
    """Abstain on an infinite value, for which imputers and encoders raise an error."""
    add.abstain_where(add("IsInf", part.tensor))


def _with_sparse_output(step: Any) -> Any:
    """Return an encoder that does not write out a square table when it is asked about every category."""
    if not hasattr(step, "sparse_output"):
        return step
    step = copy.copy(step)
    step.sparse_output = True
    step._sklearn_output_config = {"transform": "default"}
    return step


def _tabulate_encodings(step: Any, column: int) -> tuple[sparse.csr_array, np.ndarray]:
    """Return a row for each of a column's categories and for an unknown value, and whether each raises an error."""
    known = np.asarray(step.categories_[column])
    table = _encode_values(step, column, known)
    numbers = [each for each in known.tolist() if not isinstance(each, str) and not is_missing(each)]
    if numbers or known.dtype.kind == "f":
        unknown = np.array([2.0 * max(map(abs, numbers), default=0) + 2], object if known.dtype == TEXT else float)
    else:
        unknown = np.array([UNKNOWN_TEXT], object)
    refused = np.zeros(len(known) + 1, bool)
    try:
        last = _encode_values(step, column, unknown)
    except (ValueError, TypeError):
        last = sparse.csr_array((1, table.shape[1]))
        refused[-1] = True
    return sparse.csr_array(sparse.vstack([table, last])), refused


def _find_ambiguous_categories(categories: np.ndarray, table: sparse.csr_array) -> list[int]:
    """Return the categories None, NaN and "", if the encoder tells them apart. A file reads all as an empty cell."""
    empty = [at for at, category in enumerate(categories) if as_key(category) == ""]
    rows = table[empty].toarray()
    return [] if all(np.array_equal(row, rows[0], equal_nan=True) for row in rows) else empty


def _encode_values(step: Any, column: int, values: np.ndarray) -> sparse.csr_array:
    """Return the encoder's output for each of these values in one column, with a known category in the others."""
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


def _gather_table_rows(add: Conversion, table: sparse.csr_array, position: str) -> Part:
    """Return the table's row for each position. One-hot rows are kept as the place of their 1."""
    width = table.shape[1]
    table.eliminate_zeros()
    counts = np.diff(table.indptr)
    if width == 1 or counts.max() > 1 or (table.data != 1).any():
        return Part(add("Gather", add.exact(table.toarray(), DOUBLE), position), DOUBLE, width)
    places = np.full(len(counts), -1)
    places[counts == 1] = table.indices
    return add.sparse_part(OneHot(position, places, np.ones(width)), DOUBLE)
