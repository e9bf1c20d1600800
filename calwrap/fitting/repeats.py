"""Rows that are one case: repeats of an input, or rows that share an id."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from calwrap.data.rows import Rows
from calwrap.inputs.modality import Modality
from calwrap.system.notices import warn


def cases_of(rows: Rows, modality: Modality, promising: bool) -> np.ndarray:
    """A number for each row's case, from 0 in the order in which they first appear."""
    keys = ([rows.hashes] if modality.repeats_are_cases else []) + ([] if rows.ids is None else [rows.ids])
    everyone, firsts = np.arange(len(rows)), [_first_with(key) for key in keys]
    if rows.ids is not None:
        firsts[-1] = np.where(np.isin(rows.ids, ("", "nan")), everyone, firsts[-1])  # a missing id joins nothing
    links = np.tile(everyone, len(firsts) + 1), np.concatenate([everyone, *firsts])
    count, cases = connected_components(coo_array((np.ones(len(links[0])), links)), directed=False)
    if promising and count < len(rows):
        warn(
            f"The {len(rows):,} calibration rows are {count:,} cases: the others repeat an input or share an id. "
            "Each case counts once, so the promises are about cases, however often each occurs."
        )
    elif promising and not keys and (tied := len(rows) - len(np.unique(rows.hashes))):
        warn(
            f"{tied:,} of the {len(rows):,} calibration rows have the same scores as another. If they repeat an input, "
            "the promises are void: remove the repeats, or name each input with --id."
        )
    return cases


def _first_with(keys: np.ndarray) -> np.ndarray:
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    return first[which]
