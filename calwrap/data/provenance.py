"""Recognise the rows that a model was trained or calibrated on, from hashes that hold neither paths nor content."""

import base64
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from calwrap.calibration.overlap import chance_of_ties
from calwrap.data.rows import Rows

HASH_BYTES = 5  # 10,000 new rows match one of 50,000 others once in 2,000 tries
CHANCE = 1e-5
SERIOUS_SHARE = 0.01  # fewer copies than this are common in public data, and can be left out
LARGE_SHARE = 0.25  # of images: serious even if the data is full of duplicates
SKETCH_ROWS = 128


@dataclass(frozen=True)
class TrainingRecord:
    """What a checkpoint knows of its training rows. It goes on into every file that is made from it."""

    fingerprint: str | None = None
    val_share: float | None = None
    sketch: str = ""
    hashes: bytes = b""  # empty in the first checkpoints, which have the sketch alone

    @classmethod
    def stored(cls, fingerprints: dict[str, str], val_share: float) -> "TrainingRecord":
        hashes = base64.b64decode(fingerprints.get("hashes", ""))
        return cls(fingerprints["train"], val_share, fingerprints.get("sketch", ""), hashes)

    @staticmethod
    def to_store(rows: Rows) -> dict[str, str]:
        return {"sketch": sketch([rows]), "hashes": base64.b64encode(short_hashes([rows])).decode()}


@dataclass(frozen=True)
class Overlap:
    rows: np.ndarray  # a mask of the rows that are known to be copies
    serious: bool

    def __bool__(self) -> bool:
        return self.serious or bool(self.rows.any())


def short_hashes(parts: Iterable[Rows]) -> bytes:
    """The start of every row's hash, repeats included, in ascending order."""
    hashes = np.sort(np.concatenate([rows.hashes for rows in parts]))
    return hashes.astype(">u8").view(np.uint8).reshape(-1, 8)[:, :HASH_BYTES].tobytes()


def sketch(parts: Iterable[Rows]) -> str:
    """The smallest row hashes: a fair sample of the rows. It is all that the first files hold."""
    smallest = np.unique(np.concatenate([rows.hashes for rows in parts]))[:SKETCH_ROWS]
    return smallest.astype(">u8").tobytes().hex()


def overlap(
    rows: Rows, fingerprints: Collection[str | None], hashes: Sequence[bytes], sketches: Sequence[str]
) -> Overlap:
    """Which of these rows are among the recorded ones.

    Two equal images are always copies. Scores and rows of a table also tie by chance, so they count only
    where there are more ties than their repeats within each set explain.
    """
    if rows.fingerprint in fingerprints:
        return Overlap(np.ones(len(rows), bool), serious=True)
    own = rows.hashes >> np.uint64(64 - 8 * HASH_BYTES)
    copies, beyond_chance = np.zeros(len(rows), bool), False
    for recorded in map(_unpacked, hashes):
        shared = np.isin(own, recorded)
        unlikely = bool(shared.any()) and chance_of_ties(recorded, own) < CHANCE
        copies |= shared & (unlikely or rows.source.has_images)
        beyond_chance |= unlikely
    serious = copies.mean() >= (SERIOUS_SHARE if beyond_chance else LARGE_SHARE)
    return Overlap(copies, bool(serious) or any(_in_sketch(rows, each) for each in sketches))


def _unpacked(hashes: bytes) -> np.ndarray:
    starts = np.frombuffer(hashes, np.uint8, len(hashes) // HASH_BYTES * HASH_BYTES).reshape(-1, HASH_BYTES)
    return np.pad(starts, [(0, 0), (8 - HASH_BYTES, 0)]).view(">u8").ravel().astype(np.uint64)


def _in_sketch(rows: Rows, sketched: str) -> bool:
    smallest = np.frombuffer(bytes.fromhex(sketched), ">u8").astype(np.uint64)
    if not len(smallest):
        return False
    sample = np.unique(rows.hashes[rows.hashes <= smallest[-1]] if len(smallest) == SKETCH_ROWS else rows.hashes)
    return bool(len(sample) and np.isin(sample, smallest).mean() >= LARGE_SHARE)
