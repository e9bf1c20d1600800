"""Run feeds in the batches that their feeder makes of them.

Feeds are the arrays that a graph is run on, by input name, and a feeder makes them from rows.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, pairwise

import numpy as np

from calwrap.inputs.feeder import Batch, Feeder, Feeds, count_rows
from calwrap.runtime.sessions import Session, concatenate_arrays

Outputs = dict[str, np.ndarray]

THREAD_ROWS = 512  # the fewest rows that it pays to hand to a thread


def run_in_batches(session: Session, feeder: Feeder, feeds: Feeds, most_rows: int) -> Outputs:
    """Return the outputs for the feeds, in their order, though texts may be batched by their length."""
    places = []
    parts = []
    for batch in split_batches(feeder, feeds, most_rows, session.on_cpu):
        places.append(batch.rows)
        parts.append(session.run(batch.feeds))
    return _join_in_order(parts, places)


def split_batches(feeder: Feeder, feeds: Feeds, most_rows: int, on_cpu: bool) -> Iterator[Batch]:
    """Return the feeder's batches of the feeds, which have one row each if the model's rows affect each other."""
    return feeder.split_batches(feeds, 1 if feeder.spec.row_by_row else most_rows, on_cpu)


def _join_in_order(parts: Sequence[Outputs], places: Sequence[slice | np.ndarray]) -> Outputs:
    """Join the outputs of some batches, with each row back in the place that it was taken from."""
    outputs = concatenate_arrays(parts) if len(parts) > 1 else parts[0]
    if isinstance(places[0], slice):  # the batches were cut in order
        return outputs
    order = np.argsort(np.r_[tuple(places)])
    return {name: values[order] for name, values in outputs.items()}


def run_side_by_side(session: Session, blocks: Sequence[Sequence[Batch]], threads: int) -> list[Outputs]:
    """Return the outputs for each block of batches. Each thread takes one whole batch through the graph at a time."""
    pool = ThreadPoolExecutor(threads)
    try:
        running = [[pool.submit(session.run, batch.feeds) for batch in batches] for batches in blocks]
        return [
            _join_in_order([future.result() for future in futures], [batch.rows for batch in batches])
            for futures, batches in zip(running, blocks, strict=True)
        ]
    finally:
        pool.shutdown(cancel_futures=True)


def run_in_threads(
    session: Session, feeder: Feeder, blocks: Iterable[Feeds | None], most_rows: int, threads: int
) -> Iterator[list[Outputs]]:
    """Yield the outputs of the batches of each block of a table's rows, which several threads share.

    The next block is read while they run, and its batches wait behind theirs, so that no thread stands idle.
    """
    pool = ThreadPoolExecutor(threads)  # one that outlived the call would hang in a forked process

    def start_block(feeds: Feeds | None) -> list[Future[Outputs]]:
        if feeds is None:
            return []
        share = max(THREAD_ROWS, math.ceil(count_rows(feeds) / threads))
        batches = split_batches(feeder, feeds, min(most_rows, share), on_cpu=True)
        return [pool.submit(session.run, batch.feeds) for batch in batches]

    try:
        for running, _ in pairwise(chain(map(start_block, blocks), [[]])):
            yield [future.result() for future in running]
    finally:
        pool.shutdown(cancel_futures=True)
