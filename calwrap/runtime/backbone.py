"""Run a backbone over rows, once: every later request for the same content is answered from the cache."""

import functools
import hashlib
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import onnx

from calwrap.data.rows import Rows
from calwrap.data.shifts import CLEAN, shift_images
from calwrap.errors import check_count
from calwrap.graph import names
from calwrap.graph.assembly import digest, joined
from calwrap.graph.manifest import Input
from calwrap.graph.prefix import normalising_half, resizing_half
from calwrap.notices import progress
from calwrap.runtime import cache
from calwrap.runtime.sessions import CPU, CUDA, PROVIDER_OPTIONS, Session, check_device, cuda_problem

BATCH_PIXELS = 2**19  # the default batch holds about this many, which keeps feature maps near the CPU's cache
PREFETCH = 2


@dataclass(frozen=True)
class Scores:
    """A backbone's outputs for some rows, as [N, width] HDF5 datasets."""

    logits: Any
    taps: list[Any]
    cached: bool


class Backbone:
    def __init__(self, model: onnx.ModelProto, takes: Input, device: str, batch_size: int | None) -> None:
        check_device(device)
        self.model, self.takes, self._device = model, takes, device
        size = takes.preprocessing.size if takes.preprocessing else (32, 32)
        self.batch_size = max(8, min(512, BATCH_PIXELS // (size[0] * size[1]))) if batch_size is None else batch_size
        check_count("--batch-size", self.batch_size, 1)
        self._digest = digest(model)

    @functools.cached_property
    def _session(self) -> Session:
        preprocessing = self.takes.preprocessing
        first = normalising_half(preprocessing, self.model.graph.input[0]) if preprocessing else None
        return Session(joined(first, self.model, None).SerializeToString(), self._device)

    @functools.cached_property
    def _resizer(self) -> Session:
        assert self.takes.preprocessing
        return Session(resizing_half(self.takes.preprocessing).SerializeToString(), threads=1)

    @property
    def provider(self) -> str:
        """Only a session can tell whether CUDA loads. Where it cannot, a cached run opens no session."""
        return CPU if self._device == "cpu" or cuda_problem() else self._session.provider

    def pixels(self, rows: Rows) -> np.ndarray:
        """The rows' images, resized and cropped by the file's own operators, as uint8 [N, H, W, C]."""
        preprocessing = self.takes.preprocessing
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

    def feeds(self, rows: Rows, shift: str = CLEAN, seed: int = 0, start: int = 0) -> dict[str, np.ndarray]:
        return {names.PIXELS: shift_images(self.pixels(rows), shift, seed, range(start, start + len(rows)))}

    def run(self, feeds: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return self._session.run(feeds, self.takes.row_by_row)

    def scores(self, rows: Rows, shift: str = CLEAN, seed: int = 0, title: str = "Scoring") -> Scores:
        provider = self.provider
        path = cache.entry_path(
            self._digest,
            self.takes.preprocessing and asdict(self.takes.preprocessing),
            self.takes.row_by_row,
            hashlib.sha256(rows.hashes.astype("<u8").tobytes() + rows.labels.astype("<i8").tobytes()).hexdigest(),
            [shift, seed] if shift != CLEAN else None,
            [provider, PROVIDER_OPTIONS[CUDA] if provider == CUDA else None],
        )
        entry = cache.read_entry(path, len(rows))
        cached = entry is not None
        if entry is None:
            if self.takes.preprocessing:
                rows.check_images()
            batches = progress(self._outputs(rows, shift, seed), title, -(-len(rows) // self.batch_size))
            entry = cache.write_entry(path, len(rows), batches)
        logits, *taps = (entry[_column(output.name)] for output in self.model.graph.output)
        return Scores(logits, taps, cached)

    def _outputs(self, rows: Rows, shift: str, seed: int) -> Iterator[dict[str, np.ndarray]]:
        """Decode and shift the next batches in other threads, while this one is on the device."""
        with ThreadPoolExecutor(PREFETCH) as pool:
            batches, ahead = rows.batches(self.batch_size), deque[Any]()
            while True:
                for start, batch in batches:
                    ahead.append(pool.submit(self.feeds, batch, shift, seed, start))
                    if len(ahead) > PREFETCH:
                        break
                if not ahead:
                    return
                yield {_column(name): values for name, values in self.run(ahead.popleft().result()).items()}


def _column(output: str) -> str:
    return output.removeprefix("calwrap/")
