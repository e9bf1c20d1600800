"""The part of a file that turns uint8 images of any size into the backbone's input.

The backbone is the user's own model, as it sits inside a calibrated file. `add` is the builder of the ONNX graph:
calling it adds a node, and returns the name of that node's output.
"""

import numpy as np
import onnx
from onnx import TensorProto

from calwrap.graph import names
from calwrap.graph.builder import Builder, declare_tensor, read_dimensions
from calwrap.graph.resizing import resize_and_crop
from calwrap.schema.preprocessing import Preprocessing


def is_channels_last(value: onnx.ValueInfoProto) -> bool:
    """Return whether an image input is declared as [N, H, W, C], and not as [N, C, H, W]."""
    shape = read_dimensions(value)
    return shape[1] not in (1, 3) and shape[3] in (1, 3)


def _normalise(add: Builder, pixels: str, preprocessing: Preprocessing, target: onnx.ValueInfoProto) -> None:
    """Add the nodes that turn uint8 [N, H, W, C] into the backbone's input `target`, in its scale, layout and type."""
    mean, std = (255 * np.reshape(values, (-1, 1, 1)) for values in (preprocessing.mean, preprocessing.std))
    planes = add("Transpose", pixels, perm=[0, 3, 1, 2])
    result = add("Mul", add("Sub", add("Cast", planes, to=TensorProto.FLOAT), mean), 1 / std)
    if is_channels_last(target):
        result = add("Transpose", result, perm=[0, 2, 3, 1])
    if target.type.tensor_type.elem_type in (TensorProto.UINT8, TensorProto.INT8):
        result = add("Round", result)
    add("Cast", result, out=target.name, to=target.type.tensor_type.elem_type)


def _declare_images(name: str, preprocessing: Preprocessing, batch: int | None = None) -> onnx.ValueInfoProto:
    """Return the declaration of an input of uint8 images that may have any height and width."""
    return declare_tensor(name, np.uint8, [batch or "N", "height", "width", preprocessing.channels])


def build_prefix(preprocessing: Preprocessing, target: onnx.ValueInfoProto) -> onnx.ModelProto:
    """Return the whole prefix, which takes `image` and gives the backbone's input `target`."""
    add = Builder(names.PREFIX)
    _normalise(add, resize_and_crop(add, names.IMAGE, preprocessing), preprocessing, target)
    return add.model([_declare_images(names.IMAGE, preprocessing, read_dimensions(target)[0])], [target])


def build_resizer(preprocessing: Preprocessing) -> onnx.ModelProto:
    """Return the prefix up to where a shift is applied. It gives resized and cropped uint8 [N, H, W, C]."""
    add = Builder(names.PREFIX)
    resize_and_crop(add, names.IMAGE, preprocessing, out=names.PIXELS)
    pixels = declare_tensor(names.PIXELS, np.uint8, ["N", *preprocessing.size, preprocessing.channels])
    return add.model([_declare_images(names.IMAGE, preprocessing)], [pixels])


def build_normaliser(preprocessing: Preprocessing, target: onnx.ValueInfoProto) -> onnx.ModelProto:
    """Return the rest of the prefix, which takes resized and cropped images and gives the backbone's input `target`."""
    add = Builder(names.PREFIX)
    _normalise(add, names.PIXELS, preprocessing, target)
    return add.model([_declare_images(names.PIXELS, preprocessing)], [target])
