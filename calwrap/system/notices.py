"""What a running job tells the user: notes, warnings and progress, all kept off stdout."""

import contextlib
import inspect
import logging
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import TypeVar

from calwrap.schema.errors import CalwrapWarning

Item = TypeVar("Item")
LOG = logging.getLogger("calwrap")
# In a log, a line of progress follows the one before by at least this many seconds, and this share of the work.
PROGRESS_SECONDS = 10
PROGRESS_SHARE = 0.1
_RECEIVER: ContextVar[Callable[[str], None] | None] = ContextVar("receiver", default=None)  # see `redirect_notices`


def note(message: str) -> None:
    """Tell the user something about the job, through the `calwrap` logger."""
    receive = _RECEIVER.get() or LOG.info
    receive(message)


def warn(message: str) -> None:
    """Issue a `CalwrapWarning`: the job goes on, but its result deserves a second look."""
    if receive := _RECEIVER.get():
        receive(message)
    else:
        warnings.warn(message, CalwrapWarning, stacklevel=_find_callers_level())


@contextlib.contextmanager
def redirect_notices(receive: Callable[[str], None]) -> Iterator[None]:
    """Pass the notes and warnings of this thread to `receive` inside the block, as a server does for one request."""
    token = _RECEIVER.set(receive)
    try:
        yield
    finally:
        _RECEIVER.reset(token)


def _find_callers_level() -> int:
    """Return the `stacklevel` at which `warn` finds the line that called calwrap.

    That line is just outside the outermost of calwrap's frames, since other libraries' frames may lie between those.
    """
    callers_level = 1
    for level, (frame, _) in enumerate(traceback.walk_stack(inspect.currentframe())):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package == "calwrap":
            callers_level = level + 1
    return callers_level


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Suppress calwrap's notes and warnings inside the block, for a fit whose faults cannot reach users' answers."""
    was_disabled = LOG.disabled
    LOG.disabled = True
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", CalwrapWarning)
            yield
    finally:
        LOG.disabled = was_disabled


def show_progress(items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    """Yield the items, with a bar on stderr if that is a terminal, and otherwise with a few notes."""
    if not sys.stderr.isatty():
        yield from _note_progress(items, description, total)
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    yield from track(items, escape(description), total, console=Console(stderr=True), transient=True)


def _note_progress(items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    """Yield the items, and note now and then how far the work is. Quick work gets no note, and none gets over ten."""
    started = time.monotonic()
    last_time = started
    last_share = -PROGRESS_SHARE
    for done, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        share = done / total
        if done < total and now - last_time >= PROGRESS_SECONDS and share - last_share >= PROGRESS_SHARE:
            seconds_left = (now - started) * (1 - share) / share
            time_left = f"{seconds_left:.0f} s" if seconds_left < 120 else f"{seconds_left / 60:.0f} min"
            note(f"{description}: {share:.0%} done, about {time_left} left")
            last_time = now
            last_share = share
