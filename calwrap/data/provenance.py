"""Recognise the rows that a model was trained or calibrated on, from hashes that hold neither paths nor content."""

import base64
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc

from calwrap.calibration.overlap import chance_of_ties
from calwrap.data.rows import Rows
from calwrap.schema.manifest import FittedRows, RowFilter, TaughtRows

HASH_BYTES = 5  # 10,000 new rows match one of 50,000 others once in 2,000 tries
CHANCE = 1e-5
SERIOUS_SHARE = 0.01  # fewer copies than this are common in public data, and can be left out
LARGE_SHARE = 0.25  # of images: serious even if the data is full of duplicates
BITS_FOR_A_ROW = 2.25  # at least, and under twice that
FILTER_CHANCE = 1e-4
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
    rows: Rows,
    fingerprints: Collection[str | None],
    hashes: Sequence[bytes],
    sketches: Sequence[str],
    filters: Sequence[RowFilter] = (),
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
    serious = serious or any(_in_sketch(rows, each) for each in sketches)
    return Overlap(copies, bool(serious) or any(_beyond_chance(own, each) for each in filters))


def blurred(fitted: FittedRows) -> FittedRows:
    """With filters in place of hashes. Anyone could list a table's likely rows, and look each one up by its hash."""
    filters = [_filter(_unpacked(each)) for each in (fitted.training, fitted.calibration) if each]
    return FittedRows(filters=(*fitted.filters, *filters), taught=fitted.taught)


def taught_record(rows: Rows) -> TaughtRows:
    hashes = short_hashes([rows])
    if rows.source.has_images:
        return TaughtRows(rows.fingerprint, hashes)
    return TaughtRows(rows.fingerprint, filters=(_filter(_unpacked(hashes)),))


def taught_overlap(rows: Rows, taught: TaughtRows | None) -> Overlap:
    if taught is None:
        return Overlap(np.zeros(len(rows), bool), serious=False)
    return overlap(rows, [taught.fingerprint], [taught.hashes], [], taught.filters)


def _filter(hashes: np.ndarray) -> RowFilter:
    values, counts = np.unique(hashes, return_counts=True)
    once = values[counts == 1]
    # A power of two, so that a second file from the same rows tells nothing that this one does not.
    bits = np.zeros(max(8, 2 ** math.ceil(math.log2(BITS_FOR_A_ROW * max(1, len(once))))), bool)
    bits[_places(once, len(bits))] = True
    return RowFilter(np.packbits(bits).tobytes(), len(hashes), int((counts == 2).sum()))


def _places(hashes: np.ndarray, bits: int) -> np.ndarray:
    return hashes % np.uint64(bits)


def _beyond_chance(hashes: np.ndarray, recorded: RowFilter) -> bool:
    """Whether more of the rows that occur once find their bit set than chance, and ties by chance, explain."""
    bits = np.unpackbits(np.frombuffer(recorded.bits, np.uint8))
    values, counts = np.unique(hashes, return_counts=True)
    once = values[counts == 1]
    if not (len(once) and len(bits) and recorded.rows > 0):
        return False
    # After Good and Turing: the inputs that occur twice in the larger set bound those that occur once in each.
    pairs = max(0, recorded.pairs) if recorded.rows >= len(hashes) else int((counts == 2).sum())
    ratio = min(recorded.rows / len(hashes), len(hashes) / recorded.rows)
    tied = min(1.0, 2 * (pairs + 3 * math.sqrt(pairs)) * ratio / len(once))
    expected = tied + (1 - tied) * float(bits.mean())
    hits = int(bits[_places(once, len(bits))].sum())
    many = hits - expected * len(once) >= SERIOUS_SHARE * len(hashes) * (1 - expected)
    return bool(many and bdtrc(hits - 1, len(once), expected) < FILTER_CHANCE)


def _unpacked(hashes: bytes) -> np.ndarray:
    starts = np.frombuffer(hashes, np.uint8, len(hashes) // HASH_BYTES * HASH_BYTES).reshape(-1, HASH_BYTES)
    return np.pad(starts, [(0, 0), (8 - HASH_BYTES, 0)]).view(">u8").ravel().astype(np.uint64)


def _in_sketch(rows: Rows, sketched: str) -> bool:
    smallest = np.frombuffer(bytes.fromhex(sketched), ">u8").astype(np.uint64)
    if not len(smallest):
        return False
    sample = np.unique(rows.hashes[rows.hashes <= smallest[-1]] if len(smallest) == SKETCH_ROWS else rows.hashes)
    return bool(len(sample) and np.isin(sample, smallest).mean() >= LARGE_SHARE)
