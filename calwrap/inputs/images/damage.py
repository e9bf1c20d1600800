"""Damage images at random, to see where a model fails. A view depends only on the seed and its own number.

Each family takes float32 [H, W, C] pixels from 0 to 255, and a strength from 0 (none) to 1 (severe).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFilter
from scipy import ndimage

from calwrap.data.images import to_array, to_pillow
from calwrap.inputs.images.shifts import DRAWS, Strength, warp

VERSION = 1  # part of a cache key: raise it with any change to what a view looks like
MOST_FAMILIES = 3  # in one view
SMALL_SIDE = 32  # sizes in pixels are those for an image of this side, and grow with a larger one


@dataclass(frozen=True)
class Draw:
    strength: float
    random: np.random.Generator
    other: np.ndarray  # another image of the same size

    @property
    def scale(self) -> float:
        return max(1, min(self.other.shape[:2]) / SMALL_SIDE)

    def within(self, most: float, *shape: int) -> np.ndarray:
        """Uniform within ± strength × most."""
        return (self.random.uniform(-1, 1, shape) * self.strength * most).astype(np.float32)

    def field(self, cells: int) -> np.ndarray:
        """Smooth noise of the image's size, [H, W, 1], with a deviation near 1."""
        coarse = Image.fromarray(self.random.standard_normal((cells, cells), np.float32))
        return np.asarray(coarse.resize(self.other.shape[1::-1], Image.Resampling.BICUBIC))[..., None]


def geometry(x: np.ndarray, draw: Draw) -> np.ndarray:
    draws = draw.random.uniform(-1, 1, DRAWS)
    draws[0] = 1 if draw.strength < 0.15 else draws[0]  # a flip has no mild form
    strength = Strength(60 * draw.strength, 0.25 * draw.strength, 0.3 * draw.strength, 0.3 * draw.strength)
    return to_array(warp(_pillow(x), strength, draws.tolist()))


def tone(x: np.ndarray, draw: Draw) -> np.ndarray:
    x = 255 * (x / 255) ** np.exp(draw.within(1))
    return (x - x.mean()) * np.exp(draw.within(1.5)) + x.mean() + draw.within(90)


def colour(x: np.ndarray, draw: Draw) -> np.ndarray:
    channels = x.shape[2]
    x = x + draw.random.uniform(-1, 1) * draw.strength * (x - x.mean(2, keepdims=True))
    return x @ (np.eye(channels, dtype=np.float32) + draw.within(0.6, channels, channels)) + draw.within(40, channels)


def blur(x: np.ndarray, draw: Draw) -> np.ndarray:
    return to_array(_pillow(x).filter(ImageFilter.GaussianBlur(2 * draw.strength * draw.scale)))


def noise(x: np.ndarray, draw: Draw) -> np.ndarray:
    shape = x.shape if draw.random.random() < 0.5 else (*x.shape[:2], 1)
    return x + 60 * draw.strength * draw.random.standard_normal(shape, np.float32)


def convolution(x: np.ndarray, draw: Draw) -> np.ndarray:
    kernel = draw.within(1, 3, 3, 1)
    kernel[1, 1] += 1 - kernel.sum()
    return ndimage.convolve(x, kernel, mode="nearest")


def patch(x: np.ndarray, draw: Draw) -> np.ndarray:
    sides = np.round(np.multiply(x.shape[:2], 0.7 * draw.strength * draw.random.uniform(0.6, 1.3, 2))).astype(int)
    top, left = draw.random.integers(0, x.shape[:2] - sides + 1)
    x = x.copy()
    x[top : top + sides[0], left : left + sides[1]] = draw.random.uniform(0, 255, x.shape[2])
    return x


def overlay(x: np.ndarray, draw: Draw) -> np.ndarray:
    return x + 0.5 * draw.strength * (draw.other[::-1] - x)


def posterising(x: np.ndarray, draw: Draw) -> np.ndarray:
    step = 255 / round(2 ** (4 * (1 - draw.strength)))
    return np.round(x / step) * step


def outlines(x: np.ndarray, draw: Draw) -> np.ndarray:
    edges = (3 * np.abs(x - ndimage.uniform_filter(x, (3, 3, 1)))).clip(0, 255)
    return x + draw.strength * ((edges if draw.random.random() < 0.5 else 255 - edges) - x)


def strokes(x: np.ndarray, draw: Draw) -> np.ndarray:
    side = 1 + 2 * round(draw.scale**0.5)
    spread = ndimage.maximum_filter if draw.random.random() < 0.5 else ndimage.minimum_filter
    return x + draw.strength * (spread(x, (side, side, 1)) - x)


def background(x: np.ndarray, draw: Draw) -> np.ndarray:
    """Texture in place of what looks like the border, which takes away a shortcut that a model may rely on."""
    border = np.median(np.concatenate([x[0], x[-1], x[:, 0], x[:, -1]]), 0)
    behind = (1 - np.abs(x - border).mean(2, keepdims=True) / 60).clip(0, 1)
    texture = np.float32(draw.random.uniform(0, 255, x.shape[2])) + 60 * draw.field(int(draw.random.integers(3, 12)))
    return x + draw.strength * behind * (texture - x)


FAMILIES: tuple[Callable[[np.ndarray, Draw], np.ndarray], ...] = (
    geometry,
    tone,
    colour,
    blur,
    noise,
    convolution,
    patch,
    overlay,
    posterising,
    outlines,
    strokes,
    background,
)
# A change of pose is the commonest real shift, and has the most ways to differ.
SHARES = np.array([3 if family is geometry else 1 for family in FAMILIES]) / (len(FAMILIES) + 2)


def families_of(views: int, seed: int) -> np.ndarray:
    """bool [views, families]: which of them damage each view."""
    draws = np.random.default_rng(seed).random((views, len(FAMILIES) + 1))
    places = (-np.log(draws[:, 1:]) / SHARES).argsort(1).argsort(1)
    return places <= (draws[:, :1] * MOST_FAMILIES).astype(int)


def damaged(image: np.ndarray, other: np.ndarray, families: np.ndarray, seed: int, view: int) -> np.ndarray:
    """A uint8 [H, W, C] image under the families that a row of `families_of` marks."""
    random, x = np.random.default_rng([seed, view]), image.astype(np.float32)
    for at in random.permutation(np.flatnonzero(families)):
        x = FAMILIES[at](x, Draw(random.random(), random, other)).clip(0, 255).astype(np.float32, copy=False)
    return np.rint(x).astype(np.uint8)


def _pillow(x: np.ndarray) -> Image.Image:
    return to_pillow(np.rint(x).astype(np.uint8))
