"""Convert a column's cells to text or to categories, whatever type they were stored in."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calwrap.formatting.spreadsheets import unguard_column

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?")  # the spellings of a missing value
MISSING_CATEGORIES = ("", "nan", "None", "<NA>")  # what a missing value has become in a fitted encoder
# The spellings of true and false, in lower case.
TRUTHS = dict.fromkeys(["1", "true", "yes"], True) | dict.fromkeys(["0", "false", "no"], False)


def is_text(column: pa.Array) -> bool:
    """Return whether a column holds anything other than numbers, booleans or nulls alone."""
    kind = column.type
    return not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind in (pa.bool_(), pa.null()))


def as_text(column: pa.Array) -> pa.Array:
    """Return a column as strings, with "" for a missing value.

    A whole number gives the same text whether or not its column holds floats.
    """
    if pa.types.is_floating(column.type):
        return _format_floats(column)
    try:
        return column.cast(pa.string()).fill_null("")
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # lists, records and raw bytes
        return pa.array(["" if value is None else str(value) for value in column.to_pylist()], pa.string())


def _format_floats(column: pa.Array) -> pa.Array:
    """Return a column of floats as strings, with 3.0 written as "3" and NaN as ""."""
    values = column.to_numpy(zero_copy_only=False).astype(float)
    whole = (values == values.round()) & (np.abs(values) < 2**63)
    digits = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(pa.string())
    return pc.if_else(np.isnan(values), "", pc.if_else(whole, digits, column.cast(pa.string())))


def as_names(column: pa.Array) -> pa.Array:
    """Return a column of ids, groups or labels as strings.

    Spaces around a cell are removed, and so is an apostrophe that kept a spreadsheet from misreading it.
    """
    return unguard_column(pc.utf8_trim_whitespace(as_text(column)))


def strip_decimal_zeros(text: str) -> str:
    """Return "3" for "3.0", since a spreadsheet or pandas may have turned a code into a float."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)


def find_missing_category(known: Sequence[str]) -> str:
    """Return the category that stands for a missing value among the known ones, or "" if none does."""
    return next((category for category in MISSING_CATEGORIES if category in known), "")


def as_categories(column: pa.Array, known: Sequence[str]) -> np.ndarray:
    """Return each cell as the model spells that category, where only spaces or letter case differ.

    A column of free text has no `known` categories, and is returned as it is.
    """
    if not known:
        return as_text(column).to_numpy(zero_copy_only=False)
    strings = column if column.type in (pa.string(), pa.large_string()) else as_text(column)
    distinct = strings.dictionary_encode(null_encoding="encode")
    cells = as_text(distinct.dictionary).to_pylist()
    if not set(known).issuperset(cells):
        cells = _respell_cells(known, cells)
    return np.array(cells, object).take(distinct.indices.to_numpy())


def _respell_cells(known: Sequence[str], cells: list[str]) -> list[str]:
    """Replace each cell by the one known category that it spells. A cell that spells none is only stripped."""
    exact = set(known)
    spellings: dict[str, list[str]] = {}
    for category in known:
        spellings.setdefault(_fold(category), []).append(category)

    def respell(cell: str) -> str:
        if cell in exact:
            return cell
        stripped = cell.strip()
        if stripped in exact:
            return stripped
        alike = spellings.get(_fold(stripped), [])
        if len(alike) == 1:
            return alike[0]
        return find_missing_category(known) if _fold(stripped) in MISSING else stripped

    return list(map(respell, cells))


def _fold(text: str) -> str:
    """Return a form of the text that ignores letter case, spacing, Unicode variants and a trailing ".0"."""
    return strip_decimal_zeros(" ".join(unicodedata.normalize("NFKC", text).casefold().split()))
