"""Resize and crop uint8 images in a graph as Pillow does, with matrix products in place of ONNX's Resize.

A resized line of pixels is a weighted sum of the few lines around it. ONNX Runtime's antialiased Resize adds those up
one value at a time, for the whole image, and takes several times as long as a product that makes only the crop.

`add` is the builder of the ONNX graph: calling it adds a node, and returns the name of that node's output.
"""

from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from calwrap.graph.builder import Builder
from calwrap.schema.preprocessing import Preprocessing

RADII = {"bilinear": 1, "bicubic": 2}  # how many pixels of the coarser image a filter reaches to each side
BAND = 4  # lines that one product makes. More would multiply more zeros, and fewer would read the same lines more often


@dataclass(frozen=True)
class Axis:
    """The height or the width of the images. The strings name int64 scalars, since an image may have any size."""

    length: str  # of the given image
    resized: str  # its length after resizing
    start: str  # where the crop starts in the resized image
    cropped: int  # the length of the crop


def resize_and_crop(add: Builder, images: str, preprocessing: Preprocessing, out: str | None = None) -> str:
    """Add the nodes that resize and crop uint8 [N, H, W, C] images, and return the name of the like result.

    As in Pillow, the width is resized first, and each of the two passes is rounded to whole grey levels.
    """
    vertical, horizontal = _measure_axes(add, images, preprocessing)
    height, width = preprocessing.size
    channels = preprocessing.channels

    def transpose(values: str, shape: list[int]) -> str:
        """Give the values this shape, and swap its last two axes. A size of 0 stays as it is."""
        return add("Transpose", add("Reshape", values, shape), perm=[0, 2, 1])

    batch_and_width = add("Gather", add("Shape", images), [0, 2])
    columns = add("Reshape", transpose(images, [0, 0, -1]), add("Concat", batch_and_width, [-1], axis=0))
    columns = _resize_lines(add, columns, horizontal, preprocessing.interpolation)
    rows = transpose(columns, [0, width * channels, -1])
    rows = _resize_lines(add, rows, vertical, preprocessing.interpolation)
    # Stating the shape lets a runtime plan the backbone as it would without these nodes.
    return add("Reshape", rows, [-1, height, width, channels], out=out)


def _measure_axes(add: Builder, images: str, preprocessing: Preprocessing) -> list[Axis]:
    """Add the arithmetic of `Preprocessing.compute_resized_size` and of the centre crop. The height comes first."""
    lengths = add("Shape", images, start=1, end=3)
    resized = add.constant(preprocessing.resize)
    if not preprocessing.stretch:
        covering = add("Div", add("Mul", lengths, preprocessing.resize[::-1]), add("Gather", lengths, [1, 0]))
        resized = add("Max", resized, covering)
    spare = add("Cast", add("Sub", resized, preprocessing.size), to=TensorProto.FLOAT)
    starts = add("Cast", add("Round", add("Mul", spare, 0.5)), to=TensorProto.INT64)
    return [
        Axis(add("Gather", lengths, axis), add("Gather", resized, axis), add("Gather", starts, axis), cropped)
        for axis, cropped in enumerate(preprocessing.size)
    ]


def _resize_lines(add: Builder, lines: str, axis: Axis, interpolation: str) -> str:
    """Add the nodes that resize and crop uint8 [N, lines, values] along its lines.

    The result is uint8, with the crop's lines in order, though they may lie along two axes. Halves are rounded upwards,
    and what a cubic overshoots is clipped.
    """
    windows, distances = _place_windows(add, axis, RADII[interpolation])
    weights = _add_cubic_filter(add, distances) if interpolation == "bicubic" else _add_linear_filter(add, distances)
    weights = add("Div", weights, add("ReduceSum", weights, [2]))
    values = add("MatMul", weights, add("Cast", add("Gather", lines, windows, axis=1), to=TensorProto.FLOAT))
    if interpolation == "bicubic":
        values = add("Clip", values, 0.0, 255.0)
    levels = add("Cast", add("Add", values, 0.5), to=TensorProto.UINT8)
    if spare_lines := -axis.cropped % BAND:
        levels = add("Slice", add("Reshape", levels, [0, axis.cropped + spare_lines, -1]), [0], [axis.cropped], [1])
    return levels


def _place_windows(add: Builder, axis: Axis, radius: int) -> tuple[str, str]:
    """Cut the crop's lines into bands, and find for each a window that holds all the given lines that it depends on.

    Return the names of the windows' lines, [bands, window], and of their distances from each line of the band,
    [bands, BAND, window], in pixels of the coarser image. The crop's last line is repeated to fill the last band.

    Places are whole numbers, so that none is rounded: the axis runs from 0 to 2 × `length` × `resized`.
    """
    given_pixel = add("Mul", axis.resized, 2)
    resized_pixel = add("Mul", axis.length, 2)
    coarser_pixel = add("Max", given_pixel, resized_pixel)
    reach = add("Mul", coarser_pixel, radius)
    lines = np.pad(np.arange(axis.cropped), (0, -axis.cropped % BAND), "edge").reshape(-1, BAND, 1)
    centres = add("Add", add("Mul", add("Add", lines, axis.start), resized_pixel), axis.length)

    span = add("Add", add("Mul", resized_pixel, BAND - 1), add("Mul", reach, 2))
    window = add("Min", add("Add", add("Div", span, given_pixel), 2), axis.length)
    window_starts = add("Div", add("Sub", add("Gather", centres, 0, axis=1), reach), given_pixel)
    # A window is moved back inside the image, so that pixels beyond the edge get no weight.
    window_starts = add("Min", add("Max", window_starts, 0), add("Sub", axis.length, window))
    windows = add("Add", window_starts, add("Range", 0, window, 1))

    given_centres = add("Unsqueeze", add("Add", add("Mul", windows, given_pixel), axis.resized), [1])
    gaps = add("Abs", add("Cast", add("Sub", given_centres, centres), to=TensorProto.FLOAT))
    return windows, add("Div", gaps, add("Cast", coarser_pixel, to=TensorProto.FLOAT))


def _add_linear_filter(add: Builder, distances: str) -> str:
    """Add the nodes for the weights that fall from 1 to 0 over one pixel."""
    return add("Relu", add("Sub", 1.0, distances))


def _add_cubic_filter(add: Builder, distances: str) -> str:
    """Add the nodes for the weights of Keys' cubic with a = −0.5, which are 0 from two pixels on."""
    distances = add("Min", distances, 2.0)
    near = add("Add", add("Mul", add("Mul", distances, distances), add("Sub", add("Mul", distances, 1.5), 2.5)), 1.0)
    to_end = add("Sub", 2.0, distances)
    far = add("Mul", add("Mul", to_end, to_end), add("Sub", 0.5, add("Mul", distances, 0.5)))
    return add("Where", add("Less", distances, 1.0), near, far)
