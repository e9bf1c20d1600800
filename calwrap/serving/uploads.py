"""Images sent as a multipart form."""

import logging
from collections.abc import AsyncGenerator

from starlette.datastructures import Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from calwrap.data.images import opened
from calwrap.errors import CalwrapError, cause
from calwrap.runtime.loaded import Arrays, LoadedModel
from calwrap.serving.limits import Limits, Refusal

logging.getLogger("python_multipart").setLevel(logging.ERROR)  # the client is told, and may not fill our log

HOW = 'Send images as multipart/form-data in the field "file", as in curl -F file=@photo.jpg.'
Upload = tuple[str, bytes]


async def read_uploads(headers: Headers, body: bytes, limits: Limits) -> list[Upload]:
    async def stream() -> AsyncGenerator[bytes, None]:
        yield body

    if not headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise Refusal(415, HOW)
    parser = MultiPartParser(headers, stream(), max_files=limits.max_batch, max_fields=16)
    parser.spool_max_size = len(body) + 1  # it is in memory already
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError, LookupError) as error:
        message = getattr(error, "message", cause(error))
        raise Refusal(413 if "Too many" in message else 400, f"The form cannot be read: {message}") from error
    uploads = [(each.filename or "", each.file.read()) for each in form.getlist("file") if isinstance(each, UploadFile)]
    await form.close()
    if not uploads:
        raise CalwrapError(f"The form has no file. {HOW}")
    return uploads


def decode_uploads(model: LoadedModel, uploads: list[Upload], limits: Limits) -> list[Arrays | CalwrapError]:
    """Each upload's feeds, or why it cannot be read. Headers are checked against the limits before any decoding."""
    sizes, results = [], dict[int, Arrays | CalwrapError]()
    for at, (_, content) in enumerate(uploads):
        try:
            with opened(content) as image:
                sizes.append((image.height, image.width))
        except CalwrapError as error:
            results[at] = error
    limits.check_images(sizes)
    for at, (_, content) in enumerate(uploads):
        try:
            results[at] = results.get(at) or model.image_feeds(content)
        except CalwrapError as error:
            results[at] = error
    return [results[at] for at in range(len(uploads))]
