"""Match a data set's arrays to the inputs of a graph that does not take images."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from calwrap.data.sources import SCORE_NAMES, read_rows
from calwrap.schema.errors import CalwrapError, listing
from calwrap.schema.port import Port


def array_feeds(ports: Sequence[Port], columns: Mapping[str, Any], index: np.ndarray) -> dict[str, np.ndarray]:
    """These rows of the column that has each input's name. A lone input takes a lone column of any name."""
    feeds = {}
    for port in ports:
        names = [port.name, port.name.lower(), *(SCORE_NAMES if port.name == "scores" else ())]
        names += list(columns) if len(ports) == len(columns) == 1 else []
        name = next((name for name in names if name in columns), None)
        if not columns or (name == "images" and columns[name].dtype == np.uint8 != port.dtype):
            raise CalwrapError(
                f"The model takes {listing(ports)}, and the data is images. Give an .npz or .h5 with those arrays, "
                "or wrap the model with --size, --mean and --std so that it takes images."
            )
        if name is None:
            raise CalwrapError(f"The model takes {port}, and the data has no such array. It has: {listing(columns)}.")
        feeds[port.name] = _converted(port, read_rows(columns[name], index))
    return feeds


def _converted(port: Port, rows: np.ndarray) -> np.ndarray:
    rows = rows[:, None] if rows.ndim == 1 and len(port.shape) == 2 else rows
    kinds = {"f": "biuf", "O": "UO"}.get(port.dtype.kind, "biu")
    if not port.fits(rows.shape) or rows.dtype.kind not in kinds:
        raise CalwrapError(
            f"The model takes {port}, and the data is {Port(port.name, rows.dtype, [None, *rows.shape[1:]])}."
        )
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(rows, port.dtype)
