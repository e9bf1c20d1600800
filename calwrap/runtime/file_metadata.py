"""Read an ONNX file's metadata without its graph, so that a session can be opened in the way that suits the file.

The onnx package would take longer to import, and to parse the weights, than the session takes to open.
"""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

# The numbers of protobuf fields: in a model, and in one entry of its metadata.
METADATA = 14
ENTRY_KEY = 1
ENTRY_VALUE = 2
WITH_LENGTH = 2  # the wire type of text and of messages. Every other field of a model is an integer


def read_metadata_value(file: bytes | Path, key: str) -> bytes | None:
    """Return the value that a file's metadata has for a key, or None. The file must be trusted only once it opens."""
    with io.BytesIO(file) if isinstance(file, bytes) else file.open("rb") as stream:
        for entry in _read_fields(stream, METADATA):
            if key.encode() in _read_fields(io.BytesIO(entry), ENTRY_KEY):
                return next(_read_fields(io.BytesIO(entry), ENTRY_VALUE), None)
    return None


def _read_fields(stream: BinaryIO, number: int) -> Iterator[bytes]:
    """Yield the contents of a message's fields that have this number. Stop at anything that a model cannot hold."""
    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    while tag := _read_integer(stream):
        field, wire_type = divmod(tag, 8)
        length = _read_integer(stream)
        if wire_type == 0:  # that was the field's own value
            continue
        if wire_type != WITH_LENGTH or length > size - stream.tell():
            return
        if field == number:
            yield stream.read(length)
        else:
            stream.seek(length, io.SEEK_CUR)


def _read_integer(stream: BinaryIO) -> int:
    """Return the next integer, which is stored seven bits to a byte. At the end of the stream it is 0."""
    value = 0
    for shift in range(0, 64, 7):
        byte = int.from_bytes(stream.read(1))
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value
