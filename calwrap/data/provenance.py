"""Recognise the rows that a model was trained or calibrated on, from hashes that hold neither paths nor content.

A fingerprint is one digest of a whole set of rows. A sketch is the smallest few of the rows' hashes, and a filter is a
Bloom filter of them. "Taught" rows are those on which `--learn` refitted the model's last layer. A "file" is a
calibrated ONNX model, which stores these records.
"""

import base64
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import bdtrc

from calwrap.calibration.overlap import bound_chance_of_ties
from calwrap.data.rows import Rows
from calwrap.schema.manifest import FittedRows, RowFilter, TaughtRows

HASH_BYTES = 5  # 10,000 new rows match one of 50,000 others once in 2,000 tries
CHANCE = 1e-5  # ties that are less likely than this are taken for copies
SERIOUS_SHARE = 0.01  # fewer copies than this are common in public data, and can be left out
LARGE_SHARE = 0.25  # of images: serious even if the data is full of duplicates
BITS_FOR_A_ROW = 2.25  # a filter has at least this many bits for each row, and under twice as many
FILTER_CHANCE = 1e-4  # hits in a filter that are less likely than this are taken for an overlap
SKETCH_ROWS = 128  # how many of the smallest hashes a sketch keeps


@dataclass(frozen=True)
class TrainingRecord:
    """What a checkpoint knows of its training rows. It goes on into every file that is made from it."""

    fingerprint: str | None = None
    val_share: float | None = None
    sketch: str = ""
    hashes: bytes = b""  # empty in the first checkpoints, which have the sketch alone

    @classmethod
    def from_stored(cls, fingerprints: dict[str, str], val_share: float) -> "TrainingRecord":
        """Read the record from the entries that a checkpoint stores."""
        hashes = base64.b64decode(fingerprints.get("hashes", ""))
        return cls(fingerprints["train"], val_share, fingerprints.get("sketch", ""), hashes)

    @staticmethod
    def to_store(rows: Rows) -> dict[str, str]:
        """Return the sketch and the hashes of the training rows, as the texts that a checkpoint stores."""
        return {"sketch": make_sketch([rows]), "hashes": base64.b64encode(pack_short_hashes([rows])).decode()}


@dataclass(frozen=True)
class Overlap:
    """How some rows overlap with those that a model was fitted on. It is false if there is no sign of any."""

    rows: np.ndarray  # a mask of the rows that are known to be copies
    serious: bool  # the overlap is too large to mend by leaving out the known copies

    def __bool__(self) -> bool:
        return self.serious or bool(self.rows.any())


def pack_short_hashes(parts: Iterable[Rows]) -> bytes:
    """Return the first HASH_BYTES of every row's hash, repeats included, joined in ascending order."""
    hashes = np.sort(np.concatenate([rows.hashes for rows in parts]))
    return hashes.astype(">u8").view(np.uint8).reshape(-1, 8)[:, :HASH_BYTES].tobytes()


def make_sketch(parts: Iterable[Rows]) -> str:
    """Return the smallest row hashes in hexadecimal.

    They are a fair sample of the rows, and are all that the earliest files hold.
    """
    smallest = np.unique(np.concatenate([rows.hashes for rows in parts]))[:SKETCH_ROWS]
    return smallest.astype(">u8").tobytes().hex()


def find_row_overlap(
    rows: Rows,
    fingerprints: Collection[str | None],
    hashes: Sequence[bytes],
    sketches: Sequence[str],
    filters: Sequence[RowFilter] = (),
) -> Overlap:
    """Find which of these rows are among the recorded ones, and whether the overlap is serious.

    Fingerprints and hashes identify the copies. Sketches and filters can show only that there are many.

    Two equal images are always copies. Scores and rows of a table also tie by chance, so they count only where there
    are more ties than their repeats within each set explain.
    """
    if rows.fingerprint in fingerprints:
        return Overlap(np.ones(len(rows), bool), serious=True)
    row_hashes = rows.hashes >> np.uint64(64 - 8 * HASH_BYTES)
    copies = np.zeros(len(rows), bool)
    beyond_chance = False
    for recorded in map(_unpack_hashes, hashes):
        shared = np.isin(row_hashes, recorded)
        unlikely = bool(shared.any()) and bound_chance_of_ties(recorded, row_hashes) < CHANCE
        copies |= shared & (unlikely or rows.source.has_images)
        beyond_chance |= unlikely
    serious_share = SERIOUS_SHARE if beyond_chance else LARGE_SHARE
    serious = (
        bool(copies.mean() >= serious_share)
        or any(_overlaps_sketch(rows, sketched) for sketched in sketches)
        or any(_overlaps_filter(row_hashes, row_filter) for row_filter in filters)
    )
    return Overlap(copies, serious)


def replace_hashes_with_filters(fitted: FittedRows) -> FittedRows:
    """Return the record with Bloom filters in place of its hashes.

    With the hashes, anyone could list a table's likely rows and look each one up. A filter has too many false hits for
    that.
    """
    filters = [_build_filter(_unpack_hashes(hashes)) for hashes in (fitted.training, fitted.calibration) if hashes]
    return FittedRows(filters=(*fitted.filters, *filters), taught=fitted.taught)


def add_fitted_rows(fitted: FittedRows, rows: Rows) -> FittedRows:
    """Return the record with more calibration rows: as hashes for images, and as a filter for anything else."""
    hashes = pack_short_hashes([rows])
    if rows.source.has_images and fitted.calibration:
        return replace(fitted, calibration=fitted.calibration + hashes)
    return replace(fitted, filters=(*fitted.filters, _build_filter(_unpack_hashes(hashes))))


def record_taught_rows(rows: Rows) -> TaughtRows:
    """Return the record of the rows that a model learned from: hashes for images, and a filter for anything else."""
    hashes = pack_short_hashes([rows])
    if rows.source.has_images:
        return TaughtRows(rows.fingerprint, hashes)
    return TaughtRows(rows.fingerprint, filters=(_build_filter(_unpack_hashes(hashes)),))


def find_taught_overlap(rows: Rows, taught: TaughtRows | None) -> Overlap:
    """Find the overlap of these rows with those that a model learned from, if it learned from any."""
    if taught is None:
        return Overlap(np.zeros(len(rows), bool), serious=False)
    return find_row_overlap(rows, [taught.fingerprint], [taught.hashes], [], taught.filters)


def _build_filter(hashes: np.ndarray) -> RowFilter:
    """Build a Bloom filter, with one bit for each hash that occurs once, and count the hashes that occur twice."""
    values, counts = np.unique(hashes, return_counts=True)
    once = values[counts == 1]
    # A power of two, so that a second file from the same rows tells nothing that this one does not.
    exponent = math.ceil(math.log2(BITS_FOR_A_ROW * max(1, len(once))))
    bits = np.zeros(max(8, 2**exponent), bool)
    bits[_locate_bits(once, len(bits))] = True
    return RowFilter(np.packbits(bits).tobytes(), len(hashes), int((counts == 2).sum()))


def _locate_bits(hashes: np.ndarray, bits: int) -> np.ndarray:
    """Return the position of each hash's bit in a filter of this many bits."""
    return hashes % np.uint64(bits)


def _overlaps_filter(hashes: np.ndarray, recorded: RowFilter) -> bool:
    """Return whether the hashes hit a filter more often than its false hits, and ties by chance, explain.

    Only hashes that occur once are counted. The excess must be significant by a binomial test, and amount to a serious
    share of the rows.
    """
    bits = np.unpackbits(np.frombuffer(recorded.bits, np.uint8))
    values, counts = np.unique(hashes, return_counts=True)
    once = values[counts == 1]
    if not (len(once) and len(bits) and recorded.rows > 0):
        return False
    # After Good and Turing: the inputs that occur twice in the larger set bound those that occur once in each.
    pairs = max(0, recorded.pairs) if recorded.rows >= len(hashes) else int((counts == 2).sum())
    size_ratio = min(recorded.rows / len(hashes), len(hashes) / recorded.rows)
    tie_rate = min(1.0, 2 * (pairs + 3 * math.sqrt(pairs)) * size_ratio / len(once))
    hit_rate = tie_rate + (1 - tie_rate) * float(bits.mean())
    hits = int(bits[_locate_bits(once, len(bits))].sum())
    are_many = hits - hit_rate * len(once) >= SERIOUS_SHARE * len(hashes) * (1 - hit_rate)
    return bool(are_many and bdtrc(hits - 1, len(once), hit_rate) < FILTER_CHANCE)


def _unpack_hashes(hashes: bytes) -> np.ndarray:
    """Return the bytes that `pack_short_hashes` made as a uint64 for each row."""
    starts = np.frombuffer(hashes, np.uint8, len(hashes) // HASH_BYTES * HASH_BYTES).reshape(-1, HASH_BYTES)
    return np.pad(starts, [(0, 0), (8 - HASH_BYTES, 0)]).view(">u8").ravel().astype(np.uint64)


def _overlaps_sketch(rows: Rows, sketched: str) -> bool:
    """Return whether a large share of the rows whose hashes fall within a sketch's range are in that sketch."""
    smallest = np.frombuffer(bytes.fromhex(sketched), ">u8").astype(np.uint64)
    if not len(smallest):
        return False
    hashes = rows.hashes
    if len(smallest) == SKETCH_ROWS:  # a shorter sketch holds every row, and so covers the whole range
        hashes = hashes[hashes <= smallest[-1]]
    sample = np.unique(hashes)
    return bool(len(sample) and np.isin(sample, smallest).mean() >= LARGE_SHARE)
