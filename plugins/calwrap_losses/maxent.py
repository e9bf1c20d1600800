"""What the two MaxEnt losses share: focal loss plus a constraint on a moment of the class index."""

import warnings
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.special import logsumexp

from calwrap.plugin import Context, Loss, LossFunction
from calwrap_losses.focal import focal

TUNED_FOR = 10  # classes. Up to here the default weight is the paper's 1
MANY = 30  # classes, beyond which a heavy weight is warned of


def local_multipliers(f: np.ndarray, g: float) -> np.ndarray:
    """For each class y, the root λ of Σ f·exp(−1 − λf) = (g + f(y))/2.

    With few classes a root can be negative, which would reward errors, so it is clamped at 0.
    """

    def excess(multiplier: float, target: float) -> float:
        return float(logsumexp(-1 - multiplier * f[1:], b=f[1:]) - np.log(target))

    targets = (g + f) / 2
    return np.array([brentq(excess, 0, 50, args=(t,)) if excess(0, t) > 0 else 0.0 for t in targets])


@dataclass(frozen=True)
class MaxEnt(Loss):
    capturable = True
    power: ClassVar[int]  # the local form constrains the mean of f = k ** power
    gamma: float = 1.0
    weight: float | None = None  # None follows the number of classes
    form: Literal["global", "local"] = "global"

    def __post_init__(self) -> None:
        if self.gamma < 0 or (self.weight or 0) < 0:
            raise ValueError("gamma and weight must be at least 0")

    def default_weight(self, classes: int) -> float:
        """A global constraint is a squared error of k ** power, and with many classes it would crowd out learning."""
        return min(1, TUNED_FOR / classes) ** (2 * self.power if self.form == "global" else 1)

    @abstractmethod
    def global_constraint(self, k: torch.Tensor, prior: torch.Tensor) -> LossFunction:
        """Return a function from (probabilities, targets) to each row's weighted constraint."""

    def local_constraint(self, k: torch.Tensor, prior: torch.Tensor) -> LossFunction:
        """Σ t·λ_y·(|E − g| + |E − f(y)|), where E = Σ p·f and g is the training labels' mean of f."""
        f = k**self.power
        g = float(prior @ f)
        multipliers = torch.from_numpy(local_multipliers(f.double().cpu().numpy(), g)).to(f)

        def constraint(p: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
            expected = (p * f).sum(1, keepdim=True)
            return (targets * multipliers * ((expected - g).abs() + (expected - f).abs())).sum(1)

        return constraint

    def build(self, context: Context) -> LossFunction:
        k = torch.arange(len(context.prior), dtype=torch.float32, device=context.device)
        default = self.default_weight(len(k))
        weight = default if self.weight is None else self.weight
        if self.form == "global" and weight > 2 * default and len(k) > MANY:
            warnings.warn(
                f"{self.name}'s constraint grows with the number of classes, and at 100 it costs much accuracy. "
                f"For these {len(k)}, leave out the weight or use {self.name}:weight={default:.2g}.",
                stacklevel=2,
            )
        form = self.local_constraint if self.form == "local" else self.global_constraint
        constraint = form(k, context.prior)

        def loss(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
            log_p = logits.float().log_softmax(1)
            return (focal(log_p, targets, self.gamma) + weight * constraint(log_p.exp(), targets)).mean()

        return loss
