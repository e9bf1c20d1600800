from dataclasses import dataclass

import torch

from calwrap.plugin import Context, Loss, LossFunction, hookimpl


def miss(log_p: torch.Tensor) -> torch.Tensor:
    """1 − p, kept above 0, where a power below 1 has an infinite slope."""
    return (-torch.expm1(log_p)).clamp_min(1e-12)


def focal(log_p: torch.Tensor, targets: torch.Tensor, gamma: float) -> torch.Tensor:
    """The focal loss of each row."""
    return -(targets * miss(log_p) ** gamma * log_p).sum(1)


@dataclass(frozen=True)
class Focal(Loss):
    """Focal loss: −Σ t·(1−p)^γ·log p."""

    name = "focal"
    capturable = True
    gamma: float = 1.0

    def __post_init__(self) -> None:
        if self.gamma < 0:
            raise ValueError("gamma must be at least 0")

    def build(self, context: Context) -> LossFunction:
        return lambda logits, targets: focal(logits.float().log_softmax(1), targets, self.gamma).mean()


@hookimpl
def calwrap_plugins() -> list[type]:
    return [Focal]
