"""A column's cells as numbers. No cell changes the value of another: at most, it gets a doubtful one refused."""

import contextlib
import math
import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calwrap.data.tables.blocks import Block, Notation
from calwrap.data.tables.cells import MISSING, TRUTHS, as_text, is_text, without_zeros

NUMBER = re.compile(r"[-−+]?(?=[.,]*\d)[\d.,]++([eE][-+]?\d+)?%?")
EITHER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")  # thousands to some, and a fraction to others
OTHER_MARK = {".": ",", ",": "."}
EXACT_FLOATS = 2**53
DOUBTFUL = "may be thousands or a fraction. Save numbers with a decimal point and no grouping, and commas between cells"


def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell))


def holds_numbers(column: pa.Array, truths: bool = True) -> bool:
    """Mostly, so that a column with one bad cell is named for that cell. With `truths`, yes and no are numbers."""
    if not is_text(column):
        return truths or column.type not in (pa.bool_(), pa.null())
    numbers = others = 0
    for cell in as_text(column).unique()[:20].to_pylist():
        try:
            value = _number(cell, Notation())
        except ValueError:
            others += 1
        else:
            numbers += not math.isnan(value) and (truths or not cell.strip().isalpha())
    return numbers >= max(1, others)


def rough_numbers(column: pa.Array) -> np.ndarray:
    """To judge a column by, and not to feed: either mark is a decimal one, and a bad cell is NaN."""
    if (values := _plainly(column, ".")) is not None:
        return values

    def rough(cell: str) -> float:
        try:
            return _number(cell, Notation(_own_mark(_digits(cell))))
        except ValueError:
            return math.nan

    return np.array(list(map(rough, as_text(column).to_pylist())))


def marks_shown(columns: list[pa.Array]) -> set[str]:
    """The decimal marks of those cells that can be read in only one way."""
    cells = (cell for column in columns if is_text(column) for cell in as_text(column).unique().to_pylist())
    numbers = (_digits(cell) for cell in cells if is_number(cell.strip()))
    return {mark for digits in numbers if not EITHER_MARK.fullmatch(digits) and (mark := _own_mark(digits))}


def as_numbers(block: Block) -> list[np.ndarray]:
    """Each column as float64, with NaN for a missing value."""
    mark = block.notation.mark
    plain = [_plainly(column, mark) for column in block.columns]
    unusual = [column for column, values in zip(block.columns, plain, strict=True) if values is None]
    if mark and OTHER_MARK[mark] in marks_shown(unusual):
        return as_numbers(replace(block, notation=Notation(None)))
    return [_cell_by_cell(block, at) if values is None else values for at, values in enumerate(plain)]


def as_whole(block: Block, at: int, numbers: np.ndarray, dtype: np.dtype, missing: int | None) -> np.ndarray:
    """The column, whose `numbers` are known, as exact integers. `missing` may stand for a missing value."""
    large = np.abs(numbers) >= EXACT_FLOATS
    absent = np.isnan(numbers) & (missing is not None)
    small = np.where(large | absent, 0, numbers)
    with np.errstate(invalid="ignore"):
        whole = small.astype(dtype)
    problem = f"cannot be given to the model, which takes {dtype} there"
    column = block.columns[at]
    for row, cell in _cells(column, whole != small):
        block.refuse(row, at, cell, problem)
    for row, cell in _cells(column, large):
        if pa.types.is_floating(column.type):
            block.refuse(row, at, cell, "has lost digits as a float. Keep the column as integers or text")
        try:
            whole[row] = int(without_zeros(cell.strip()))
        except (ValueError, OverflowError):
            block.refuse(row, at, cell, problem)
    whole[absent] = missing or 0
    return whole


def _cells(column: pa.Array, wanted: np.ndarray) -> Iterable[tuple[int, str]]:
    rows = np.flatnonzero(wanted)
    return zip(rows.tolist(), as_text(column.take(rows)).to_pylist(), strict=True) if len(rows) else ()


def _plainly(column: pa.Array, mark: str | None) -> np.ndarray | None:
    """The whole column at once, if it holds nothing but digits, this decimal mark and empty cells."""
    if not is_text(column):
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    text = as_text(column)
    if mark != "." and pc.any(pc.match_substring(text, ".")).as_py():
        return None
    if mark == ",":
        text = pc.replace_substring(text, ",", ".")
    with contextlib.suppress(pa.ArrowInvalid):
        return text.cast(pa.float64()).to_numpy()
    with contextlib.suppress(pa.ArrowInvalid):
        return pc.if_else(pc.equal(text, ""), "nan", text).cast(pa.float64()).to_numpy()
    return None


def _cell_by_cell(block: Block, at: int) -> np.ndarray:
    distinct = as_text(block.columns[at]).dictionary_encode()
    which = distinct.indices.to_numpy()
    values = np.zeros(len(distinct.dictionary))
    problems = {}
    for code, cell in enumerate(distinct.dictionary.to_pylist()):
        try:
            values[code] = _number(cell, block.notation)
        except ValueError as error:
            problems[code] = str(error)
    for row, cell in _cells(block.columns[at], np.isin(which, list(problems))):
        block.refuse(row, at, cell.strip(), problems[which[row]])
    return values[which]


def _digits(cell: str) -> str:
    return cell.strip().casefold().replace("−", "-").removesuffix("%").strip()


def _own_mark(digits: str) -> str | None:
    """The last of a number's marks is its decimal one, unless it is repeated."""
    last = max(digits.rfind("."), digits.rfind(","))
    if last < 0:
        return None
    return digits[last] if digits.count(digits[last]) == 1 else OTHER_MARK[digits[last]]


def _number(cell: str, notation: Notation) -> float:
    word = cell.strip().casefold()
    if word in MISSING or word in TRUTHS:
        return float(TRUTHS.get(word, math.nan))
    digits = _digits(cell)
    mark = _own_mark(digits) or "."
    if EITHER_MARK.fullmatch(digits) and mark != notation.mark:
        if not (notation.mark and notation.grouping):
            raise ValueError(DOUBTFUL)
        mark = notation.mark
    groups = f"[ \xa0\u202f'{OTHER_MARK[mark]}]"
    if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({groups}\d{{3}})+([{mark}]\d*)?", digits):
        digits = re.sub(groups, "", digits)
    if not re.fullmatch(rf"[-+]?((\d+([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?|inf|infinity)", digits):
        raise ValueError("is not a number")
    return float(digits.replace(",", ".")) / (100 if word.endswith("%") else 1)
