"""A calibrated file in a session: what the Predictor and the server share. Needs neither onnx nor torch."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from calwrap.data.images import ImageLike, decode, fit, normalised
from calwrap.runtime.ports import Port
from calwrap.runtime.sessions import Session, stacked
from calwrap.schema.errors import CalwrapError, listing
from calwrap.schema.manifest import Manifest
from calwrap.system.files import PathLike, onnx_file

Arrays = Mapping[str, np.ndarray]
BATCH_BYTES = 2**21  # larger batches run slower on a CPU, because their feature maps leave its cache


class LoadedModel:
    def __init__(self, path: PathLike, device: str, threads: int = 0) -> None:
        self.session = Session(onnx_file(path), device, threads)
        self.manifest = Manifest.from_metadata(self.session.metadata, path)
        self.inputs, self.outputs = list(map(_port, self.session.inputs)), list(map(_port, self.session.outputs))

    def image_feeds(self, image: ImageLike) -> Arrays:
        """One image, as a batch of one."""
        input_spec = self.manifest.input
        if input_spec.preprocessing is None:
            raise CalwrapError(
                f"This file does not take images or CSV. It takes {listing(self.inputs)}: give `predict` an .npz or "
                ".h5, or post tensors to a server's /v2/models/NAME/infer."
            )
        pixels = decode(image, input_spec.preprocessing.channels)
        if input_spec.kind == "tensor":
            return {
                self.inputs[0].name: normalised(fit(pixels, input_spec.preprocessing)[None], input_spec.preprocessing)
            }
        return {self.inputs[0].name: pixels[None]}

    def run(self, batches: Sequence[Arrays], most_rows: int) -> list[Arrays]:
        """The outputs for each batch. Batches share a run only if their rows have the same shape."""
        alike = defaultdict(list)
        for position, feeds in enumerate(batches):
            alike[tuple(feeds[port.name].shape[1:] for port in self.inputs)].append(position)
        results: dict[int, Arrays] = {}
        for positions in alike.values():
            feeds = stacked([batches[at] for at in positions]) if len(positions) > 1 else batches[positions[0]]
            outputs, start = self._in_steps(feeds, most_rows), 0
            for at in positions:
                stop = start + row_count(batches[at])
                results[at], start = {name: values[start:stop] for name, values in outputs.items()}, stop
        return [results[at] for at in range(len(batches))]

    def _in_steps(self, feeds: Arrays, most_rows: int) -> Arrays:
        count, step = row_count(feeds), 1 if self.manifest.input.row_by_row else most_rows
        if self.session.on_cpu:
            step = min(step, max(1, BATCH_BYTES * count // max(1, sum(each.nbytes for each in feeds.values()))))
        return self.session.run(feeds, step if step < count else None)


def row_count(arrays: Arrays) -> int:
    return len(next(iter(arrays.values())))


def _port(value: Any) -> Port:
    element = value.type.removeprefix("tensor(").removesuffix(")")
    dtype = {"float": "float32", "double": "float64", "string": "object"}.get(element, element)
    return Port(value.name, np.dtype(dtype), [size if isinstance(size, int) else None for size in value.shape])
