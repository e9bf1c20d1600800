"""The columns that flow from one step of a pipeline to the next, and the graph that computes them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from calwrap.graph.builder import Builder

ML = "ai.onnx.ml"
SINGLE, DOUBLE, TEXT = np.dtype(np.float32), np.dtype(np.float64), np.dtype(object)


@dataclass(frozen=True)
class Part:
    """Some neighbouring columns, as one tensor [N, width]. Text comes one column at a time, with "" for missing."""

    tensor: str
    dtype: np.dtype
    width: int = 1
    origin: int | None = None  # the input column whose own values these still are


class Unconvertible(Exception):
    def __init__(self, reason: str, step: str | None = None) -> None:
        self.reason = reason
        self.step = step


class NeedsText(Unconvertible):
    """A column of digits was read as numbers, and the estimator knows it as text."""

    def __init__(self, part: Part) -> None:
        super().__init__("it was fitted on text, and is given numbers")
        self.origin = part.origin


class Conversion(Builder):
    def __init__(self) -> None:
        super().__init__("estimator/")
        self.categories: dict[int, dict[str, None]] = {}  # that the encoders know, by input column
        self.results: list[tuple[str, list[Part], Any]] = []  # each step's name, its parts, and its own output

    def exact(self, values: Any, dtype: np.dtype) -> str:
        name = f"{self.scope}constant_{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def cast(self, tensor: str, dtype: np.dtype) -> str:
        return self("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(dtype))

    def matrix(self, parts: Sequence[Part], dtype: np.dtype | None = None) -> Part:
        """In the type of the widest part, unless one is asked for."""
        if any(part.dtype == TEXT for part in parts):
            raise Unconvertible("it takes numbers, and is given a column of text")
        dtype = dtype or (SINGLE if max(parts, key=lambda part: part.width).dtype == SINGLE else DOUBLE)
        tensors = [part.tensor if part.dtype == dtype else self.cast(part.tensor, dtype) for part in parts]
        joined = self("Concat", *tensors, axis=1) if len(tensors) > 1 else tensors[0]
        return Part(joined, dtype, sum(part.width for part in parts))

    def select(self, parts: Sequence[Part], positions: Sequence[int]) -> list[Part]:
        if all(part.width == 1 for part in parts) or any(part.dtype == TEXT for part in parts):
            columns = self.columns(parts)
            return [columns[at] for at in positions]
        whole = self.matrix(parts)
        return [Part(self("Gather", whole.tensor, np.array(positions), axis=1), whole.dtype, len(positions))]

    def columns(self, parts: Sequence[Part]) -> list[Part]:
        return [
            part if part.width == 1 else replace(part, tensor=self("Gather", part.tensor, [at], axis=1), width=1)
            for part in parts
            for at in range(part.width)
        ]

    def looked_up(self, strings: str, values: dict[str, int], default: int) -> str:
        return self(
            "LabelEncoder",
            strings,
            domain=ML,
            keys_strings=list(values),
            values_int64s=list(values.values()),
            default_int64=default,
        )

    def position(self, part: Part, categories: Sequence[Any]) -> str:
        """Of a column's value among the categories, as int64 [N, 1]. Any other value comes after the last."""
        if part.dtype == TEXT:
            keys = list(map(as_key, categories))
            found = self.looked_up(part.tensor, {key: at for at, key in reversed(list(enumerate(keys)))}, len(keys))
        elif any(isinstance(each, str) for each in categories):
            raise NeedsText(part)
        else:
            numbers = np.array([np.nan if is_missing(each) else each for each in categories], float)
            keys = [as_key(each) for each in numbers[~np.isnan(numbers)]]
            dtype = SINGLE if getattr(categories, "dtype", None) == SINGLE else part.dtype
            values = self.cast(part.tensor, dtype)
            same = self("Equal", values, self.exact(np.append(numbers, 0), dtype))
            same = self("Or", same, self("And", self("IsNaN", values), np.append(np.isnan(numbers), False)))
            same = self("Or", same, np.arange(len(numbers) + 1) == len(numbers))
            found = self("ArgMax", self.cast(same, SINGLE), axis=1, keepdims=1)
        if part.origin is not None:
            self.categories.setdefault(part.origin, {}).update(dict.fromkeys(keys))
        return found

    def codes(self, part: Part, categories: Sequence[Any]) -> Part:
        """As pandas numbers a category, with NaN for any other value."""
        table = self.exact([*range(len(categories)), np.nan], DOUBLE)
        return Part(self("Gather", table, self.position(part, categories)), DOUBLE)


def is_missing(value: Any) -> bool:
    return value is None or (not isinstance(value, str) and str(value) in ("nan", "<NA>"))


def as_key(value: Any) -> str:
    """As calwrap reads such a cell."""
    if is_missing(value):
        return ""
    return str(int(value)) if isinstance(value, float | np.floating) and float(value).is_integer() else str(value)
