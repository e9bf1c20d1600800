"""Statistics of the input image itself, which join the first tap.

A strided first layer averages fine grain away, so that pure noise can look familiar to every layer.
"""

import numpy as np
import onnx
from onnx import TensorProto

from calwrap.graph.builder import Builder, dimensions
from calwrap.graph.prefix import channels_last
from calwrap.schema.preprocessing import Preprocessing

LINES = 16  # of a large image, only about this many rows of pixels are read
END = 2**62


def pixel_statistics(
    add: Builder, graph: onnx.GraphProto, preprocessing: Preprocessing | None
) -> tuple[list[str], int]:
    """Each channel's brightness, and its roughness down and across, and their total width. Nothing if not an image."""
    image, *others = graph.input
    shape = dimensions(image)
    if others or len(shape) != 4:
        return [], 0
    down, across, depth = (1, 2, 3) if channels_last(image) else (2, 3, 1)
    channels = preprocessing.channels if preprocessing else shape[depth]
    height, width = preprocessing.size if preprocessing else (shape[down] or LINES, shape[across] or LINES)
    if channels not in (1, 3) or min(height, width) < 2:
        return [], 0

    def lines(start: int, end: int) -> str:
        chosen = add("Slice", image.name, [start], [end], [down], [max(1, height // LINES - 1)])
        return add("Cast", chosen, to=TensorProto.FLOAT)

    def mean(values: str) -> str:
        return add("ReduceMean", values, [down, across], keepdims=0)

    def roughness(first: str, second: str) -> str:
        difference = add("Sub", first, second)
        return add("Sqrt", mean(add("Mul", difference, difference)))

    upper, lower = lines(0, -1), lines(1, END)
    left, right = (add("Slice", upper, [start], [end], [across]) for start, end in ((0, -1), (1, END)))
    # Counted from black, because the gate takes roots, and a root about 0 would hide how dark an image is.
    brightness = add("Add", mean(upper), np.divide(preprocessing.mean, preprocessing.std) if preprocessing else 0.0)
    return [brightness, roughness(upper, lower), roughness(left, right)], 3 * channels
