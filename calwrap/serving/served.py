"""A file as it is served. A request keeps to the one that it began with, whatever is loaded meanwhile."""

import itertools
import os
import secrets
from pathlib import Path

import numpy as np

from calwrap.monitoring.answer_log import file_id, log_lines
from calwrap.monitoring.answers import Answered
from calwrap.monitoring.expectation import Expectation
from calwrap.runtime.loaded import Arrays, LoadedModel, row_count
from calwrap.runtime.predictions import LOG_ID
from calwrap.runtime.sessions import stacked
from calwrap.serving.batching import Batcher
from calwrap.serving.tallies import Tally
from calwrap.system.notices import warn


class Served:
    def __init__(self, name: str, model: LoadedModel, batch_size: int, tally: Tally, log: Path | None) -> None:
        self.name, self.model, self.tally, self.file = name, model, tally, file_id(model.session.metadata)
        self.expected = Expectation.of_file(model.session.metadata, model.manifest)
        self.batcher = Batcher(model, batch_size, _Recorder(name, self.file, model.manifest.classes, tally, log))


class _Recorder:
    """Counts and logs each batch of answers. It holds no model, so that one which has been replaced is freed."""

    def __init__(self, name: str, file: str, classes: tuple[str, ...], tally: Tally, log: Path | None) -> None:
        self._name, self._file, self._classes, self._tally, self._log = name, file, classes, tally, log
        self._ids = map(f"{secrets.token_hex(5)}-{{}}".format, itertools.count())

    def __call__(self, batches: list[Arrays]) -> list[Arrays]:
        answers = Answered.of(stacked(batches) if len(batches) > 1 else batches[0])
        self._tally.answers(answers, self._file, self._classes)
        if self._log is None:
            return batches
        batches = [{**each, LOG_ID: np.array(list(itertools.islice(self._ids, row_count(each))))} for each in batches]
        ids = [name for each in batches for name in each[LOG_ID].tolist()]
        try:
            append(self._log, log_lines(answers, ids, self._name, self._file))
        except OSError as error:  # a full disk must not stop the answers
            self._tally.count("log_failures", None)
            warn(f"Cannot write to {self._log}: {error.strerror}.")
        return batches


def append(path: Path, content: bytes) -> None:
    """In one write, so that workers' lines never mix. The file is opened each time, so it may be rotated freely."""
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    try:
        os.write(descriptor, content)
    finally:
        os.close(descriptor)
