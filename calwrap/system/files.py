"""Where calwrap keeps things, and how it writes a file without ever leaving half of one."""

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from calwrap.schema.errors import CalwrapError

PathLike = str | os.PathLike[str]
SCRATCH: set[Path] = set()  # the files that are being written now


def data_home() -> Path:
    return Path(os.environ.get("CALWRAP_DATA") or platformdirs.user_data_dir("calwrap")).expanduser()


def cache_home() -> Path:
    return Path(os.environ.get("CALWRAP_CACHE") or platformdirs.user_cache_dir("calwrap")).expanduser()


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def existing_file(path: PathLike) -> Path:
    path = Path(path)
    if not path.is_file():
        raise CalwrapError(f"{path} is a folder, not a file." if path.is_dir() else f"{path} does not exist.")
    return path


def onnx_file(path: PathLike) -> Path:
    if Path(path).suffix in (".pt", ".pth"):
        raise CalwrapError(f"{path} is a torch checkpoint. Run `calwrap export {path}`, and pass the .onnx file.")
    return existing_file(path)


def writable_file(path: PathLike, *inputs: object) -> Path:
    """Check an output path before the work starts, so that none is lost at the end."""
    path = Path(path)
    if path.is_dir():
        raise CalwrapError(f"{path} is a folder. Give a file name to write to.")
    if any(isinstance(other, str | os.PathLike) and path.resolve() == Path(other).resolve() for other in inputs):
        raise CalwrapError(f"{path} is also an input of this command. Choose another name to write to.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise CalwrapError(f"The folder {path.parent} is not writable.")
    return path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which replaces `path` in one step if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.tmp")
    SCRATCH.add(scratch)
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
        SCRATCH.discard(scratch)


def write_atomically(path: Path, content: bytes | memoryview | str) -> None:
    try:
        with replacing(path) as scratch:
            scratch.write_bytes(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise CalwrapError(f"Cannot write {path}: {error.strerror}. Any earlier file is intact.") from error
