"""Keep the cache folder under its size limit. Only files that calwrap named are ever touched."""

import contextlib
import os
import re
import time
from pathlib import Path
from typing import TypedDict

from calwrap.schema.errors import CalwrapError
from calwrap.system.files import find_cache_home

LIMIT_VARIABLE = "CALWRAP_CACHE_GB"
DEFAULT_GB = 10.0
ENTRY = re.compile(r"[0-9a-f]{40}\.(h5|graph)")
UNFINISHED = re.compile(rf"\.{ENTRY.pattern}\.[0-9a-f]{{8}}\.tmp")
ABANDONED_SECONDS = 3600  # an unfinished entry that has not grown for this long belongs to a killed run


class CacheUsage(TypedDict):
    """What `calwrap cache --json` prints."""

    format: int
    path: str
    entries: int
    bytes: int
    limit_gb: float


def read_limit_gb() -> float:
    """Return the cache's size limit in gigabytes, from the environment."""
    text = os.environ.get(LIMIT_VARIABLE) or DEFAULT_GB
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < 1e9:
            return float(text)
    raise CalwrapError(f'{LIMIT_VARIABLE} must be a number of gigabytes, not "{text}".')


def _list_files(pattern: re.Pattern[str]) -> list[tuple[float, int, str]]:
    """Return the time of last use, the size and the path of each cache file whose name fits, oldest first."""
    files = []
    with contextlib.suppress(OSError), os.scandir(find_cache_home()) as entries:  # the folder may not be there yet
        for entry in entries:
            if pattern.fullmatch(entry.name):
                with contextlib.suppress(OSError):  # another process may be pruning too
                    status = entry.stat()
                    files.append((status.st_mtime, status.st_size, entry.path))
    return sorted(files)


def prune(gigabytes: float) -> int:
    """Remove the entries that were used longest ago until the rest fit, and return how many files were removed."""
    entries = _list_files(ENTRY)
    doomed = [path for used, _, path in _list_files(UNFINISHED) if time.time() - used > ABANDONED_SECONDS]
    excess = sum(size for _, size, _ in entries) - gigabytes * 1e9
    for _, size, path in entries:
        if excess > 0:
            doomed.append(path)
            excess -= size
    for path in doomed:
        with contextlib.suppress(OSError):
            Path(path).unlink()
    return len(doomed)


def measure_cache_usage() -> CacheUsage:
    """Return where the cache is, and how much it holds."""
    entries = _list_files(ENTRY)
    size = sum(size for _, size, _ in entries + _list_files(UNFINISHED))
    return {
        "format": 1,
        "path": str(find_cache_home()),
        "entries": len(entries),
        "bytes": size,
        "limit_gb": read_limit_gb(),
    }
