"""The log of answers that `serve --log` writes: a JSON object on each line, with nothing of the inputs in it."""

import datetime
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from calwrap.graph.names import REASONS
from calwrap.monitoring.answers import Answered
from calwrap.schema.errors import CalwrapError, check_format, listing
from calwrap.schema.figures import Share
from calwrap.schema.manifest import KEY, Manifest
from calwrap.system.notices import warn

FORMAT = 1
MOST_CLASSES = 10  # whose probabilities a line holds. The others are taken to share the rest
MARKS = b'"log_id"', b'"file"', b'"confidence"'


class Entry(msgspec.Struct, omit_defaults=True):
    format: int
    log_id: str  # the client got it too, so that a label can find its answer
    time: str
    model: str
    file: str  # tells the files apart that were served under one name
    label: int | list[int]  # a multi-label file lists the true ones
    confidence: Share
    reason: str | None
    novelty: float
    probabilities: dict[int, Share]
    decision: int | None = None
    column: int = -1
    truth: str | int | list[str] | None = None  # a user's to add


@dataclass(frozen=True)
class Logged:
    answers: Answered
    times: list[str]
    truths: list[str | int | list[str] | None]


def file_id(metadata: Mapping[str, str]) -> str:
    return hashlib.sha256(metadata[KEY].encode()).hexdigest()[:12]


def log_lines(answers: Answered, ids: Sequence[str], model: str, file: str) -> bytes:
    time = datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")
    several, probabilities = answers.label.ndim == 2, answers.probabilities.astype(float).round(6)
    likeliest = np.argsort(-probabilities, 1)[:, : None if several else MOST_CLASSES].tolist()
    entries = (
        Entry(
            FORMAT,
            ids[row],
            time,
            model,
            file,
            label=np.flatnonzero(answers.label[row]).tolist() if several else int(answers.label[row]),
            confidence=round(float(answers.confidence[row]), 6),
            reason=REASONS[answers.reason[row]],
            novelty=round(float(answers.novelty[row]), 6),
            probabilities=dict(zip(likeliest[row], probabilities[row, likeliest[row]].tolist(), strict=True)),
            decision=None if several or answers.decision[row] == answers.label[row] else int(answers.decision[row]),
            column=int(answers.column[row]),
        )
        for row in range(len(answers))
    )
    return msgspec.json.Encoder().encode_lines(entries)


def is_log(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(2**12)
    return all(mark in start for mark in MARKS) and start.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"{")


def read_log(path: Path, file: str, manifest: Manifest, columns: int) -> Logged:
    """The answers of this file, in the order of their times."""
    entries, others = [], set()
    for entry in _entries(path):
        if entry.file == file:
            entries.append(entry)
        else:
            others.add(entry.model)
    if not entries:
        raise CalwrapError(f"{path} has no answers of this file, only of another served as {listing(sorted(others))}.")
    if others:
        warn(f"{path} also has answers of other files, served as {listing(sorted(others))}. They are left out.")
    entries.sort(key=lambda each: each.time)
    try:
        answers = _answers(entries, manifest, columns)
    except (IndexError, ValueError, TypeError, OverflowError) as error:
        raise CalwrapError(f"{path} is damaged: it has answers that this file cannot give.") from error
    return Logged(answers, [each.time for each in entries], [each.truth for each in entries])


def _entries(path: Path) -> Iterator[Entry]:
    decoder, damaged = msgspec.json.Decoder(Entry), []
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                entry = decoder.decode(line.removeprefix(b"\xef\xbb\xbf"))
            except (msgspec.MsgspecError, UnicodeError):
                damaged += [number] * bool(line.strip())
                continue
            check_format(path, entry.format, FORMAT)
            yield entry
    if damaged:  # as the last may be, of a server that was killed
        warn(f"{path}: these lines are not whole answers, and are left out: {listing(damaged, 6)}.")


def _answers(entries: list[Entry], manifest: Manifest, columns: int) -> Answered:
    count = len(manifest.classes)
    probabilities, flags = np.empty((len(entries), count), np.float32), np.zeros((len(entries), count), bool)
    for row, entry in enumerate(entries):
        own = entry.probabilities
        probabilities[row] = max(1e-9, 1 - sum(own.values())) / max(1, count - len(own))
        probabilities[row, list(own)], flags[row, entry.label] = np.maximum(list(own.values()), 1e-9), True
    label = decision = flags if manifest.multi_label else flags.argmax(1)
    if not manifest.multi_label:
        decision = np.arange(count)[[each.label if each.decision is None else each.decision for each in entries]]
    column = np.arange(-1, columns)[[each.column + 1 for each in entries]]
    confidence, novelty = np.array([(each.confidence, each.novelty) for each in entries], np.float32).T
    reason = np.array([REASONS.index(each.reason) for each in entries])
    return Answered(label, decision, confidence, reason, novelty, column, probabilities)
