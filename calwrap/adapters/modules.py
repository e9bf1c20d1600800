"""Any torch module as a bare graph. The module is left exactly as it was found."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from calwrap.adapters.conventions import check_own_preprocessing, own_classes, own_preprocessing
from calwrap.adapters.image_options import ImageOptions
from calwrap.adapters.onnx_models import from_graph
from calwrap.adapters.tokenizer_files import find_tokenizer, pretrained_tokenizer
from calwrap.adapters.tracing import PARITY_ROWS, check_parity, trace
from calwrap.data.images import fit, normalised
from calwrap.data.intake import Intake
from calwrap.data.readers.table_formats import is_table
from calwrap.data.rows import Dataset, Rows
from calwrap.data.sources import UNNAMED, read_rows
from calwrap.data.texts import TextSource
from calwrap.graph import names
from calwrap.graph.edits import rename
from calwrap.graph.uncalibrated import UncalibratedModel
from calwrap.runtime.sessions import Session
from calwrap.schema.errors import CalwrapError, cause
from calwrap.schema.manifest import TOKENIZER_KEY, InputKind, Source
from calwrap.schema.port import Port


class Scorer(nn.Module):
    """Calls the module as it expects, and picks the scores out of whatever it returns."""

    def __init__(self, module: nn.Module, keywords: list[str]) -> None:
        super().__init__()
        self.module, self.keywords = module, keywords
        self.dtype = next((each.dtype for each in module.parameters() if each.is_floating_point()), torch.float32)

    def forward(self, inputs: list[torch.Tensor]) -> torch.Tensor:
        inputs = [each.to(self.dtype) if each.is_floating_point() else each for each in inputs]
        result = (
            self.module(*inputs) if len(inputs) == 1 else self.module(**dict(zip(self.keywords, inputs, strict=True)))
        )
        if isinstance(result, Mapping):
            result = result["logits"] if "logits" in result else next(iter(result.values()))
        return (result[0] if isinstance(result, tuple | list) else result).float()


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    modes = [(each, each.training) for each in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for each, training in modes:
            each.training = training


def module_inputs(
    module: nn.Module, images: ImageOptions, tokenizer: Any, data: object
) -> tuple[Intake | None, dict[str, str]]:
    """How a module would take a table, and the metadata that says so in its file."""
    has_text = is_table(data) or (isinstance(data, tuple | list) and len(data) == 2 and _is_text(data[0]))
    if tokenizer is None and getattr(module, "main_input_name", None) == "input_ids" and has_text:
        tokenizer = pretrained_tokenizer(str(module.name_or_path))
    if tokenizer is None:
        of_images = images.given() or any(isinstance(each, nn.Conv2d) for each in module.modules())
        return None if of_images else Intake((Port(UNNAMED, np.dtype(np.float32), [None, None]),)), {}
    found, accepted = find_tokenizer(tokenizer), inspect.signature(module.forward).parameters
    config = getattr(module, "config", None)
    positions = getattr(config, "max_position_embeddings", None) or found.most_tokens
    if found.most_tokens > positions:
        found = replace(found, most_tokens=positions - 2 * ("roberta" in getattr(config, "model_type", "")))
    wanted = ["input_ids", *["attention_mask"] * ("attention_mask" in accepted)]
    metadata = {TOKENIZER_KEY: found.definition()}
    return Intake.of([Port(name, np.dtype(np.int64), [None, None]) for name in wanted], metadata), metadata


def _is_text(inputs: Any) -> bool:
    return is_table(inputs) or (
        np.iterable(inputs) and isinstance(next(iter(inputs), None), str) and not isinstance(inputs, Mapping)
    )


def from_module(
    module: nn.Module,
    dataset: Dataset,
    images: ImageOptions,
    classes: tuple[str, ...] | None,
    scores: str,
    kind: InputKind,
) -> UncalibratedModel:
    rows = dataset.any_rows().sample(PARITY_ROWS)
    own, unchanged = own_preprocessing(module), not images.given()
    shapes = [column.shape[2:] for column in rows.source.columns.values()]
    # Tensors of another size were not prepared as the model's own settings say, so those do not apply.
    if rows.source.has_images or (own.size is not None and shapes == [tuple(np.broadcast_to(own.size, 2))]):
        images = images.over(own)
    feeds = _examples(module, rows, images)
    channels = next(iter(feeds.values())).shape[1] if rows.source.has_images else 0
    if channels == 3 and own.given() and unchanged and (preprocessing := images.preprocessing(channels)):
        check_own_preprocessing(module, preprocessing, list(rows.source.images(rows.index[:4], channels)))
    device = next((each.device for each in module.parameters()), torch.device("cpu"))
    inputs, scorer = [torch.tensor(each, device=device) for each in feeds.values()], Scorer(module, list(feeds))
    with evaluating(scorer), torch.no_grad():
        try:
            expected = scorer(inputs)
        except (RuntimeError, TypeError, ValueError, AssertionError) as error:
            raise CalwrapError(f"The module fails on this data: {cause(error)}.") from error
        graph = trace(scorer, dict(zip(feeds, inputs, strict=True)))
    check_parity(expected, next(iter(Session(graph.SerializeToString()).run(feeds).values())), scorer.dtype)
    several = getattr(getattr(module, "config", None), "problem_type", None) == "multi_label_classification"
    if several and not rows.multi_label:
        raise CalwrapError("The model gives several labels for a row. Name a column for each with --label.")
    source = Source(kind="module", module=type(module).__name__)
    uncalibrated = from_graph(graph, dataset, images, classes or own_classes(module), None, scores, source)
    if kind == "image" or not uncalibrated.input_spec.preprocessing:
        return uncalibrated
    rename(uncalibrated.backbone.graph, {uncalibrated.backbone.graph.input[0].name: names.TENSOR})
    return replace(uncalibrated, input_spec=replace(uncalibrated.input_spec, kind=kind))


def _examples(module: nn.Module, rows: Rows, images: ImageOptions) -> dict[str, np.ndarray]:
    if isinstance(rows.source, TextSource):
        return {name: each for name, each in rows.source.feeds(rows.index).items() if each.ndim == 2}
    if not rows.source.has_images:
        arrays = {name: read_rows(column, rows.index) for name, column in rows.source.columns.items()}
        arrays = {name: np.array(each, np.float32 if each.dtype.kind == "f" else None) for name, each in arrays.items()}
        return {names.TENSOR: arrays["images"]} if list(arrays) == ["images"] else arrays
    convolutions: Any = (each for each in module.modules() if isinstance(each, nn.Conv2d))
    channels = next((each.in_channels for each in convolutions), max(shape[2] for shape in rows.shapes))
    preprocessing = images.preprocessing(channels)
    if preprocessing is None:
        raise CalwrapError("The data is images, so say how the module expects them: pass size=, mean= and std=.")
    pixels = np.stack([fit(image, preprocessing) for image in rows.source.images(rows.index, channels)])
    return {names.TENSOR: normalised(pixels, preprocessing)}
