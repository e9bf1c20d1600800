"""An input or output of a graph."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Port:
    """One input of a graph."""

    name: str
    dtype: np.dtype
    shape: Sequence[int | None]  # empty where the graph does not say

    @property
    def width(self) -> int | None:
        """The values in a row, if that is fixed."""
        return 1 if len(self.shape) == 1 else self.shape[-1] if self.shape else None

    def fits(self, shape: Sequence[int]) -> bool:
        """Whether rows of this shape can be fed, in whatever number."""
        sizes = zip(self.shape[1:], shape[1:], strict=False)
        return not self.shape or (len(shape) == len(self.shape) and all(own in (None, given) for own, given in sizes))

    def __str__(self) -> str:
        return f'"{self.name}" ({self.dtype} [{", ".join(str(size or "?") for size in self.shape)}])'
