"""A column's cells as text or as categories, however they were typed."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calwrap.formatting.spreadsheets import unguarded

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?")
MISSING_CATEGORIES = ("", "nan", "None", "<NA>")  # what a missing value has become in a fitted encoder
TRUTHS = dict.fromkeys(["1", "true", "yes"], True) | dict.fromkeys(["0", "false", "no"], False)


def is_text(column: pa.Array) -> bool:
    kind = column.type
    return not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind in (pa.bool_(), pa.null()))


def as_text(column: pa.Array) -> pa.Array:
    """With "" for a missing value. A whole number is the same text whether or not its column holds floats."""
    if pa.types.is_floating(column.type):
        return _floats_as_text(column)
    try:
        return column.cast(pa.string()).fill_null("")
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # lists, records and raw bytes
        return pa.array(["" if each is None else str(each) for each in column.to_pylist()], pa.string())


def _floats_as_text(column: pa.Array) -> pa.Array:
    values = column.to_numpy(zero_copy_only=False).astype(float)
    whole = (values == values.round()) & (np.abs(values) < 2**63)
    digits = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(pa.string())
    return pc.if_else(np.isnan(values), "", pc.if_else(whole, digits, column.cast(pa.string())))


def as_names(column: pa.Array) -> pa.Array:
    """Ids, groups and labels: with no space around them, and no apostrophe that guarded them from a spreadsheet."""
    return unguarded(pc.utf8_trim_whitespace(as_text(column)))


def without_zeros(text: str) -> str:
    """A spreadsheet or pandas may have turned the code 3 into 3.0."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)


def missing_category(known: Sequence[str]) -> str:
    return next((each for each in MISSING_CATEGORIES if each in known), "")


def as_categories(column: pa.Array, known: Sequence[str]) -> np.ndarray:
    """Each cell as the model spells it, where only spaces or letter case differ. Free text has no `known` values."""
    if not known:
        return as_text(column).to_numpy(zero_copy_only=False)
    distinct = as_text(column).dictionary_encode()
    cells = distinct.dictionary.to_pylist()
    if not set(known).issuperset(cells):
        cells = _spelled_as(known, cells)
    return np.array(cells, object)[distinct.indices.to_numpy()]


def _spelled_as(known: Sequence[str], cells: list[str]) -> list[str]:
    exact = set(known)
    spellings: dict[str, list[str]] = {}
    for each in known:
        spellings.setdefault(_folded(each), []).append(each)

    def spelled(cell: str) -> str:
        if cell in exact:
            return cell
        bare = cell.strip()
        if bare in exact:
            return bare
        if len(alike := spellings.get(_folded(bare), [])) == 1:
            return alike[0]
        return missing_category(known) if _folded(bare) in MISSING else bare

    return list(map(spelled, cells))


def _folded(text: str) -> str:
    return without_zeros(" ".join(unicodedata.normalize("NFKC", text).casefold().split()))
