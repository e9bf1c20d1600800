"""Load a calibrated file and run it, for both the Predictor and the server. This needs neither onnx nor torch."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from calwrap.inputs.feeder import PROBE_ROWS, count_rows
from calwrap.inputs.kinds import restore_feeder, restore_reader
from calwrap.inputs.single_rows import SingleRowFeeder
from calwrap.inputs.tokenizer import TRUNCATED
from calwrap.runtime.batches import THREAD_ROWS, run_in_batches, run_in_threads, run_side_by_side, split_batches
from calwrap.runtime.file_metadata import read_metadata_value
from calwrap.runtime.sessions import (
    ALL_CORES,
    Session,
    Threads,
    check_device,
    choose_device_for_file,
    choose_thread_count,
    concatenate_arrays,
    reaches_cuda,
)
from calwrap.schema.manifest import KEY
from calwrap.schema.migrations.manifests import decode_manifest
from calwrap.schema.port import Port
from calwrap.system.files import PathLike, require_onnx_file
from calwrap.system.notices import warn
from calwrap.system.processor import count_usable_cores, describe_processor

Arrays = Mapping[str, np.ndarray]

BATCHES_FOR_A_CORE = 2  # with fewer, cores that took a batch each would often stand idle


class LoadedModel:
    """A calibrated file that is ready to run: its session, its manifest, and how its inputs are made."""

    def __init__(
        self, file: PathLike | bytes, device: str, threads: Threads = ALL_CORES, title: str = "The model"
    ) -> None:
        """Open the file on the device. `title` is what messages call a file that is given as bytes."""
        source = file if isinstance(file, bytes) else require_onnx_file(file)
        title = title if isinstance(file, bytes) else str(file)
        check_device(device)
        self._cores = threads.count or choose_thread_count() or count_usable_cores()
        self._is_table_estimator, is_int8 = _peek_at_manifest(source)
        if self._is_table_estimator:  # each of its many small steps uses only one thread
            threads = replace(threads, count=1)
        self._int8_content = None
        if is_int8:  # held, since a second session must not meet another file at the same path
            source = self._int8_content = source if isinstance(source, bytes) else source.read_bytes()
        self.session = Session(source, "cpu", threads, title)  # only the manifest says whether to open CUDA at all
        self.manifest = decode_manifest(self.session.metadata, title)
        self.inputs = list(map(_read_port, self.session.inputs))
        self.outputs = list(map(_read_port, self.session.outputs))
        self.feeder = restore_feeder(self.manifest, self.inputs, self.session.metadata)
        if self.manifest.cascade:
            self.feeder = self.feeder.size_for_cascade(self.manifest.cascade["kept"])
        self.reader = restore_reader(self.manifest, self.feeder)
        self.single_row_feeder = SingleRowFeeder.for_reader(self.reader)
        if reaches_cuda(choose_device_for_file(self.manifest, device)):
            self.session = Session(source, device, threads, title)
        if not self.session.on_cpu:
            self._prepare_gpu_session(source, device, threads)
        self._warn_of_another_processor(title)

    def _warn_of_another_processor(self, title: str) -> None:
        """Warn if this is an int8 file whose promises were certified on another kind of processor."""
        if not self.manifest.quantization:
            return
        made_on = self.manifest.quantization["processor"]
        if made_on and made_on != describe_processor() and (self.manifest.guarantee or self.manifest.promises):
            warn(
                f"{title} is int8, and was certified on {made_on}. This is {describe_processor()}, where "
                "its results may "
                "differ. To certify it here, run calwrap wrap --same on this machine."
            )

    def _prepare_gpu_session(self, source: Path | bytes, device: str, threads: Threads) -> None:
        """Make a session that is off the CPU give the results that the file was calibrated on, or raise an error."""
        if self.manifest.input.resizes_in_uint8:
            from calwrap.graph.model_file import load_with_float_resize

            self.session = Session(load_with_float_resize(source), device, threads)
        if probe := self.feeder.make_probe():
            self.run([probe], PROBE_ROWS)  # a session checks its first rows against the CPU

    def run(self, batches: Sequence[Arrays], most_rows: int) -> list[Arrays]:
        """Return the outputs for each batch. Batches whose rows have the same shape are run together."""
        positions_by_shape = defaultdict(list)
        for position, feeds in enumerate(batches):
            row_shapes = frozenset((name, values.shape[1:]) for name, values in feeds.items())
            positions_by_shape[row_shapes].append(position)
        groups = [[batches[position] for position in positions] for positions in positions_by_shape.values()]
        blocks = [concatenate_arrays(alike) if len(alike) > 1 else alike[0] for alike in groups]
        all_outputs = self._run_int8_side_by_side(blocks, most_rows) or self.run_blocks(blocks, most_rows)
        results: dict[int, Arrays] = {}
        for positions, outputs in zip(positions_by_shape.values(), all_outputs, strict=True):
            start = 0
            for position in positions:
                stop = start + count_rows(batches[position])
                results[position] = {name: values[start:stop] for name, values in outputs.items()}
                start = stop
        return [results[position] for position in range(len(batches))]

    def run_blocks(self, blocks: Iterable[Arrays | None], most_rows: int) -> Iterator[Arrays]:
        """Yield the outputs for each block of rows in turn. The next block may have been read by then.

        None stands for a block with no rows. Threads start at the first block that is large enough to share.
        """
        remaining = iter(blocks)
        for feeds in remaining:
            if feeds is None:
                yield self.make_empty_outputs()
            elif self._is_table_estimator and self._shares_cores and count_rows(feeds) >= 2 * THREAD_ROWS:
                rest = chain([feeds], remaining)
                for parts in run_in_threads(self.session, self.feeder, rest, most_rows, self._cores):
                    yield concatenate_arrays(parts) if parts else self.make_empty_outputs()
            elif outputs := self._run_int8_side_by_side([feeds], most_rows):
                yield from outputs
            else:
                yield _add_truncation(run_in_batches(self.session, self.feeder, feeds, most_rows), feeds)

    def make_empty_outputs(self) -> Arrays:
        """Return the outputs for zero rows, with the names, dtypes and widths that real ones have."""
        width = len(self.manifest.classes)
        outputs = {port.name: np.zeros((0, width)[: len(port.shape)], port.dtype) for port in self.outputs}
        return outputs | {TRUNCATED: np.zeros(0, bool)} if self.feeder.tokenizer else outputs

    @property
    def _shares_cores(self) -> bool:
        """Whether the file runs on several cores of the CPU, among which its batches could be shared."""
        return self._cores > 1 and self.session.on_cpu

    @property
    def runs_ahead(self) -> int:
        """How many calls of `run` it pays to have under way, so that no core waits for another's last batch."""
        return 2 if self._int8_content and self._shares_cores else 0

    @cached_property
    def _one_thread_session(self) -> Session:
        """A second session of an int8 file, which runs each batch in the thread that asks for it."""
        assert self._int8_content
        return Session(self._int8_content, threads=Threads(1))

    def _run_int8_side_by_side(self, blocks: Sequence[Arrays], most_rows: int) -> list[Arrays] | None:
        """Return the outputs for each block, or None unless the file is int8 and has batches enough for every core.

        An int8 graph has many short steps, which cores share badly. They do better with a batch each.
        """
        if not (self._int8_content and self._shares_cores):
            return None
        batches = [list(split_batches(self.feeder, feeds, most_rows, on_cpu=True)) for feeds in blocks]
        if sum(map(len, batches)) < BATCHES_FOR_A_CORE * self._cores:
            return None
        return list(map(_add_truncation, run_side_by_side(self._one_thread_session, batches, self._cores), blocks))


def _add_truncation(outputs: Arrays, feeds: Arrays) -> Arrays:
    """Return the outputs with the mask of the texts that were cut short, if the feeds have one."""
    return {**outputs, TRUNCATED: feeds[TRUNCATED]} if TRUNCATED in feeds else outputs


def _peek_at_manifest(file: bytes | Path) -> tuple[bool, bool]:
    """Return whether the file holds an estimator of tables, and whether it is int8, without opening a session."""
    try:
        manifest = json.loads(read_metadata_value(file, KEY) or "")
        is_table_estimator = manifest["source"]["kind"] == "estimator" and manifest["reading"]["kind"] == "table"
        return is_table_estimator, bool(manifest.get("quantization"))
    except (OSError, ValueError, LookupError, TypeError, RecursionError):  # opening the file will say what is wrong
        return False, False


def _read_port(value: Any) -> Port:
    """Return the name, dtype and shape of a session's input or output, with None for an axis of any size."""
    element = value.type.removeprefix("tensor(").removesuffix(")")
    dtype = {"float": "float32", "double": "float64", "string": "object"}.get(element, element)
    return Port(value.name, np.dtype(dtype), [size if isinstance(size, int) else None for size in value.shape])
