"""Recognise the rows that a file was fitted on, from fingerprints that reveal neither paths nor content."""

from collections.abc import Iterable, Mapping

import numpy as np

from calwrap.data.rows import Rows

SKETCH_ROWS = 128
OVERLAP = 0.25


def sketch(fitted: Iterable[Rows]) -> str:
    """The smallest row hashes: a fair sample of the fitted rows, and one that other data can be checked for."""
    smallest = np.unique(np.concatenate([rows.hashes for rows in fitted]))[:SKETCH_ROWS]
    return smallest.astype(">u8").tobytes().hex()


def was_fitted_on(rows: Rows, fingerprints: Mapping[str, str], sketched: str) -> bool:
    """Whether these are fitted rows, or a quarter or more of them seem to be."""
    if rows.fingerprint in fingerprints.values():
        return True
    smallest = np.frombuffer(bytes.fromhex(sketched), ">u8").astype(np.uint64)
    if not len(smallest):
        return False
    sample = np.unique(rows.hashes[rows.hashes <= smallest[-1]] if len(smallest) == SKETCH_ROWS else rows.hashes)
    return bool(len(sample) and np.isin(sample, smallest).mean() >= OVERLAP)
