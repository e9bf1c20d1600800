"""The damaged views that a rehearsal runs the backbone over."""

import math
from dataclasses import dataclass

import numpy as np

from calwrap.data.rows import Rows
from calwrap.inputs.images.damage import damaged, families_of

LEAST_VIEWS, MOST_VIEWS, MOST_PER_IMAGE = 300, 6000, 16
CHEAP_PIXELS = 2**24  # views of this many pixels in all cost less than starting up does
VIEWS_PER_SCORED_ROW = 1.25


@dataclass(frozen=True)
class Views:
    rows: Rows  # the calibration rows
    sources: np.ndarray  # for each view, its image's position in `rows`. Views of one image are neighbours
    partners: np.ndarray  # and that of the image that may be laid over it
    families: np.ndarray  # bool [views, families]
    seed: int

    @classmethod
    def of(cls, rows: Rows, allowed: np.ndarray, scored_rows: int, size: tuple[int, int], seed: int) -> "Views":
        """Views of the `allowed` rows, at about the cost of the `scored_rows` that the backbone has run on anyway.

        Images are taken in the order of their hashes, so neither their labels nor their order changes the views.
        """
        wanted = max(LEAST_VIEWS, CHEAP_PIXELS // math.prod(size), round(VIEWS_PER_SCORED_ROW * scored_rows))
        count = min(wanted, MOST_VIEWS, MOST_PER_IMAGE * len(allowed))
        images = allowed[np.argsort(rows.hashes[allowed])][:count]
        turns = np.arange(count) * len(images) // count
        return cls(rows, images[turns], np.roll(images, 1)[turns], families_of(count, seed), seed)

    def __len__(self) -> int:
        return len(self.sources)

    @property
    def hashes(self) -> np.ndarray:
        return self.rows.hashes[self.sources] + np.arange(len(self), dtype=np.uint64)

    def needed(self, views: range) -> np.ndarray:
        """The ascending positions of the images that these views are made from."""
        return np.union1d(self.sources[views], self.partners[views])

    def made(self, views: range, pixels: np.ndarray) -> np.ndarray:
        """From the uint8 pixels of the `needed` images."""
        own, other = (
            pixels[np.searchsorted(self.needed(views), each[views])] for each in (self.sources, self.partners)
        )
        return np.stack(
            [damaged(own[at], other[at], self.families[view], self.seed, view) for at, view in enumerate(views)]
        )
