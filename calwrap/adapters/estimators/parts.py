"""The columns that flow from one step of a pipeline to the next, and the graph that computes them.

A part is one tensor that holds some neighbouring columns. `Conversion` builds the graph, and is the `add` that every
converter takes. "The file" is the calibrated ONNX model that the graph becomes part of.
"""

import copy
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from calwrap.adapters.estimators.ensembles import OPERATOR, Ensemble, write_ensembles
from calwrap.adapters.estimators.sparse_blocks import Entries, OneHot, TypedBuilder
from calwrap.adapters.estimators.sparse_pass import keep_sparse
from calwrap.data.tables.numbers import EXACT_FLOATS
from calwrap.graph.builder import Builder
from calwrap.graph.columns import ML
from calwrap.graph.edits import prune

SINGLE = np.dtype(np.float32)
DOUBLE = np.dtype(np.float64)
TEXT = np.dtype(object)


@dataclass(frozen=True)
class Part:
    """Some neighbouring columns, as one tensor [N, width]. Text comes one column at a time, with "" for missing."""

    tensor: str
    dtype: np.dtype
    width: int = 1
    origin: int | None = None  # the input column whose own values these still are


@dataclass(frozen=True)
class _Filling:
    """How an imputer made a column of text: from `source`, with `fill` in place of each of the `missing` values."""

    source: str
    missing: Sequence[str]
    fill: str


class Unconvertible(Exception):
    """A step cannot be converted. `reason` is a clause that says why, and `step` is what a message calls it."""

    def __init__(self, reason: str, step: str | None = None) -> None:
        self.reason = reason
        self.step = step


class NeedsText(Unconvertible):
    """A column of digits was read as numbers, and the estimator knows it as text."""

    def __init__(self, part: Part) -> None:
        super().__init__("it was fitted on text, and is given numbers")
        self.origin = part.origin


class Conversion(TypedBuilder):
    """The graph of an estimator while it is built, with what the later checks need to know of each step."""

    def __init__(self) -> None:
        super().__init__("estimator/")
        self.categories: dict[int, dict[str, None]] = {}  # the categories that encoders know, by input column
        self.results: list[tuple[str, list[Part], Any]] = []  # each step's name, its parts, and its own output
        self.sparse: dict[str, OneHot | Entries] = {}  # the tensors that encoders and vectorisers make
        self._widths: dict[str, int] = {}  # of the tensors that were joined into a matrix
        self._abstention_flags: list[str] = []
        self._ensembles: dict[str, Ensemble] = {}  # by the tensor that holds their sum
        self._fillings: dict[str, _Filling] = {}  # by the tensor that holds the filled text

    def abstain_where(self, flags: str) -> None:
        """Have the file abstain on the rows for which it has no right answer.

        `flags` names a bool tensor [N, 1] that is true in those rows.
        """
        self._abstention_flags.append(flags)

    def sparse_part(self, block: OneHot | Entries, dtype: np.dtype) -> Part:
        """Return the block as a part like any other. Its zeros are written out only for a step that needs them."""
        tensor = block.densify(self)
        self.sparse[tensor] = block
        return Part(tensor, dtype, block.width)

    def sum_ensemble(self, ensemble: Ensemble, matrix: str) -> str:
        """Return the sum of the trees' leaves. One empty node stands for them until the model is made."""
        total = self(OPERATOR, matrix, domain=ML)
        self._ensembles[total] = ensemble
        return total

    def is_sparse(self, part: Part) -> bool:
        """Return whether the part is held without its zeros."""
        return part.tensor in self.sparse

    def model(
        self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto], abstaining: bool = True
    ) -> onnx.ModelProto:
        """Return a model with just the nodes that these outputs need.

        With `abstaining`, the outputs are NaN in each row that was flagged by `abstain_where`.
        """
        model = super().model(inputs, outputs)
        if abstaining and self._abstention_flags:
            _set_flagged_rows_to_nan(model.graph, self._abstention_flags)
        ensembles = copy.deepcopy(self._ensembles)
        if self.sparse:
            keep_sparse(model.graph, self.sparse, self._widths, ensembles)
        prune(model.graph)
        if ensembles:
            write_ensembles(model.graph, ensembles)
        return model

    def join_parts(self, parts: Sequence[Part], dtype: np.dtype | None = None) -> Part:
        """Add the nodes that join the parts side by side, and return the result as one part.

        Unless `dtype` is given, the result is float32 if the part with the most columns is, and otherwise float64.
        """
        if any(part.dtype == TEXT for part in parts):
            raise Unconvertible("it takes numbers, and is given a column of text")
        if dtype is None:
            widest = max(parts, key=lambda part: part.width)
            dtype = SINGLE if widest.dtype == SINGLE else DOUBLE
        tensors = [part.tensor if part.dtype == dtype else self.cast(part.tensor, dtype) for part in parts]
        self._widths.update(zip(tensors, (part.width for part in parts), strict=True))
        joined = self("Concat", *tensors, axis=1) if len(tensors) > 1 else tensors[0]
        return Part(joined, dtype, sum(part.width for part in parts))

    def select(self, parts: Sequence[Part], positions: Sequence[int]) -> list[Part]:
        """Return parts that hold the columns at these positions, counted across all the parts."""
        if all(part.width == 1 for part in parts) or any(part.dtype == TEXT for part in parts):
            columns = self.split_columns(parts)
            return [columns[at] for at in positions]
        whole = self.join_parts(parts)
        if whole.tensor in self.sparse and len(set(positions)) == len(positions):
            return [self.sparse_part(self.sparse[whole.tensor].select(self, np.array(positions)), whole.dtype)]
        return [Part(self("Gather", whole.tensor, np.array(positions), axis=1), whole.dtype, len(positions))]

    def split_columns(self, parts: Sequence[Part]) -> list[Part]:
        """Add the nodes that split the parts into single columns, and return a part for each column."""
        return [
            part if part.width == 1 else replace(part, tensor=self("Gather", part.tensor, [at], axis=1), width=1)
            for part in parts
            for at in range(part.width)
        ]

    def flag_strings(self, strings: str, wanted: Sequence[str]) -> str:
        """Return a bool tensor that says whether each string is one of those `wanted`."""
        return self.cast(self.look_up_strings(strings, dict.fromkeys(wanted, 1), 0), np.dtype(bool))

    def fill_strings(self, strings: str, missing: Sequence[str], fill: str) -> str:
        """Return the strings, with `fill` in place of each that is one of the `missing` values."""
        filled = self("Where", self.flag_strings(strings, missing), self.exact([fill], TEXT), strings)
        self._fillings[filled] = _Filling(strings, missing, fill)
        return filled

    def look_up_strings(self, strings: str, values: dict[str, int], default: int) -> str:
        """Return a tensor with the number that `values` gives each string, or `default` for any other string.

        Copying strings is slow, so where an imputer filled these in, the table does its work and reads its input.
        """
        if filling := self._fillings.get(strings):
            for_missing = dict.fromkeys(filling.missing, values.get(filling.fill, default))
            return self.look_up_strings(filling.source, values | for_missing, default)
        return self(
            "LabelEncoder",
            strings,
            domain=ML,
            keys_strings=list(values),
            values_int64s=list(values.values()),
            default_int64=default,
        )

    def find_category_positions(self, part: Part, categories: Sequence[Any]) -> str:
        """Add the nodes that find each value's position among the categories, and return that int64 [N, 1] tensor.

        A value that is no category gets the position after the last. If the part is an input column, its categories are
        also recorded in `categories`, for the file to store.
        """
        if part.dtype == TEXT:
            keys = list(map(as_key, categories))
            first_positions = {key: position for position, key in reversed(list(enumerate(keys)))}
            category_positions = self.look_up_strings(part.tensor, first_positions, len(keys))
        elif any(isinstance(each, str) for each in categories):
            raise NeedsText(part)
        else:
            numbers = np.array([np.nan if is_missing(each) else each for each in categories], float)
            keys = [as_key(each) for each in numbers[~np.isnan(numbers)]]
            _check_digits(categories)
            dtype = SINGLE if getattr(categories, "dtype", None) == SINGLE else part.dtype
            category_positions = self._locate_numbers(self.cast(part.tensor, dtype), numbers, dtype)
        if part.origin is not None:
            self.categories.setdefault(part.origin, {}).update(dict.fromkeys(keys))
        return category_positions

    def _locate_numbers(self, values: str, numbers: np.ndarray, dtype: np.dtype) -> str:
        """Return the position of each value among numeric categories, or their count for any other value.

        The graph finds the one category that a value could be, and then checks that it is.
        """
        missing = np.isnan(numbers)
        known = np.flatnonzero(~missing)
        if len(known) and np.all((numbers[known] == numbers[known].round()) & (np.abs(numbers[known]) < 2**63)):
            keys = numbers[known].astype(np.int64).tolist()
            whole = self.cast(values, np.dtype(np.int64))
            candidate = self("LabelEncoder", whole, domain=ML, keys_int64s=keys, values_int64s=known.tolist())
        else:
            same = self("Equal", values, self.exact(numbers, dtype))
            candidate = self("ArgMax", self.cast(same, SINGLE), axis=1, keepdims=1)
        is_known = self("Equal", self("Gather", self.exact(numbers, dtype), candidate), values)
        category_positions = self("Where", is_known, candidate, len(numbers))
        return (
            self("Where", self("IsNaN", values), int(missing.argmax()), category_positions)
            if missing.any()
            else category_positions
        )

    def encode_categories(self, part: Part, categories: Sequence[Any]) -> Part:
        """Add the nodes that replace each value by its pandas category code, or by NaN if it is not a category."""
        table = self.exact([*range(len(categories)), np.nan], DOUBLE)
        return Part(self("Gather", table, self.find_category_positions(part, categories)), DOUBLE)


def _set_flagged_rows_to_nan(graph: onnx.GraphProto, flags: list[str]) -> None:
    """Make every output NaN in the rows where any of the `flags` tensors is true, so that the file abstains there."""
    add = Builder("estimator/refusal/")
    flagged = functools.reduce(functools.partial(add, "Or"), flags)
    factors = add("Where", flagged, [[np.nan]], [[1.0]])  # a product is quicker than a Where for each row of scores
    for output in graph.output:
        unchecked = add.scope + output.name
        for node in graph.node:
            if output.name in node.output:
                node.output[list(node.output).index(output.name)] = unchecked
        add("Mul", unchecked, factors, out=output.name)
    graph.node.extend(add.nodes)
    graph.initializer.extend(add.initializers)


def _check_digits(categories: Sequence[Any]) -> None:
    """Raise an error for a category that is a very long integer.

    A file reads numbers as floats, where it equals its neighbours.
    """
    for code in categories:
        if isinstance(code, int | np.integer) and abs(int(code)) >= EXACT_FLOATS:
            raise Unconvertible(
                f"its category {code} has too many digits to be read as a number. Fit it with that column as text"
            )


def is_missing(value: Any) -> bool:
    """Return whether a value is None, NaN or pandas' NA."""
    if isinstance(value, float):  # the commonest kind of cell, and slow to turn into text
        return math.isnan(value)
    return value is None or (not isinstance(value, str) and str(value) in ("nan", "<NA>"))


def as_key(value: Any) -> str:
    """Return a category as the text that calwrap reads from such a cell: "" if it is missing, and "3" for 3.0."""
    if is_missing(value):
        return ""
    return str(int(value)) if isinstance(value, float | np.floating) and float(value).is_integer() else str(value)
