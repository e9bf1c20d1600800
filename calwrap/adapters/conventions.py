"""The preprocessing and class names that timm and Hugging Face models carry with them."""

import math
from typing import Any

from calwrap.adapters.image_options import ImageOptions
from calwrap.schema.errors import CalwrapError, cause
from calwrap.system.notices import note, warn


def own_classes(module: Any) -> tuple[str, ...] | None:
    if labels := getattr(getattr(module, "config", None), "id2label", None):
        names = tuple(str(labels[key]) for key in sorted(labels, key=int))
        return None if names[0] == "LABEL_0" else names
    if config := getattr(module, "pretrained_cfg", None):
        from timm.data import ImageNetInfo, infer_imagenet_subset

        if names := config.get("label_names"):
            return tuple(map(str, names)) if len(names) == module.num_classes else None
        if module.num_classes == config.get("num_classes") and (subset := infer_imagenet_subset(module)):
            return tuple(ImageNetInfo(subset).label_descriptions())
    return None


def own_preprocessing(module: Any) -> ImageOptions:
    if getattr(module, "pretrained_cfg", None):
        return _timm(module)
    if getattr(module, "main_input_name", None) == "pixel_values" and module.name_or_path:
        try:
            return _hugging_face(_processor(module.name_or_path))
        except (OSError, ValueError) as error:
            warn(f"The model's image processor cannot be used ({cause(error)}). Pass size=, mean= and std=.")
    return ImageOptions()


def _timm(module: Any) -> ImageOptions:
    from timm.data import resolve_model_data_config

    config = resolve_model_data_config(module)
    size = tuple(config["input_size"][1:])
    resize = tuple(math.floor(side / min(config["crop_pct"], 1)) for side in size)
    stretched = resize if config["crop_mode"] == "squash" else max(resize)
    return ImageOptions(size, stretched, config["interpolation"], config["mean"], config["std"])


def _processor(name: str) -> Any:
    from transformers import AutoImageProcessor

    try:
        return AutoImageProcessor.from_pretrained(name, local_files_only=True)
    except OSError:
        note(f"Fetching the image processor of {name}")
        return AutoImageProcessor.from_pretrained(name)


def _hugging_face(processor: Any) -> ImageOptions:
    sizes = dict(processor.size)
    resize = size = sizes.get("shortest_edge") or (sizes["height"], sizes["width"])
    if getattr(processor, "crop_pct", None) and isinstance(size, int):  # ConvNeXt's, which ResNets use too
        resize = int(size / processor.crop_pct) if size < 384 else (size, size)
    elif getattr(processor, "do_center_crop", False):
        size = processor.crop_size["height"], processor.crop_size["width"]
    interpolation = {2: "bilinear", 3: "bicubic"}.get(int(processor.resample))
    if interpolation is None or getattr(processor, "do_flip_channel_order", False):
        raise CalwrapError("it resamples or reorders in a way that the file cannot")
    scale = 255 * processor.rescale_factor if processor.do_rescale else 255
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else ([0], [1])
    return ImageOptions(size, resize, interpolation, [each / scale for each in mean], [each / scale for each in std])
