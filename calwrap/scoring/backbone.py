"""Run a backbone over rows, once: every later request for the same content is answered from the cache."""

import functools
import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from calwrap.data import damage
from calwrap.data.rows import Rows
from calwrap.data.shifts import CLEAN, shift_images
from calwrap.data.sources import Columns
from calwrap.data.texts import LENGTHS, TextSource
from calwrap.data.views import Views
from calwrap.graph import names
from calwrap.graph.assembly import digest, joined
from calwrap.graph.builder import dimensions, ports_of
from calwrap.graph.prefix import normalising_half, resizing_half
from calwrap.graph.quantizing import is_quantized
from calwrap.runtime.by_length import run_by_length
from calwrap.runtime.ports import array_feeds
from calwrap.runtime.prefetch import prefetched
from calwrap.runtime.sessions import CPU, CUDA, PROVIDER_OPTIONS, Session, Threads, check_device, cuda_problem
from calwrap.schema.errors import CalwrapError, check_count
from calwrap.schema.manifest import InputSpec
from calwrap.scoring import cache
from calwrap.system import ranks
from calwrap.system.notices import note, progress

Feeds = dict[str, np.ndarray]
BATCH_PIXELS = 2**19  # the default batch holds about this many, which keeps feature maps near the CPU's cache
SORTED_TEXTS, TEXTS_IN_A_RUN = 512, 64


@dataclass(frozen=True)
class Scores:
    """A backbone's outputs for some rows, as [N, width] HDF5 datasets."""

    columns: Columns  # by the name of the backbone's output: the logits, the taps, and a table's columns
    cached: bool
    of_text: bool = False

    @property
    def logits(self) -> Any:
        return self.columns[names.LOGITS]

    @property
    def taps(self) -> list[Any]:
        return [column for name, column in self.columns.items() if name.startswith(names.TAP)]


class Backbone:
    def __init__(self, model: onnx.ModelProto, input_spec: InputSpec, device: str, batch_size: int | None) -> None:
        check_device(device)
        self.model, self.input_spec = model, input_spec
        self._device = "cpu" if device == "auto" and is_quantized(model.graph) else device
        declared = math.prod(size or 128 for size in dimensions(model.graph.input[0])[1:]) if model.graph.input else 1
        size = (
            input_spec.preprocessing.size
            if input_spec.preprocessing
            else (declared, 1 if input_spec.kind == "scores" else 32)
        )
        usual = SORTED_TEXTS if input_spec.most_tokens else max(8, min(512, BATCH_PIXELS // (size[0] * size[1])))
        self.batch_size = usual if batch_size is None else batch_size
        check_count("--batch-size", self.batch_size, 1)
        self._sessions: dict[bool, Session] = {}
        self._computed: set[Path] = set()  # cache entries that this backbone wrote itself

    def taking(self, input_spec: InputSpec) -> "Backbone":
        return Backbone(self.model, input_spec, self._device, self.batch_size)

    @functools.cached_property
    def _digest(self) -> str:
        return digest(self.model)

    def _session(self, from_pixels: bool) -> Session:
        if from_pixels not in self._sessions:
            model = joined(self._normaliser(), self.model, None) if from_pixels else self.model
            self._sessions[from_pixels] = Session(model.SerializeToString(), self._device)
        return self._sessions[from_pixels]

    def _normaliser(self) -> onnx.ModelProto:
        assert self.input_spec.preprocessing
        return normalising_half(self.input_spec.preprocessing, self.model.graph.input[0])

    @functools.cached_property
    def _resizer(self) -> Session:
        assert self.input_spec.preprocessing
        return Session(
            resizing_half(self.input_spec.preprocessing, self.input_spec.float_resize).SerializeToString(),
            threads=Threads(1),
        )

    @property
    def provider(self) -> str:
        """Only a session can tell whether CUDA loads. Where it cannot, a cached run opens no session."""
        on_cpu = self._device == "cpu" or cuda_problem()
        return CPU if on_cpu else self._session(self.input_spec.preprocessing is not None).provider

    def pixels(self, rows: Rows) -> np.ndarray:
        """The rows' images, resized and cropped by the file's own operators, as uint8 [N, H, W, C]."""
        preprocessing = self.input_spec.preprocessing
        assert preprocessing

        def fitted(batch: np.ndarray) -> np.ndarray:
            if batch.shape[1:3] == preprocessing.size == preprocessing.resize:
                return batch
            return self._resizer.run({names.IMAGE: batch})[names.PIXELS]

        if rows.source.columns:
            return fitted(np.asarray(rows.source.images(rows.index, preprocessing.channels)))
        # One at a time, so that a batch of large photos is never in memory at full size.
        each = (rows.source.images(row, preprocessing.channels)[0] for row in rows.index[:, None])
        return np.concatenate([fitted(image[None]) for image in each])

    def takes_pixels(self, rows: Rows) -> bool:
        """If not, the rows are arrays for the backbone's own inputs."""
        return self.input_spec.preprocessing is not None and rows.source.has_images

    def feeds(self, rows: Rows, shift: str = CLEAN, seed: int = 0, start: int = 0) -> Feeds:
        if self.takes_pixels(rows):
            return {names.PIXELS: shift_images(self.pixels(rows), shift, seed, range(start, start + len(rows)))}
        if shift != CLEAN:
            raise CalwrapError(f"--shift {shift} alters raw images, so it needs a file and data that are raw images.")
        if self.input_spec.kind == "image" and "images" in rows.source.columns:
            rows.check_images()  # they are not uint8, and this says so
        if isinstance(rows.source, TextSource):
            return rows.source.feeds(rows.index)
        return array_feeds(ports_of(self.model.graph), rows.source.columns, rows.index)

    def graph_feeds(self, rows: Rows) -> Feeds:
        """What the model's own inputs receive."""
        feeds = self.feeds(rows)
        if names.PIXELS not in feeds:
            return feeds
        return Session(self._normaliser().SerializeToString()).run(feeds, step=1)

    def run(self, feeds: Feeds) -> Feeds:
        if LENGTHS in feeds:
            return run_by_length(self._session(False), feeds, 1 if self.input_spec.row_by_row else TEXTS_IN_A_RUN)
        return self._session(names.PIXELS in feeds).run(feeds, 1 if self.input_spec.row_by_row else None)

    def scores(self, rows: Rows, shift: str = CLEAN, seed: int = 0, title: str = "Scoring") -> Scores:
        """Labels play no part, and neither does the order of clean rows, which moving one to another class changes."""
        path = self._entry_path(np.sort(rows.hashes) if shift == CLEAN else rows.hashes, None, shift, seed)
        path = self._by_resizing(path, rows)
        if isinstance(rows.source, TextSource):
            path = cache.entry_path(path.name, rows.source.tokenizer.digest)
            rows.source.warn_of_truncation(rows.index)
        entry = cache.read_in_order(path, rows.hashes)
        # The first entries were named for their labels too, with 0 for a row that has none.
        first = self._by_resizing(self._entry_path(rows.hashes, rows.labels.clip(0), shift, seed), rows)
        entry = entry or cache.read_entry(first, len(rows))

        def prepare(batch: range) -> Feeds:
            return self.feeds(rows.take(slice(batch.start, batch.stop)), shift, seed, batch.start)

        if entry is None and self.takes_pixels(rows):
            rows.check_images()
        return self._completed(entry, path, rows.hashes, prepare, title)

    def view_scores(self, views: Views) -> Scores:
        def prepare(batch: range) -> Feeds:
            return {names.PIXELS: views.made(batch, self.pixels(views.rows.take(views.needed(batch))))}

        path = self._entry_path(views.hashes, None, f"damage {damage.VERSION}", views.seed)
        path = self._by_resizing(path, views.rows)
        entry = cache.read_entry(path, len(views))
        if entry is None:
            note(f"Rehearsing on {len(views):,} damaged views of the calibration images")
        return self._completed(entry, path, views.hashes, prepare, "Rehearsing")

    def _completed(
        self, entry: Columns | None, path: Path, hashes: np.ndarray, prepare: Callable[[range], Feeds], title: str
    ) -> Scores:
        """The entry, which is computed unless every rank has it."""
        cached = all(ranks.gather(entry is not None))
        if entry is None or not cached:
            batches = [range(len(hashes))[at : at + self.batch_size] for at in range(0, len(hashes), self.batch_size)]
            entry = cache.write_entry(path, hashes, progress(self._outputs(prepare, batches), title, len(batches)))
            self._computed.add(path)
        columns = {output.name: entry[_column(output.name)] for output in self.model.graph.output}
        return Scores(columns, path not in self._computed, bool(self.input_spec.most_tokens))

    def _entry_path(self, hashes: np.ndarray, labels: np.ndarray | None, shift: str, seed: int) -> Path:
        content = hashes.astype("<u8").tobytes() + (b"" if labels is None else labels.astype("<i8").tobytes())
        return cache.entry_path(
            self._digest,
            self.input_spec.preprocessing and asdict(self.input_spec.preprocessing),
            self.input_spec.row_by_row,
            hashlib.sha256(content).hexdigest(),
            [shift, seed] if shift != CLEAN else None,
            [self.provider, PROVIDER_OPTIONS[CUDA] if self.provider == CUDA else None],
        )

    def _by_resizing(self, path: Path, rows: Rows) -> Path:
        """The two ways to resize differ by a grey level, so they share no scores, but of arrays that need neither."""
        steps = self.input_spec.preprocessing
        if not (steps and self.input_spec.float_resize and self.takes_pixels(rows)):
            return path
        as_they_are = rows.source.columns and {steps.size, steps.resize} == {each[:2] for each in rows.shapes}
        return path if as_they_are and steps.size == steps.resize else cache.entry_path(path.name, "float resize")

    def _outputs(self, prepare: Callable[[range], Feeds], batches: list[range]) -> Iterator[Feeds]:
        # Under torchrun the ranks take batches in turn, and each ends with them all.
        mine = batches[ranks.rank() :: ranks.count()]
        outputs = map(self.run, prefetched(prepare, mine, 2 if self.provider == CPU else 8))
        for _ in batches[:: ranks.count()]:
            for batch in filter(None, ranks.gather(next(outputs, None))):
                yield {_column(name): values for name, values in batch.items()}


def _column(output: str) -> str:
    return output.removeprefix("calwrap/")
