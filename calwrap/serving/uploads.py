"""Files sent as a multipart form."""

import logging
from collections.abc import AsyncGenerator

from PIL import Image
from python_multipart.multipart import parse_options_header
from starlette.datastructures import Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from calwrap.data.images import header
from calwrap.runtime.loaded import Arrays, LoadedModel
from calwrap.schema.errors import CalwrapError, cause
from calwrap.serving.limits import Limits, Refusal

logging.getLogger("python_multipart").setLevel(logging.ERROR)  # the client is told, and may not fill our log

HOW = 'Send files as multipart/form-data in the field "file", as in curl -F file=@photo.jpg.'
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
    boundary = parse_options_header(headers["content-type"])[1][b"boundary"]
    if b"--" + boundary + b"--" not in body:  # the parser drops a file that is cut off, and says nothing
        await form.close()
        raise CalwrapError("The form was cut off before its end. Send it again.")
    uploads = [(each.filename or "", each.file.read()) for each in form.getlist("file") if isinstance(each, UploadFile)]
    await form.close()
    if not uploads:
        raise CalwrapError(f"The form has no file. {HOW}")
    return uploads


def open_uploads(uploads: list[Upload], limits: Limits) -> tuple[list[Image.Image | CalwrapError], int]:
    """Each upload's header, or why it cannot be read, and their pixels in all. Nothing is decoded."""
    headers: list[Image.Image | CalwrapError] = []
    for _, content in uploads:
        try:
            headers.append(header(content))
        except CalwrapError as error:
            headers.append(error)
    sizes = [(each.height, each.width) for each in headers if isinstance(each, Image.Image)]
    limits.check_images(sizes)
    return headers, sum(height * width for height, width in sizes)


def decode_uploads(model: LoadedModel, headers: list[Image.Image | CalwrapError]) -> list[Arrays | CalwrapError]:
    """Each upload's feeds, or why it cannot be read."""

    def feeds(image: Image.Image) -> Arrays | CalwrapError:
        try:
            return model.image_feeds(image)
        except CalwrapError as error:
            return error
        finally:
            image.close()

    return [each if isinstance(each, CalwrapError) else feeds(each) for each in headers]
