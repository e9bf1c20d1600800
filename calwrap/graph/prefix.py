"""The part of a file that turns uint8 images of any size into the backbone's input."""

import numpy as np
import onnx
from onnx import TensorProto

from calwrap.graph import names
from calwrap.graph.builder import Builder, dimensions, tensor
from calwrap.schema.preprocessing import Preprocessing

MODES = {"bilinear": "linear", "bicubic": "cubic"}


def channels_last(value: onnx.ValueInfoProto) -> bool:
    shape = dimensions(value)
    return shape[1] not in (1, 3) and shape[3] in (1, 3)


def _resize_and_crop(add: Builder, preprocessing: Preprocessing, in_float: bool) -> str:
    """The same arithmetic as `Preprocessing.resized`: Resize's own aspect-ratio policy differs from Pillow.

    The first files resize in uint8, which CUDA gets wrong. Either way, the result holds whole grey levels.
    """
    planes = add("Transpose", names.IMAGE, perm=[0, 3, 1, 2])
    sizes = add.constant(preprocessing.resize)
    if not preprocessing.stretch:
        found = add("Shape", planes, start=2)
        covering = add("Div", add("Mul", found, preprocessing.resize[::-1]), add("Gather", found, [1, 0]))
        sizes = add("Max", sizes, covering)

    def resized(values: str, to: str, kept_axes: int) -> str:
        shape, mode = add("Concat", add("Shape", planes, end=kept_axes), to, axis=0), MODES[preprocessing.interpolation]
        return add("Resize", values, "", "", shape, mode=mode, antialias=1, exclude_outside=1, cubic_coeff_a=-0.5)

    def grey_levels(values: str) -> str:
        """Pillow rounds after each of its two passes, halves upwards, and clips what a cubic overshoots."""
        within = add("Clip", values, 0.0, 255.0) if preprocessing.interpolation == "bicubic" else values
        return add("Floor", add("Add", within, 0.5))

    values = planes
    if in_float:
        values = grey_levels(resized(add("Cast", planes, to=TensorProto.FLOAT), add("Gather", sizes, [1]), 3))
    spare = add("Cast", add("Sub", sizes, preprocessing.size), to=TensorProto.FLOAT)
    starts = add("Cast", add("Round", add("Mul", spare, 0.5)), to=TensorProto.INT64)
    values = add("Slice", resized(values, sizes, 2), starts, add("Add", starts, preprocessing.size), [2, 3])
    if in_float:
        values = grey_levels(values)
    # Stating the shape lets a runtime plan the backbone as it would without this prefix.
    return add("Reshape", values, [-1, preprocessing.channels, *preprocessing.size])


def _normalise(add: Builder, planes: str, preprocessing: Preprocessing, target: onnx.ValueInfoProto) -> None:
    mean, std = (255 * np.reshape(values, (-1, 1, 1)) for values in (preprocessing.mean, preprocessing.std))
    result = add("Mul", add("Sub", add("Cast", planes, to=TensorProto.FLOAT), mean), 1 / std)
    if channels_last(target):
        result = add("Transpose", result, perm=[0, 2, 3, 1])
    if target.type.tensor_type.elem_type in (TensorProto.UINT8, TensorProto.INT8):
        result = add("Round", result)
    add("Cast", result, out=target.name, to=target.type.tensor_type.elem_type)


def _images(name: str, preprocessing: Preprocessing, batch: int | None = None) -> onnx.ValueInfoProto:
    return tensor(name, np.uint8, [batch or "N", "height", "width", preprocessing.channels])


def prefix(preprocessing: Preprocessing, target: onnx.ValueInfoProto) -> onnx.ModelProto:
    """`image` → the backbone's input."""
    add = Builder(names.PREFIX)
    _normalise(add, _resize_and_crop(add, preprocessing, in_float=True), preprocessing, target)
    return add.model([_images(names.IMAGE, preprocessing, dimensions(target)[0])], [target])


def resizing_half(preprocessing: Preprocessing, in_float: bool = True) -> onnx.ModelProto:
    """The prefix up to where a shift is applied: `image` → resized and cropped uint8 [N, H, W, C]."""
    add = Builder(names.PREFIX)
    planes = add("Cast", _resize_and_crop(add, preprocessing, in_float), to=TensorProto.UINT8)
    add("Transpose", planes, out=names.PIXELS, perm=[0, 2, 3, 1])
    pixels = tensor(names.PIXELS, np.uint8, ["N", *preprocessing.size, preprocessing.channels])
    return add.model([_images(names.IMAGE, preprocessing)], [pixels])


def normalising_half(preprocessing: Preprocessing, target: onnx.ValueInfoProto) -> onnx.ModelProto:
    """The rest of the prefix."""
    add = Builder(names.PREFIX)
    _normalise(add, add("Transpose", names.PIXELS, perm=[0, 3, 1, 2]), preprocessing, target)
    return add.model([_images(names.PIXELS, preprocessing)], [target])
