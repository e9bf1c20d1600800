"""Download a named set. It appears under its real name only once it is whole."""

import contextlib
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from calwrap.data.named import NAMED
from calwrap.schema.errors import CalwrapError, summarise_error
from calwrap.schema.flags import Flag
from calwrap.system.notices import note

UNASKED_MEGABYTES = 1000  # a larger download must be asked for


def download(name: str, home: Path, allowed: bool, fetch: Callable[[str, Path], None]) -> None:
    """Have `fetch` fill a scratch folder, then move the set's own folder from there into `home`.

    A large set raises an error unless its download is `allowed`.
    """
    named = NAMED[name]
    size = f"{named.megabytes / 1000:.1f} GB" if named.megabytes > UNASKED_MEGABYTES else f"{named.megabytes} MB"
    if named.megabytes > UNASKED_MEGABYTES and not allowed:
        raise CalwrapError(
            f"{name} is not in {home}, and its download is {size}. Pass {Flag('download', True)}, or put a copy "
            f"at {home / str(named.folder)}."
        )
    note(f"Downloading {name} ({size}) to {home}")
    scratch = home / ".download"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            fetch(name, scratch)
        (scratch / str(named.folder)).rename(home / str(named.folder))
    except Exception as error:  # the network, a checksum or an archive: each library has its own types
        advice = _advise_after_failure(name, home)
        raise CalwrapError(f"Could not download {name}: {summarise_error(error)}. {advice}") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _advise_after_failure(name: str, home: Path) -> str:
    """Return what a user can do about a download that failed."""
    named = NAMED[name]
    if named.torchvision:
        return f"Try again, or put a copy in {home}."
    return (
        "The host of the WILDS sets is known to be down, since April 2026. Unpack a copy from elsewhere at "
        f"{home / str(named.folder)}, or point at its folder with {Flag('data')}."
    )
