"""Ctrl-C ends the process at once, which is safe because every file is written atomically.

A KeyboardInterrupt would not do: h5py swallows it, and an extension that is loading turns it into an ImportError.
"""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from calwrap.system.files import SCRATCH

SHOW_CURSOR = b"\x1b[?25h"  # a progress bar hides it


@contextmanager
def exiting_on_interrupt() -> Iterator[None]:
    own, earlier = os.getpid(), signal.getsignal(signal.SIGINT)
    if earlier is not signal.default_int_handler or threading.current_thread() is not threading.main_thread():
        yield
        return

    def leave(*_: object) -> None:
        try:
            if os.getpid() == own:  # and not a data loader's forked worker
                for path in list(SCRATCH):
                    path.unlink(missing_ok=True)
                os.write(2, SHOW_CURSOR * os.isatty(2) + b"\nInterrupted.\n")
        finally:
            os._exit(130)

    signal.signal(signal.SIGINT, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, earlier)
