"""`--first auto`: the cheap models that can be cut from a large one, before they have learned anything."""

from collections.abc import Iterator, Sequence

import onnx

from calwrap.data.rows import Rows
from calwrap.fitting.backbone.uncalibrated import FirstModel
from calwrap.fitting.cascade.costs import measure_shapes
from calwrap.graph import names
from calwrap.graph.first_models import build_bag_of_tokens, build_early_exit, lower_resolution
from calwrap.graph.vision_transformers import find_patch_layout, list_layout_tensors, use_fewer_patches
from calwrap.inputs.feeder import PROBE_ROWS
from calwrap.inputs.tokenizer import find_port_role
from calwrap.schema.errors import CalwrapError
from calwrap.scoring.backbone import Backbone

SIDE_SHARES = (3 / 7, 2 / 7)  # of an image's side: 96 and 64 of 224 pixels. Any more would cost too much on hard rows
LEAST_SIDE = 16  # pixels
GRID_SHARES = (1 / 2, 7 / 16, 3 / 8)  # of a vision transformer's patches along a side: 112, 98 and 84 of 224 pixels
LEAST_PATCHES = 2  # along a side
EXIT_LAYERS = 2  # an early exit keeps this many of the five feature layers, which is about a quarter of the network


def propose_first_models(large: Backbone, rows: Rows, classes: int) -> Iterator[FirstModel]:
    """Yield the untrained first models that suit the large one.

    For text that is a linear model on its tokens. For images it is the same network at lower resolutions, and its early
    layers alone. Other kinds of input have none.
    """
    feeder = large.feeder
    if feeder.tokenizer:
        inputs = {find_port_role(port): port.name for port in feeder.ports}
        if linear_model := build_bag_of_tokens(large.model, inputs["ids"], inputs.get("mask"), classes):
            yield FirstModel(linear_model, "a linear model on the same tokens", made=True)
        return

    preprocessing = feeder.spec.preprocessing
    layer_count = sum(output.name.startswith(names.FEATURES_PREFIX) for output in large.model.graph.output)
    if not (preprocessing and layer_count):
        return
    yield from list(_propose_fewer_patches(large, rows)) or _propose_lower_resolutions(large, rows)
    if layer_count > EXIT_LAYERS + 1:
        yield FirstModel(build_early_exit(large.model, EXIT_LAYERS, classes), "the network's early layers", made=True)


def _propose_lower_resolutions(large: Backbone, rows: Rows) -> Iterator[FirstModel]:
    """Yield a network that takes images of any size, such as a convolutional one, on smaller images."""
    assert large.input_spec.preprocessing
    for side_share in SIDE_SHARES:
        size = [8 * round(side_share * side / 8) for side in large.input_spec.preprocessing.size]
        if min(size) >= LEAST_SIDE and (first := _shrink_image(large.model, size, large, rows)):
            yield first


def _propose_fewer_patches(large: Backbone, rows: Rows) -> Iterator[FirstModel]:
    """Yield a vision transformer on smaller images, or nothing if the network is not one that can be changed so."""
    graph = large.model.graph
    layout = find_patch_layout(graph, measure_shapes(large, rows.sample(1), list_layout_tensors(graph)))
    if layout is None:
        return
    grids = {(round(share * layout.grid[0]), round(share * layout.grid[1])) for share in GRID_SHARES}
    for grid in sorted(grids, reverse=True):
        if min(grid) < LEAST_PATCHES:
            continue
        size = [grid[0] * layout.patch[0], grid[1] * layout.patch[1]]
        if first := _shrink_image(use_fewer_patches(large.model, layout, grid), size, large, rows):
            yield first


def _shrink_image(model: onnx.ModelProto, size: Sequence[int], large: Backbone, rows: Rows) -> FirstModel | None:
    """Return the model as a first one that shrinks the large one's image to this size, or None if it then fails."""
    assert large.input_spec.preprocessing
    shrinking = lower_resolution(model, large.input_spec.preprocessing.size, size)
    if not _can_run(large.build_sibling(shrinking), rows.sample(PROBE_ROWS)):
        return None
    return FirstModel(shrinking, f"the same network at {size[1]}×{size[0]} pixels", made=True)


def _can_run(backbone: Backbone, rows: Rows) -> bool:
    """Return whether the backbone runs on these rows, and gives outputs of the shapes that it declares.

    A network with sizes of its own written into it, such as those of its attention's windows, takes no other image.
    """
    try:
        outputs = backbone.run(backbone.feeds(rows))
    except CalwrapError:
        return False
    widths = {value.name: value.type.tensor_type.shape.dim[1].dim_value for value in backbone.model.graph.output}
    return all(outputs[name].shape == (len(rows), width) for name, width in widths.items())
