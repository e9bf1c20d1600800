"""Make up rows on which a graph is likely to differ from its estimator. Each is a real row with one change.

These are the changes.

- In a column of numbers: a missing value, a zero, a negative number, a fraction, or a number at or beyond the limits of
  the gate.
- In a column of categories: a missing value, each known category, an unknown one, or the neighbour of a long code.
- In a text: the vocabulary's own words in capitals, with accents, or between unusual spaces and marks.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from calwrap.adapters.estimators.made_up_values import (
    Changes,
    make_odd_categories,
    make_odd_codes,
    make_odd_numbers,
    make_odd_texts,
)
from calwrap.adapters.estimators.nesting import all_steps
from calwrap.adapters.estimators.own_rows import OwnRows
from calwrap.adapters.estimators.parts import TEXT, is_missing

LEAST_ROWS = 1000
MOST_ROWS = 5000
MOST_CELLS = 2_000_000  # which limits the rows of a very wide table
MOST_OF_A_KIND = 500  # values for one column, such as its known categories
MISSING_ROWS = 4  # for each column, since only some paths through a tree ask for it
RANGE_ROWS = 2000  # the real rows that the made-up ones start from


@dataclass(frozen=True)
class Change:
    """A value to put into some columns of a row, and what a message calls it."""

    description: str
    columns: list[int]
    value: Any


@dataclass(frozen=True)
class MadeUpRows:
    """Made-up rows, beside the real ones whose form they take."""

    cells: np.ndarray  # objects, [rows, columns]
    descriptions: list[str]  # of what was changed in each row
    real: OwnRows
    categories: Mapping[int, Sequence[str]]

    def own(self, index: np.ndarray) -> OwnRows:
        """Return these rows in the form, and as far as possible the types, of the real ones."""
        like = self.real.values
        cells = self.cells[index]
        if isinstance(like, list):
            values = cells[:, 0].tolist()
        elif isinstance(like, np.ndarray):
            values = cells.astype(like.dtype if like.dtype.kind in "fO" else _choose_wider_type(like))
        else:
            values = type(like)({at: self._make_series(at, cells[:, at]) for at in range(like.shape[1])})
            values.columns = like.columns
        return OwnRows(values, self.real.headings, self.real.dtypes)

    def _make_series(self, column: int, cells: np.ndarray) -> Any:
        """Return one column's cells as a pandas Series, in the real column's type where that can hold them."""
        import pandas as pd

        like = self.real.values.iloc[:, column]
        if like.dtype.name == "category":
            # XGBoost needs the categories of training in their order, and rejects any other even where no row has it.
            known = [each for each in self.categories.get(column, ()) if each and self.real.dtypes[column] == TEXT]
            present = (each for each in cells if not is_missing(each))
            return pd.Series(pd.Categorical(cells, list(dict.fromkeys([*known, *present]))))
        if like.dtype.kind in "iu" and not all(isinstance(each, int) and each >= 0 for each in cells):
            return pd.Series([np.nan if is_missing(each) else each for each in cells], dtype=float)
        return pd.Series(cells, dtype=np.int64 if like.dtype.kind in "iu" else like.dtype)


def make_up_rows(
    estimator: Any, real: OwnRows, used: Sequence[int], categories: Mapping[int, Sequence[str]], seed: int = 0
) -> MadeUpRows:
    """Return rows with changes in the `used` columns. `categories` holds what the encoders know of each."""
    random = np.random.default_rng(seed)
    cells = _as_cells(real.values[:RANGE_ROWS])
    changes = list(_propose_changes(estimator, real, cells, used, categories, random))
    count = min(max(len(changes), LEAST_ROWS), MOST_ROWS, max(MOST_CELLS // cells.shape[1], MISSING_ROWS))
    chosen = [changes[at] for at in np.resize(random.permutation(len(changes)), count)]
    made_up = cells[random.integers(len(cells), size=count)]
    for row, change in zip(made_up, chosen, strict=True):
        row[change.columns] = change.value
    return MadeUpRows(made_up, [change.description for change in chosen], real, categories)


def _propose_changes(
    estimator: Any,
    real: OwnRows,
    cells: np.ndarray,
    used: Sequence[int],
    categories: Mapping[int, Sequence[str]],
    random: np.random.Generator,
) -> Iterator[Change]:
    """Yield the changes to try: edge cases for each used column, by its kind, and then for all numbers at once."""
    steps = list(all_steps(estimator))
    vocabulary = sorted(word for step in steps for word in getattr(step, "vocabulary_", ()))
    numeric = []
    for at in used if real.headings else range(cells.shape[1]):
        column = cells[:, at]
        known = categories.get(at, ())
        is_text = bool(real.headings) and real.dtypes[at] == TEXT
        odd_values: Changes
        if is_text and vocabulary and not known:
            odd_values = make_odd_texts(vocabulary, random)
        elif is_text:
            odd_values = make_odd_categories(known) | {
                "a missing value": [_choose_missing_value(column, steps)] * MISSING_ROWS
            }
        elif isinstance(column[0], bool):
            odd_values = {"a truth value": [True, False]}
        else:
            numbers = np.array([np.nan if is_missing(each) else each for each in column], float)
            odd_values = make_odd_codes(known) if known else make_odd_numbers(numbers, random)
            odd_values["a missing value"] = [np.nan] * MISSING_ROWS
            if not known:
                numeric.append(at)
        name = f'"{real.headings[at]}"' if real.headings else f"column {at}"
        for kind, values in odd_values.items():
            for which in random.permutation(len(values))[:MOST_OF_A_KIND]:
                yield Change(f"{kind} in {name}", [at], values[which])
    yield Change("zeros for every number", numeric, 0)
    yield Change("every number missing", numeric, np.nan)


def _choose_missing_value(real: np.ndarray, steps: list[Any]) -> Any:
    """Return None or NaN, whichever this estimator's users mean by a missing value. Encoders tell the two apart."""
    fitted = [each for step in steps for known in getattr(step, "categories_", ()) for each in known[-2:]]
    fitted += [step.missing_values for step in steps if hasattr(step, "missing_values")]
    return next((each for each in (*real, *fitted) if is_missing(each)), np.nan)


def _as_cells(values: Any) -> np.ndarray:
    """Return rows of any form as an array of objects, [rows, columns]."""
    cells = np.array(values.astype(object) if hasattr(values, "iloc") else values, object)
    return cells.reshape(len(cells), -1)


def _choose_wider_type(like: np.ndarray) -> type:
    """Return a type that holds made-up values too, for an array of whole numbers or of short strings."""
    return object if like.dtype.kind in "US" else float
