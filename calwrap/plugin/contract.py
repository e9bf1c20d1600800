"""The one hook, and the two kinds of plugin that it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import pluggy

if TYPE_CHECKING:
    import torch

hookspec = pluggy.HookspecMarker("calwrap")
hookimpl = pluggy.HookimplMarker("calwrap")

LossFunction = Callable[["torch.Tensor", "torch.Tensor"], "torch.Tensor"]
TransformFunction = Callable[["torch.Tensor", "torch.Tensor"], tuple["torch.Tensor", "torch.Tensor"]]


@dataclass(frozen=True)
class Context:
    """What a plugin may know about the run."""

    prior: "torch.Tensor"  # float32 [K], on `device`: each class's share of the training labels
    device: "torch.device"
    generator: "torch.Generator"  # on `device`, seeded, and saved for --resume: draw all randomness from it


class Plugin:
    """A frozen dataclass whose fields (float, int, bool or str) are its command-line parameters."""

    name: ClassVar[str]
    # True promises no host-side randomness, counters or reads of tensor values in the built function.
    capturable: ClassVar[bool] = False


class Loss(Plugin, ABC):
    @abstractmethod
    def build(self, context: Context) -> LossFunction:
        """Return a function from (float32 logits [N, K], soft targets [N, K]) to a scalar."""


class BatchTransform(Plugin, ABC):
    @abstractmethod
    def build(self, context: Context) -> TransformFunction:
        """Return a function from (normalised images [N, C, H, W], soft targets [N, K]) to the same pair."""


@hookspec
def calwrap_plugins() -> list[type[Plugin]]:
    """Return the plugin classes that this module provides."""
    raise NotImplementedError
