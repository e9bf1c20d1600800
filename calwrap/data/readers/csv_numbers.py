"""A table's columns of scores."""

import re
from collections.abc import Collection

import numpy as np

from calwrap.data.readers.blocks import Table, word_of
from calwrap.data.readers.folders import class_name
from calwrap.schema.errors import CalwrapError

NUMBER = r"[-−+]?[\d.,]+([eE][-+]?\d+)?%?"
OTHER_WORDS = ("", "id", "index", "row", "unnamed0", "indexlevel0", "split")  # columns that are never scores


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(NUMBER, cell))


def holds_numbers(table: Table, at: int) -> bool:
    return any(re.fullmatch(NUMBER, row[at]) for row in table.rows.values())


def read_numbers(table: Table, taken: Collection[int | None]) -> tuple[np.ndarray, list[str]]:
    """The columns of scores, and their headings."""
    columns = [at for at, name in enumerate(table.header) if at not in taken and word_of(name) not in OTHER_WORDS]
    columns = columns if any(table.header) else list(range(len(table.header)))
    columns = [at for at in columns if any(re.search(r"\d", row[at]) for row in table.rows.values())]  # not remarks
    if not columns:
        raise CalwrapError(
            f'{table.path} needs columns of numbers beside its labels or, for a model of images, a "path" column.'
        )
    numbers = np.array([[_number(table, line, at) for at in columns] for line in table.rows])
    return numbers, [class_name(table.header[at]) for at in columns]


def _number(table: Table, line: int, at: int) -> float:
    text = table.rows[line][at].replace("−", "-")
    try:
        value = float((text.replace(",", ".") if table.decimal_comma else text).removesuffix("%"))
        return value / 100 if text.endswith("%") else value
    except ValueError:
        raise CalwrapError(
            f'{table.path}, line {line}: "{text[:40]}" under "{table.header[at][:40]}" is not a number. Without a '
            '"path" column, every column but the label and an id must hold numbers.'
        ) from None
