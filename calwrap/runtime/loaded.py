"""A calibrated file in a session: what the Predictor and the server share. Needs neither onnx nor torch."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from calwrap.data.images import ImageLike, decode, fit, normalised, to_pillow
from calwrap.data.intake import Intake
from calwrap.data.readers.blocks import Block
from calwrap.data.roles import Roles
from calwrap.data.texts import LENGTHS, TEXT, TRUNCATED
from calwrap.runtime.by_length import run_by_length
from calwrap.runtime.ports import array_feeds
from calwrap.runtime.sessions import ALL_CORES, Session, Threads, stacked
from calwrap.schema.errors import CalwrapError, listing
from calwrap.schema.manifest import Manifest
from calwrap.schema.port import Port
from calwrap.system.files import PathLike, onnx_file
from calwrap.system.notices import warn
from calwrap.system.processor import processor

Arrays = Mapping[str, np.ndarray]
PROBE_ROWS = 3
BATCH_BYTES = 2**21  # larger batches run slower on a CPU, because their feature maps leave its cache


class LoadedModel:
    def __init__(self, path: PathLike, device: str, threads: Threads = ALL_CORES) -> None:
        self.session = Session(onnx_file(path), device, threads)
        self.manifest = Manifest.from_metadata(self.session.metadata, path)
        self.inputs, self.outputs = list(map(_port, self.session.inputs)), list(map(_port, self.session.outputs))
        self.intake = Intake.of_file(self.inputs, self.session.metadata, self.manifest)
        self._resizer: Session | None = None
        if not self.session.on_cpu:
            self._leave_the_cpu(path, device, threads)
        made_on = self.manifest.quantization and self.manifest.quantization["processor"]
        if made_on and made_on != processor() and (self.manifest.guarantee or self.manifest.promises):
            warn(
                f"{path} is int8, and was certified on {made_on}. This is {processor()}, where its results may "
                "differ. To certify it here, run calwrap wrap --same on this machine."
            )

    def _leave_the_cpu(self, path: PathLike, device: str, threads: Threads) -> None:
        """Afterwards the file runs only where it gives the results that it was calibrated on."""
        if self.manifest.quantization and device == "auto":
            self.session = Session(onnx_file(path), "cpu", threads)
            return
        if self.manifest.input.resizes_in_uint8:
            from calwrap.runtime.first_files import split_after_resize

            self._resizer, self.session = split_after_resize(path, device, threads)
        if probe := self.probe():
            self.run([probe], PROBE_ROWS)  # a session checks its first rows against the CPU

    @property
    def roles(self) -> Roles:
        """Of a table's columns, as they were in the calibration rows."""
        data = self.manifest.data
        return Roles(tuple(data.label_columns), data.id_column, None, self.manifest.input.kind == "scores", self.intake)

    def table_feeds(self, block: Block) -> Arrays:
        """From a block of just the model's columns."""
        assert self.intake
        arrays = self.intake.arrays(block)
        if self.intake.tokenizer:
            return self.intake.tokenizer.feeds(arrays[TEXT])
        return array_feeds(self.inputs, arrays, np.arange(len(block)))

    def image_feeds(self, image: ImageLike) -> Arrays:
        """One image, as a batch of one."""
        input_spec = self.manifest.input
        if input_spec.preprocessing is None:
            raise CalwrapError(f"This file does not take images. It takes {self.takes()}.")
        pixels = decode(image, input_spec.preprocessing.channels)
        if input_spec.kind == "tensor":
            return {
                self.inputs[0].name: normalised(fit(pixels, input_spec.preprocessing)[None], input_spec.preprocessing)
            }
        return {self.inputs[0].name: pixels[None]}

    def probe(self) -> Arrays | None:
        """A few made-up rows: images that must be shrunk, sentences or numbers. None if their shape is not known."""
        random, preprocessing = np.random.default_rng(0), self.manifest.input.preprocessing
        if self.intake and self.intake.tokenizer:
            return self.intake.tokenizer.feeds(np.array(["a probe", "a probe of another length, and so of padding"]))
        if preprocessing:
            height, width = preprocessing.resize
            coarse = random.integers(0, 256, (PROBE_ROWS, 6, 8, preprocessing.channels), np.uint8)
            pictures = (to_pillow(each).resize((3 * width, 2 * height + 1)) for each in coarse)
            return stacked([self.image_feeds(each) for each in pictures])
        if not all(port.shape and all(port.shape[1:]) for port in self.inputs):
            return None
        shapes = [(port, (PROBE_ROWS, *(size or 1 for size in port.shape[1:]))) for port in self.inputs]
        return {
            port.name: (random.random(shape) if port.dtype.kind != "O" else np.full(shape, "a")).astype(port.dtype)
            for port, shape in shapes
        }

    def takes(self) -> str:
        if self.intake and self.intake.takes_text:
            return 'text: a table with a "text" column, a list of strings, or {"texts": […]} at a server'
        if self.intake and self.intake.takes_columns:
            return f'the columns {listing(self.intake.names)}: a CSV, a DataFrame, or {{"rows": […]}} at a server'
        if self.manifest.input.kind == "scores":
            return "class scores: a CSV with a column for each class, or an array"
        return f"{listing(self.inputs)}: an .npz or .h5, or tensors at a server's /v2/models/NAME/infer"

    def run(self, batches: Sequence[Arrays], most_rows: int) -> list[Arrays]:
        """The outputs for each batch. Batches share a run only if their rows have the same shape."""
        alike = defaultdict(list)
        for position, feeds in enumerate(batches):
            alike[frozenset((name, values.shape[1:]) for name, values in feeds.items())].append(position)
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
        if LENGTHS in feeds:
            return run_by_length(self.session, feeds, step) | {TRUNCATED: feeds[TRUNCATED]}
        if self._resizer:
            feeds = self._resizer.run(feeds)
        if self.session.on_cpu:
            step = min(step, max(1, BATCH_BYTES * count // max(1, sum(each.nbytes for each in feeds.values()))))
        return self.session.run(feeds, step if step < count else None)


def row_count(arrays: Arrays) -> int:
    return len(next(iter(arrays.values())))


def _port(value: Any) -> Port:
    element = value.type.removeprefix("tensor(").removesuffix(")")
    dtype = {"float": "float32", "double": "float64", "string": "object"}.get(element, element)
    return Port(value.name, np.dtype(dtype), [size if isinstance(size, int) else None for size in value.shape])
