"""Decode images, from files, bytes, Pillow or arrays, to upright uint8 [H, W, C] with 1 or 3 channels."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from calwrap.errors import CalwrapError, cause
from calwrap.preprocessing import Preprocessing

ImageLike = str | os.PathLike[str] | bytes | Image.Image | np.ndarray
Shape = tuple[int, int, int]

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
MAX_PIXELS = 80_000_000
MAX_ASPECT = 200  # resizing the short side of a thinner strip would need gigabytes
GREY_MODES = {"1", "L", "LA", "I", "F", "I;16", "I;16L", "I;16B", "I;16N"}


def check_size(height: int, width: int, name: str, max_pixels: int = MAX_PIXELS) -> None:
    found = f"{name} is {width}×{height} pixels"
    if height * width > max_pixels:
        raise CalwrapError(f"{found}, over the limit of {max_pixels:,}.")
    if min(height, width) < 1 or max(height, width) > MAX_ASPECT * min(height, width):
        raise CalwrapError(f"{found}. One side may be at most {MAX_ASPECT} times the other.")


@contextmanager
def opened(file: str | os.PathLike[str] | bytes, max_pixels: int = MAX_PIXELS) -> Iterator[Image.Image]:
    """An image whose header has passed the limits. Any failure to decode it in the block names the file."""
    name = "The image" if isinstance(file, bytes) else str(file)
    try:
        with Image.open(io.BytesIO(file) if isinstance(file, bytes) else file, formats=FORMATS) as image:
            check_size(image.height, image.width, name, max_pixels)
            yield image
    except CalwrapError:
        raise
    except Image.UnidentifiedImageError as error:
        raise CalwrapError(f"{name} is not in a format that calwrap reads ({', '.join(FORMATS)}).") from error
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        raise CalwrapError(f"{name} cannot be read: {getattr(error, 'strerror', 0) or cause(error)}.") from error


def verify(path: Path) -> Shape:
    """Decode a file as cheaply as will still show any damage, and return its upright shape."""
    with opened(path) as image:
        width, height = image.size
        image.draft(None, (1, 1))
        image.load()
        if image.format == "TIFF":  # Pillow turns these upright as it loads them
            width, height = image.size
        elif image.getexif().get(0x0112) in (5, 6, 7, 8):
            width, height = height, width
        return height, width, 1 if image.mode in GREY_MODES else 3


def decode(image: ImageLike, channels: int, max_pixels: int = MAX_PIXELS) -> np.ndarray:
    if isinstance(image, np.ndarray):
        return _from_array(image, channels, max_pixels)
    if isinstance(image, Image.Image):
        check_size(image.height, image.width, "The image", max_pixels)
        return _from_pillow(ImageOps.exif_transpose(image), channels)
    if not isinstance(image, str | os.PathLike | bytes):
        raise CalwrapError(f"Expected a path, bytes, a Pillow image or an array, not {type(image).__name__}.")
    with opened(image, max_pixels) as file:
        ImageOps.exif_transpose(file, in_place=True)
        return _from_pillow(file, channels)


def array_shape(shape: tuple[int, ...], dtype: np.dtype) -> Shape:
    """The shape that one array image has once decoded, with any alpha dropped."""
    channels = shape[2] if len(shape) == 3 else 1
    if dtype.kind != "u" or dtype.itemsize > 2 or len(shape) not in (2, 3) or channels not in (1, 3, 4):
        raise CalwrapError(
            f"An image array must be uint8 [height, width] or [height, width, 1, 3 or 4], not {dtype} "
            f"{list(shape)}. Scale it to 0–255, put the channels last, and convert it to uint8."
        )
    return shape[0], shape[1], min(channels, 3)


def to_pillow(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def to_array(image: Image.Image) -> np.ndarray:
    return np.asarray(image).reshape(image.height, image.width, -1)


def fit(pixels: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """Resize and crop with Pillow. The exported prefix does the same, to within a grey level or two."""
    height, width = preprocessing.resized(*pixels.shape[:2])
    if (height, width) != pixels.shape[:2]:
        resample = Image.Resampling[preprocessing.interpolation.upper()]
        pixels = to_array(to_pillow(pixels).resize((width, height), resample))
    to_height, to_width = preprocessing.size
    top, left = round((height - to_height) / 2), round((width - to_width) / 2)
    return pixels[top : top + to_height, left : left + to_width]


def normalised(pixels: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """Fitted uint8 [N, H, W, C] images as a network's float32 [N, C, H, W] input."""
    scaled = (pixels / 255 - preprocessing.mean) / preprocessing.std
    return np.ascontiguousarray(scaled.transpose(0, 3, 1, 2), np.float32)


def _from_array(pixels: np.ndarray, channels: int, max_pixels: int) -> np.ndarray:
    height, width, found = array_shape(pixels.shape, pixels.dtype)
    check_size(height, width, "The image", max_pixels)
    pixels = pixels.reshape(height, width, -1)[..., :found]
    if pixels.dtype.itemsize == 2:
        pixels = (pixels >> 8).astype(np.uint8)
    return pixels if found == channels else _from_pillow(to_pillow(pixels), channels)


def _from_pillow(image: Image.Image, channels: int) -> np.ndarray:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F":
        raise CalwrapError("The image holds floating-point pixels, whose range is unknown. Save it as 8 or 16 bit.")
    elif image.mode == "P":
        image = image.convert("RGBA")
    mode = "L" if channels == 1 else "RGB"
    return to_array(image if image.mode == mode else image.convert(mode))
