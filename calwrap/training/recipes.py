"""Training recipes: calwrap's own `quick`, and those of the two papers."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch

QUICK_IMAGES = 360_000  # `quick` shows the network about this many images


@dataclass(frozen=True)
class Recipe:
    optimizer: str
    schedule: str
    lr: float
    epochs: int
    batch_size: int
    bins: int
    augment: bool = False  # pad 4 and crop, rotate ±15°, flip
    small_stem: bool = False
    val_share: float | None = None  # None leaves it to the data set

    def make_optimizer(self, parameters: Iterable[torch.nn.Parameter]) -> torch.optim.Optimizer:
        listed = list(parameters)
        on_gpu = listed[0].is_cuda
        lr = torch.tensor(self.lr, device=listed[0].device) if on_gpu else self.lr  # a CUDA graph freezes a float
        if self.optimizer == "sgd":
            return torch.optim.SGD(listed, lr, momentum=0.9, nesterov=True, weight_decay=5e-4, fused=True)
        decay = 0.01 if self.optimizer == "adamw" else 0.0
        return torch.optim.AdamW(listed, lr, weight_decay=decay, fused=True, capturable=on_gpu)

    def lr_at(self, done: float) -> float:
        """The learning rate when this share of the run is done."""
        if self.schedule == "one-cycle":
            return self.lr * min(done / 0.15, (1 - done) / 0.85)
        if self.schedule == "steps":  # halved at epochs 60, 120 and 160 of 200
            epoch = math.floor(done * self.epochs)
            return self.lr * 0.5 ** sum(epoch * 200 >= at * self.epochs for at in (60, 120, 160))
        return self.lr


RECIPES = {
    "quick": Recipe("adamw", "one-cycle", 4e-3, 30, 128, bins=15),
    "maxent": Recipe("adam", "constant", 2.5e-4, 200, 1024, bins=10),
    "maxent-wilds": Recipe("adam", "constant", 2.5e-4, 50, 256, bins=10),
    "mixup": Recipe("sgd", "steps", 0.1, 200, 128, bins=100, augment=True, small_stem=True, val_share=0.1),
}


def for_head(name: str, rows: int) -> Recipe:
    """For a linear head on this many embeddings, which have no pixels to augment."""
    recipe = replace(RECIPES[name], augment=False)
    if name != "quick":
        return recipe
    return replace(recipe, epochs=max(3, min(20, round(QUICK_IMAGES / rows))), batch_size=128 if rows >= 5000 else 32)


def sized(name: str, rows: int, pretrained: bool) -> Recipe:
    """The recipe for a training set of this size. Only `quick` adapts."""
    recipe = RECIPES[name]
    if name != "quick":
        return recipe
    most, lr = (10, 1e-3) if pretrained else (recipe.epochs, recipe.lr)
    epochs = max(3, min(most, round(QUICK_IMAGES / rows)))
    return replace(recipe, epochs=epochs, lr=lr, batch_size=recipe.batch_size if rows >= 5000 else 32)
