"""A column's cells as numbers, text or categories, however they were typed."""

import contextlib
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?")
MISSING_CATEGORIES = ("", "nan", "None", "<NA>")  # what a missing value has become in a fitted encoder
TRUTHS = dict.fromkeys(["1", "true", "yes"], True) | dict.fromkeys(["0", "false", "no"], False)
EITHER_MARK = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"  # thousands to some, and a fraction to others


class BadCell(ValueError):
    def __init__(self, row: int, text: str, fault: str) -> None:
        self.row, self.text, self.fault = row, text[:40], fault


def is_text(column: pa.Array) -> bool:
    kind = column.type
    return not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind in (pa.bool_(), pa.null()))


def as_text(column: pa.Array) -> pa.Array:
    """With "" for a missing value."""
    try:
        return column.cast(pa.string()).fill_null("")
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # lists, records and raw bytes
        return pa.array(["" if each is None else str(each) for each in column.to_pylist()], pa.string())


def stripped(text: pa.Array) -> pa.Array:
    """Also of the quotes that a space after the separator has kept in a cell."""
    if pc.any(pc.starts_with(text, ' "')).as_py():
        text = pc.replace_substring_regex(text, r'^ "(.*)"$', r"\1")
    return pc.utf8_trim_whitespace(text)


def decimal_mark(cells: Iterable[str], separator: str) -> str | None:
    """That which these cells of a CSV show, if they show just one."""
    numbers = [cell for cell in cells if re.fullmatch(r"[-−+]?[\d.,]*\d([eE][-+]?\d+)?%?", cell)]
    marks = {
        found[1]
        for cell in numbers
        if (found := re.search(r"([.,])[^.,]*$", cell))
        and cell.count(found[1]) == 1
        and not re.fullmatch(EITHER_MARK, cell.replace("−", "-").removesuffix("%"))
    }
    return marks.pop() if len(marks) == 1 else "." if separator == "," and not marks else None


def as_numbers(column: pa.Array, decimal: str | None) -> np.ndarray:
    """As float64, with NaN for a missing value."""
    if not is_text(column):
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    text = as_text(column)
    if decimal == "." or not pc.any(pc.match_substring(text, ".")).as_py():
        with contextlib.suppress(pa.ArrowInvalid):
            return text.cast(pa.float64()).to_numpy()
    if decimal == ".":
        with contextlib.suppress(pa.ArrowInvalid):
            return pc.if_else(pc.equal(text, ""), "nan", text).cast(pa.float64()).to_numpy()
    distinct = stripped(text).dictionary_encode()
    which, values = distinct.indices.to_numpy(), []
    for code, cell in enumerate(distinct.dictionary.to_pylist()):
        try:
            values.append(_number(cell, decimal))
        except ValueError as error:
            raise BadCell(int((which == code).argmax()), cell, str(error)) from None
    return np.array(values)[which]


def _number(cell: str, decimal: str | None) -> float:
    if (word := cell.casefold()) in MISSING or word in TRUTHS:
        return float(TRUTHS.get(word, math.nan))
    digits = word.replace("−", "-").removesuffix("%").strip()
    if decimal is None and re.fullmatch(EITHER_MARK, digits):
        raise ValueError("may be thousands or a fraction. Save numbers with no grouping, and commas between cells")
    mark = decimal or ("," if digits.count(",") == 1 and digits.rfind(",") > digits.rfind(".") else ".")
    groups = "[ \xa0\u202f'" + {".": ",", ",": "."}[mark] + "]"
    if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({groups}\d{{3}})+([{mark}]\d*)?", digits):
        digits = re.sub(groups, "", digits)
    if not re.fullmatch(rf"[-+]?((\d+[{mark}]?\d*|[{mark}]\d+)(e[-+]?\d+)?|inf|infinity)", digits):
        raise ValueError("is not a number")
    return float(digits.replace(",", ".")) / (100 if word.endswith("%") else 1)


def missing_category(known: Sequence[str]) -> str:
    return next((each for each in MISSING_CATEGORIES if each in known), "")


def as_categories(column: pa.Array, known: Sequence[str]) -> np.ndarray:
    """Each cell as the model spells it, where only spaces or letter case differ. Free text has no `known` values."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    if not known:
        return as_text(column).to_numpy(zero_copy_only=False)
    distinct, exact = as_text(column).dictionary_encode(), set(known)
    cells = distinct.dictionary.to_pylist()
    if exact.issuperset(cells):
        return np.array(cells, object)[distinct.indices.to_numpy()]
    spellings: dict[str, list[str]] = {}
    for each in known:
        spellings.setdefault(_folded(each), []).append(each)

    def spelled(cell: str, bare: str) -> str:
        if cell in exact or bare in exact:
            return cell if cell in exact else bare
        if len(alike := spellings.get(_folded(bare), [])) == 1:
            return alike[0]
        return missing_category(known) if _folded(bare) in MISSING else bare

    values = list(map(spelled, cells, stripped(distinct.dictionary).to_pylist()))
    return np.array(values, object)[distinct.indices.to_numpy()]


def _folded(text: str) -> str:
    """A spreadsheet or pandas may also have turned the code 3 into 3.0."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(unicodedata.normalize("NFKC", text).casefold().split()))
