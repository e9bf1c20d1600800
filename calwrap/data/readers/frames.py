"""DataFrames, from pandas or Polars, whose columns are numbers."""

from typing import Any

import numpy as np

from calwrap.data.sources import UNNAMED, ArraySource
from calwrap.schema.errors import CalwrapError


def is_frame(value: Any) -> bool:
    return hasattr(value, "columns") and hasattr(value, "to_numpy")


def frame_source(title: str, frame: Any) -> ArraySource:
    """Its columns of numbers as one matrix. pandas' default headings, 0, 1, 2…, are not names."""
    columns = {str(name): np.asarray(frame[name]) for name in frame.columns}
    numbers = {name: values for name, values in columns.items() if values.dtype.kind in "biuf"}
    if not numbers or any(values.ndim != 1 for values in columns.values()):
        raise CalwrapError(f"{title} needs columns of numbers, each with a name of its own.")
    headings = [] if list(frame.columns) == list(range(len(columns))) else list(numbers)
    return ArraySource({UNNAMED: np.column_stack(list(numbers.values()))}, headings=headings)
