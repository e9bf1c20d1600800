"""Processes started together by torchrun. Unless asked to share its work, a process is one rank, with no torch."""

import datetime
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_SHARING = ContextVar("sharing", default=False)
PATIENCE = datetime.timedelta(days=7)  # a rank may wait for another's whole share of a study


def count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if _SHARING.get() and "RANK" in os.environ else 1


def rank() -> int:
    return int(os.environ["RANK"]) if count() > 1 else 0


def is_leader() -> bool:
    """The one rank that writes files and prints."""
    return rank() == 0


@contextmanager
def sharing(shared: bool) -> Iterator[None]:
    """Inside, this process works with the ranks that its environment names, or as if there were none."""
    token = _SHARING.set(shared)
    try:
        yield
    finally:
        _SHARING.reset(token)


def joined() -> Any:
    """torch.distributed, with gloo for what is on the CPU and NCCL for what is on a GPU."""
    import torch
    import torch.distributed as distributed

    if not distributed.is_initialized():
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
        distributed.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo", timeout=PATIENCE)
    return distributed


def gather(value: Any) -> list[Any]:
    """Every rank's value, in order. No rank returns until all have called."""
    values = [value] * count()
    if count() > 1:
        joined().all_gather_object(values, value)
    return values


@contextmanager
def leader_first() -> Iterator[None]:
    """So that only one rank downloads, and the others find the copy."""
    if not is_leader():
        gather(None)
    yield
    if is_leader():
        gather(None)


def leave() -> None:
    if count() > 1:
        import torch.distributed as distributed

        if distributed.is_initialized():
            distributed.destroy_process_group()
